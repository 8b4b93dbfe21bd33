"""Looks up GPUs, cards, drivers and toolkits in `support.toml` and `cards.toml`."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from multiep.core.errors import UsageError
from multiep.core.versions import is_older, numbers


class GpuRange(Struct, frozen=True):
    lowest: int
    highest: int | None  # None: no newer GPU is known

    def holds(self, sm: int) -> bool:
        # Code for one GPU also runs on later ones of its generation.
        return sm >= self.lowest and (self.highest is None or sm // 10 <= self.highest // 10)

    def __str__(self) -> str:
        return f"SM {self.lowest} to {self.highest}" if self.highest else f"SM {self.lowest} and later"


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@cache
def gpu_names() -> dict[int, str]:
    return {int(sm): name for sm, name in _tables()["gpus"].items()}


def is_nvidias(runtime: str) -> bool:
    return runtime.lower() in _tables()["ranges"]


def gpu_range(runtime: str, version: str) -> GpuRange | None:
    """Return the GPUs that a release supports, or for a bare major version any of its releases. None if unlisted."""
    wanted = numbers(version)[:2]
    rows = [(numbers(since), row) for since, row in _tables()["ranges"].get(runtime.lower(), {}).items()]
    fitting = [row for since, row in rows if since[:1] == wanted[:1] and since[: len(wanted)] <= wanted]
    if not fitting:
        return None
    fitting = fitting if len(wanted) == 1 else fitting[-1:]
    return GpuRange(min(row["lowest"] for row in fitting), fitting[-1].get("highest"))


def first_to_drop_gpus(runtime: str, version: str) -> str | None:
    """Return the first later release of that major version which no longer supports this one's oldest GPUs."""
    own, rows = gpu_range(runtime, version), _tables()["ranges"].get(runtime.lower(), {})
    later = (since for since in rows if numbers(since)[:1] == numbers(version)[:1] and is_older(version, since))
    return next((since for since in later if own and rows[since]["lowest"] > own.lowest), None)


def driver_floor(cuda: str, os: str | None) -> str | None:
    """Return the oldest driver that runs ready-made code from any toolkit of that major version."""
    floors = _tables()["driver-floors"].get(cuda.partition(".")[0])
    return str(floors["windows" if os == "windows" else "linux"]) if floors else None


def toolkits() -> list[str]:
    """List the known releases of CUDA, oldest first."""
    return [row["cuda"] for row in _tables()["toolkits"]]


def driver_for_cuda(cuda: str) -> str | None:
    """Return the driver branch that came with that toolkit, or with the newest listed one before it."""
    return next(
        (str(row["driver"]) for row in reversed(_tables()["toolkits"]) if not is_older(cuda, row["cuda"])), None
    )


def toolkit_of_ptx(isa: str) -> tuple[str, str] | None:
    """Return the first toolkit that writes this version of PTX, and the first driver branch that compiles it."""
    return next(((row["cuda"], row["driver"]) for row in _tables()["toolkits"] if row["ptx"] == isa), None)


def cuda_of_driver(driver: str) -> str | None:
    """Return the newest toolkit whose PTX this driver compiles, which nvidia-smi shows as its CUDA version."""
    return next(
        (str(row["cuda"]) for row in reversed(_tables()["toolkits"]) if not is_older(driver, row["driver"])), None
    )


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("cards.toml").read_text(encoding="utf-8"))


def gpu_named(name: str) -> int | None:
    """Return the SM number of the card that a name stands for, or None if it is unknown. Refuse a name of two."""
    words, found = _normalised(name), set()
    if re.search(rf"\b(?:{_table()['other-makers']})\b", words, re.IGNORECASE):
        return None
    if bare := re.fullmatch(_table()["bare-number"], words, re.IGNORECASE):
        words = f"{'GTX' if bare[1].startswith('1') else 'RTX'} {bare[1]}"
    for pattern, sm in _table()["names"].items():
        # Each match is taken out, so that a later and wider pattern does not count the same card again.
        words, count = re.subn(rf"\b(?:{pattern})\b", "/", words, flags=re.IGNORECASE)
        found |= {int(sm)} if count else set()
    if len(found) > 1:
        raise UsageError(f"'{name}' names several GPUs.", "Give each with a --gpu of its own.")
    return next(iter(found), None)


def _normalised(name: str) -> str:
    """Write a name as NVIDIA spaces it: `rtx3060ti` becomes `RTX 3060 TI`, and `MX 450` becomes `MX450`."""
    words = " ".join(re.findall(r"[A-Z0-9]+", name.upper()))
    words = re.sub(r"\b(RTX|GTX|GT)(?=A?\d)", r"\1 ", words)
    return re.sub(r"\bMX (?=\d)", "MX", re.sub(r"(?<=\d)(TI|SUPER)\b", r" \1", words))
