"""`--reduce-ops`: lists the operators whose kernels upstream is to compile, and reads afterwards which it did."""

import re
from collections import defaultdict
from pathlib import Path

from multiep.core.build_options import BuildOptions
from multiep.core.errors import UsageError
from multiep.core.manifest import Kernels
from multiep.core.versions import numbers
from multiep.core.workload import (
    CONTRIB_DOMAIN,
    ML_DOMAIN,
    NCHWC_DOMAIN,
    NHWC_DOMAIN,
    ONNX_DOMAIN,
    Model,
    Operator,
    Workload,
)

# The smoke test's own models must run in every core, or `smoke` could not tell a reduced one from a broken one.
SMOKE_MODELS = Model(
    path=Path("smoke"),
    name="smoke",
    ir_version=7,
    opsets={ONNX_DOMAIN: 13},
    operators={Operator(ONNX_DOMAIN, name): 1 for name in ("MatMul", "Add", "Relu", "Mul")},
)
_DOMAINS = {
    "kOnnxDomain": ONNX_DOMAIN,
    "kMLDomain": ML_DOMAIN,
    "kMSDomain": CONTRIB_DOMAIN,
    "kMSNchwcDomain": NCHWC_DOMAIN,
    "kMSInternalNHWCDomain": NHWC_DOMAIN,
}
# The macro's arguments are the EP, the domain, the first opset, perhaps the last one and types, and the operator.
_REGISTRATION = re.compile(r"^(//)?[ \t]*BuildKernelCreateInfo<\s*(?://)?\s*ONNX_OPERATOR_\w+\(([^)]*)\)", re.MULTILINE)


def operator_config(options: BuildOptions, workload: Workload) -> tuple[str, ...]:
    """Return the lines of the file for upstream's --include_ops_by_config, or none without --reduce-ops."""
    if not options.reduce_ops:
        return ()
    if not workload:
        raise UsageError("--reduce-ops needs the models whose kernels are to stay.", "Add --model FILE for each.")
    if options.upstream_value("--include_ops_by_config"):
        raise UsageError("--reduce-ops writes its own list for --include_ops_by_config.", "Leave one of them out.")
    names: dict[tuple[str, int], set[str]] = defaultdict(set)
    for model in (*workload.models, SMOKE_MODELS):
        for operator in (operator for operator in model.reachable() if not operator.is_custom):
            names[operator.domain, model.opset_of(operator)].add(operator.name)
    return tuple(f"{domain};{opset};{','.join(sorted(names[domain, opset]))}" for domain, opset in sorted(names))


def compiled_kernels(cmake_folder: Path) -> Kernels | None:
    """Read upstream's copies of its kernel registrations, in which it has commented out those that it leaves out."""
    kept: dict[str, set[str]] = defaultdict(set)
    trimmed: dict[str, set[str]] = defaultdict(set)
    for file in (cmake_folder / "op_reduction.generated").rglob("*.cc"):
        for is_comment, arguments in _REGISTRATION.findall(file.read_text("utf-8", "replace")):
            _, domain, first, *rest = re.findall(r"\w+", arguments)
            if domain in _DOMAINS:
                opsets = f"{first}-{rest[0] if rest[0].isdigit() else ''}"
                (trimmed if is_comment else kept)[str(Operator(_DOMAINS[domain], rest[-1]))].add(opsets)
    return Kernels(kept=_joined(kept), trimmed=_joined(trimmed)) if trimmed else None


def _joined(ranges: dict[str, set[str]]) -> dict[str, str]:
    return {operator: " ".join(sorted(ranges[operator], key=numbers)) for operator in sorted(ranges)}
