"""One function resolves a request for every command, and one list of steps and formats carries it out."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import promised
import pytest
from helpers import need_linux_x64, write_files

from multiep import formats, steps
from multiep.core.errors import UsageError
from multiep.core.manifest import FileEntry
from multiep.core.target import parse_target
from multiep.formats.archives import archives
from multiep.formats.zip import compare_zip, write_zip
from multiep.pipeline.plan import PackageFormat, Step, for_each
from multiep.pipeline.request import TargetRequest, make_request
from multiep.release.resolve import resolve
from multiep.release.run import run
from multiep.workspace import Workspace

BAD_REQUESTS = {
    "linux-x64 --ort 1.21.0-debian --plugin webgpu": "too old",
    "linux-x64-openvino --plugin openvino": "Choose one",
    "android-arm64 --plugin openvino": "has no build for android-arm64",
    "linux-x64 --plugin a=openvino --plugin A=webgpu": "Two plugins",
    "linux-x64 --plugin text.txt": "text.txt",
    f"linux-x64-cuda --format nupkg --with-vendor --accept-license nvidia --package-id {'a' * 95}": "Shorten",
    "linux-x64-cuda --with-vendor --accept-license nvidia --vendor-library nothing": "No pinned package",
    "linux-x64 --vendor-layout companion": "does nothing without --with-vendor",
    "linux-x64 --static --format nupkg": "cannot use a static core",
    "linux-x64 --static --format whl": "cannot use a static core",
    "linux-x64-cuda --static --packs": "this one is static",
    "linux-x64-cuda --packs --format whl": "has no base and packs",
    "linux-x64 --packs": "has none",
    "linux-x64 --gpu 8.6 --prune-gpu-code": "has no CUDA",
    "linux-x64-cuda --cuda-archs 86 --no-ptx --gpu 7.5": "--cuda-archs",
    "linux-x64 --format rar": "is not a package format",
    "linux-x64 --format whl --wheel-name a+b": "is not the name of a Python distribution",
    "linux-x64 --python 3.11": "does nothing without",
    "linux-x64 --ignore no-such-code": "is not a finding code",
    "linux-x64 --model absent.onnx": "absent.onnx",
    "linux-x64 --reduce-ops": "needs the models",
    "linux-x64 --out text.txt": "is not a folder",
    "linux-x64 --out odd": "is not a list of checksums",
    "android-arm64 --source absent": "absent",
    "android-arm64 --source tree --build-dir tree/build": "inside your source tree",
    "win-x64 --ort 1.21.0-debian": "cannot build win-x64",
    "linux-x64-webgpu --ort 1.19.2": "1.21 or later",
    "win-x64 -D CMAKE_CXX_FLAGS=/x": "upstream overwrites",
    "win-x64 --floor glibc=2.28": "has no glibc",
    "linux-x64 --combine": "lists no published provider",
}


@pytest.mark.parametrize(("line", "says"), BAD_REQUESTS.items(), ids=[line[:60] for line in BAD_REQUESTS])
def test_plan_doctor_and_build_refuse_alike(cli, line, says):
    files = {"text.txt": "text", "odd/linux-x64/packages/SHA256SUMS": "mine"}
    write_files(".", files | {"tree/VERSION_NUMBER": "1.26.0", "tree/tools/ci_build/build.py": ""})
    plan, doctor, build = (
        cli(command, *line.split(), "--offline", "--json") for command in ("plan", "doctor", "build")
    )
    assert (plan.code, plan.json) == (doctor.code, doctor.json) == (build.code, build.json)
    assert plan.code == 2
    assert says in plan.err
    assert not Path("outputs").exists()


def test_doctor_names_the_terms_that_a_build_with_vendor_libraries_needs(cli):
    words = ("win-x64-cuda", "--with-vendor", "--offline", "--json")
    assert cli("plan", *words).code == 0
    assert "--accept-license nvidia" in cli("build", *words).json["error"]["fix"]
    assert any("--with-vendor ships" in each["message"] for each in cli("doctor", *words).json["problems"])


COMMANDS = {
    "build": "build linux-x64 --skip-smoke --sdk ccache=fetch --parallel 1 --ort archive",
    "bundle": "bundle linux-x64-openvino --ort published --skip-smoke",
    "package": "package stored/build/linux-x64 --target linux-x64 --skip-smoke",
    "plugin": "plugin package mine --platform linux-x64",
}


@pytest.fixture
def stand_ins(tmp_path):
    need_linux_x64("g++")
    with promised.working_in(tmp_path):
        promised.restore_release("1cd825b", tmp_path)
        yield


def _refuse_symbols(plan):
    if plan.request.packaging.symbols:
        raise UsageError("This one has no symbols.")


def _add_readme(payload, plan):
    (payload.scratch / "README").write_text(payload.platform.name)
    return payload.with_files([FileEntry.of("README", payload.scratch / "README", "data", "MIT")], payload.scratch)


# All that a new format's file and a new step's file would hold.
JAR = PackageFormat(name="jar", lay_out=archives("jar", with_links=False), write=write_zip, compare=compare_zip)
README = Step(run=for_each(_add_readme))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_new_format_and_a_new_step_each_take_one_line_and_serve_every_command(stand_ins, monkeypatch, command):
    monkeypatch.setattr(formats, "FORMATS", (*formats.FORMATS, JAR))
    monkeypatch.setattr(steps, "STEPS", (*steps.STEPS, README))
    done = promised.run(f"{COMMANDS[command]} --offline --format jar")
    assert done.code == 0, str(done)
    (package,) = map(Path, done.json["packages"])
    with zipfile.ZipFile(package) as archive:
        assert archive.read(f"{package.stem}/README") == b"linux-x64"
    assert package.name in (package.parent / "SHA256SUMS").read_text()
    assert package.with_suffix(".jar.cdx.json").is_file()


@pytest.mark.parametrize("command", ["plan", "doctor", "build", "bundle"])
def test_the_check_of_a_new_format_or_step_stops_every_command(cli, monkeypatch, command):
    monkeypatch.setattr(formats, "FORMATS", (*formats.FORMATS, replace(JAR, check=_refuse_symbols)))
    assert "no symbols" in cli(command, "linux-x64", "--symbols", "--format", "jar", "--offline").err
    monkeypatch.setattr(steps, "STEPS", (*steps.STEPS, replace(README, check=_refuse_symbols)))
    assert "no symbols" in cli(command, "linux-x64", "--symbols", "--offline").err


@pytest.mark.network
def test_one_plan_takes_several_targets_from_different_origins(bundled, tmp_path):
    workspace = Workspace()
    wanted = [
        TargetRequest(parse_target("linux-x64"), "published"),
        TargetRequest(parse_target("win-x64"), "folder", folder=bundled("win-x64")),
    ]
    request = make_request(wanted, workspace, tmp_path / "dist", formats=["nupkg", "zip"], skip_smoke=True)
    artifacts = run(resolve(request, workspace)).artifacts
    assert [artifact.kind for artifact in artifacts] == ["nupkg", "sbom", "zip", "sbom", "zip", "sbom"]
    with zipfile.ZipFile(artifacts[0].path) as package:
        targets = json.loads(package.read("runtime-manifest.json"))["targets"]
    assert [target["target"] for target in targets] == ["linux-x64", "win-x64"]
    listed = (tmp_path / "dist/SHA256SUMS").read_text().splitlines()
    assert sorted(listed) == sorted(f"{artifact.sha256}  {artifact.path.name}" for artifact in artifacts)
