"""Rewrites the table of the releases in which glibc and libstdc++ gained their symbols.

    python scripts/list_symbol_versions.py FOLDER

FOLDER has the x64 libraries of a recent distribution, such as those of Debian 13's libc6 and libstdc++6.
"""

import sys
from collections import defaultdict
from pathlib import Path

from multiep.audit.readers import read_binary
from multiep.audit.static_libraries import NEW_ABI_MARK, NEW_ABI_VERSION, TABLE
from multiep.core.versions import numbers

LIBRARIES = ("libc.so.6", "libm.so.6", "libmvec.so.1", "ld-linux-x86-64.so.2", "libstdc++.so.6")
# Those of manylinux2014, the oldest system that anything is built for.
BASELINES = {"GLIBC": (2, 17), "GLIBCXX": (3, 4, 19), "CXXABI": (1, 3, 7)}
# Older releases had these in libc_nonshared.a, so an object that calls them links there too.
ALWAYS_LINKABLE = {"mknod", "mknodat"} | {
    f"{name}{bits}" for name in ("stat", "fstat", "lstat", "fstatat") for bits in ("", "64")
}


def main(folder: Path) -> None:
    versions: dict[str, list[str]] = defaultdict(list)
    for name in LIBRARIES:
        library = read_binary(folder / name)
        for symbol, _, version in (export.partition("@") for export in (library.other_exports if library else ())):
            if symbol != version and version.partition("_")[0] in BASELINES and numbers(version.partition("_")[2]):
                versions[symbol].append(version)
    gained: dict[str, list[str]] = defaultdict(list)
    for symbol in sorted(versions.keys() - ALWAYS_LINKABLE):
        first = min(versions[symbol], key=order)
        family, release = order(first)
        if release > BASELINES[family] and not (first == NEW_ABI_VERSION and NEW_ABI_MARK in symbol):
            gained[first].append(symbol)
    TABLE.write_text("".join(f"{name} {' '.join(gained[name])}\n" for name in sorted(gained, key=order)), "ascii")


def order(version: str) -> tuple[str, tuple[int, ...]]:
    family, _, release = version.partition("_")
    return family, numbers(release)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
