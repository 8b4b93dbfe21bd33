"""TensorRT's builder resources: since 10.14 or so one file for each architecture, and one of PTX for the rest."""

import re
from collections.abc import Collection, Iterable

_SPLIT = re.compile(r"nvinfer_builder_resource_(ptx|sm\d+)")


def split_resources(stems: Iterable[str]) -> set[str]:
    """Such as `ptx` and `sm86`."""
    return {match[1] for stem in stems if (match := _SPLIT.fullmatch(stem))}


def resource_for(sm: int, resources: Collection[str]) -> str | None:
    """The GPU's own, else that of an earlier GPU of its generation, else PTX."""
    fitting = (f"sm{each}" for each in range(sm, sm // 10 * 10 - 1, -1))
    return next((name for name in (*fitting, "ptx") if name in resources), None)
