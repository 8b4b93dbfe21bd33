"""Generates stand-ins for NVIDIA's driver and libraries from what a real CUDA provider imports.

On them the provider's host code makes sessions and completes runs with no GPU. Device memory is host memory and kernels
do nothing, so they can show a crash, and never that a result is right.
"""

import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from shutil import copyfile
from typing import TypeAlias

from multiep.audit.build_info import function_names
from multiep.audit.facts import Binary
from multiep.audit.suppliers import supplier_of
from multiep.audit.vendor_runtimes import names_opened_by, rules_for
from multiep.core.errors import MultiepError, ToolError
from multiep.core.files import short_digest
from multiep.core.locks import scratch_folder
from multiep.core.paths import cache_root
from multiep.core.versions import numbers, split_name
from multiep.loader.zig import Zig
from multiep.nvidia.sdks import CUDA_RUNTIME, EAGER_DRIVER
from multiep.nvidia.support import cuda_of_driver, driver_for_cuda, toolkits
from multiep.pins.cache import Cache
from multiep.pins.store import PinStore
from multiep.run.runners import made_once

_NVML = {"linux": "libnvidia-ml.so.1", "windows": "nvml.dll"}
_NVML_FUNCTIONS = (
    *("nvmlInit_v2", "nvmlSystemGetDriverVersion", "nvmlShutdown"),
    *("nvmlDeviceGetCount_v2", "nvmlDeviceGetHandleByIndex_v2", "nvmlDeviceGetCudaComputeCapability"),
)
_DRIVER_FUNCTIONS = ("cuInit", "cuDriverGetVersion", "cuDeviceGetCount", "cuDeviceGet", "cuDeviceGetName")
NO_COMPILER = "they need a C compiler, and none is on PATH"
_PROCESSORS = {"x64": "x86_64", "arm64": "aarch64"}
_CODE, _EXPORTS = "stand_in.c", "exports.def"
_FLAGS = ("-ffreestanding", "-fno-stack-protector", "-O0", "-Wall", "-Wextra", "-Werror")
_FROM_KERNEL32 = re.compile(r"^\w+ \*?(?!Dll)([A-Z]\w+)\(", re.MULTILINE)
_PLAIN, _FUNCTION = re.compile(r"\w[\w.-]*", re.ASCII), re.compile(r"[A-Za-z_]\w*", re.ASCII)
_DEFINED = re.compile(r"^(?:int |(?:DOES|GIVES|RETURNS)\()(\w+)", re.MULTILINE)
# The macro of stand_ins.c for each function that it does not define. The first match holds.
_MACROS = (
    (r"__.*", "RETURNS({}, 0)"),  # thousands of kernels register themselves, which is not worth a trace
    (r"cu[a-z]+Get\w*(Error|Status)(Name|String)", "RETURNS_TEXT({})"),
    (r"cu[a-z](?!.*Backend)\w*Create\w*", "MAKES_HANDLE({})"),
    (r".*", "SUCCEEDS({})"),
)


@dataclass(frozen=True, kw_only=True)
class PretendedMachine:
    """What the stand-ins report. They read it from the environment, so one set of files serves every machine."""

    gpus: Sequence[int] = (86,)  # SM numbers
    driver: str | None = None  # such as 550.54; by default the newest that is known
    failures: Mapping[str, int] = field(default_factory=dict)  # a function's name, and the error that it returns
    trace: str | None = None  # a file to which each call appends its function's name

    @property
    def variables(self) -> dict[str, str]:
        driver = self.driver or f"{driver_for_cuda(toolkits()[-1])}.99"
        major, minor = numbers(cuda_of_driver(driver) or "10.2")
        settings = {
            "GPUS": ",".join(map(str, self.gpus)) or "0",
            "DRIVER": driver,
            "CUDA": str(1000 * major + 10 * minor),
            **{f"FAIL_{function}": str(error) for function, error in self.failures.items()},
            **({"TRACE": self.trace} if self.trace else {}),
        }
        return {f"MULTIEP_STAND_IN_{name}": value for name, value in settings.items()}


@dataclass(frozen=True)
class StandIns:
    """Files in the cache, in folders that nothing searches."""

    driver: tuple[Path, ...]  # CUDA's and NVML
    libraries: tuple[Path, ...]


@dataclass(frozen=True)
class PinnedCompiler:
    """The zig that builds the loader, for a host with no compiler. It is fetched at its first use."""

    arch: str
    pins: PinStore = field(repr=False)
    cache: Cache = field(repr=False)

    @cached_property
    def _zig(self) -> Zig:
        try:
            return Zig.unpacked((), Path(), self.pins, self.cache)
        except MultiepError as error:
            raise ToolError(f"{NO_COMPILER}, and the pinned zig cannot be had") from error

    def build(self, folder: Path, name: str) -> None:
        zig, is_dll = replace(self._zig, folder=folder), name.lower().endswith(".dll")
        target = f"--target={_PROCESSORS[self.arch]}-{'windows' if is_dll else 'linux'}-gnu"
        zig.run("clang", "-c", target, *_FLAGS, *["-fPIC"] * (not is_dll), "-o", "code.o", _CODE)
        if not is_dll:
            zig.run("ld.lld", "-shared", f"--soname={name}", f"--version-script={_EXPORTS}", "-o", name, "code.o")
            return
        imports = ["LIBRARY KERNEL32.dll", "EXPORTS", *_FROM_KERNEL32.findall(_source())]
        (folder / "kernel32.def").write_text("\n".join(imports), encoding="ascii")
        zig.run("lld-link", f"/machine:{self.arch}", "/def:kernel32.def", "/out:kernel32.lib")
        options = ("/dll", "/noentry", "/nodefaultlib", "/noimplib")
        zig.run("lld-link", *options, f"/def:{_EXPORTS}", "code.o", "kernel32.lib", f"/out:{name}")


Compiler: TypeAlias = Sequence[str] | PinnedCompiler  # the first is a command that takes gcc's flags


def why_no_stand_ins(provider: Binary) -> str | None:
    """Say why a provider cannot be driven. NVIDIA's own runtime takes no driver but NVIDIA's."""
    is_imported = any(split_name(imported.name).is_of("cudart") for imported in provider.imports)
    return None if is_imported else "the provider has the CUDA runtime linked in, which works only with a real driver"


def driver_stand_in(file: str, functions: Iterable[str], compiler: Compiler) -> Path:
    """Return a library with these functions and no others. `PretendedMachine.failures` gives their errors."""
    return _compiled({file: set(functions)}, compiler, int(toolkits()[-1].partition(".")[0]))[0]


def stand_ins_for(provider: Binary, compiler: Compiler, also: Iterable[str] = ()) -> StandIns:
    """Return stand-ins for all that a provider takes from NVIDIA, and empty ones under the names in `also`."""
    os = "windows" if provider.format == "pe" else "linux"
    driver = {EAGER_DRIVER.files[os]: {*_DRIVER_FUNCTIONS, *EAGER_DRIVER.functions}, _NVML[os]: set(_NVML_FUNCTIONS)}
    libraries: dict[str, set[str]] = {}
    for imported in provider.imports:
        functions = {symbol.partition("@")[0] for symbol in imported.symbols}
        if imported.name.lower() in driver:
            driver[imported.name.lower()] |= functions
        elif (supplier := supplier_of(imported.name, provider.format)) and supplier.runtime:
            libraries[imported.name] = functions
    # In ELF the driver's functions have no version, and so name no library.
    driver[EAGER_DRIVER.files[os]] |= {name for name in provider.undefined if re.match("cu[A-Z]", name)}
    releases = (CUDA_RUNTIME.release_of(split_name(name)) for name in libraries)
    cuda = int(next(filter(None, releases), toolkits()[-1]).partition(".")[0])
    for name in _opened_by(provider):  # it looks their functions up by name
        libraries.setdefault(name, function_names(provider, split_name(name).stem))
    known = {name.lower() for name in libraries}
    libraries |= {name: set() for name in _with_parts(provider, [*libraries, *also]) if name.lower() not in known}
    return StandIns(_compiled(driver, compiler, cuda), _compiled(libraries, compiler, cuda))


def _with_parts(provider: Binary, names: Sequence[str]) -> list[str]:
    """Add to libraries' names those that they would open at run time, such as cuDNN's parts."""
    found = list(names)
    for name in found:  # it grows
        library = Binary(path=Path(name), format=provider.format, archs=provider.archs)
        found.extend(part for part in _opened_by(library) if part not in found)
    return found


def _opened_by(binary: Binary) -> list[str]:
    return [opened.name for opened in names_opened_by(binary, rules_for(binary), tuple)]


@cache
def _source() -> str:
    return Path(__file__).with_suffix(".c").read_text(encoding="ascii")


def _compiled(libraries: Mapping[str, set[str]], compiler: Compiler, cuda: int) -> tuple[Path, ...]:
    # These names come from a binary, and go into paths, commands and code.
    if not all(_PLAIN.fullmatch(name) and all(map(_FUNCTION.fullmatch, each)) for name, each in libraries.items()):
        raise ToolError("the provider's imports are not like NVIDIA's")
    exports = {name: sorted(functions) for name, functions in sorted(libraries.items())}
    folder = cache_root() / "smoke" / f"stand-ins-{short_digest(_source(), _MACROS, exports, compiler, cuda)}"
    made: list[Path] = []
    for name, functions in exports.items():
        if not name.lower().endswith(".dll"):
            make = partial(_compile, name, functions, compiler, cuda)
        elif made:  # Windows knows a library by its file's name alone, so one compile does for all
            make = partial(copyfile, made[0])
        else:
            make = partial(_compile, name, sorted(set().union(*libraries.values())), compiler, cuda)
        made.append(made_once(folder / name, make))
    return tuple(made)


def _compile(name: str, functions: Sequence[str], compiler: Compiler, cuda: int, destination: Path) -> None:
    defined = set(_DEFINED.findall(_source()))
    others = (
        next(macro for pattern, macro in _MACROS if re.fullmatch(pattern, function)).format(function)
        for function in functions
        if function not in defined
    )
    if name.lower().endswith(".dll"):
        listing = "\n".join(["EXPORTS", *functions])
    else:  # NVIDIA names the version of each symbol after its library
        exported = "".join(f"{function}; " for function in functions)
        listing = f"{name.replace('-', '_')} {{ {exported and 'global:'} {exported} local: *; }};"
    with scratch_folder() as scratch:
        (scratch / _EXPORTS).write_text(listing, encoding="ascii")
        (scratch / _CODE).write_text("\n".join([f"#define CUDA_MAJOR {cuda}", _source(), *others, ""]), "ascii")
        (compiler.build if isinstance(compiler, PinnedCompiler) else partial(_build, compiler))(scratch, name)
        copyfile(scratch / name, destination)


def _build(compiler: Sequence[str], folder: Path, name: str) -> None:
    is_dll = name.lower().endswith(".dll")
    linking = [_EXPORTS, "-lkernel32"] if is_dll else ["-fPIC", f"-Wl,-soname,{name},--version-script={_EXPORTS}"]
    command = [*compiler, *_FLAGS, "-shared", "-nostdlib", "-s", "-o", name, _CODE, *linking]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        said = " ".join(done.stderr.split())[-300:]
        raise ToolError(f"{Path(compiler[0]).name} could not compile a stand-in for {name}: {said}")
