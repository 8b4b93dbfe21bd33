"""Describes a workload: the user's models, and the operators that ONNX Runtime may run for them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from multiep.model.options.models import ModelOptions
from multiep.util.tomlfile import Table, read_toml

ONNX_DOMAIN, ML_DOMAIN, CONTRIB_DOMAIN = "ai.onnx", "ai.onnx.ml", "com.microsoft"
NCHWC_DOMAIN, NHWC_DOMAIN = "com.microsoft.nchwc", "com.ms.internal.nhwc"  # of the optimiser's other layouts
# Any other domain is a custom one, whose operators the application or an EP must register.
_ORT_DOMAINS = (ONNX_DOMAIN, ML_DOMAIN, CONTRIB_DOMAIN, NCHWC_DOMAIN, NHWC_DOMAIN)


class Operator(NamedTuple):
    domain: str  # never empty: a model's default domain is written as ONNX_DOMAIN
    name: str

    def __str__(self) -> str:
        return self.name if self.domain == ONNX_DOMAIN else f"{self.domain}:{self.name}"

    @classmethod
    def parse(cls, text: str) -> "Operator":
        domain, _, name = text.rpartition(":")
        return cls(domain or ONNX_DOMAIN, name)

    @property
    def is_custom(self) -> bool:
        return self.domain not in _ORT_DOMAINS


class OperatorOrigin(NamedTuple):
    """The operator, as a model has it, from which another one may come."""

    operator: Operator
    model: str

    def __str__(self) -> str:
        return f"{self.operator} in {self.model}"


@dataclass(frozen=True)
class Input:
    name: str
    type: int  # ONNX's number for the element type; 0 where the input is no tensor
    axes: tuple[int | str, ...]  # a size, or the name of an open axis; "" for an open one with no name


@dataclass(frozen=True, kw_only=True)
class Model:
    """The facts about one ONNX file, without its weights."""

    path: Path
    name: str  # the file's name, behind as many folders as tell it from the workload's other models
    ir_version: int
    opsets: Mapping[str, int]  # by domain
    operators: Mapping[Operator, int]  # with the number of nodes, those in subgraphs and local functions included
    inputs: tuple[Input, ...] = ()
    weight_files: tuple[str, ...] = ()  # its external data, relative to its folder
    # Local functions in ONNX Runtime's own domains. If it has an operator of that name, it runs that and not the body.
    shadowed: frozenset[Operator] = frozenset()
    size: int = 0  # of the file, in bytes

    def opset_of(self, operator: Operator) -> int:
        """Return the opset that applies to an operator in this model, also to one that the optimiser adds."""
        return self.opsets.get(ONNX_DOMAIN if operator.domain == NHWC_DOMAIN else operator.domain, 1)

    def is_function(self, operator: Operator) -> bool:
        """Tell whether ONNX defines the operator, at this model's opset, as a function of others."""
        function = _rules().functions.get(str(operator))
        return function is not None and self.opset_of(operator) >= function.since

    def reachable(
        self, has_kernel: Callable[[Operator], bool] = lambda operator: False
    ) -> dict[Operator, OperatorOrigin]:
        """Return the model's operators, and all that ONNX Runtime can put in their place.

        The optimisers of every level and processor count. ONNX defines some operators as functions of others, and
        ONNX Runtime inlines those for which it has no kernel; `has_kernel` names the ones to leave whole.
        """
        rules = _rules()
        rewrites = rules.rewrites + tuple(
            _Rewrite(needs=(name,), makes=function.body)
            for name, function in rules.functions.items()
            if self.is_function(Operator.parse(name)) and not has_kernel(Operator.parse(name))
        )
        written = (*self.operators, *sorted(self.shadowed))
        found, count = {str(operator): OperatorOrigin(operator, self.name) for operator in written}, 0
        while count != (count := len(found)):
            for rewrite in rewrites:
                met = [next((name for name in need.split("|") if name in found), "") for need in rewrite.needs]
                if all(met):
                    origin = found[met[0]] if met else next(iter(found.values()))
                    found |= {name: origin for name in rewrite.makes.split() if name not in found}
        return {Operator.parse(name): origin for name, origin in found.items()}


@dataclass(frozen=True)
class Workload:
    """All the models that one package must run, and how to try them. It is false when there are none."""

    models: tuple[Model, ...] = ()
    options: ModelOptions = field(default_factory=ModelOptions)

    def __bool__(self) -> bool:
        return bool(self.models)

    @property
    def operators(self) -> dict[Operator, str]:
        """Return the operators as the files have them, each with the name of the first model that has it."""
        return {operator: model.name for model in reversed(self.models) for operator in model.operators}

    def reachable(
        self, has_kernel: Callable[[Operator], bool] = lambda operator: False
    ) -> dict[Operator, OperatorOrigin]:
        """Return what `Model.reachable` gives for all the models."""
        found = {
            made: origin for model in reversed(self.models) for made, origin in model.reachable(has_kernel).items()
        }
        return found | {operator: OperatorOrigin(operator, model) for operator, model in self.operators.items()}


NO_MODELS = Workload()


class _Rewrite(Table, frozen=True):
    needs: tuple[str, ...]
    makes: str


class _Function(Table, frozen=True):
    since: int
    body: str


class _Rules(Table, frozen=True):
    rewrites: tuple[_Rewrite, ...]
    functions: Mapping[str, _Function]


@cache
def _rules() -> _Rules:
    return read_toml(Path(__file__).with_name("rewrites.toml"), _Rules, see="its own header")
