"""What the pin of a maker's plugin says beyond its files."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, field

from multiep.tomlfile import Table


class PluginTraits(Table, frozen=True):
    library: Annotated[str, Meta(pattern=r"^\w[\w.+-]*$")]  # its stem, without `lib` and the suffix
    oldest_ort: Annotated[str, Meta(pattern=r"^\d+(\.\d+)+$")]  # as its maker states
    data: tuple[str, ...] = ()  # patterns for files beside it that are no libraries and must ship too
    notices: tuple[str, ...] = ()  # patterns for its licence texts, from the archive's top
    fails_with: Mapping[str, str] = field(default_factory=dict)  # a later release of ONNX Runtime -> why
