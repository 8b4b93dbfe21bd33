"""Parses GPUs and drivers as users write them, and tells which code of a fat binary the driver would run on a GPU.

It chooses in each container separately, and containers differ: some hold only PTX, or only some architectures.
"""

import re
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple, TypeAlias

from multiep.binary.fatbin import PTX
from multiep.core.errors import UsageError
from multiep.nvidia.archs import PRESETS, compiled_code, first_toolkit
from multiep.nvidia.support import driver_floor, driver_for_cuda, gpu_named, gpu_names

Coverage: TypeAlias = Literal["sass", "ptx"]
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_TEGRA = (53, 62, 72, 87, 101, 110)


def parse_gpu(text: str) -> int:
    """Parse one GPU: `8.6`, `86`, `sm_86` and `RTX 3060` are all 86."""
    if match := re.fullmatch(r"(?:(?:sm|compute)_?)?([2-9]|1\d)\.?(\d)[af]?", text.strip().lower(), re.ASCII):
        return int(match[1] + match[2])
    if sm := gpu_named(text):
        return sm
    raise UsageError(
        f"'{text}' is not a compute capability, nor a card or a preset that multiep knows.",
        f'Write it like 8.6, sm_86 or "RTX 3060", or choose from: native, {", ".join(PRESETS)}. '
        "`nvidia-smi --query-gpu=compute_cap --format=csv` shows a card's compute capability.",
    )


def parse_driver(text: str) -> str:
    """Parse a driver's version, the CUDA version that nvidia-smi shows for it, or Windows' form 32.0.15.7261."""
    given = text.strip().lower().removeprefix("r")
    if match := re.fullmatch(r"\d\d\.\d+\.1(\d)\.(\d{1,4})", given, re.ASCII):
        digits = match[1] + match[2].zfill(4)
        return f"{digits[:3]}.{digits[3:]}"
    if re.fullmatch(r"[1-9]\d\d(\.\d{1,3}){0,2}", given, re.ASCII):
        return given
    if re.fullmatch(r"1\d\.\d", given, re.ASCII) and (driver := driver_for_cuda(given)):
        # A major version's first driver has a higher number on Windows.
        return max(driver, (driver_floor(given, "windows") or "").partition(".")[0])
    raise UsageError(f"'{text}' is not an NVIDIA driver version.", "Write it as nvidia-smi does, like 570.86.15.")


def gpu_title(sm: int) -> str:
    name = gpu_names().get(sm)
    return f"SM {sm} ({name})" if name else f"SM {sm}"


def coverage(sm: int, sass: Iterable[str], ptx: Iterable[str]) -> Coverage | None:
    """Tell how a GPU gets its code: ready-made, or compiled by the driver at the first start."""
    if any(_runs(entry, sm, across_majors=False) for entry in sass):
        return "sass"
    return "ptx" if any(_runs(entry, sm, across_majors=True) for entry in ptx) else None


def require_code_for(gpus: Iterable[int], architectures: str, ort: tuple[int, ...]) -> None:
    """Refuse a GPU that gets no code when a release of ORT compiles a list. One with words such as `all` passes."""
    code = compiled_code(architectures, ort)
    if code and (lacking := [sm for sm in gpus if not coverage(sm, *code)]):
        sass, ptx = (", ".join(entries) or "none" for entries in code)
        toolkit = first_toolkit(lacking[-1])
        raise UsageError(
            f"The build would have no code for {gpu_title(lacking[0])}. "
            f"From {architectures} upstream compiles machine code for {sass}, and PTX for {ptx}.",
            f"Name {','.join(map(str, lacking))} in --cuda-archs too, or correct --gpu."
            + (f" SM {lacking[-1]} needs CUDA {toolkit} or later." if toolkit else ""),
        )


def _runs(entry: str, sm: int, *, across_majors: bool) -> bool:
    built_for = int(entry.rstrip("af"))
    if entry.endswith("a"):
        return sm == built_for
    return sm >= built_for and (sm // 10 == built_for // 10 or (across_majors and not entry.endswith("f")))


class Architecture(NamedTuple):
    """What one entry was compiled for."""

    sm: int
    suffix: str
    is_ptx: bool

    @classmethod
    def of(cls, kind: int, sm: int, flags: int) -> "Architecture":
        return cls(sm, "".join(suffix for bit, suffix in _SUFFIXES.items() if flags & bit), kind == PTX)

    @property
    def name(self) -> str:
        return f"{self.sm}{self.suffix}"

    def runs_on(self, gpu: int) -> bool:
        return (coverage(gpu, (), [self.name]) if self.is_ptx else coverage(gpu, [self.name], ())) is not None


def chosen_for(gpu: int, container: Collection[Architecture]) -> set[Architecture]:
    """Return the nearest machine code, or else the nearest PTX. Variants of one SM, such as 90 and 90a, all count."""
    usable = {entry for entry in container if entry.runs_on(gpu)}
    machine_code = {entry for entry in usable if not entry.is_ptx}
    if gpu in _TEGRA and all(entry.sm != gpu for entry in machine_code):
        return usable  # NVIDIA promises that an older minor version's machine code runs only on desktop GPUs
    candidates = machine_code or usable
    nearest = max((entry.sm for entry in candidates), default=0)
    return {entry for entry in candidates if entry.sm == nearest}
