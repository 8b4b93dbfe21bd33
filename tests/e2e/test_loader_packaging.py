"""When a package gets the loader, what that does to telemetry, and `package` of a folder that has one."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import compile_library, need_linux_x64, ok, snapshot

from multiep.audit.readers import read_binary
from multiep.run.builtin_models import DENSE

pytestmark = pytest.mark.network
HOST = "mobile.events.data.microsoft.com"
QUICK = ("--format", "none", "--skip-smoke")
SESSION = """
#include <stdio.h>
#include <stdlib.h>
#include "onnxruntime_c_api.h"
int main(int count, char **words) {
  const OrtApi *ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  OrtEnv *env; OrtSessionOptions *options; OrtSession *session;
  unsetenv("ORT_DISABLE_TELEMETRY"); /* as a program does that restores its variables after the first call */
  if (ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "test", &env) || ort->CreateSessionOptions(&options)) return 1;
  if (ort->CreateSession(env, words[count - 1], options, &session)) return 2;
  ort->ReleaseSession(session); ort->ReleaseSessionOptions(options); ort->ReleaseEnv(env);
  return puts(OrtGetApiBase()->GetVersionString()) < 0;
}
"""


def manifest_of(folder):
    return json.loads(next(Path(folder).rglob("runtime-manifest.json")).read_text())


def libraries_in(folder):
    return sorted(path.name for path in Path(folder).rglob("*onnxruntime*") if read_binary_or_none(path))


def read_binary_or_none(path):
    return path.is_file() and not path.is_symlink() and path.suffix != ".lib" and read_binary(path)


def left_in_a_new_home(output):
    """Run a program that knows nothing of multiep, with no network and none of our variables."""
    need_linux_x64("gcc", "unshare")
    runtime, home = Path(output, "onnxruntime-runtime").absolute(), Path("home").absolute()
    home.mkdir()
    Path("a.onnx").write_bytes(DENSE.encoded())
    linking = (f"-L{runtime}", "-lonnxruntime", f"-Wl,-rpath,{runtime}")
    ok("gcc", "-xc", "-", f"-I{runtime}/include", "-o", "program", *linking, input=SESSION)
    env = {"HOME": str(home), "PATH": os.environ["PATH"]}
    assert ok("unshare", "--user", "--net", "./program", "a.onnx", env=env) == "1.30.0"
    return list(home.rglob("*"))


def test_a_core_that_would_upload_leaves_no_trace(bundled):
    output = bundled("linux-x64", "1.30.0")
    assert left_in_a_new_home(output) == []
    assert manifest_of(output)["loader"]["telemetry"] == "off"


def test_allowed_telemetry_is_the_makers_core_as_it_is_and_package_turns_it_off(cli):
    allowed = cli("bundle", "linux-x64", "--ort", "1.30.0", "--telemetry", "allow", *QUICK, "--json")
    assert [core["address"] for core in allowed.json["telemetry"]] == [HOST]
    assert "ORT_DISABLE_TELEMETRY=1" in allowed.err
    assert manifest_of("outputs").get("loader") is None
    assert left_in_a_new_home("outputs/linux-x64")  # so the test above can fail
    before = snapshot(Path("outputs"))
    packaged = cli("package", "outputs", "--target", "linux-x64", "--format", "none", "--out", "out", "--json")
    assert (packaged.code, packaged.json["telemetry"]) == (0, [])
    assert libraries_in("out") == ["libonnxruntime.so.1", "libonnxruntime_core_cpu.so"]
    assert snapshot(Path("outputs")) == before


@pytest.mark.parametrize("target", ["osx-arm64", "linux-arm64"])
def test_every_system_gets_the_switch(cli, target):
    result = cli("bundle", target, "--ort", "1.30.0", *QUICK, "--json")
    assert (result.code, result.json["telemetry"]) == (0, [])
    runtime = Path("outputs", target, "onnxruntime-runtime")
    (loader,) = (each for path in runtime.iterdir() if (each := read_binary_or_none(path)) and each.loader)
    assert loader.loader.telemetry_switch == "ORT_DISABLE_TELEMETRY"


def test_a_core_whose_uploads_nothing_stops_needs_the_flag(cli):
    code = f'const char *OrtGetApiBase(int n) {{ return n ? "1.30.0" : "https://{HOST}/1"; }}'
    code += "int OrtSessionOptionsAppendExecutionProvider_CPU(void) { return 0; }"
    compile_library(Path("app/libonnxruntime.so.1"), code=code)
    words = ("package", "app", "--target", "linux-x64", "--skip-smoke", "--out", "out")
    refused = cli(*words)
    assert refused.code == 2
    assert f"uploads telemetry to {HOST}" in refused.err
    assert not list(Path().glob("out/*.zip"))
    assert cli(*words, "--telemetry", "allow").code == 0


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("plan linux-x64 --static --loader", "a static core is linked into the program"),
        ("plan android-arm64 --loader", "there is none for Android"),
        ("bundle linux-x64 --telemetry maybe", "Choose from: off, allow"),
    ],
)
def test_refusals(cli, words, says):
    result = cli(*words.split(), "--offline")
    assert (result.code, says in result.err) == (2, True), result.err


def test_only_the_flag_puts_a_quiet_core_behind_the_loader(cli, bundled):
    plain = bundled("linux-x64") / "onnxruntime-runtime"
    assert libraries_in(plain) == ["libonnxruntime.so.1"]
    result = cli("bundle", "linux-x64", "--loader", "--format", "none")
    assert (result.code, "cpu: ran" in result.out + result.err) == (0, True), result.err
    core = Path("outputs/linux-x64/onnxruntime-runtime/libonnxruntime_core_cpu.so")
    assert core.read_bytes() == (plain / "libonnxruntime.so.1").read_bytes()


@pytest.fixture
def flagship(bundled):
    source = bundled("win-x64-cuda-dml") / "onnxruntime-runtime"
    folder = shutil.copytree(source, Path("app"), copy_function=shutil.copy if sys.platform == "win32" else os.symlink)
    shutil.copy(next(source.parent.rglob("runtime-manifest.json")), folder)
    return folder


def test_package_keeps_a_signed_loader_and_the_record_of_each_core(cli, flagship):
    loader = flagship / "onnxruntime.dll"
    signed = loader.read_bytes() + b"signature"
    loader.unlink()
    loader.write_bytes(signed)
    result = cli("package", flagship, "--target", "win-x64-cuda-dml", *QUICK, "--out", "out")
    assert result.code == 0, result.err
    assert next(Path("out").rglob("onnxruntime.dll")).read_bytes() == signed
    assert libraries_in("out") == libraries_in(loader.with_name("onnxruntime.lib").resolve().parent)
    assert manifest_of("out")["loader"] == manifest_of(flagship)["loader"]


@pytest.mark.parametrize(
    ("target", "cores"), [("win-x64-dml", ["dml"]), ("win-x64-cuda", ["cuda"]), ("win-x64", ["cpu"])]
)
def test_package_takes_the_cores_that_a_smaller_target_needs(cli, flagship, target, cores):
    result = cli("package", flagship, "--target", target, *QUICK, "--out", "out")
    assert result.code == 0, result.err
    assert "sign it again" in result.err
    assert [core.name for core in read_binary(next(Path("out").rglob("onnxruntime.dll"))).loader.cores] == cores
    assert [name for name in libraries_in("out") if "_core_" in name] == [f"onnxruntime_core_{cores[0]}.dll"]


def test_package_names_a_core_that_the_loader_lacks(cli, flagship):
    (flagship / "onnxruntime_core_cuda.dll").unlink()
    result = cli("package", flagship, "--target", "win-x64-cuda-dml", *QUICK, "--out", "out")
    assert (result.code, "its core onnxruntime_core_cuda.dll is missing" in result.err) == (1, True), result.err


def test_the_archive_has_both_makers_cores_and_the_loaders_import_library(bundled):
    (archive,) = bundled("win-x64-cuda-dml").glob("packages/*.zip")
    with zipfile.ZipFile(archive) as opened:
        files = {name.rpartition("/")[2]: name for name in opened.namelist()}
        imports = opened.read(files["onnxruntime.lib"])
    assert {"onnxruntime_core_cuda.dll", "onnxruntime_core_dml.dll", "DirectML.dll"} <= set(files)
    assert all(b"OrtSessionOptionsAppendExecutionProvider_" + ep in imports for ep in (b"CUDA", b"DML"))
