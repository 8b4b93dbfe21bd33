"""Damages real archives and binaries, and compares multiep's verdict on each with that of an independent tool.

Usage: differential.py [--count N] [--seed N] [CASE...]
It fails if `inspect` has no finding for an input that the tool rejects, if an editor breaks a library that worked, or
if either raises anything but its own refusal.
"""

import argparse
import os
import random
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from real_packages import CACHE, asar_program

from multiep.audit.inspection import audit
from multiep.binary.elf import TAG_ROW, EditableElf
from multiep.binary.fatbin import CONTAINER, CUBIN, ENTRY, MAGIC
from multiep.core import registry
from multiep.core.errors import MultiepError, UsageError
from multiep.core.host import detect_host
from multiep.run.remote import started
from multiep.run.runners import runner_for
from multiep.steps.gpu_code import plan_pruning
from multiep.steps.runpath import set_runpath

# With no start files the library runs no code of its own, so the loader alone decides.
_LIBRARY = "#include <string.h>\nint count = 1; size_t answer(char *text) { return strlen(text) + count; }"
# It has GPU code and nvcc's record of it. `works` reads the GPU code, the data that follows it, and the C library.
_GPU_LIBRARY = r"""#include <string.h>
#ifdef _WIN32
asm(".section .nv_fatb,\"dr\"\ncode: .incbin \"fatbin\"\n.section .after,\"dr\"\nafter: .asciz \"after\"\n.text");
#else
asm(".section .nv_fatbin,\"a\"\ncode: .incbin \"fatbin\"\n.section .after,\"a\"\nafter: .asciz \"after\"\n.text");
#pragma GCC visibility push(hidden)
#endif
extern const char code[], after[];
static volatile struct { int magic, version; const char *data, *text; } record = {0x466243b1, 1, code, after};
__attribute__((visibility("default"))) int works(void) { return *record.data == 0x50 && strlen(record.text) == 5; }"""
# They exit with 1 if the library does not load, and with 0 if it does and also works.
_LOADER = """#include <dlfcn.h>
#include <stdio.h>
int main(int count, char **words) {
    void *library = dlopen(words[count - 1], RTLD_NOW);
    if (!library) return puts(dlerror()), 1;
    if (count > 2 && !((int (*)(void))dlsym(library, words[1]))()) __builtin_trap();
}"""
# With no function to call, it maps the DLL and checks its headers, and runs none of its code.
_WINDOWS_LOADER = """#include <windows.h>
static LONG WINAPI crashed(EXCEPTION_POINTERS *where) { ExitProcess(99); }
int main(int count, char **words) {
    HMODULE library = LoadLibraryExA(words[count - 1], 0, count > 2 ? 0 : DONT_RESOLVE_DLL_REFERENCES);
    SetUnhandledExceptionFilter(crashed);
    return !library ? 1 : count > 2 && !GetProcAddress(library, words[1])() ? 99 : 0;
}"""
_CRASHED = 99
_NOT_DAMAGE = ("no-forward-ptx", "packed-in-asar")  # some of the files draw these while they are whole
_EXTRACT = "require(fs.realpathSync('asar.js') + '/../..').extractAll(process.argv[1], 'extracted')"
_MINGW = "x86_64-w64-mingw32-gcc"
_ENVIRONMENT = {**os.environ, "WINEPREFIX": str(CACHE / "smoke/wine"), "WINEDEBUG": "-all"}
_ENVIRONMENT["WINEDLLOVERRIDES"] = "winedbg.exe=d"  # after a crash it would wait for a click
_CONTROL = "Package: a\nVersion: 1\nArchitecture: all\nMaintainer: a <a@example.org>\nDescription: a\n"


def _edges(content: bytes) -> list[range]:
    """Return where an archive keeps its structure: at both ends, and in the headers before each entry's name."""
    names = [at for at in range(len(content)) if content.startswith(b"app/", at)]
    headers = [range(max(0, at - 46), min(len(content), at + 160)) for at in names]
    return [range(len(content)), range(64), range(len(content) - 64, len(content)), *headers]


def _elf_headers(content: bytes) -> list[range]:
    file = EditableElf(content)
    segments, tags = file.segment_row * file.segment_count, TAG_ROW.size * (len(file.tags) + file.spare_tags + 1)
    return [range(4, 64), range(64, 64 + segments), range(file.tags_at, file.tags_at + tags)]


def _elf_tables(content: bytes) -> list[range]:
    """Return all that an editor goes by: the headers, the sections, the relocations and the GPU code's headers."""
    layout = EditableElf(content)
    relocations = [range(part.offset, part.offset + part.size) for part in layout.sections if part.kind == 4]
    return [*_elf_headers(content), range(layout.sections_at, len(content)), *relocations, _gpu_headers(content)]


def _gpu_headers(content: bytes) -> range:
    start = content.index(MAGIC.to_bytes(4, "little"))
    return range(start, start + CONTAINER.size + ENTRY.size)


def _pe_headers(content: bytes) -> list[range]:
    start = int.from_bytes(content[60:64], "little")
    count, optional_size = struct.unpack_from("<H12xH", content, start + 6)
    sections = start + 24 + optional_size
    return [range(start, start + 24), range(start + 24, sections), range(sections, sections + 40 * count)]


def _pe_tables(content: bytes) -> list[range]:
    return [*_pe_headers(content), _gpu_headers(content)]


def _add_runpath(path: Path) -> None:
    set_runpath(path, "$ORIGIN")


def _prune(path: Path) -> None:
    plan_pruning(path, [86]).write(path)


@dataclass(frozen=True)
class Case:
    file: str
    make: tuple[str, ...]  # a command that writes the file, in the folder that `prepare` filled
    oracles: tuple[tuple[str, ...], ...]  # commands that take the file last; any of them may reject it
    targets: Callable[[bytes], list[range]] = _edges
    edit: Callable[[Path], None] | None = None  # an editor that is given the file before `inspect` is
    highest_success: int = 0  # the oracles' highest exit code that is only a warning
    is_slow: bool = False  # its oracle takes long to start, so it gets a tenth of the inputs


def _tar(file: str, *checks: tuple[str, ...], flags: tuple[str, ...] = ()) -> Case:
    return Case(file, ("tar", *flags, "-caf", file, "app"), (*checks, ("tar", "-tf")))


def _zip(file: str, *writer: str) -> Case:
    return Case(file, (*writer, file, "app"), (("unzip", "-tqq", "-P", ""),), highest_success=1)


CASES = {
    "tar": _tar("a.tar"),
    "pax": _tar("pax.tar", flags=("--format=pax",)),
    "tar.gz": _tar("a.tar.gz", ("gzip", "-t")),
    "tar.xz": _tar("a.tar.xz", ("xz", "-t")),
    "tar.bz2": _tar("a.tar.bz2", ("bzip2", "-t")),
    "tar.zst": _tar("a.tar.zst", ("zstd", "-t")),
    "zip": _zip("a.zip", "zip", "-r"),
    "zip64": _zip("64.zip", "zip", "-r", "-fz"),
    "streamed zip": _zip("fd.zip", "zip", "-r", "-fd"),
    "deflate64": _zip("d64.zip", "7zz", "a", "-mm=Deflate64"),
    "7z": Case("a.7z", ("7zz", "a", "a.7z", "app"), (("7zz", "t", "-p-"),)),
    "bsdtar's 7z": Case("b.7z", ("bsdtar", "-caf", "b.7z", "app"), (("7zz", "t", "-p-"),)),
    "deb": Case("a.deb", ("dpkg-deb", "--build", "app", "a.deb"), (("dpkg-deb", "--contents"), ("dpkg-deb", "--info"))),
    "static": Case("liba.a", ("ar", "rcs", "liba.a", "a.o", "loader.o"), (("ar", "t"),)),
    "elf": Case("liba.so", ("cp", "app/liba.so", "liba.so"), (("./loader",),), _elf_headers),
    "runpath": Case("libb.so", ("cp", "gpu.so", "libb.so"), (("./loader", "works"),), _elf_tables, _add_runpath),
    "pruner": Case("libc1.so", ("cp", "gpu.so", "libc1.so"), (("./loader", "works"),), _elf_tables, _prune),
    "pe pruner": Case(
        "b.dll", ("cp", "gpu.dll", "b.dll"), (("wine", "loader.exe", "works"),), _pe_tables, _prune, is_slow=True
    ),
    "pe": Case("a.dll", ("cp", "whole.dll", "a.dll"), (("wine", "loader.exe"),), _pe_headers, is_slow=True),
    "asar": Case("a.asar", ("node", "asar.js", "pack", "app", "a.asar"), (("node", "-e", _EXTRACT),), is_slow=True),
}


@dataclass
class Tally:
    rejected: int = 0  # by the oracle
    stricter: int = 0  # inputs that only multiep objects to
    edited: int = 0  # inputs that worked, and still do after the editor
    missed: list[str] = field(default_factory=list)  # each change that only the oracle objects to


def prepare(folder: Path) -> None:
    (folder / "app/DEBIAN").mkdir(parents=True)
    (folder / "app/DEBIAN").chmod(0o755)
    (folder / "app/DEBIAN/control").write_text(_CONTROL)
    (folder / "app/notes.txt").write_text("A file that is no library.\n" * 20)
    (folder / "a.c").write_text(_LIBRARY)
    (folder / "loader.c").write_text(_LOADER)
    (folder / "gpu.c").write_text(_GPU_LIBRARY)
    entries = b"".join(ENTRY.pack(CUBIN, 0x101, ENTRY.size, 8192, 0, 8, sm, 0) + b"\1" * 8192 for sm in (75, 86))
    (folder / "fatbin").write_bytes(CONTAINER.pack(MAGIC, 1, CONTAINER.size, len(entries)) + entries)
    libraries = ("-shared -nostartfiles -s a.o -o app/liba.so", "-shared -nostartfiles -s gpu.o -o gpu.so")
    for words in ("-c -fPIC a.c gpu.c loader.c", *libraries, "loader.o -o loader"):
        subprocess.run(["gcc", *words.split()], cwd=folder, check=True)


def prepare_slow(folder: Path) -> None:
    """Add what the slow cases need. This downloads Electron's archiver."""
    (folder / "asar.js").symlink_to(asar_program())
    (folder / "windows.c").write_text(_WINDOWS_LOADER)
    libraries = (f"-shared -nostartfiles -Wl,-e,0 -s {files}" for files in ("a.c -o whole.dll", "gpu.c -o gpu.dll"))
    for words in (*libraries, "windows.c -o loader.exe"):
        subprocess.run([_MINGW, *words.split()], cwd=folder, check=True)


def compare(case: Case, folder: Path, count: int, seed: int) -> Tally:
    subprocess.run(case.make, cwd=folder, check=True, capture_output=True)
    path, tally = folder / case.file, Tally()
    original = path.read_bytes()
    if _ask(case, path)[0] != "accepts" or not _edits(case, path) or not _passes(path):
        raise AssertionError(f"{case.file} is not accepted while it is whole")
    for change, content in _mutations(original, case, count, random.Random(seed)):
        path.write_bytes(content)
        verdict, said = _ask(case, path)
        is_edited = _edits(case, path)
        passes = is_edited and _passes(path)
        tally.rejected += verdict == "rejects"
        tally.stricter += verdict == "accepts" and not passes
        if verdict == "rejects" and passes:
            tally.missed.append(f"{change}: {said}")
        elif case.edit and not is_edited and path.read_bytes() != content:
            tally.missed.append(f"{change}: it was refused, and yet changed")
        elif case.edit and is_edited and verdict == "accepts":
            verdict, said = _ask(case, path)
            tally.edited += verdict == "accepts"
            tally.missed += (
                [] if verdict == "accepts" else [f"{change}: it worked, and after the edit it {verdict} {said}"]
            )
    return tally


def _mutations(original: bytes, case: Case, count: int, generator: random.Random) -> Iterator[tuple[str, bytes]]:
    targets = case.targets(original)
    for _ in range(count):
        at, choice, length = generator.choice(generator.choice(targets)), generator.random(), generator.randint(1, 40)
        if choice < 0.08:
            yield f"cut to {at} bytes of {len(original)}", original[:at]
        elif choice < 0.1:
            yield f"{length} bytes added", original + generator.randbytes(length)
        elif choice < 0.12:
            yield f"{length} bytes lost at {at}", original[:at] + original[at + length :]
        elif choice < 0.16:
            yield (
                f"{length} bytes wiped at {at}",
                (original[:at] + bytes(length) + original[at + length :])[: len(original)],
            )
        else:
            flipped = original[at] ^ 1 << generator.randrange(8)
            value = flipped if choice < 0.65 else generator.choice([0, 1, 7, 127, 255])
            change = f"byte {at} of {len(original)} from {original[at]} to {value}"
            yield change, original[:at] + bytes([value]) + original[at + 1 :]


def _ask(case: Case, path: Path) -> tuple[Literal["accepts", "rejects", "crashes"], str]:
    """Return the oracles' verdict, with their last words."""
    run = partial(subprocess.run, cwd=path.parent, env=_ENVIRONMENT, stdin=subprocess.DEVNULL, timeout=300)
    with tempfile.TemporaryFile() as output:  # a pipe would stay open for as long as Wine's server runs
        for oracle in case.oracles:
            code = run([*oracle, path], stdout=output, stderr=output).returncode
            if not 0 <= code <= case.highest_success:
                output.seek(0)
                return "crashes" if code < 0 or code == _CRASHED else "rejects", repr(output.read()[-150:])
    return "accepts", ""


def _edits(case: Case, path: Path) -> bool:
    """Run the editor, if there is one, and return False if it refuses the file."""
    try:
        if case.edit:
            case.edit(path)
    except MultiepError:
        return False
    return True


def _passes(path: Path) -> bool:
    try:
        return all(finding.code in _NOT_DAMAGE for finding in audit(path).findings)
    except UsageError:
        return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--count", type=int, default=1160, help="inputs for each case")
    parser.add_argument("--seed", type=int, default=1)
    given, missed = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as held:
        prepare(Path(scratch))
        if any(CASES[name].is_slow for name in given.cases):
            prepare_slow(Path(scratch))
            # While one Windows program runs, the next starts in a tenth of the time.
            runner = runner_for(registry.platforms()["win-x64"], detect_host(), Path(scratch))
            held.enter_context(started(runner, 86400))
        for name in given.cases:
            count = given.count // 10 if CASES[name].is_slow else given.count
            tally = compare(CASES[name], Path(scratch), count, given.seed)
            counts = f"{tally.rejected} rejected by the oracle, {tally.stricter} by multiep alone"
            counts += f", {tally.edited} edited and still working" if tally.edited else ""
            print(
                f"{name}: {count} inputs, {counts}, {len(tally.missed)} missed", *tally.missed, sep="\n  ", flush=True
            )
            missed += len(tally.missed)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
