"""A machine with an NVIDIA GPU, pretended for the real CUDA provider. Kernels do nothing, so assert no GPU's numbers.

    machine = nvidia_machine(folder)                             # a good GPU, the newest driver, every library
    machine = nvidia_machine(folder, driver="470.82")            # an old driver; driver=None is no driver at all
    machine = nvidia_machine(folder, gpus=[35])                  # SM numbers; [] is a driver with no GPU
    machine = nvidia_machine(folder, without="cudnn")            # a regular expression for the files to leave out
    machine = nvidia_machine(folder, failures={"cuInit": 999})   # any function, and the error that it returns
    run(program, env=machine.env())                              # or machine.env(base), such as a runner's env
    assert "cudaLaunchKernel" in machine.calls()

`folder` is the CUDA provider, or a folder that has it at any depth. For a Windows provider the environment is for Wine,
with multiep's own prefix. The files lie in `machine.folder`, which is new each time and which `env` puts on the search
path; add your own with `env(folders=[...])`. They are compiled once, into the lasting cache.

`model_file("BeamSearch")` writes a built-in model: also GreedySearch, Sampling, and Dense for MatMul, Add and Relu.
Each takes `x`, a float[2, 3], and gives the floats `y`. For `INPUT` the CPU gives `MODELS[name].expected`.
"""

import os
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from re import search
from shutil import copy

import pytest
from helpers import LASTING_CACHE, MINGW, need_linux_x64

from multiep.audit.readers import read_binary
from multiep.core import registry
from multiep.core.host import detect_host
from multiep.core.loader_rules import MARKER, decode_rules
from multiep.run.builtin_models import DENSE, GENERATION
from multiep.run.runners import runner_for
from multiep.run.stand_ins import PretendedMachine, stand_ins_for

MODELS = {"Dense": DENSE, **{model.title: model for model in GENERATION}}
NEWEST = "the newest"


@dataclass
class NvidiaMachine:
    folder: Path
    variables: dict
    is_windows: bool

    def env(self, base=None, folders=()):
        base = {**(base or (_wine_env() if self.is_windows else os.environ)), "ORT_DISABLE_TELEMETRY": "1"}
        seen = [_as_seen(folder, self.is_windows) for folder in (*folders, self.folder)]
        name, separator = ("WINEPATH", ";") if self.is_windows else ("LD_LIBRARY_PATH", ":")
        return {**base, **self.variables, name: separator.join(filter(None, [*seen, base.get(name)]))}

    def calls(self):
        """The names of the functions that were called so far, in order."""
        trace = self.folder / "trace.txt"
        return trace.read_text().split() if trace.exists() else []


def nvidia_machine(folder, *, driver=NEWEST, gpus=(86,), without=None, failures=None):
    provider = Path(folder) if Path(folder).is_file() else min(Path(folder).rglob("*onnxruntime_providers_cuda.*"))
    made, is_windows = _stand_ins(provider.absolute(), provider.stat().st_size), provider.suffix == ".dll"
    place = Path(tempfile.mkdtemp(prefix="nvidia-", dir=Path.cwd()))
    for file in (*made.libraries, *(made.driver if driver else ())):
        if not (without and search(without, file.name)):
            copy(file, place)
    pretended = PretendedMachine(
        gpus=gpus,
        driver=None if driver == NEWEST else driver,
        failures=failures or {},
        trace=_as_seen(place / "trace.txt", is_windows),
    )
    return NvidiaMachine(place, pretended.variables, is_windows)


def model_file(name):
    path = Path(f"{name}.onnx").absolute()
    path.write_bytes(MODELS[name].encoded())
    return path


@cache
def _stand_ins(provider, size):
    compiler = MINGW if provider.suffix == ".dll" else "gcc"
    need_linux_x64(compiler)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MULTIEP_CACHE", str(LASTING_CACHE))
        return stand_ins_for(read_binary(provider), [compiler], _named_by_rules(provider.parent))


def _named_by_rules(folder):
    """The vendor libraries that a loader or a pack in this folder asks for."""
    small = (path for path in folder.iterdir() if path.is_file() and path.stat().st_size < 1 << 20)
    texts = (path.read_bytes().partition(MARKER.encode() + b"ort\t")[2].partition(b"\0")[0] for path in small)
    rules = (decode_rules(f"{MARKER}ort\t{text.decode()}") for text in texts if text)
    cuda = (provider for each in rules for provider in each.providers if provider.name == "cuda")
    return [name for provider in cuda for name in (*provider.needs, *provider.parts, *provider.optional)]


@cache
def _wine_env():
    need_linux_x64("wine", MINGW)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MULTIEP_CACHE", str(LASTING_CACHE))
        return {**runner_for(registry.platforms()["win-x64"], detect_host(), Path.cwd()).env, "WINEPATH": ""}


def _as_seen(path, is_windows):
    return "Z:" + str(Path(path).absolute()).replace("/", "\\") if is_windows else str(Path(path).absolute())
