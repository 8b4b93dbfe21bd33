"""Writes the selector, as a C header and as a C# file, by putting an index's data into the sources in this folder."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from multiep.core.pack_index import Pack, PackageFile, PackIndex
from multiep.core.versions import numbers
from multiep.nvidia import support
from multiep.nvidia.gpus import parse_driver

C_HEADER, CSHARP_FILE = "multiep_selector.h", "MultiepSelector.cs"
_DATA = "/* DATA */"
_PROVIDER_BITS = {"tensorrt": 1, "cuda": 2, "dml": 4, "cpu": 8}  # as both sources declare them
_ANY_LATER_GPU = 9999


def selector_files(index: PackIndex) -> dict[str, bytes]:
    def filled(name: str, lines: Iterable[str], indent: str) -> bytes:
        source = Path(__file__).with_name(name).read_text(encoding="utf-8")
        return source.replace(_DATA, f"\n{indent}".join(lines)).encode()

    return {
        C_HEADER: filled(C_HEADER, _c_data(index), ""),
        CSHARP_FILE: filled(CSHARP_FILE, _csharp_data(index), " " * 8),
    }


def _in_order(index: PackIndex) -> list[Pack]:
    """Of packs with equal ranks the first is taken, and that must not depend on the order of the runs."""
    return sorted(index.packs, key=lambda pack: pack.name)


def driver_branches() -> list[tuple[int, str]]:
    """Pair what cuDriverGetVersion gives with the driver that `--driver` takes that CUDA version to mean."""
    return [(1000 * numbers(cuda)[0] + 10 * numbers(cuda)[1], parse_driver(cuda)) for cuda in support.toolkits()]


def _bits(providers: Iterable[str]) -> int:
    return sum(_PROVIDER_BITS.get(name, 0) for name in set(providers))


def _libraries(pack: Pack) -> list[str]:
    return [file.path for file in pack.files if file.role == "library"]


def _c_text(text: str) -> str:
    escaped = re.sub(rb"[^\w ./+-]", lambda match: b"\\%03o" % match[0][0], text.encode())
    return f'"{escaped.decode()}"'


def _c_array(declaration: str, rows: Iterable[str], end: str) -> list[str]:
    return [f"static const {declaration}[] = {{", *(f"  {row}," for row in rows), f"  {end}}};"]


def _c_downloads(name: str, files: Iterable[PackageFile]) -> list[str]:
    rows = (f"{{{', '.join(map(_c_text, (f.format, f.file, f.sha256)))}, {f.size}ULL}}" for f in files)
    return _c_array(f"multiep_download {name}", rows, "{NULL, NULL, NULL, 0}")


def _c_data(index: PackIndex) -> Iterator[str]:
    yield f"#define MULTIEP_PLATFORM {_c_text(index.platform)}"
    yield f"#define MULTIEP_ORT_VERSION {_c_text(index.ort)}"
    yield f"enum {{ multiep_base_providers = {_bits(index.base.providers)} }};"
    rows = []
    for number, pack in enumerate(_in_order(index)):
        lists = [f"multiep__{kind}_{number}" for kind in ("downloads", "serves", "libraries", "search_paths")]
        ranges = (
            f"{{{each.lowest}, {each.highest or _ANY_LATER_GPU}, {_c_text(each.driver)}, {_bits(each.providers)}, "
            f"{each.first_choice:d}, {each.rank}}}"
            for each in pack.serves
        )
        yield from _c_downloads(lists[0], pack.downloads)
        yield from _c_array(f"multiep_gpu_range {lists[1]}", ranges, "{0, 0, NULL, 0, 0, 0}")
        yield from _c_array(f"char *const {lists[2]}", map(_c_text, _libraries(pack)), "NULL")
        yield from _c_array(f"char *const {lists[3]}", map(_c_text, pack.search_paths), "NULL")
        texts = ", ".join(map(_c_text, (pack.name, pack.stack, pack.id)))
        rows.append(f"{{{texts}, {_bits(pack.providers)},\n   {', '.join(lists)}}}")
    yield from _c_array("multiep_pack multiep_packs", rows, "{NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL}")
    *branches, last = (f"{{{toolkit}, {_c_text(driver)}}}" for toolkit, driver in driver_branches())
    yield from _c_array("struct multiep__branch { int toolkit; const char *driver; } multiep__branches", branches, last)


def _csharp_data(index: PackIndex) -> Iterator[str]:
    text: Callable[[str], str] = json.dumps  # its escapes are all C#'s too
    yield f"public const string Platform = {text(index.platform)}, OrtVersion = {text(index.ort)};"
    yield f"public static readonly Provider BaseProviders = (Provider){_bits(index.base.providers)};"
    yield from ("public static readonly Pack[] Packs =", "{")
    for pack in _in_order(index):
        lists = {
            "Downloads = new Download[]": [
                f"new Download {{ Format = {text(each.format)}, File = {text(each.file)}, "
                f"Sha256 = {text(each.sha256)}, Size = {each.size} }}"
                for each in pack.downloads
            ],
            "Serves = new GpuRange[]": [
                f"new GpuRange {{ Lowest = {each.lowest}, Highest = {each.highest or _ANY_LATER_GPU}, "
                f"Driver = {text(each.driver)}, Providers = (Provider){_bits(each.providers)}, "
                f"FirstChoice = {json.dumps(each.first_choice)}, Rank = {each.rank} }}"
                for each in pack.serves
            ],
            "Libraries = new string[]": list(map(text, _libraries(pack))),
            "SearchPaths = new string[]": list(map(text, pack.search_paths)),
        }
        yield from ("    new Pack", "    {")
        yield f"        Name = {text(pack.name)}, Stack = {text(pack.stack)}, Id = {text(pack.id)},"
        yield f"        Providers = (Provider){_bits(pack.providers)},"
        for head, rows in lists.items():
            yield from (f"        {head}", "        {", *(f"            {row}," for row in rows), "        },")
        yield "    },"
    yield from ("};", "private static readonly KeyValuePair<int, string>[] Branches =", "{")
    yield from (
        f"    new KeyValuePair<int, string>({toolkit}, {text(driver)})," for toolkit, driver in driver_branches()
    )
    yield "};"
