"""Records what users could store with a release, in tests/promises/<commit>/, and what its manual shows, in latest/.

Run it once for each release, with the Python of a clean checkout of that release:

    /path/to/release/.venv/bin/python scripts/record_release.py

It needs a linux-x64 host with git, gcc and g++, and no network: stand-ins come from a server on loopback.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any
from unittest import mock

import multiep
from multiep import api, declare

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.promises import promised
from tests.promises.promised import library, run, zipped

CHECKOUT = Path(multiep.__file__).parents[2]
ORIGIN = "http://origin.invalid"
SERVED: dict[str, bytes] = {}

_BUILD = "build linux-x64 --skip-smoke --sdk ccache=fetch --parallel 1"
# Each folder under `stored/`, and the command that writes it.
OUTPUTS = {
    "bundle": "bundle linux-x64-openvino --ort published --skip-smoke --with-vendor --plugin mine",
    "build": f"{_BUILD} --ort archive",
    "package": "package stored/build/linux-x64 --target linux-x64 --format zip,nupkg",
    "packs": "package cu12 --target linux-x64-cuda --packs --format zip,nupkg",
    "fetch": "fetch openvino/2025.8.0 --platform linux-x64",
    "plugin": "plugin package mine --platform linux-x64 --format zip,nupkg",
}
# These fill the rest of the cache.
FILLING = (
    f"{_BUILD} --ort git",
    "fetch openvino/2025.9.1 --platform linux-x64 --out newer",
    "plugin build project",
    "plugin devices mine --ort published --platform linux-x64",
    "pins fetch cmake/0.1 --platform linux-x64",
)
BUILD_SCRIPT = b"""import argparse, os, pathlib, shutil
parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--build_dir", type=pathlib.Path)
parser.add_argument("--config")
parser.add_argument("--cmake_deps_mirror_dir")
given = parser.parse_known_args()[0]
folder = given.build_dir / given.config
folder.mkdir(parents=True, exist_ok=True)
shutil.copy(pathlib.Path(__file__).parents[2] / "core", folder / "libonnxruntime.so.1.26.0")
(folder / "libonnxruntime.so.1").unlink(missing_ok=True)
(folder / "libonnxruntime.so.1").symlink_to("libonnxruntime.so.1.26.0")
objects = pathlib.Path(os.environ["CCACHE_DIR"], "0")
objects.mkdir(parents=True, exist_ok=True)
(objects / "stats").write_text("0")
"""
SETTINGS = """schema = 1
pin-folders = ["../pins"]

[defaults]
ort = "archive"
out = "artifacts"
build-dir = "elsewhere"
config = "MinSizeRel"
parallel = 7
nvcc-threads = 3
cuda-archs = "86,89"
vs = "stable"
compiler-launcher = "sccache"
remote-cache = "redis://cache.invalid"
vendor-sources = ["installed=../stored/fetch", "wheels"]

[nuget]
id = "Contoso.OnnxRuntime"
version = "4.5.6"
authors = "Contoso's authors"
description = "Contoso's description"
repository = "https://example.invalid/contoso"

[ci]
targets = ["win-x64-cuda-dml", "linux-x64"]

[floors]
glibc = "2.28"

[[waivers]]
code = "missing-dependency"
file = "libbroken*"
reason = "Our machines have it."
"""


def write(files: Mapping[str, bytes | str], folder: str = ".") -> None:
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content.encode() if isinstance(content, str) else content)


def offer(name: str, files: Mapping[str, bytes], *, pinned: bool = True) -> str:
    """Serves an archive of the files, and gives its `download` table."""
    content = SERVED[f"{ORIGIN}/{name}"] = zipped(files)
    known = f'"computed", sha256 = "{promised.sha256(content)}", size = {len(content)}' if pinned else '"none"'
    return f'{{ origin = "url", location = "{ORIGIN}/{name}", hash = {known} }}'


def component(download: str, more: str = "") -> str:
    head = 'schema = 1\ntitle = "A stand-in"\nlicense = "MIT"\n'
    return f'{head}[[files]]\nplatforms = ["linux-x64"]\ndownload = {download}\n{more}\n'


def core(*eps: str) -> bytes:
    exports = [f"OrtSessionOptionsAppendExecutionProvider_{each}" for each in ("CPU", *eps)]
    return library("libonnxruntime.so.1", ["OrtGetApiBase", *exports], ["libc.so.6"], "1.26.0")


def write_ort_pins() -> None:
    texts = {"LICENSE": b"MIT\n", "ThirdPartyNotices.txt": b"None\n"}
    tree = {
        **texts,
        "core": core(),
        "tools/ci_build/build.py": BUILD_SCRIPT,
        "VERSION_NUMBER": b"1.26.0\n",
        "include/onnxruntime/core/session/onnxruntime_c_api.h": b"#define ORT_API_VERSION 26\n",
        "include/onnxruntime/core/providers/cpu/cpu_provider_factory.h": b"\n",
    }
    write(tree, "upstream")
    newer = {"VERSION_NUMBER": "1.26.1\n", "cmake/deps.txt": f"new;https://example.invalid/new.zip;{'1' * 40}\n"}
    write({**tree, **newer}, "fork")
    promised.commit_all(Path("fork"))
    bridge, provider = "libonnxruntime_providers_shared.so", "libonnxruntime_providers_openvino.so"
    wheel = {
        **{f"ort/{name}": text for name, text in texts.items()},
        "ort/capi/libonnxruntime.so.1.26.0": core("OpenVINO"),
        f"ort/capi/{bridge}": library(bridge, ["Provider_GetHost", "Provider_SetHost"]),
        f"ort/capi/{provider}": library(provider, ["GetProvider"], [bridge, "libopenvino.so.2591"]),
    }
    head = 'schema = 1\nversion = "1.26.0"\nuses = { cmake = "0.1", ninja = "0.1", openvino = "2025.9.1", '
    head += 'cuda = "12.8.1", cudnn = "9.8.0.87" }\n'
    offer("row.zip", {"row/a.h": b"row\n"})
    sha1 = hashlib.sha1(SERVED[f"{ORIGIN}/row.zip"], usedforsecurity=False).hexdigest()
    source = offer("source.zip", {f"ort/{name}": content for name, content in tree.items()})
    published = '[[published]]\nplatform = "linux-x64"\neps = ["openvino"]\nfolder = "ort/capi"\nnotices = "ort"\n'
    pins = {
        "published": f"{published}download = {offer('ort.whl', wheel)}\n",
        "git": '[source]\nkind = "git"\nrepo = "upstream"\ntag = "main"\n'
        f'commit = "{promised.commit_all(Path("upstream"))}"\n',
        "archive": f'[source]\nkind = "archive"\ndownload = {source}\n'
        f"[dependencies.part]\ndownload = {offer('part.zip', {'part/a.h': b'part'})}\n"
        f'[overrides.row]\nurl = "{ORIGIN}/row.zip"\nsha1 = "{sha1}"\n'
        '[patches]\nnotices = "--- a/LICENSE\\n+++ b/LICENSE\\n@@ -1 +1 @@\\n-MIT\\n+MIT, patched\\n"\n',
    }
    write({f"{name}.toml": head + text for name, text in pins.items()}, "pins/ort")


def write_other_pins() -> None:
    pins = {
        f"{name}/0.1": component(offer(f"{name}.zip", {name: b"#!/bin/sh\n"}, pinned=name == "ninja"))
        for name in ("cmake", "ninja")
    }
    for version, tag in (("2025.8.0", 2580), ("2025.9.1", 2591)):
        names = [f"libopenvino.so.{tag}", f"libopenvino_onnx_frontend.so.{tag}", "libopenvino_intel_cpu_plugin.so"]
        files = {f"libs/{name}": library(name, ["f"], [] if name == names[0] else names[:1]) for name in names}
        part = f'[parts.openvino]\nversion = "{version}"\nlibraries = "openvino.*"'
        pins[f"openvino/{version}"] = component(offer(f"openvino-{tag}.whl", {**files, "LICENSE": b"Apache\n"}), part)
    plugin = {"ep/libmine.so": library("libmine.so", ["CreateEpFactories", "ReleaseEpFactory"]), "LICENSE": b"MIT\n"}
    traits = 'folder = "ep"\n[plugin]\nlibrary = "mine"\noldest-ort = "1.24.0"\nnotices = ["LICENSE"]'
    pins["plugin-mine/1.0.0"] = component(offer("mine.whl", plugin), traits)
    pins["ort-headers/9.0"] = component(offer("headers.zip", {"onnxruntime_ep_c_api.h": b"\n"}))
    # This and protoc's hide multiep's own pins of those names, whose files are real ones.
    headers = {"include/onnxruntime_c_api.h": b"#define ORT_API_VERSION 24\n", "LICENSE": b"MIT\n"}
    headers |= {f"include/{ep}_provider_factory.h": b"\n" for ep in ("cpu", "openvino")}
    pins["ort-headers/1.24.2"] = component(offer("headers-24.zip", headers))
    offer("ccache.zip", {"ccache/bin/ccache": b"#!/bin/sh\necho ccache version 4.10.1\n"})
    kit = SERVED[f"{ORIGIN}/ccache.zip"]
    listed = {"relative_path": "ccache.zip", "sha256": promised.sha256(kit), "size": len(kit)}
    SERVED[f"{ORIGIN}/list.json"] = json.dumps({"ccache": {"linux-x86_64": listed}}).encode()
    pins["ccache/4.10.1"] = (
        f'schema = 1\ntitle = "ccache"\nlicense = "MIT"\nmanifest = "{ORIGIN}/list.json"\n'
        '[[kits]]\nplatforms = ["linux-x64"]\ntake = "manifest"\ncomponents = ["ccache"]\n'
    )
    protoc = offer("protoc.zip", {"bin/protoc": b"#!/bin/sh\necho libprotoc 3.21.12\n", "LICENSE": b"MIT\n"})
    pins["protoc/3.21.12"] = (
        f'schema = 1\ntitle = "protoc"\nlicense = "MIT"\n[[kits]]\nplatforms = ["linux-x64"]\ndownloads = [{protoc}]\n'
    )
    write({f"{name}.toml": text for name, text in pins.items()}, "pins")


def write_inputs() -> None:
    write_ort_pins()
    write_other_pins()
    cuda = "libonnxruntime_providers_cuda.so"
    for major in (12, 13):
        bridge = "libonnxruntime_providers_shared.so"
        files = {
            "libonnxruntime.so.1": core("CUDA"),
            bridge: library(bridge, ["Provider_GetHost", "Provider_SetHost"]),
            cuda: library(cuda, ["GetProvider"], [bridge, f"libcublas.so.{major}"]),
        }
        write({**files, "LICENSE": "MIT\n", "ThirdPartyNotices.txt": "None\n"}, f"cu{major}")
    headers = dict.fromkeys(("cublas_v2.h", "cufft.h", "curand.h", "cusparse.h", "nvrtc.h", "crt/host_config.h"), "")
    write({**headers, "cuda_runtime_api.h": "#define CUDART_VERSION 12010\n"}, "toolkit/include")
    write(
        {
            "multiep.toml": 'pin-folders = ["pins"]\n',
            "settings/multiep.toml": SETTINGS,
            "remote/multiep.toml": '[defaults]\nremote-cache = "redis://cache.invalid"\n',
            "faulty/multiep.toml": 'pin-folders = ["."]\n',
            "faulty/ort/wrong.toml": "schema = 1\n",
            "broken/libbroken.so": library("libbroken.so", ["f"], ["libabsent.so.1"]),
            "broken/libother.so": library("libother.so", ["f"], ["libabsent.so.2"]),
            "broken/libonnxruntime.so.1": core("CUDA"),
            f"broken/{cuda}": library(cuda, ["GetProvider"], ["libcudart.so.12", "libcudnn.so.9"]),
            "failed.log": "a.cc:1: error: no\nc++: fatal error: Killed signal terminated program cc1plus\n",
            "project/plugin.toml": 'name = "own"\nsources = ["src/*.c"]\ncompile-flags = ["-DFLAGGED"]\n'
            'link-flags = ["-Wl,--defsym,ReleaseEpFactory=CreateEpFactories"]\n',
            "project/src/own.c": "#ifdef FLAGGED\n"
            '__attribute__((visibility("default"))) void CreateEpFactories(void) {}\n#endif\n',
        }
    )
    made = api.plugin_new("example", out="scratch").to_json()["folder"]
    write({"example/plugin.toml": Path(made, "plugin.toml").read_bytes()})
    write({"example/src/own.c": "".join(_exported(each) for each in ("CreateEpFactories", "ReleaseEpFactory"))})


def _exported(name: str) -> str:
    return f'__attribute__((visibility("default"))) void {name}(void) {{}}\n'


class Proxy(BaseHTTPRequestHandler):
    """Answers for ORIGIN, so that no port number gets into the recorded files."""

    def do_GET(self) -> None:
        content = SERVED.get(self.path, b"")
        self.send_response(200 if content else 404)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


@contextmanager
def serving() -> Iterator[None]:
    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with mock.patch.dict(os.environ, {"http_proxy": f"http://127.0.0.1:{server.server_port}", "PIP_NO_INDEX": "1"}):
            yield
        server.shutdown()


def snapshot(home: Path, *tops: str) -> dict[str, Any]:
    files: dict[str, Any] = {}
    for path in sorted(each for top in tops for each in (home / top, *(home / top).rglob("*"))):
        name = path.relative_to(home).as_posix()
        if "/.git/" in name or re.match(r"cache/locks/(?!used/)", name):  # those locks are named after this very run
            continue
        if path.name == ".git":
            files[name] = {"commit": git(path.parent, "rev-parse", "HEAD")}
        elif path.is_symlink():
            files[name] = {"link": str(path.readlink())}
        elif path.is_file():
            files[name] = promised.encode(path.read_bytes(), home)
            files[name] |= {"executable": True} if path.stat().st_mode & 0o100 else {}
            files[name] |= {"sha256": promised.sha256(path.read_bytes())} if name.startswith("stored/") else {}
    return files


def git(folder: Path, *words: str) -> str:
    return subprocess.check_output(["git", *words], cwd=folder, text=True).strip()


def record_files(home: Path) -> dict[str, Any]:
    write_inputs()
    inputs = snapshot(home, *(each.name for each in home.iterdir() if each.name not in ("scratch", "cache")))
    with serving():
        for line in (*(f"{line} --out stored/{name}" for name, line in OUTPUTS.items()), *FILLING):
            done = run(promised.unloaded(line))
            assert "error" not in done.json, f"{line}: {done}"
    packages = [each for suffix in ("zip", "nupkg") for each in Path("stored").rglob(f"*.{suffix}")]
    inspected = ["stored/bundle", "stored/build", "stored/fetch", *sorted(each.as_posix() for each in packages)]
    return {
        "inputs": inputs,
        "cache": snapshot(home, "cache"),
        "outputs": snapshot(home, "stored"),
        "stored": {
            "outputs": OUTPUTS,
            "filling": FILLING,
            "areas": {each["name"]: each["entries"] for each in run("cache").json["areas"]},
            "verdicts": {each: promised.verdict(each) for each in inspected},
        },
    }


def record_commands(files: Mapping[str, Any]) -> dict[str, Any]:
    """Runs each of tests/promises/commands.toml among the stored files, as the tests will."""
    commands = tomllib.loads((promised.HERE / "commands.toml").read_text(encoding="utf-8"))
    faults = []
    for name, command in commands.items():
        with tempfile.TemporaryDirectory() as scratch, promised.working_in(Path(scratch)):
            promised.restore(files, Path(scratch))
            done = promised.run_recorded(command)
        lacking = promised.unseen(command.get("shows", ()), done.json)
        if done.code != command.setdefault("exit", 0) or lacking:
            faults.append(f"{name} lacks {lacking} or has the wrong exit code: {done}")
        skipped = ("env.", *command.pop("varies", ()))
        command["keys"] = {
            key: kind for key, kind in promised.keys_of(done.json).items() if not key.startswith(skipped)
        }
    if faults:
        raise SystemExit("\n".join(faults))
    return commands


def record_manual() -> dict[str, Any]:
    """Takes the Python names, the findings and the examples of declarations from the release's own pages."""
    manual = "\n".join(page.read_text(encoding="utf-8") for page in sorted(CHECKOUT.glob("docs/**/*.md")))
    shown = set(re.findall(r"`(\w+)[`(]", manual))
    names = [f"{module.__name__}.{name}" for module in (api, declare) for name in module.__all__ if name in shown]
    names += re.findall(r"(?m)^\| `(multiep\.\w+\.\w+)\(", manual)
    sections = re.findall(r"(?ms)^#+ (Error|Warning|Note)s$(.*?)(?=^#)", manual)
    return {
        "python": {name: promised.keywords(promised.public(name)) for name in names},
        "flags": promised.flags(),
        "findings": {code: kind.lower() for kind, text in sections for code in re.findall(r"(?m)^\| `(.+?)`", text)},
        "declarations": re.findall(r"(?s)```python\n(from multiep\.declare .*?)```", manual),
    }


def record_pins() -> dict[str, str]:
    """Takes the fewest pins that have every kind, every key and every origin between them."""
    texts = {f"{each.parent.name}/{each.stem}": each.read_text() for each in CHECKOUT.glob("vendor-pins/*/*.toml")}
    shapes = {name: {name.partition("/")[0] + "/", *_shapes(text)} for name, text in sorted(texts.items())}
    chosen, seen = {}, set[str]()
    while shapes[best := max(shapes, key=lambda name: len(shapes[name] - seen) / len(texts[name]))] - seen:
        chosen[best], seen = texts[best], seen | shapes[best]
    return dict(sorted(chosen.items()))


def _shapes(text: str) -> Iterator[str]:
    named = r"^(parts|dependencies|overrides|patches|uses|defines|cannot-build)\.[^.]+"
    for path, value in promised.leaves(tomllib.loads(text)):
        shape = re.sub(r"(links|fails-with)\..*", r"\1", re.sub(named, r"\1", path))
        yield f"{shape}={value}" if path.endswith((".origin", ".hash", ".kind", ".take")) else shape


def as_text(value: Any) -> str:
    """Writes each entry on a line of its own."""
    if isinstance(value, list):
        return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]\n"
    return "{\n" + ",\n".join(f"{json.dumps(key)}: {json.dumps(each)}" for key, each in value.items()) + "\n}\n"


def main() -> None:
    if git(CHECKOUT, "status", "--porcelain", "--untracked-files=no"):
        raise SystemExit(f"{CHECKOUT} has changes, so it is no release.")
    folder, latest = promised.HERE / git(CHECKOUT, "rev-parse", "--short=7", "HEAD"), promised.HERE / "latest"
    with tempfile.TemporaryDirectory() as scratch, promised.working_in(Path(scratch)):
        records = record_files(Path(scratch))
        commands = record_commands(records["inputs"] | records["cache"] | records["outputs"])
    for place, parts in (
        (folder, records),
        (latest, {"release": [folder.name], "commands": commands, **record_manual()}),
    ):
        shutil.rmtree(place, ignore_errors=True)
        write({f"{name}.json": as_text(value) for name, value in parts.items()}, str(place))
    write({f"pins/{name}.toml": text for name, text in record_pins().items()}, str(folder))
    print(f"Recorded {folder}")


if __name__ == "__main__":
    main()
