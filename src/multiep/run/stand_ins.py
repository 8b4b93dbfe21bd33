"""Generates stand-ins for NVIDIA's driver and libraries from what a real CUDA provider imports.

On them the provider's host code makes sessions and completes runs with no GPU. Device memory is host memory and kernels
do nothing, so they can show a crash, and never that a result is right.
"""

import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from shutil import copyfile

from multiep.audit.facts import Binary
from multiep.audit.suppliers import supplier_of
from multiep.audit.vendor_runtimes import names_opened_by, rules_for
from multiep.core.errors import ToolError
from multiep.core.files import short_digest
from multiep.core.locks import scratch_folder
from multiep.core.paths import cache_root
from multiep.core.versions import numbers, split_name
from multiep.nvidia.sdks import CUDA_RUNTIME, EAGER_DRIVER
from multiep.nvidia.support import cuda_of_driver, driver_for_cuda, toolkits
from multiep.run.runners import made_once

_NVML = {"linux": "libnvidia-ml.so.1", "windows": "nvml.dll"}
_NVML_FUNCTIONS = ("nvmlInit_v2", "nvmlSystemGetDriverVersion", "nvmlShutdown")
_DRIVER_FUNCTIONS = ("cuInit", "cuDriverGetVersion", "cuDeviceGetCount", "cuDeviceGet", "cuDeviceGetName")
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
    """Files in the cache. A process gets them by having their two folders on its search path."""

    driver: tuple[Path, ...]  # CUDA's and NVML
    libraries: tuple[Path, ...]

    @property
    def folders(self) -> list[Path]:
        return list(dict.fromkeys(path.parent for path in (*self.driver, *self.libraries)))


def stand_ins_for(provider: Binary, compiler: Sequence[str], also: Iterable[str] = ()) -> StandIns:
    """Return stand-ins for all that a provider takes from NVIDIA, and empty ones under the names in `also`.

    `compiler` is the command of a C compiler for the provider's platform, with gcc's flags.
    """
    os = "windows" if provider.format == "pe" else "linux"
    driver = {EAGER_DRIVER.files[os]: {*_DRIVER_FUNCTIONS, *EAGER_DRIVER.functions}, _NVML[os]: set(_NVML_FUNCTIONS)}
    libraries: dict[str, set[str]] = {}
    for imported in provider.imports:
        functions = {symbol.partition("@")[0] for symbol in imported.symbols}
        if imported.name.lower() in driver:
            driver[imported.name.lower()] |= functions
        elif (supplier := supplier_of(imported.name, provider.format)) and supplier.runtime:
            libraries[imported.name] = functions
    releases = (CUDA_RUNTIME.release_of(split_name(name)) for name in libraries)
    cuda = int(next(filter(None, releases), toolkits()[-1]).partition(".")[0])
    known = {name.lower() for name in libraries}
    libraries |= {name: set() for name in _with_parts(provider, [*libraries, *also]) if name.lower() not in known}
    return StandIns(_compiled(driver, compiler, cuda), _compiled(libraries, compiler, cuda))


def _with_parts(provider: Binary, names: Sequence[str]) -> list[str]:
    """Add to libraries' names those that the provider and they would open at run time, such as cuDNN's parts."""
    found = [*names, *_opened_by(provider)]
    for name in found:  # it grows
        library = Binary(path=Path(name), format=provider.format, archs=provider.archs)
        found.extend(part for part in _opened_by(library) if part not in found)
    return found


def _opened_by(binary: Binary) -> list[str]:
    return [opened.name for opened in names_opened_by(binary, rules_for(binary), tuple)]


@cache
def _source() -> str:
    return Path(__file__).with_suffix(".c").read_text(encoding="ascii")


def _compiled(libraries: Mapping[str, set[str]], compiler: Sequence[str], cuda: int) -> tuple[Path, ...]:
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


def _compile(name: str, functions: Sequence[str], compiler: Sequence[str], cuda: int, destination: Path) -> None:
    defined = set(_DEFINED.findall(_source()))
    others = (
        next(macro for pattern, macro in _MACROS if re.fullmatch(pattern, function)).format(function)
        for function in functions
        if function not in defined
    )
    if name.lower().endswith(".dll"):
        listing, linking = "\n".join(["EXPORTS", *functions]), ["exports.def", "-lkernel32"]
    else:  # NVIDIA names the version of each symbol after its library
        exported = "".join(f"{function}; " for function in functions)
        listing = f"{name.replace('-', '_')} {{ {exported and 'global:'} {exported} local: *; }};"
        linking = ["-fPIC", f"-Wl,-soname,{name}", "-Wl,--version-script=exports.def"]
    flags = ["-shared", "-nostdlib", "-ffreestanding", "-fno-stack-protector", "-fno-sanitize=all", "-O0", "-s"]
    warnings = ["-Wall", "-Wextra", "-Werror"]
    with scratch_folder() as scratch:
        (scratch / "exports.def").write_text(listing, encoding="ascii")
        (scratch / "stand_in.c").write_text("\n".join([_source(), *others, ""]), encoding="ascii")
        command = [*compiler, *flags, *warnings, f"-DCUDA_MAJOR={cuda}", "-o", name, "stand_in.c", *linking]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            said = " ".join(done.stderr.split())[-300:]
            raise ToolError(f"{Path(compiler[0]).name} could not compile a stand-in for {name}: {said}")
        copyfile(scratch / name, destination)
