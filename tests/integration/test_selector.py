"""The selector chooses packs on stand-in drivers: in C on Linux and under Wine, and in C#. So does the loader."""

import random
from functools import cache

import pytest
from helpers import MINGW, compile_library, need_linux_x64, ok
from selector_rig import (
    SOURCES,
    STRICT,
    Code,
    c_program,
    csharp_program,
    install_driver,
    machine_line,
    pack,
    write_loader,
    write_selector,
)

from multiep.nvidia.machine import Machine
from multiep.pins.store import PinStore
from multiep.vendor.stack import Question, choose_stack

pytestmark = pytest.mark.network  # for .NET, and for Wine's lasting prefix
LANGUAGES = ["c-linux", "c-wine", "csharp", "loader"]
# Not SM 35: `stack` answers cu11 and says that its cuDNN does not run there, so a pack does not serve it.
GPUS = (30, 50, 52, 60, 61, 70, 75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121, 130)
DRIVERS = "440.33 450.80.01 450.80.02 452.38 452.39 472.12 522.06 525.60.12 525.60.13 528.24 528.33 551.61 566.36"
DRIVERS += " 570.86.15 572.61 576.02 580.65.06 581.15 595.10 700.01"


def chooser(language, folder, packs):
    """Returns a function from machines to the pack that the selector wants for each, with its reasons."""
    write_selector(folder, packs)
    if language == "csharp":
        run = csharp_program(folder, "-langversion:7.3", "-define:MULTIEP_NO_ORT", SOURCES / "choose.cs")
    elif language == "loader":
        run = c_program(folder, SOURCES / "choose_core.c", write_loader(folder, packs), windows=False)
    else:
        run = c_program(folder, SOURCES / "choose.c", windows=language == "c-wine")
    return lambda lines: [line.split("|") for line in run(input="".join(f"{each}\n" for each in lines)).splitlines()]


@pytest.fixture(scope="module")
def grid():
    """Every GPU with every driver, and seeded machines with several GPUs."""
    chance, drivers = random.Random(17), DRIVERS.split()
    several = [(chance.choices(GPUS, k=chance.randint(2, 4)), chance.choice(drivers)) for _ in range(240)]
    return [([gpu], driver) for gpu in GPUS for driver in drivers] + several


@pytest.fixture(scope="module")
def stack():
    """Gives the answer of `stack`. Where it has none with TensorRT it gives one without, which a pack serves too."""
    pins = PinStore()
    pins.names = cache(pins.names)  # listing the folders would take most of the time

    @cache
    def answer(gpus, driver, os, tensorrt):
        question = Question(machine=Machine(gpus, driver), os=os, tensorrt=tensorrt, ort=None, ort_version=None)
        choice = choose_stack(question, pins).to_json()
        return choice["stack"] or choice["stack_without_tensorrt"] or "none"

    return answer


@pytest.mark.parametrize("tensorrt", [False, True])
@pytest.mark.parametrize("language", LANGUAGES)
def test_it_chooses_as_stack_does(tmp_path, grid, stack, language, tensorrt):
    os = "linux" if language in ("c-linux", "loader") else "windows"
    packs = [pack(name, os, ("cuda", "tensorrt")[: 1 + tensorrt]) for name in ("cu11", "cu13", "cu12")]
    choose = chooser(language, tmp_path, packs)
    install_driver(tmp_path, windows=language == "c-wine")
    chosen = [answer[-1] for answer in choose(machine_line(*machine) for machine in grid)]
    expected = [stack(tuple(sorted(set(gpus))), driver, os, tensorrt) for gpus, driver in grid]
    assert [row for row in zip(grid, chosen, expected, strict=True) if row[1] != row[2]] == []
    assert set(chosen) == {"cu11", "cu12", "cu13", "none"}


@pytest.mark.parametrize("language", LANGUAGES)
def test_it_chooses_among_one_stacks_packs_and_says_why_not(tmp_path, language):
    packs = [
        pack("cu12", "windows", name="all", code=Code(("61", "75", "86", "89"), ("90",), "8.7"), megabytes=9),
        pack("cu12", "windows", name="ampere", code=Code(("86",)), made_for=[86]),
        pack("cu12", "windows", name="ada", code=Code(("89",)), made_for=[89], megabytes=2),
        pack("cu12", "windows", name="hopper", code=Code(("90",)), megabytes=10),
    ]
    choose = chooser(language, tmp_path, packs)
    gives_reasons = language != "loader"  # it gives them to a request for CUDA
    assert ("there is no NVIDIA driver" if gives_reasons else "none") in choose(["anything"])[0][0]
    install_driver(tmp_path, windows=language == "c-wine")
    cases = {
        machine_line([86], "551.61"): ("ampere", "ada: the pack ada does not serve a GPU of SM 86"),
        machine_line([87], "551.61"): ("ampere", ""),  # the smallest
        machine_line([89], "551.61"): ("ada", ""),  # made for it
        machine_line([90], "572.61"): ("hopper", ""),  # ready-made code before PTX
        machine_line([89, 61], "551.61"): ("all", ""),
        machine_line([120], "572.61"): ("all", ""),
        machine_line([100], "566.36"): ("none", "needs driver 570 or later for SM 100, and it is 566.36"),
        machine_line([86], "528.24"): ("none", "needs driver 528.33 or later"),
        machine_line([86], "551.61", nvml=False): ("ampere", ""),
        machine_line([120], "566.36", nvml=False): ("none", "and it is 565"),
        machine_line([86], "440.33"): ("none", "the NVIDIA driver stops at CUDA 10.2"),
        machine_line([], "551.61"): ("none", "the NVIDIA driver finds no GPU"),
        machine_line([86], "551.61", error=100): ("none", "the NVIDIA driver finds no GPU"),
        machine_line([86], "551.61", error=803): ("none", "the NVIDIA driver fails with CUDA error 803"),
    }
    for (machine, (name, reason)), (*reasons, chosen) in zip(cases.items(), choose(cases), strict=True):
        assert (chosen, reason * gives_reasons in " ".join(reasons)) == (name, True), (machine, reasons)
    if not gives_reasons:
        return

    driver = tmp_path / ("nvcuda.dll" if language == "c-wine" else "libcuda.so.1")
    driver.write_text("damaged")
    assert "there is no NVIDIA driver" in choose(["anything"])[0][0]
    if language != "c-wine":
        compile_library(driver)
        assert "libcuda.so.1 is not a whole NVIDIA driver" in choose(["anything"])[0][0]


def test_the_header_compiles_cleanly_as_c99_and_as_cpp(tmp_path, bundled):
    need_linux_x64("gcc", "g++", MINGW, MINGW.replace("gcc", "g++"))
    write_selector(tmp_path, [pack("cu12", "linux")])
    (tmp_path / "a.c").write_text('#include "multiep_selector.h"\n#include "multiep_selector.h"\nint unused;\n')
    with_ort = ("-isystem", bundled("linux-x64") / "onnxruntime-runtime/include")
    use = "int use(OrtApi *a, multiep_request *b, OrtSession **c) { return multiep_create_session(a, 0, b, c); }"
    (tmp_path / "b.c").write_text(f'#include <onnxruntime_c_api.h>\n#include "a.c"\n{use}\n')
    for compiler in ("gcc", MINGW):
        for language in ((compiler, "-std=c99"), (compiler.replace("gcc", "g++"), "-std=c++17", "-x", "c++")):
            ok(*language, *STRICT, "-O2", "-c", "a.c")
            ok(*language, *STRICT, "-O2", "-c", *with_ort, "b.c")
