"""Turns `--cuda-archs` into CMake's list, for one toolkit."""

import re
from collections.abc import Sequence

from multiep.core.errors import UsageError
from multiep.core.versions import numbers

# The first toolkit that compiles for each architecture, and the first that no longer does.
_TOOLKITS: dict[int, tuple[tuple[int, int], tuple[int, int]]] = {
    **dict.fromkeys((35, 37), ((11, 0), (12, 0))),
    **dict.fromkeys((50, 52, 53, 60, 61, 62, 70, 72), ((11, 0), (13, 0))),
    **dict.fromkeys((75, 80), ((11, 0), (99, 0))),
    86: ((11, 1), (99, 0)),
    87: ((11, 4), (99, 0)),
    88: ((13, 0), (99, 0)),
    **dict.fromkeys((89, 90), ((11, 8), (99, 0))),
    **dict.fromkeys((100, 120), ((12, 8), (99, 0))),
    101: ((12, 8), (13, 0)),
    **dict.fromkeys((103, 121), ((12, 9), (99, 0))),
    110: ((13, 0), (99, 0)),
}
_OLDEST_KNOWN = (11, 0)
_NEWEST_KNOWN = (13, 1)
# For code that runs on one SM only (a) or on its family (f): the first SM and the first toolkit that have it.
_SUFFIXES = {"a": (90, (12, 0)), "f": (100, (12, 9))}
# The release of ONNX Runtime from which cmake/external/cuda_configuration.cmake rewrites the list, and the last whose
# rewriting is known to stop at an f.
_REWRITTEN_SINCE, _NO_FAMILIES_UNTIL = (1, 23), (1, 24, 1)
_ENTRY = re.compile(r"(\d+)([af]?)(-real|-virtual)?")
PRESETS = {
    "maxwell": (52,),
    "pascal": (60, 61),
    "volta": (70,),
    "turing": (75,),
    "ampere": (80, 86),
    "ada": (89,),
    "hopper": (90,),
    "blackwell": (100, 120),
    "consumer": (61, 75, 86, 89, 120),
    "datacenter": (70, 75, 80, 86, 89, 90, 100),
    "jetson": (72, 87, 110),
}
# CMake's code for SM 100 and 120 would run on these too, and upstream's does not.
_ALSO_COMPILED = {"blackwell": (103, 121)}


def words_of(text: str) -> list[str]:
    return re.split(r"[\s,;]+", text.strip(" ,;").lower())


def architectures(
    text: str, cuda: str, ort: tuple[int, ...], *, gpus: Sequence[int] = (), ptx: bool = True, strict: bool = True
) -> list[str]:
    """Return the entries for a release of ORT, without what the toolkit cannot compile. If strict, refuse that."""
    toolkit, entries = numbers(cuda)[:2], list[str]()
    for word in words_of(text):
        named = _entries(word, gpus)
        usable = [arch for arch in named if _compiles(toolkit, _number(arch))]
        if strict and (not usable or (word not in PRESETS and usable != named)):
            known = ", ".join(str(sm) for sm in sorted(_TOOLKITS) if _compiles(toolkit, sm))
            refused = next(arch for arch in named if arch not in usable)
            raise UsageError(f"CUDA {cuda} compiles for {known}, and not for {refused}.", "Correct --cuda-archs.")
        entries += (entry for entry in usable if ptx or not entry.endswith("-virtual"))
    if not entries:
        raise UsageError("--no-ptx leaves nothing of --cuda-archs.", "Name an architecture without -virtual.")
    for entry in entries:
        _require_suffix(entry, toolkit, cuda)
    is_rewritten = ort >= _REWRITTEN_SINCE
    virtual = list(dict.fromkeys(entry for entry in entries if entry.endswith("-virtual")))
    if is_rewritten and len(virtual) > 1:
        raise UsageError(
            f"From 1.23 on ONNX Runtime keeps only the last PTX entry, and would drop {', '.join(virtual[:-1])}.",
            "Keep one -virtual in --cuda-archs. The lowest serves the most GPUs.",
        )
    if not any(is_rewritten or entry.partition("-")[0].isdigit() for entry in virtual):
        # A bare number means PTX too for CMake, and does not for upstream's rewriting.
        entries = [entry if "-" in entry else f"{entry}-real" for entry in entries]
        entries += [f"{max(map(_number, entries))}-virtual"] * ptx
    # The rewriting keeps the f of a bare entry only.
    return list(dict.fromkeys(entry.replace("f-real", "f") if is_rewritten else entry for entry in entries))


def has_families(ort: tuple[int, ...]) -> bool:
    """Tell whether a release of ORT can be configured with an entry such as 120f."""
    return not _REWRITTEN_SINCE <= ort <= _NO_FAMILIES_UNTIL


def compiled_code(listed: str, ort: tuple[int, ...]) -> tuple[list[str], list[str]] | None:
    """Return the machine code and the PTX that a release of ORT compiles for a list. None for words such as `all`."""
    matches = [_ENTRY.fullmatch(entry) for entry in listed.split(";") if entry]
    entries = [match.groups("") for match in matches if match]
    if not entries or len(entries) < len(matches):
        return None
    if ort >= _REWRITTEN_SINCE:
        real = [
            (sm, "f", "") if (suffix, kind) == ("f", "") else (sm, "a" * (int(sm) >= _SUFFIXES["a"][0]), "-real")
            for sm, suffix, kind in entries
            if kind != "-virtual"
        ]
        entries = [*real, *[entry for entry in entries if entry[2] == "-virtual"][-1:]]
    sass, ptx = ([sm + suffix for sm, suffix, kind in entries if kind != other] for other in ("-virtual", "-real"))
    return sass, ptx


def first_toolkit(sm: int) -> str | None:
    """Return the first toolkit that compiles for a GPU. None for an unlisted GPU, or one older than every toolkit."""
    first = _TOOLKITS.get(sm, (_OLDEST_KNOWN,))[0]
    return None if first == _OLDEST_KNOWN else f"{first[0]}.{first[1]}"


def count_of(entries: Sequence[str]) -> int:
    """Count the compiles that nvcc runs for one file, which is how many threads it can keep busy."""
    return len({entry.partition("-")[0] for entry in entries})


def _entries(word: str, gpus: Sequence[int]) -> list[str]:
    if word == "native" and not gpus:
        raise UsageError("--cuda-archs native needs an NVIDIA GPU on the build host.", "Give its number, such as 86.")
    if word == "native" or word in PRESETS:
        return [str(sm) for sm in sorted((*PRESETS.get(word, gpus), *_ALSO_COMPILED.get(word, ())))]
    if match := re.fullmatch(r"(?:sm_?)?([1-9]\d?)\.?(\d[af]?(?:-real|-virtual)?)", word):
        return [match[1] + match[2]]
    raise UsageError(
        f"'{word}' in --cuda-archs is not a CUDA architecture.",
        f"Write them like 86,89 or 8.6 or 90-virtual, or choose from: native, {', '.join(PRESETS)}",
    )


def _require_suffix(entry: str, toolkit: tuple[int, ...], cuda: str) -> None:
    name = entry.partition("-")[0]
    if name[-1] not in _SUFFIXES:
        return
    first_sm, first = _SUFFIXES[name[-1]]
    fix = f"Write {_number(entry)} in --cuda-archs."
    if _number(entry) < first_sm:
        raise UsageError(f"There is no architecture {name}: that letter starts at {first_sm}{name[-1]}.", fix)
    if toolkit and toolkit < first:
        raise UsageError(
            f"CUDA {cuda} does not compile for {name}, which needs {first[0]}.{first[1]} or later.",
            f"{fix} Or choose a later toolkit with --gpu-stack or --sdk cuda=DIR.",
        )


def _number(entry: str) -> int:
    return int(entry.partition("-")[0].rstrip("af"))


def _compiles(toolkit: tuple[int, ...], sm: int) -> bool:
    if not toolkit or sm not in _TOOLKITS:
        return not toolkit or toolkit > _NEWEST_KNOWN
    first, dropped = _TOOLKITS[sm]
    return first <= toolkit < dropped
