"""The choice of a Visual Studio and a toolset, from made-up facts."""

from dataclasses import replace
from pathlib import Path

import pytest
from helpers import build_plan

from multiep.core.build_options import BuildOptions
from multiep.core.host import Host, InstalledSdk, Toolset, VisualStudio
from multiep.core.target import parse_target
from multiep.pins.store import PinStore

X64, ACROSS = (("x64", "x64"),), (("x64", "x64"), ("x64", "arm64"))
OLD, LAST, NEW = Toolset("14.39.33519", X64), Toolset("14.44.35207", X64, (12, 4)), Toolset("14.50.35717", ACROSS)
VS2022 = VisualStudio(folder="C:/VS/2022", title="Build Tools 2022", version="17.14.1", toolsets=(OLD, LAST))
VS2026 = VisualStudio(folder="C:/VS/18", title="Visual Studio 2026", version="18.1.0", toolsets=(NEW,))
INSIDERS = replace(VS2026, folder="C:/VS/Insiders", is_preview=True, toolsets=(Toolset("14.51.1", X64),))


def windows(target, *studios, cuda=None, ort="1.21.0", arch="x64", **options):
    sdks = {"cuda": InstalledSdk("C:/cuda", {"version": cuda})} if cuda else {}
    host = Host(os="windows", arch=arch, visual_studios=studios, sdks=sdks)
    chosen = BuildOptions(sdks=dict.fromkeys(sdks, Path()), **options)
    return build_plan(parse_target(target), ort, PinStore().ort(ort), host, chosen, Path("cache")).platform_part


@pytest.mark.parametrize(
    ("target", "options", "folder", "toolset"),
    [
        ("win-x64", {}, "C:/VS/18", "14.50.35717"),
        ("win-x64", {"visual_studio": "insiders"}, "C:/VS/Insiders", "14.51.1"),
        ("win-x64", {"visual_studio": "c:\\vs\\2022"}, "C:/VS/2022", "14.44.35207"),
        ("win-x64", {"msvc_toolset": "14.39"}, "C:/VS/2022", "14.39.33519"),
        ("win-x64-cuda-dml", {}, "C:/VS/2022", "14.44.35207"),
        ("win-x64-cuda", {"cuda": "11.8"}, "C:/VS/2022", "14.39.33519"),
        ("win-x64-cuda", {"cuda": "13.2"}, "C:/VS/18", "14.50.35717"),
    ],
)
def test_the_newest_toolset_that_suits(target, options, folder, toolset):
    script = f"{folder}/VC/Auxiliary/Build/vcvarsall.bat"
    assert windows(target, INSIDERS, VS2022, VS2026, **options).vcvars == (script, "amd64", f"-vcvars_ver={toolset}")


def test_insiders_serves_where_it_is_alone_unless_stable_is_asked_for():
    assert windows("win-x64", INSIDERS).vcvars
    assert (
        "No Visual Studio matches --vs stable"
        in windows("win-x64", INSIDERS, visual_studio="stable").problems[0].message
    )


def test_a_toolset_that_nvcc_accepts_is_offered_for_the_installed_studio():
    (problem,) = windows("win-x64-cuda", VS2026).problems
    assert "MSVC 14.50.35717 is newer than nvcc 12.8 accepts" in problem.message
    assert problem.install[1:4] == ("modify", "--installPath", "C:\\VS\\18")
    assert "Microsoft.VisualStudio.Component.VC.14.44.17.14.x86.x64" in problem.install


def test_each_refusal_is_given():
    (problem,) = windows("win-x64-cuda", VS2022, cuda="12.2", ort="1.26.0").problems
    assert "14.39.33519 is older than" in problem.message
    assert "14.44.35207 is newer than" in problem.message


def test_without_visual_studio_winget_gets_the_build_tools():
    (problem,) = windows("win-arm64").problems
    assert problem.install[0] == "winget"
    assert "VC.Tools.ARM64" in problem.install[-1]


def test_arm64_natively_and_across():
    pairs = (*ACROSS, ("arm64", "arm64"))
    both = replace(VS2022, toolsets=(Toolset("14.43.1", pairs), Toolset("14.44.1", pairs)))
    native, across = (windows("win-arm64", both, VS2026, arch=arch, msvc_toolset="14.43") for arch in ("arm64", "x64"))
    assert native.flags[1:] == ("Visual Studio 17 2022", "--msvc_toolset", "14.43.1")
    assert (across.flags[-1], across.defines["CMAKE_GENERATOR_TOOLSET"]) == ("--arm64", "version=14.43.1")
    assert windows("win-arm64", both, VS2026).defines == {"CMAKE_GENERATOR_INSTANCE": "C:/VS/2022"}
    with_ninja = windows("win-arm64", VS2026, ort="1.26.0")
    assert (with_ninja.vcvars[1], with_ninja.defines["CMAKE_SYSTEM_PROCESSOR"]) == ("amd64_arm64", "ARM64")
    assert "--no_kleidiai" in with_ninja.flags
    assert "has no compiler for arm64" in windows("win-arm64", VS2022).problems[0].message


def test_upstreams_flags_for_msbuild_keep_their_meaning():
    part = windows("win-x64", VS2022, upstream_flags=("--windows_sdk_version=10.0.22621.0",))
    assert (part.flags[1], part.vcvars) == ("Visual Studio 17 2022", ())
