"""Describes what the manual promises, and stores a release's files as text. The recorder and the tests share it.

It reaches multiep by public names only, except for the command's parser.
"""

import argparse
import contextlib
import dataclasses
import functools
import hashlib
import importlib
import inspect
import io
import json
import os
import re
import struct
import subprocess
import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args
from unittest import mock

import multiep
from multiep.cli.main import main
from multiep.cli.parser import make_parser

HERE = Path(__file__).parent
RELEASES = sorted(each.parent.name for each in HERE.glob("*/stored.json"))
_HOME = "{home}"
_INHERITED = r"MULTIEP_.*|GIT_.*|NOX.*|SOURCE_DATE_EPOCH|LD_LIBRARY_PATH|CC|CXX"


def recorded(release: str, name: str) -> Any:
    """Reads a record of a release's files, or with `latest` one of what the latest release's manual shows."""
    return json.loads((HERE / release / f"{name}.json").read_text(encoding="utf-8"))


# Running commands


@dataclasses.dataclass(frozen=True)
class Run:
    code: int
    out: str
    err: str

    def __str__(self) -> str:
        return f"exit code {self.code}\n{self.out}\n{self.err}"

    @property
    def json(self) -> Any:
        return json.loads(self.out)


@contextlib.contextmanager
def working_in(home: Path) -> Iterator[None]:
    """Makes home the working folder and `home/cache` the cache, and hides the variables that would change results."""
    kept = {name: value for name, value in os.environ.items() if not re.fullmatch(_INHERITED, name)}
    own = {"MULTIEP_CACHE": str(home / "cache"), "PYTHONPATH": str(Path(multiep.__file__).parents[1])}
    with mock.patch.dict(os.environ, kept | own, clear=True), contextlib.chdir(home):
        yield


def run(line: str, folder: str = ".", env: Mapping[str, str] | None = None) -> Run:
    """Runs `multiep LINE` with --json. No word of the line holds a space."""
    own, dashes, rest = line.partition(" -- ")
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.chdir(folder),
        mock.patch.dict(os.environ, env or {}),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        code = main(f"{own} --json{dashes}{rest}".split())
    return Run(code, out.getvalue(), err.getvalue())


def unloaded(line: str) -> str:
    """Keeps `package` from loading the stand-ins, which have no code. It began to do that by default after 4c5a734."""
    return f"{line} --skip-smoke" if line.startswith("package ") and "--skip-smoke" in flags()["package"] else line


def compile_core() -> Path:
    Path("core").mkdir()
    compiling = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libonnxruntime.so.1", str(HERE / "core.c")]
    subprocess.run([*compiling, "-o", "core/libonnxruntime.so.1"], check=True)
    return Path("core")


def run_recorded(command: Mapping[str, Any]) -> Run:
    """Runs an entry of commands.toml."""
    if "./core/" in command["line"]:
        compile_core()
    return run(unloaded(command["line"]), command.get("folder", "."), command.get("env"))


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value at any depth, under a path such as `files[].dependencies[].name`."""
    if path:
        yield path, value
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, f"{path}[]")


def keys_of(value: Any) -> dict[str, str]:
    """Maps each path to the kind of its value, which is `null` only where it has no other."""
    kinds = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
    found: dict[str, str] = {}
    for path, item in leaves(value):
        if found.get(path, "null") == "null":
            found[path] = kinds.get(type(item), "null")
    return found


def lost_keys(old: Mapping[str, str], value: Any) -> list[str]:
    new = keys_of(value)
    return [
        f"{path} ({kind}) is now {new.get(path, 'gone')}"
        for path, kind in old.items()
        if path not in new or (kind != new[path] and "null" not in (kind, new[path]))
    ]


def unseen(wanted: Sequence[str], value: Any) -> list[str]:
    """Gives those of the patterns for `path=value` that match nothing. `*` stands for any text."""
    facts = [f"{path}={item}".replace("\\", "/") for path, item in leaves(value)]
    patterns = {each: re.compile(re.escape(each).replace(r"\*", ".*"), re.DOTALL) for each in wanted}
    return [each for each, pattern in patterns.items() if not any(map(pattern.fullmatch, facts))]


def verdict(path: str) -> dict[str, Any]:
    """Gives what `inspect` concludes, without its wording."""
    done = run(f"inspect {path}")
    assert "findings" in done.json, str(done)
    return {
        "exit": done.code,
        "findings": sorted(f"{each['code']} {each['file']}" for each in done.json["findings"]),
        "files": sorted(each["path"] for each in done.json["files"]),
        "plugins": sorted(json.dumps(each["plugins"]) for each in done.json["bundles"]),
    }


# Flags and Python names


@functools.cache
def flags() -> dict[str, dict[str, str]]:
    """Maps each command to what its help shows: each flag's spelling, or an argument's place, and how it is given."""

    def walk(parser: argparse.ArgumentParser, name: str) -> Iterator[tuple[str, dict[str, str]]]:
        shown = [each for each in parser._actions if each.help != argparse.SUPPRESS]
        words = [each for each in shown if not each.option_strings]
        if words and isinstance(words[0], argparse._SubParsersAction):
            for word, inner in words[0].choices.items():
                yield from walk(inner, f"{name} {word}".strip())
            return
        given = {f"argument {place}": str(each.nargs or 1) for place, each in enumerate(words, 1)}
        for each in shown:
            kind = "switch" if each.nargs == 0 else "required" if each.required else "value"
            given |= dict.fromkeys(each.option_strings, kind)
        yield name, given

    return dict(walk(make_parser(), ""))


def keywords(value: Any) -> list[str]:
    """Lists the keywords that a function or a class of values takes, those of an `Unpack[TypedDict]` included."""
    if not inspect.isfunction(value) and not (inspect.isclass(value) and dataclasses.is_dataclass(value)):
        return []
    names = []
    for name, each in inspect.signature(value).parameters.items():
        if each.kind is each.VAR_KEYWORD:
            scope = vars(sys.modules[value.__module__])
            hint = eval(each.annotation, scope) if isinstance(each.annotation, str) else each.annotation
            names += [key for table in get_args(hint) for key in table.__annotations__]
        elif each.kind is not each.VAR_POSITIONAL:
            names.append(name)
    return names


def public(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    return getattr(importlib.import_module(module), attribute)


# Stand-ins for binaries. Recorded hashes depend on every byte that these functions write, so never change those.


def library(name: str, exports: Sequence[str] = (), needs: Sequence[str] = (), text: str = "") -> bytes:
    """Makes an x64 ELF library with no code. It ends with its own arguments, from which it can be made again."""
    words = ["", name, "$ORIGIN", *exports, *needs]
    strings = "".join(f"{word}\0" for word in words).encode()
    place = {word: sum(len(each) + 1 for each in words[:index]) for index, word in enumerate(words)}
    symbols = bytes(24) + b"".join(struct.pack("<IBxHQQ", place[each], 0x12, 1, 64, 0) for each in exports)
    hashes = struct.pack("<II", 1, len(exports) + 1) + bytes(4 * (len(exports) + 2))
    dynamic_at, dynamic_size = 64 + 3 * 56, 16 * (len(needs) + 8)
    symbols_at = dynamic_at + dynamic_size
    hashes_at = symbols_at + len(symbols)
    tags = [*((1, place[each]) for each in needs), (14, place[name]), (29, place["$ORIGIN"]), (6, symbols_at)]
    tags += [(4, hashes_at), (5, hashes_at + len(hashes)), (10, len(strings)), (11, 24), (0, 0)]
    body = b"".join(struct.pack("<QQ", *each) for each in tags) + symbols + hashes + strings + f"{text}\0".encode()
    size = dynamic_at + len(body)
    header = b"\x7fELF\2\1\1" + struct.pack("<9xHHIQQQIHHHHHH", 3, 62, 1, 0, 64, 0, 0, 64, 56, 3, 64, 0, 0)
    segments = [(1, 5, 0, size, 0x4000), (2, 4, dynamic_at, dynamic_size, 8), (0x6474E551, 6, 0, 0, 16)]
    table = b"".join(struct.pack("<IIQQQQQQ", kind, mode, at, at, at, n, n, by) for kind, mode, at, n, by in segments)
    arguments = {"name": name, "exports": list(exports), "needs": list(needs), "text": text}
    return header + table + body + b"\0" + json.dumps(arguments).encode()


def zipped(files: Mapping[str, bytes]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, (0o100755 if data.startswith(b"#!") else 0o100644) << 16
            archive.writestr(entry, data)
    return content.getvalue()


def commit_all(folder: Path) -> str:
    """Makes folder a repository, whose one commit depends on its files alone."""
    who = {"NAME": "test", "EMAIL": "test@example.invalid", "DATE": "2020-01-01T00:00:00Z"}
    env = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in who.items()}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "PATH": os.environ["PATH"]}
    for words in ("init -q --initial-branch=main", "add --all", "commit -q --message=all", "rev-parse HEAD"):
        said = subprocess.check_output(["git", *words.split()], cwd=folder, env=env, text=True)
    return said.strip()


# Folders as text


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def encode(content: bytes, home: Path) -> dict[str, Any]:
    if content.startswith(b"\x7fELF"):
        arguments = json.loads(content.rpartition(b"\0")[2])
        assert library(**arguments) == content, f"{arguments['name']} was changed, so it cannot be made again"
        return {"library": arguments}
    if content.startswith(b"PK\3\4"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return {"zip": {name: encode(archive.read(name), home) for name in archive.namelist()}}
    return {"text": content.decode(errors="surrogateescape").replace(str(home), _HOME)}  # smoke's model is not UTF-8


def decode(entry: Mapping[str, Any], home: Path) -> bytes:
    if "library" in entry:
        return library(**entry["library"])
    if "zip" in entry:
        return zipped({name: decode(each, home) for name, each in entry["zip"].items()})
    return str(entry["text"]).replace(_HOME, home.as_posix()).encode(errors="surrogateescape")


def restore(files: Mapping[str, Mapping[str, Any]], home: Path) -> None:
    """Writes recorded files. A package is zipped anew, so its new hash replaces the old in the files that list it."""
    last = (".cdx.json", "pack-index.json", "SHA256SUMS", "created-files.json", "/.git")
    rehashed: dict[str, str] = {}
    for name in sorted(files, key=lambda name: [name.endswith(each) for each in reversed(last)]):
        path, entry = home / name, files[name]
        path.parent.mkdir(parents=True, exist_ok=True)
        if "link" in entry:
            path.symlink_to(entry["link"])
        elif "commit" in entry:
            assert commit_all(path.parent) == entry["commit"], f"{name} cannot be made again"
        else:
            content = decode(entry, home)
            for old, new in rehashed.items() if name.endswith(last) else ():
                content = content.replace(old.encode(), new.encode())
            if entry.get("sha256", sha256(content)) != sha256(content):
                rehashed[entry["sha256"]] = sha256(content)
            path.write_bytes(content)
            path.chmod(0o755 if entry.get("executable") else 0o644)


def restore_release(release: str, home: Path, *, cache: bool = True, outputs: bool = True, git: bool = False) -> None:
    """Writes a release's files. Leaving out the parts that a test does not read saves time."""
    parts = {"inputs": True, "cache": cache, "outputs": outputs}
    files = {name: entry for part in parts if parts[part] for name, entry in recorded(release, part).items()}
    restore({name: entry for name, entry in files.items() if git or "commit" not in entry}, home)
