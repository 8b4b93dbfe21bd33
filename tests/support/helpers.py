"""What the tests run on: real compilers and git, and a download server on loopback."""

import hashlib
import io
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from real_packages import CACHE

from multiep import api, formats
from multiep.build.command import BuildSpec, plan_build
from multiep.build.resolve import FEATURES
from multiep.build.sdks import tool_folders
from multiep.core.host import detect_host
from multiep.core.paths import cache_root
from multiep.core.pins import Download
from multiep.core.target import parse_target
from multiep.pins.cache import Cache
from multiep.pins.registries import debian_mirrors
from multiep.pins.store import PinStore

ROOT = Path(__file__).parents[2]
# Real packages are large, so they stay in the user's own cache between runs.
LASTING_CACHE = cache_root()
FORMAT_NAMED = {kind.name: kind for kind in formats.FORMATS}
MINGW = "x86_64-w64-mingw32-gcc"
RUNPATH, RPATH = "-Wl,--enable-new-dtags,-rpath,", "-Wl,--disable-new-dtags,-rpath,"


# The programs are Debian's. The CI jobs on Windows and macOS run what needs none.
_MAY_SKIP = not (os.environ.get("CI") and sys.platform == "linux")
needs_gcc = pytest.mark.skipif(
    _MAY_SKIP and not (detect_host().platform == "linux-x64" and shutil.which("g++") and shutil.which("git")),
    reason="needs a linux-x64 host with g++ and git",
)


def _missing(what):
    (pytest.skip if _MAY_SKIP else pytest.fail)(f"needs {what}")


def need(*programs):
    """A missing program skips the test on a developer's machine and fails it in CI."""
    for program in programs:
        if not shutil.which(program):
            _missing(program)


def need_linux_x64(*programs):
    if detect_host().platform != "linux-x64":
        _missing("a linux-x64 host")
    need(*programs)


def need_debian_mirror():
    need_linux_x64()
    if not debian_mirrors():
        _missing("a Debian mirror, in apt's settings or in MULTIEP_DEBIAN_MIRROR")


def run(*command, **options):
    if isinstance(command[0], str) and Path(command[0]).name == command[0] and "PATH" not in (options.get("env") or ()):
        need(command[0])
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False, **options)


def ok(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def build_plan(target, ort, pin, host, options, cache, retry=None):
    """Upstream's command for a host that is given, and not probed."""
    return plan_build(BuildSpec(target, ort, pin, options, cache, FEATURES), host, retry)


def replace_writer(monkeypatch, name, write):
    changed = [replace(kind, write=write) if kind.name == name else kind for kind in formats.FORMATS]
    monkeypatch.setattr(formats, "FORMATS", changed)


def build_tool(name):
    """The pinned CMake or Ninja."""
    need_linux_x64()
    plan = build_plan(parse_target("linux-x64"), "", PinStore().ort("1.26.0"), detect_host(), api.BuildOptions(), CACHE)
    return shutil.which(name, path=os.pathsep.join(map(str, tool_folders(plan, PinStore(), Cache(CACHE)))))


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def write_files(folder, files):
    for name, data in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(data)
    return Path(folder).absolute()


def toolkit(folder, version, gcc=14):
    """The headers by which a CUDA toolkit is recognised."""
    headers = dict.fromkeys(("cublas_v2.h", "cufft.h", "curand.h", "cusparse.h", "nvrtc.h"), "")
    headers["cuda_runtime_api.h"] = f"#define CUDART_VERSION  {version}\n"
    headers["crt/host_config.h"] = f"#if __GNUC__ > {gcc}\n#if _MSC_VER < 1910 || _MSC_VER >= 1950\n"
    return write_files(Path(folder, "include"), headers).parent


def as_toml(download):
    return (
        "{ "
        + ", ".join(f'{key} = "{getattr(download, key)}"' for key in ("origin", "location", "hash", "sha256"))
        + " }"
    )


def compile_library(path, *flags, code="int answer(void) { return 42; }"):
    need_linux_x64("gcc")
    path.parent.mkdir(parents=True, exist_ok=True)
    linking = (f"-Wl,-soname,{path.name},--no-as-needed", *flags)
    ok("gcc", "-shared", "-fPIC", "-o", path, "-x", "c", "-", "-x", "none", *linking, input=code)
    return path


def compile_dll(path, *inputs, code="int answer(void) { return 42; }", exports=None, version=None):
    """exports are the lines of a module definition; without them, every function is exported."""
    need(MINGW)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        if exports:
            inputs += (Path(scratch, "a.def"),)
            inputs[-1].write_text("\n".join(["EXPORTS", *exports]))
        if version:
            inputs += (Path(scratch, "a.o"),)
            block = f'BLOCK "StringFileInfo" {{ BLOCK "040904E4" {{ VALUE "FileVersion", "{version}" }} }}'
            ok(MINGW.replace("gcc", "windres"), "-o", inputs[-1], input=f"1 VERSIONINFO {{ {block} }}")
        kind = () if path.suffix == ".exe" else ("-shared",)
        ok(MINGW, *kind, "-o", path, "-x", "c", "-", "-x", "none", *inputs, input=code)
    return path


def glibc_loads(library):
    return run(sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", library).returncode == 0


def found(path, severities=("error", "warning"), **options):
    return [(each.code, each.file) for each in api.inspect(path, **options).findings if each.severity in severities]


def the_finding(path, **options):
    """The one finding that is not a note."""
    (finding,) = (each for each in api.inspect(path, **options).findings if each.severity != "note")
    return finding


def rewrite(path, content):
    """As a new file: the old one may be a hard link into the cache."""
    path.unlink()
    path.write_bytes(content)


def patch_bytes(path, old, new, encoding="ascii"):
    content = path.read_bytes()
    assert len(old) == len(new)
    assert old.encode(encoding) in content
    rewrite(path, content.replace(old.encode(encoding), new.encode(encoding)))


def git(folder, *words):
    need("git")
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    return ok("git", "-C", folder, *identity, *words)


def commit_all(folder):
    if not (folder / ".git").exists():
        git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--message=change")
    return git(folder, "rev-parse", "HEAD")


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def write_ort_pin(name, text):
    """Add a pin of the user's own, through a multiep.toml in the working folder."""
    Path("multiep.toml").write_text('pin-folders = ["pins"]\n')
    Path("pins/ort").mkdir(parents=True, exist_ok=True)
    Path(f"pins/ort/{name}.toml").write_text(f"schema = 1\n{text}")


def closed_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{probe.getsockname()[1]}"


class Origin(ThreadingHTTPServer):
    """Serves `files` with ranges. A request takes one of `faults`: a status, one with headers, "drop" or "no-range"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.ranges = {}, [], []

    def offer(self, name, content, /, **changes):
        self.files[f"/{name}"] = content
        pinned = {"hash": "computed", "sha256": hashlib.sha256(content).hexdigest()}
        return Download(**{"origin": "url", "location": f"{self.address}/{name}", **pinned, **changes})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, wanted = self.server, self.headers.get("Range")
        server.ranges.append(wanted)
        fault = server.faults.pop(0) if server.faults else None
        content = server.files.get(self.path)
        if isinstance(fault, tuple):
            self.send_response_only(fault[0])
            for header in fault[1].items():
                self.send_header(*header)
            return self.end_headers()
        if isinstance(fault, int) or content is None:
            return self.send_error(fault or 404)
        start = int(wanted[6:-1]) if wanted and fault != "no-range" else 0
        if start >= len(content):
            return self.send_error(416)
        body = content[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Type", "text/html" if self.path.endswith("/") else "application/octet-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)

    def log_message(self, *arguments):
        pass
