"""`stack` and `inspect` give one answer for one machine."""

import random
from pathlib import Path

import pytest
from helpers import RUNPATH, compile_library
from real_packages import unpacked

from multiep import api
from multiep.core.versions import leading, major
from multiep.pins.store import STACK, PinStore

LIBRARIES = {"cuda": "libcudart.so", "cudnn": "libcudnn.so", "tensorrt": "libnvinfer.so"}
GPUS = [30, 35, 50, 52, 61, 70, 75, 80, 86, 87, 89, 90, 100, 103, 120, 121, 130]
DRIVERS = [None, "440.1", "450.80.02", "470.82", "520.61", "525.60.13", "551.61", "570.86", "575.51", "580.65", "620.1"]


def folder_of(uses, folder):
    """A provider, with libraries that are named like those of a stack."""
    links = []
    for kind, version in uses.items():
        soname = f"{LIBRARIES[kind]}.{major(version)}"
        file = compile_library(folder / f"{LIBRARIES[kind]}.{leading(version, 3)}", f"-Wl,-soname,{soname}")
        links.append(folder / soname)
        links[-1].symlink_to(file.name)
    compile_library(folder / "libonnxruntime_providers_cuda.so", *links, f"{RUNPATH}$ORIGIN")
    return folder


def errors(folder, **machine):
    codes = {finding.code for finding in api.inspect(folder, **machine).findings}
    return sorted(codes & {"driver-too-old", "unsupported-gpu", "no-gpu-code"})


def test_they_agree_on_random_machines():
    pins, generator, answers = PinStore(), random.Random(14), set()
    folders = {name: folder_of(pins.stack(name).uses, Path(name).absolute()) for name in pins.names(STACK)}
    for _ in range(25):
        gpus = [str(sm) for sm in generator.sample(GPUS, generator.choice([1, 1, 2]))]
        machine = {"gpus": gpus, "driver": generator.choice(DRIVERS)}
        found = {name: errors(folder, **machine) for name, folder in folders.items()}
        chosen = api.stack(os="linux", **machine)
        if chosen.stack:
            assert list(chosen.obstacles) == found[chosen.stack], machine
        assert bool(chosen.stack and not chosen.obstacles) == ([] in found.values()), machine
        forced = generator.choice(sorted(folders))
        assert list(api.stack(os="linux", gpu_stack=forced, **machine).obstacles) == found[forced], (forced, machine)
        answers |= {chosen.stack, *found[forced]}
    assert answers == {None, *folders, "driver-too-old", "unsupported-gpu"}


@pytest.mark.network
@pytest.mark.parametrize(
    ("gpu", "driver"), [("12.0", "551.61"), ("12.0", "572.61"), ("8.0", "551.61"), ("5.0", "572.61")]
)
def test_they_agree_on_microsofts_provider(gpu, driver):
    choice = api.stack(gpus=[gpu], driver=driver, os="windows", eps=["cuda"])
    is_offered = "1.26.0" in choice.ort.get("bundle", [])
    provider = next(unpacked("gpu-win").rglob("onnxruntime_providers_cuda.dll"))
    assert is_offered == (errors(provider, gpus=[gpu], driver=driver) == [])
