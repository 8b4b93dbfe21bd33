"""Compiles and runs programs with the selector, on stand-ins for NVIDIA's driver."""

import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from helpers import MINGW, ROOT, compile_dll, compile_library, need_linux_x64, ok, write_files
from msgspec import structs
from real_packages import dotnet_home

from multiep.core import registry
from multiep.core.host import detect_host
from multiep.core.layout import PACK_RULES
from multiep.core.loader_rules import CoreRules, LoaderRules, ProviderRules
from multiep.core.pack_index import Base, InstalledFile, Pack, PackageFile, PackIndex
from multiep.core.paths import cache_root
from multiep.core.versions import numbers
from multiep.loader.compile import build_loader
from multiep.nvidia import support
from multiep.nvidia.gpus import coverage
from multiep.nvidia.packs import PackedProvider, ranked, served_gpus, well_known_gpus
from multiep.nvidia.selector import driver_branches, selector_files
from multiep.pins.cache import Cache
from multiep.pins.store import PinStore
from multiep.run.runners import runner_for
from multiep.steps.pack_parts import pack_rules

SOURCES = Path(__file__).with_name("selector")
STRICT = ("-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-pedantic", "-Werror")


@dataclass(frozen=True)
class Code:
    """Stands for a provider with this GPU code."""

    sass: tuple = ("30", "50", "60", "70", "80", "90", "100", "110", "120", "130")
    ptx: tuple = ()
    ptx_isa: str | None = None

    @property
    def gpu_code(self):
        return self

    def gpu_coverage(self, gpu):
        return coverage(gpu, self.sass, self.ptx)


def pack(stack, os, providers=("cuda",), *, name=None, code=None, made_for=(), megabytes=1, libraries=(), folders=()):
    pin = PinStore().stack(stack)
    runtimes = {"cuda": ("cuda", "cudnn"), "tensorrt": ("cuda", "cudnn", "tensorrt")}
    packed = {ep: PackedProvider([code or Code()], {kind: pin.uses[kind] for kind in runtimes[ep]}) for ep in providers}
    serves = served_gpus(pin, os, packed, made_for)
    entry = Pack(
        name=name or stack,
        id=f"{name or stack} 0123",
        stack=stack,
        rank=pin.rank,
        providers=tuple(providers),
        downloads=(PackageFile(format="zip", file='Société "??/ %s.zip', size=2**33, sha256="0" * 64),),
        installed_size=megabytes << 20,
        requires=(),
        files=tuple(InstalledFile(path=path, role="library", size=1, sha256="") for path in libraries),
        gpus=well_known_gpus(serves),
        driver=pin.drivers[os],
        serves=serves,
        versions={},
        search_paths=tuple(folders),
    )
    heavy = InstalledFile(path="core", role="library", size=megabytes << 20, sha256="")
    return structs.replace(entry, serves=ranked(structs.replace(entry, files=(heavy,))).serves)


def index_of(packs, base_providers=("cpu",)):
    known = {"installed_size": 1, "requires": (), "files": (), "commit": None, "source": None, "features": None}
    base = Base(name="base", target="any", providers=base_providers, **known)
    return PackIndex(schema=1, generator="test", platform="linux-x64", ort="1.26.0", base=base, packs=tuple(packs))


def write_selector(folder, *contents):
    return write_files(folder, {name: text.decode() for name, text in selector_files(index_of(*contents)).items()})


def write_loader(folder, packs):
    """Builds a loader with those packs side by side. Each core has its pack's name, and the base's is `none`."""
    base = CoreRules(name="none", file="core")
    branches = tuple(driver_branches())
    rules = LoaderRules(ort="1.26.0", platform="linux-x64", cores=(base,), pack_family="a", driver_branches=branches)
    cuda = ProviderRules(name="cuda", title="CUDA", listed_as="CUDAExecutionProvider")
    for each in packs:
        text = pack_rules(rules, CoreRules(name=each.name, file="core", providers=(cuda,)), each).encoded().decode()
        write_files(folder / "packs" / each.name, {PACK_RULES: text, "core": ""})
    loader = write_files(folder, {"core": ""}) / "libonnxruntime.so.1"
    build_loader(rules, registry.platforms()["linux-x64"], loader, PinStore(), Cache(cache_root()))
    return loader


def machine_line(gpus, driver, *, nvml=True, error=0):
    """Describes a machine to the stand-in driver."""
    cuda = numbers(support.cuda_of_driver(driver) or "10.2")
    return " ".join(map(str, (error, 1000 * cuda[0] + 10 * cuda[1], driver if nvml else "-", *gpus)))


def install_driver(folder, *, windows):
    code = (SOURCES / "driver.c").read_text()
    if windows:
        shutil.copy(compile_dll(folder / "nvcuda.dll", code=code), folder / "nvml.dll")
    for name in () if windows else ("libcuda.so.1", "libnvidia-ml.so.1"):
        compile_library(folder / name, code=code)


def manuals_program(language):
    """Returns the first program in that language on the manual's page."""
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs/gpus.md").read_text(encoding="utf-8"), re.DOTALL)[1]


def under_wine(program):
    """Returns a function that runs a Windows program in its folder, which is not on PATH."""
    need_linux_x64("wine", MINGW)
    runner = runner_for(registry.platforms()["win-x64"], detect_host(), Path("/nonexistent"))
    environment = {**runner.env, "ORT_DISABLE_TELEMETRY": "1", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
    # .NET's assemblies import mscoree.
    environment["WINEDLLOVERRIDES"] = environment["WINEDLLOVERRIDES"].replace("mscoree,", "")
    return lambda *words, **more: ok(runner.command[0], program, *words, env=environment, cwd=program.parent, **more)


def natively(*command, folder):
    environment = {**os.environ, "LD_LIBRARY_PATH": str(folder), "ORT_DISABLE_TELEMETRY": "1"}
    return lambda *words, **more: ok(*command, *words, env=environment, cwd=folder, **more)


def c_program(folder, source, *flags, windows):
    """Compiles a program as strict C99, and returns a function that runs it."""
    need_linux_x64(MINGW if windows else "gcc")
    path = folder / ("program.exe" if windows else "program")
    ok(MINGW if windows else "gcc", "-std=c99", *STRICT, "-I", folder, "-o", path, source, *flags)
    return under_wine(path) if windows else natively(path, folder=folder)


def csc(output, *arguments):
    need_linux_x64()
    home = dotnet_home()
    references = [f"-r:{path}" for path in home.glob("packs/Microsoft.NETCore.App.Ref/*/ref/*/*.dll")]
    compiler = next(home.glob("sdk/*/Roslyn/bincore/csc.dll"))
    environment = {**os.environ, "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
    ok(home / "dotnet", compiler, "-nologo", f"-out:{output}", *references, *arguments, env=environment)
    return output


def csharp_program(folder, *arguments):
    """Compiles a program with the selector in that folder, and returns a function that runs it."""
    program = csc(folder / "program.dll", "-warnaserror", folder / "MultiepSelector.cs", *arguments)
    framework = {"name": "Microsoft.NETCore.App", "version": "8.0.0"}
    options = {"framework": framework, "configProperties": {"System.Globalization.Invariant": True}}
    (folder / "program.runtimeconfig.json").write_text(json.dumps({"runtimeOptions": options}))
    return natively(dotnet_home() / "dotnet", program, folder=folder)
