"""Small compiled applications of each kind, judged by us and by the program that really loads them."""

import base64
import hashlib
import json
import os
import shutil
import struct
import sys
import zipfile
from pathlib import Path

import pefile
import pytest
from helpers import (
    RUNPATH,
    compile_dll,
    compile_library,
    found,
    need,
    need_linux_x64,
    ok,
    run,
    the_finding,
    write_files,
)
from real_packages import dotnet_home

from multiep import api
from multiep.audit.readers import read_binary, read_outline

CORE = "libonnxruntime.so.1"
USES_CORE = "int OrtGetApiBase(void); int answer(void) { return OrtGetApiBase(); }"


def core(folder, number=42, *flags):
    return compile_library(Path(folder, CORE), *flags, code=f"int OrtGetApiBase(void) {{ return {number}; }}")


def broken_neighbour(path):
    """Compile a library that would draw two errors if it were judged."""
    return compile_library(Path(path), compile_library(Path("sdk/libabsent.so")), "-Wl,-z,execstack")


def kinds(path):
    return [application.kind for application in api.inspect(path).applications]


def wheel(name, files, requires=()):
    headers = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n" + "".join(f"Requires-Dist: {r}\n" for r in requires)
    record = ""
    with zipfile.ZipFile(f"{name}-1-py3-none-any.whl", "w") as package:
        for inside, content in files.items():
            data = content.read_bytes() if isinstance(content, Path) else content.encode()
            package.writestr(inside, data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f"{inside},sha256={digest},{len(data)}\n"
        package.writestr(f"{name}-1.dist-info/METADATA", headers)
        package.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        package.writestr(f"{name}-1.dist-info/RECORD", record)
    return package.filename


def python_answers(*packages):
    code = (
        f"import sys; sys.path.insert(0, 'site'); import {', '.join(packages)}; print({packages[-1]}.library.answer())"
    )
    return run(sys.executable, "-c", code).stdout.strip()


@pytest.mark.parametrize(
    ("loads_first", "codes", "answer"), [(True, [], "42"), (False, ["unreachable-dependency"], "")]
)
def test_a_package_may_load_the_core_from_another(loads_first, codes, answer):
    user = compile_library(Path("sdk/module.so"), core("sdk"), code=USES_CORE)
    first = f"import ctypes; ctypes.CDLL('site/engine/{CORE}')\n" if loads_first else ""
    source = f"{first}import opener; library = opener.open('site/user/module.so')"
    wheels = (
        wheel("engine", {f"engine/{CORE}": Path("sdk", CORE), "opener.py": "from ctypes import CDLL as open"}),
        wheel("user", {"user/module.so": user, "user/__init__.py": source}, ["engine"]),
        wheel("other", {"other/module.so": broken_neighbour("sdk/other.so"), "other/empty.so": ""}),
    )
    ok(sys.executable, "-m", "pip", "install", "--no-index", "--no-compile", "--target", "site", *wheels)
    assert [code for code, _ in found("site")] == codes
    assert python_answers("user") == answer


def test_a_requirement_covers_only_the_library_that_it_is_named_for():
    user = compile_library(Path("sdk/module.so"), core("sdk"), code=USES_CORE)
    assert found(wheel("a", {"a/module.so": user}, ["onnxruntime (>=1.20)"])) == []
    assert found(wheel("b", {"b/module.so": user}, ["numpy"])) == [("missing-dependency", "b/module.so")]
    assert found("a-1-py3-none-any.whl", self_contained=True) == [("missing-dependency", "a/module.so")]
    assert {code for code, _ in found(wheel("c", {"c/module.so": broken_neighbour("sdk/other.so")}))} == {
        "missing-dependency",
        "executable-stack",
    }


def test_a_requirement_of_the_same_family_brings_the_core():
    user = compile_library(Path("sdk/module.so"), core("sdk"), code=USES_CORE)
    package = wheel("speech_bin", {"speech/module.so": user}, ["numpy", "speech-core==1"])
    assert [need.name for need in api.inspect(package).requires] == ["speech-core==1"]

    ok(sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", "env/Lib/site-packages", package)
    write_files("env", {"pyvenv.cfg": ""})
    assert the_finding("env").fix == "Run `pip install speech-core==1`."
    Path("log").write_text("The given version [17] is not supported, only version 1 to 10 is supported in this build.")
    (cause,) = api.explain("log", "env").causes
    assert (cause.confirmed, cause.fix) == (True, the_finding("env").fix)


def test_a_requirement_with_versions_for_each_python_is_listed_once():
    requires = ["onnxruntime>=1.24; python_version >= '3.14'", "onnxruntime>=1.17; python_version < '3.14'"]
    package = wheel("a", {"a/module.so": compile_library(Path("module.so"))}, requires)
    assert [need.name for need in api.inspect(package).requires] == ["onnxruntime"]


def test_code_loads_the_core_of_the_package_that_it_asks_for():
    engine = compile_dll(Path("sdk/onnxruntime.dll"), code="int OrtGetApiBase(void) { return 1; }")
    user = compile_dll(Path("sdk/module.pyd"), engine, code=USES_CORE)
    wheels = (
        wheel("another", {"another/onnxruntime.dll": engine}),
        wheel("engine", {"engine/capi/onnxruntime.dll": engine}),
        wheel("user", {"user/module.pyd": user, "user/__init__.py": "os.add_dll_directory(capi)"}, ["engine"]),
    )
    ok(sys.executable, "-m", "pip", "install", "--no-index", "--no-compile", "--target", "site", *wheels)
    result = api.inspect("site")
    assert result.findings == ()
    assert "engine/capi/onnxruntime.dll" in [wanted.file for wanted in result.dependencies["user/module.pyd"]]


def test_an_optional_module_beside_the_core_may_need_a_library_of_the_machine():
    camera = compile_library(Path("sdk/libcamera_sdk.so.3"))
    files = {f"a/{CORE}": core("sdk"), "a/libcapture.so": compile_library(Path("sdk/libcapture.so"), camera)}
    package = wheel("a", files)
    assert [need.describe() for need in api.inspect(package).requires] == ["only for libcapture.so: libcamera_sdk.so.3"]
    assert found(package, self_contained=True) == [("missing-dependency", "a/libcapture.so")]

    lost = wheel("lost", {**files, f"a/{camera.name}": camera})
    ok(sys.executable, "-m", "pip", "install", "--no-index", "--target", "site", lost)
    Path("site/a", camera.name).unlink()
    assert found("site") == [("missing-dependency", "a/libcapture.so")]

    compile_library(files["a/libcapture.so"], camera, files[f"a/{CORE}"], f"{RUNPATH}$ORIGIN")
    assert found(wheel("user", files)) == [("missing-dependency", "a/libcapture.so")]


def test_an_npm_archive_leaves_libraries_to_its_install_script_and_its_peers():
    addon = compile_library(Path("npm/package/a.node"), core("sdk"), f"{RUNPATH}$ORIGIN", code=USES_CORE)
    write_files("npm/package", {"package.json": '{"name": "a"}', "node_modules/bundled/index.js": ""})
    assert found("npm") == [("missing-dependency", "package/a.node")]
    write_files("npm/package", {"package.json": '{"name": "a", "scripts": {"install": "node get.js"}}'})
    assert [need.name for need in api.inspect("npm").requires] == ["what the install script of a downloads"]
    assert found("npm/package") == [("missing-dependency", "a.node")]  # an installed one has run its script

    compile_library(addon, core("npm/package"), compile_library(Path("sdk/libcommon.so")), f"{RUNPATH}$ORIGIN")
    assert found("npm") == [("missing-dependency", "package/a.node")]
    write_files("npm/package", {"package.json": '{"name": "a", "peerDependencies": {"b": "1"}}'})
    assert found("npm") == []


def test_a_log_about_the_bridge_is_confirmed_by_its_absence():
    core("app")
    Path("log").write_text("Init provider bridge failed.")
    assert api.explain("log", "app").causes[0].confirmed
    compile_library(Path("app/libonnxruntime_providers_shared.so"))
    assert not api.explain("log", "app").causes[0].confirmed


def test_a_package_that_has_lost_a_file_is_reinstalled_though_another_has_a_copy():
    leaf = compile_library(Path("sdk/libleaf.so"))
    own = {f"a/{CORE}": core("sdk", 42, leaf, f"{RUNPATH}$ORIGIN"), "a/libleaf.so": leaf}
    wheels = (wheel("a", own), wheel("b", {"b/libleaf.so": leaf}))
    ok(sys.executable, "-m", "pip", "install", "--no-index", "--target", "site", *wheels)
    Path("site/a/libleaf.so").unlink()
    assert the_finding("site").fix == "Run `pip install --force-reinstall --no-deps a==1`."


def test_a_damaged_library_is_judged_if_its_package_uses_onnx_runtime():
    cut = compile_library(Path("sdk/module.so")).read_bytes()[:3000]
    Path("sdk/module.so").write_bytes(cut)
    wheels = (
        wheel("user", {f"user.libs/{CORE}": core("sdk"), "user_module.so": Path("sdk/module.so")}),
        wheel("other", {"other_module.so": Path("sdk/module.so")}),
    )
    ok(sys.executable, "-m", "pip", "install", "--no-index", "--target", "site", *wheels)
    assert found("site") == [("damaged-file", "user_module.so"), ("not-checked", "other_module.so")]


def test_a_wheel_that_only_delay_loads_the_core():
    Path("a.def").write_text("LIBRARY onnxruntime.dll\nEXPORTS\nOrtGetApiBase\n")
    ok("x86_64-w64-mingw32-dlltool", "-d", "a.def", "-l", "linked.a")
    assert not api.inspect(wheel("a", {"a/a.dll": compile_dll(Path("a.dll"), "linked.a", code=USES_CORE)})).ok
    # GNU ld fills in no table of delay loads, so the import's entry is moved there.
    image = pefile.PE(data=Path("a.dll").read_bytes())
    (entry,) = (entry.struct for entry in image.DIRECTORY_ENTRY_IMPORT if entry.dll == b"onnxruntime.dll")
    imports, delayed = (image.OPTIONAL_HEADER.DATA_DIRECTORY[index] for index in (1, 13))
    table = struct.pack("<5I44x", 1, entry.Name, 0, entry.FirstThunk, entry.OriginalFirstThunk)
    delayed.VirtualAddress, delayed.Size, imports.VirtualAddress, imports.Size = imports.VirtualAddress, 64, 0, 0
    data = image.write()
    start = image.get_offset_from_rva(delayed.VirtualAddress)
    data[start : start + len(table)] = table
    Path("a.dll").write_bytes(data)
    result = api.inspect(wheel("a", {"a/a.dll": Path("a.dll")}))
    assert result.ok, result.to_text()
    assert [need.libraries for need in result.requires] == [("onnxruntime.dll",)]


def test_two_packages_with_a_core_each():
    for name, number in (("one", 1), ("two", 2)):
        script = write_files(name, {"script": f"VERS_1.2{number}.0 {{ global: other; }};"}) / "script"
        library = core(f"site/{name}", number, f"-Wl,--version-script={script}")
        compile_library(Path(f"site/{name}/module.so"), library, f"{RUNPATH}$ORIGIN", code=USES_CORE)
        source = f"import ctypes; library = ctypes.CDLL('site/{name}/module.so')"
        write_files("site", {f"{name}/__init__.py": source, f"{name}-1.dist-info/METADATA": ""})
    assert the_finding("site").code == "import-order"
    assert python_answers("two") == "2"
    assert python_answers("one", "two") == "1"


def test_windows_keeps_the_first_library_of_a_name(wine):
    """This is what makes a neighbour's or a JVM's msvcp140.dll the one that ONNX Runtime gets."""
    for name, number in (("own", 1), ("neighbour", 2)):
        compile_dll(Path(name, "shared.dll"), code=f"int number(void) {{ return {number}; }}")
    user = compile_dll(
        Path("own/user.dll"), "own/shared.dll", code="int number(void); int answer() { return number(); }"
    )
    paths = [f"Z:{Path(path).absolute().as_posix()}".replace("/", "\\\\") for path in ("neighbour/shared.dll", user)]
    body = 'LoadLibraryA("{}"); return GetProcAddress(LoadLibraryExA("{}", 0, 8), "answer")();'.format(*paths)
    host = compile_dll(Path("host/host.dll"), code=f"#include <windows.h>\nint answer() {{ {body} }}")
    assert wine(user.absolute()) == 1
    assert wine(host.absolute()) == 2


def test_an_environment_with_no_onnx_runtime_says_so(cli):
    broken_neighbour("site/a/module.so")
    write_files("site", {"a-1.dist-info/METADATA": "", "b-1.dist-info/RECORD": "\0,\n\xff"})
    assert "but ONNX Runtime was not found here" in cli("inspect", "site").out.splitlines()[0]
    assert not api.inspect("site/a").ok


@pytest.mark.parametrize(("flags", "codes"), [([f"{RUNPATH}$ORIGIN"], []), ([], ["unreachable-dependency"])])
def test_node_agrees(flags, codes):
    need("node")
    code = "int OrtGetApiBase(void); void *napi_register_module_v1(void *a, void *b) { OrtGetApiBase(); return b; }"
    addon = compile_library(Path("app/node_modules/a/a.node"), core("app/node_modules/a"), *flags, code=code)
    broken_neighbour("app/node_modules/b/b.node")
    assert kinds("app") == ["node"]
    assert [code for code, _ in found("app")] == codes
    assert run("node", "-e", f"require('./{addon}')").returncode == len(codes)


def test_a_jvm_agrees_that_the_core_is_loaded_before_the_jni_library():
    need("java")
    folder = Path("ai/onnxruntime/native/linux-x64")
    compile_library(folder / "libonnxruntime4j_jni.so", core(folder), code=USES_CORE)
    (folder / CORE).rename(folder / "libonnxruntime.so")  # as in Microsoft's jar: not under its SONAME
    loads = "for (String name : names) System.load(new java.io.File(name).getAbsolutePath());"
    Path("A.java").write_text(f"class A {{ public static void main(String[] names) {{ {loads} }} }}")
    ok("java", "A.java", *sorted(folder.iterdir()))
    broken_neighbour("app/runtime/lib/server/libjvm.so")
    broken_neighbour("ai/other/freebsd-x86/libjnidispatch.so")  # a fat jar has every dependency's native code
    Path(shutil.make_archive("jar", "zip", ".", "ai")).rename("app/onnxruntime.jar")
    shutil.rmtree("ai/other")
    assert found("app") == []
    assert kinds("app") == ["java", "java", "java"]
    (folder / "libonnxruntime.so").unlink()
    assert found("ai") == [("missing-dependency", "onnxruntime/native/linux-x64/libonnxruntime4j_jni.so")]


@pytest.mark.network
def test_dotnet_agrees():
    need_linux_x64()
    home, app = dotnet_home(), Path("app")
    app.mkdir()
    calls = '[System.Runtime.InteropServices.DllImport("onnxruntime")] static extern int OrtGetApiBase();'
    Path("a.cs").write_text(f"class A {{ {calls} static int Main() => OrtGetApiBase(); }}")
    environment = {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
    references = [f"-r:{path}" for path in home.glob("packs/**/System.Runtime*.dll")]
    compiler = next(home.glob("sdk/*/Roslyn/bincore/csc.dll"))
    ok(home / "dotnet", compiler, *references, "-out:app/app.dll", "a.cs", env=environment)
    framework = {"name": "Microsoft.NETCore.App", "version": "8.0.0"}
    write_files(app, {"app.runtimeconfig.json": json.dumps({"runtimeOptions": {"framework": framework}})})
    shutil.copy(app / "app.dll", app / "Microsoft.ML.OnnxRuntime.dll")
    broken_neighbour(app / "libcoreclrtraceptprovider.so")

    def answer():
        return run(home / "dotnet", app / "app.dll", env=environment)

    assert found(app, ["error"]) == [("missing-core", "Microsoft.ML.OnnxRuntime.dll")]
    assert "DllNotFoundException" in answer().stderr
    needed = compile_library(app / "libneeded.so")
    core(app, 42, needed, f"{RUNPATH}$ORIGIN").rename(app / "libonnxruntime.so")
    assert found(app, ["error"]) == []
    assert kinds(app) == ["dotnet"]
    assert answer().returncode == 42
    needed.unlink()
    assert found(app, ["error"]) == [("missing-dependency", "libonnxruntime.so")]
    assert "libneeded.so" in answer().stderr


class System:
    """A root folder with one C library, whose own loader is the oracle."""

    def __init__(self, libc):
        need_linux_x64("gcc", "musl-gcc", "unshare")
        self.compiler = "gcc" if libc == "glibc" else "musl-gcc"
        own = {"glibc": ("/lib64/ld-linux-x86-64.so.2", "/lib/x86_64-linux-gnu/libc.so.6")}
        for path in own.get(libc, ("/lib/ld-musl-x86_64.so.1",)):
            Path(f"root{path}").parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, f"root{path}")
        write_files("root", {"etc/os-release": ""})
        opens = "#include <dlfcn.h>\nint main(int count, char **paths) { return !dlopen(paths[1], RTLD_NOW); }"
        ok(self.compiler, "-o", "root/open", "-x", "c", "-", input=opens)

    def library(self, path, *flags, code="int answer(void) { return 42; }", compiler=None):
        path = Path("root", path)
        path.parent.mkdir(parents=True, exist_ok=True)
        linking = ("-x", "none", f"-Wl,-soname,{path.name},--no-as-needed", *flags)
        ok(compiler or self.compiler, "-shared", "-fPIC", "-o", path, "-x", "c", "-", *linking, input=code)
        return path

    def assert_verdict(self, codes):
        assert [code for code, _ in found("root")] == codes
        as_root = ["--map-root-user"] if os.geteuid() else []
        done = run("unshare", *as_root, "--root=root", "/open", f"/app/{CORE}")
        assert done.returncode == bool(codes), done.stderr


@pytest.mark.parametrize("libc", ["glibc", "musl"])
def test_a_containers_own_loader_agrees(libc):
    system = System(libc)
    broken_neighbour("root/usr/lib/libneighbour.so")
    leaf = system.library("opt/sdk/libstdc++.so.6")
    system.library(f"app/{CORE}", leaf)
    system.assert_verdict(["unreachable-dependency"])
    Path("root/usr/lib", leaf.name).symlink_to(f"/opt/sdk/{leaf.name}")
    system.assert_verdict([])
    leaf.unlink()
    system.assert_verdict(["missing-dependency"])  # whatever this host has under that name

    leaf = system.library("opt/sdk/libleaf.so")
    system.library(f"app/{CORE}", system.library("opt/sdk/libmiddle.so", leaf), f"{RUNPATH}/opt/sdk")
    system.assert_verdict([] if libc == "musl" else ["unreachable-dependency"])  # only musl inherits a RUNPATH


def test_musl_takes_a_glibc_build_only_if_it_has_every_symbol():
    system = System("musl")
    for function, codes in (("puts", []), ("gnu_get_libc_version", ["wrong-libc"])):
        system.library(f"app/{CORE}", "-w", code=f"int answer(void) {{ return {function}(0); }}", compiler="gcc")
        system.assert_verdict(codes)
    leaf = system.library("opt/libleaf.so")
    system.library(f"app/{CORE}", leaf)
    write_files("root", {"etc/ld-musl-x86_64.path": "/lib\n/opt\n"})
    system.assert_verdict([])


def test_a_musl_build_in_a_system_with_glibc():
    system = System("glibc")
    system.library(f"app/{CORE}", compiler="musl-gcc")
    system.assert_verdict(["wrong-libc"])


def test_an_android_folder_with_another_processors_code():
    compile_library(Path("app/lib/arm64-v8a/liba.so"), "-nostdlib", "-Wl,-z,max-page-size=16384")
    assert found("app") == [("wrong-platform", "lib/arm64-v8a/liba.so")]
    compile_library(Path("app/lib/arm64-v8a/libonnxruntime4j_jni.so"), "-nostdlib")
    assert kinds("app") == ["android"]
    Path("app/lib/arm64-v8a/libonnxruntime4j_jni.so").unlink()
    Path("app/lib/arm64-v8a").rename("app/lib/x86_64")
    assert kinds("app") == []


def test_a_debian_package_leaves_libraries_to_those_that_it_depends_on():
    need("dpkg-deb")
    core("package/usr/lib/x86_64-linux-gnu", 42, compile_library(Path("sdk/libprotobuf.so.32")))
    control = "Package: a\nVersion: 1\nArchitecture: all\nMaintainer: a <a@example.org>\nDescription: a\n"
    for depends, codes in (
        ("", ["missing-dependency"]),
        ("Depends: python3-protobuf,\n libprotobuf32 (>= 3.21)\n", []),
    ):
        write_files("package", {"DEBIAN/control": control + depends})
        ok("dpkg-deb", "--build", "package", "a.deb")
        assert [code for code, _ in found("a.deb")] == codes
    assert "libprotobuf32 (>= 3.21): libprotobuf.so.32" in api.inspect("a.deb").to_text()


def test_a_conda_environment_on_windows_has_one_folder_on_its_path():
    leaf = compile_dll(Path("env/Library/bin/leaf.dll"))
    compile_dll(Path("env/share/a/onnxruntime.dll"), leaf, code="int answer(); int other() { return answer(); }")
    assert found("env") == [("unreachable-dependency", "share/a/onnxruntime.dll")]
    write_files("env", {"conda-meta/history": ""})
    assert found("env") == []


def test_qts_plugins_are_neighbours():
    core("app/lib")
    broken_neighbour("app/plugins/sqldrivers/libqsqlpsql.so")
    assert not api.inspect("app").ok
    compile_library(Path("app/plugins/platforms/libqxcb.so"))
    assert found("app") == []


def test_a_desktops_library_is_a_requirement_except_for_onnx_runtime_itself():
    sound = compile_library(Path("sdk/libasound.so.2"))
    compile_library(Path("app/libplayer.so"), sound)
    assert [need.libraries for need in api.inspect("app").requires] == [("libasound.so.2",)]
    core("app", 42, sound)
    assert found("app") == [("missing-dependency", CORE)]


def test_an_outline_agrees_with_the_full_reader_and_survives_damage():
    leaf = compile_dll(Path("leaf.dll"))
    dll = compile_dll(Path("a.dll"), leaf, code="int answer(); int OrtGetApiBase() { return answer(); }")
    for path in (dll, core(".", 42, compile_library(Path("libleaf.so")))):
        outline, whole, content = read_outline(path), read_binary(path), path.read_bytes()
        assert [wanted.name for wanted in outline.imports] == [wanted.name for wanted in whole.imports]
        assert (outline.arch, outline.loader_name, outline.exports) == ("x64", path.name, {"OrtGetApiBase"})
        for place in range(0, 640, 4):
            path.write_bytes(content[:place] + b"\xff" * 4 + content[place + 4 :])
            outline = read_outline(path)
            assert outline is None or outline.exports <= {"OrtGetApiBase"}


def test_many_findings_fit_on_a_screen_or_two(cli):
    library = broken_neighbour("sdk/liba.so")
    for number in range(100):
        Path(f"app/{number}").mkdir(parents=True)
        shutil.copy(library, f"app/{number}")
    lines = cli("inspect", "app").out.splitlines()
    assert len(lines) < 40
    assert lines[0].endswith("it will not work as it is")
    assert lines[1].startswith("First, for liba.so: ")
    assert "Not shown: 95 executable-stack, 95 missing-dependency. --tree, --json and --html have them all." in lines
    assert cli("inspect", "app", "--tree").out.count("Fix:") == 200


def test_the_first_step_is_the_most_pressing_one(cli):
    for name in "ab":
        compile_library(Path(f"app/lib{name}.so"), f"{RUNPATH}/build")
    assert "First" not in cli("inspect", "app").out
    compile_library(Path("app/libcuda.so.1"))
    assert cli("inspect", "app").out.splitlines()[1].startswith("First, for libcuda.so.1: Leave it out")


def test_the_verdict_answers_each_flag(cli):
    compile_library(Path("app/liba.so"), code="void *dlopen(); void *answer() { return dlopen(); }")
    assert cli("inspect", "app", "--floor", "glibc=2.28").out.splitlines()[0].endswith("will not load on glibc 2.28")
    assert cli("inspect", "app", "--floor", "glibc=2.36").out.splitlines()[0].endswith("nothing newer than glibc 2.36")
    assert cli("inspect", "app", "--target", "win-x64").out.splitlines()[0].endswith("this is not win-x64")


@pytest.mark.parametrize("loader", ["ld64.so.2", "ld64.so.1", "ld.so.1"])
def test_glibcs_loader_on_power_mainframes_and_mips(loader):
    core("app", 42, compile_library(Path("sdk", loader)))
    assert found("app") == []


def test_a_wheel_that_lies_in_an_environment_is_a_neighbour():
    unrelated = wheel("other", {"other/libother.so": broken_neighbour("libother.so")})
    assert found(unrelated)
    write_files(Path("env"), {"conda-meta/history": ""})
    core("env/lib")
    shutil.copy(unrelated, "env")
    assert (found("env"), kinds("env")) == ([], ["conda"])
    shutil.copy(wheel("user", {f"user/{CORE}": core("sdk", 42, "-Wl,-z,execstack")}), "env")
    assert [code for code, _ in found("env")] == ["executable-stack"]


@pytest.mark.parametrize(
    ("version", "codes"), [("1.5.201111-2330.1.fe.bdb07c7", ["system-copy-first"]), ("1.21.20250306.4.e0b66ca", [])]
)
def test_a_wheel_that_has_gathered_windows_own_core(version, codes):
    gathered = compile_dll(
        Path("app/onnxruntime-0a1b.dll"), code="int OrtGetApiBase(void) { return 1; }", version=version
    )
    compile_dll(Path("app/module.pyd"), gathered, code=USES_CORE)
    assert [code for code, _ in found("app")] == codes


@pytest.mark.parametrize(
    ("texts", "release"),
    [
        (["1.4.0", "1.7.0", "FlatBuffers 1.12.0"], "1.7.0"),
        (["1.4.0", "FlatBuffers 1.12.0"], "1.12.0"),
        (["1.10.0", "1.8.1", "FlatBuffers 1.12.0"], "1.10.0"),
        (["1.8.1"], None),
    ],
)
def test_flatbuffers_version_is_not_the_release(texts, release):
    listed = ", ".join(f'"{text}"' for text in ("first", *texts))
    compile_library(Path("app", CORE), code=f"const char *texts[] = {{{listed}}}; void OrtGetApiBase(void) {{}}")
    assert [bundle.ort for bundle in api.inspect("app").bundles] == [release]


def test_a_provider_that_no_ep_declares_is_listed():
    core("app")
    compile_library(Path("app/libonnxruntime_providers_cann.so"), code="void GetProvider(void) {}")
    assert [bundle.providers for bundle in api.inspect("app").bundles] == [("cann", "cpu")]
