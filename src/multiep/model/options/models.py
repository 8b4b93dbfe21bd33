"""What a user may choose about running their own models."""

import math
import os
from argparse import ArgumentTypeError
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from multiep.model.options.flag import Flag, assignment
from multiep.util.errors import UsageError


def _axis(text: str) -> tuple[str, int]:
    name, size = assignment(text)
    if not (size.isascii() and size.isdigit()):
        raise ArgumentTypeError(f"'{size}' is not a size")
    return name, int(size)


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The inputs that a model gets, and how closely its outputs must match the CPU EP's."""

    dims: Annotated[
        Mapping[str, int], Flag("--dim NAME=N", "Set the size of a named axis.", parse=_axis, collect=dict)
    ] = field(default_factory=dict)
    inputs: Annotated[
        Mapping[str, str | os.PathLike[str]],
        Flag("--input NAME=FILE", "Feed a .npy file in place of generated values.", parse=assignment, collect=dict),
    ] = field(default_factory=dict)
    atol: Annotated[float | None, Flag("--atol X", "Use this absolute tolerance, not a measured one.", parse=float)] = (
        None
    )
    rtol: Annotated[float | None, Flag("--rtol X", "Use this relative tolerance, not a measured one.", parse=float)] = (
        None
    )
    runs: Annotated[int, Flag("-r/--runs N", "Time N runs after the first. The default is 3.", parse=int)] = 3

    def __post_init__(self) -> None:
        if self.runs < 1:
            raise UsageError(f"--runs must be 1 or more, not {self.runs}.", "Leave it out for the default.")
        for name, size in self.dims.items():
            if not 0 < size < 2**31:
                raise UsageError(f"The axis {name} cannot have the size {size}.", "Write it like --dim batch=4.")
        for flag, value in (("--atol", self.atol), ("--rtol", self.rtol)):
            if value is not None and not 0 <= value < math.inf:
                raise UsageError(f"{flag} must be 0 or more, not {value:g}.", "Leave it out for a measured one.")
