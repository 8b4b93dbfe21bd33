"""What nvcc is given, and through which launcher."""

from pathlib import Path

import pytest
from helpers import build_plan, write_files

from multiep.core import registry
from multiep.core.build_options import BuildOptions
from multiep.core.host import Host, InstalledSdk, RetryState
from multiep.core.target import parse_target
from multiep.pins.sdk_download import copy_flat
from multiep.pins.store import PinStore
from multiep.toolchain.installed import look_in

WINDOWS = Host(os="windows", sdks={"sccache": InstalledSdk("C:/tools")})
LAUNCHER = "CMAKE_CUDA_COMPILER_LAUNCHER"


def plan(target, host=WINDOWS, retry=None, **options):
    pin = PinStore().ort("1.26.0")
    return build_plan(parse_target(target), "1.26.0", pin, host, BuildOptions(**options), Path("/cache"), retry)


def defines(command):
    return dict(word.split("=", 1) for word in command if "=" in word)


@pytest.mark.parametrize("target", ["win-x64-cuda-dml", "win-x64-tensorrt"])
@pytest.mark.parametrize(
    "words",
    [
        (),
        ("--plain",),
        ("--", "--use_cache"),
        *(
            (*plain, "--compiler-launcher", program)
            for plain in ((), ("--plain",))
            for program in ("sccache", r"C:\My Tools\SCCache.EXE", "C:/bin/sccache-0.17.exe", "env;A=1;sccache")
        ),
    ],
)
def test_on_windows_no_cuda_file_goes_through_sccache(cli, monkeypatch, target, words):
    monkeypatch.setenv(LAUNCHER, "sccache")  # which counts where the command names none
    given = defines(cli("plan", target, "--json", *words).json["command"])
    assert given[LAUNCHER] == ""
    if "--compiler-launcher" in words:
        assert given["CMAKE_CXX_COMPILER_LAUNCHER"] == words[-1]


@pytest.mark.parametrize(
    "words",
    [
        ("-D", f"{LAUNCHER}=sccache"),
        ("--plain", "-D", f"{LAUNCHER}:FILEPATH=C:/bin/Sccache.exe"),
        ("--", "--cmake_extra_defines", "A=1", f"{LAUNCHER}=sccache"),
        ("--", f"--cmake_extra_defines={LAUNCHER}=sccache"),
    ],
)
def test_a_define_that_names_sccache_for_nvcc_is_refused_on_windows_alone(cli, words):
    result = cli("plan", "win-x64-cuda-dml", *words)
    assert (result.code, "loses nvcc's defines" in result.err) == (2, True)
    assert [cli("plan", target, *words).code for target in ("linux-x64-cuda", "win-x64-dml")] == [0, 0]


@pytest.mark.parametrize(
    ("host", "options", "launcher"),
    [
        (WINDOWS, {"compiler_launcher": "C:/sccache/ccache.exe"}, "C:/sccache/ccache.exe"),
        (WINDOWS, {"defines": {LAUNCHER: "ccache"}}, "ccache"),
        (WINDOWS, {"plain": True, "upstream_flags": ("--use_cache",)}, None),  # upstream's ccache
        (Host(os="linux"), {"compiler_launcher": "sccache"}, "sccache"),
    ],
)
def test_a_sound_launcher_keeps_the_cuda_files(host, options, launcher):
    assert defines(plan(f"{host.platform}-cuda", host, **options).command).get(LAUNCHER) == launcher


def test_a_folder_that_gave_up_sccache_keeps_its_compilers_options():
    cached, uncached = (
        plan("win-x64-cuda", retry=RetryState(uncached=each)).flags for each in ((), ("C", "CXX", "CUDA"))
    )
    assert set(uncached) - set(cached) == {"CMAKE_C_COMPILER_LAUNCHER=", "CMAKE_CXX_COMPILER_LAUNCHER="}
    assert len(uncached) == len(cached)


@pytest.mark.parametrize(
    ("words", "listed"),
    [
        ("--gpu-stack cu13 --cuda-archs 120f --no-ptx --gpu 12.0,12.1", "120f"),
        ("--gpu-stack cu13 --cuda-archs 100f-real,90-virtual --gpu B300", "100f;90-virtual"),
        ("--gpu-stack cu13 --cuda-archs 80,100f", "80-real;100f;100-virtual"),
        ("--gpu-stack cu13 --cuda-archs blackwell --no-ptx --gpu B300,GB10", "100-real;103-real;120-real;121-real"),
        ("--cuda-archs blackwell --gpu blackwell", "100-real;120-real;120-virtual"),  # CUDA 12.8 has no others
        ("--cuda-archs 86,90a-virtual --gpu H100", "86;90a-virtual"),
        ("--cuda-archs 80-virtual,80-virtual --gpu 8.9", "80-virtual"),
        ("--ort 1.21.0 --cuda-archs 80-virtual,120-virtual --gpu 8.9", "80-virtual;120-virtual"),
        ("--ort 1.21.0 --cuda-archs 86,90a-virtual", "86-real;90a-virtual;90-virtual"),
        ("--ort 1.21.0 --cuda-archs blackwell --gpu B300", "100-real;120-real;120-virtual"),
    ],
)
def test_the_list_survives_upstreams_rewriting(cli, words, listed):
    result = cli("plan", "linux-x64-cuda", "--json", *words.split())
    assert result.code == 0, result.err
    assert defines(result.json["command"])["CMAKE_CUDA_ARCHITECTURES"] == listed


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--cuda-archs blackwell --gpu B300", "SM 103 needs CUDA 12.9"),
        ("--cuda-archs 120 --no-ptx --gpu 12.1", "machine code for 120a, and PTX for none"),
        ("--cuda-archs 80-virtual,120-virtual", "would drop 80-virtual"),
        ("--cuda-archs 75,120-virtual --gpu 8.6", "no code for SM 86"),  # a bare number has no PTX
        ("-D CMAKE_CUDA_ARCHITECTURES=80-virtual;120-virtual --gpu 8.9", "no code for SM 89"),
        ("-D CMAKE_CUDA_ARCHITECTURES:STRING=120f-real --gpu 12.1", "no code for SM 121"),
        ("--gpu 9.0 -- --cmake_extra_defines=CMAKE_CUDA_ARCHITECTURES=86", "no code for SM 90"),
        ("--cuda-archs 120f", "needs 12.9 or later"),
        ("--cuda-archs 86a", "starts at 90a"),
        ("--gpu-stack cu13 --cuda-archs 90f", "starts at 100f"),
        ("--ort 1.24.1 --gpu-stack cu13 --cuda-archs 120f", "does not know the f"),
    ],
)
def test_a_list_that_would_not_give_what_it_says_is_refused(cli, words, said):
    result = cli("plan", "linux-x64-cuda", *words.split())
    assert (result.code, said in " ".join(result.err.split())) == (2, True), result.err


@pytest.mark.parametrize("folder", ["bin/12.8", "bin/12.8/x64"])
def test_the_installers_cudnn_has_its_dll_where_a_wheels_build_looks(folder):
    files = {"include/12.8/cudnn_version.h": "", "lib/12.8/x64/cudnn.lib": "", "bin/11.8/cudnn64_9.dll": "other"}
    top = write_files(Path("CUDNN").absolute(), files)
    (cudnn,) = (runtime.sdk for runtime in registry.providers()["cuda"].runtimes if runtime.sdk.name == "cudnn")
    without = look_in(cudnn, top, "12")
    copy_flat(Path(without.folder), without.copies)  # a copy that lacks the DLL must not be used again

    write_files(top, {f"{folder}/cudnn64_9.dll": "ours", f"{folder}/cudnn_ops64_9.dll": "large"})
    found = look_in(cudnn, top, "12")
    copy_flat(Path(found.folder), found.copies)
    assert {dll.name: dll.read_text() for dll in Path(found.folder).glob("bin/*")} == {"cudnn64_9.dll": "ours"}
