"""`plugin new` creates a plugin's source folder, and `plugin build` compiles it with a GCC-style compiler."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from multiep.core import console
from multiep.core.declarations import Platform
from multiep.core.errors import CheckError, ToolError, UsageError
from multiep.core.files import check_output, rename, walk_files
from multiep.core.host import Host
from multiep.core.locks import scratch_folder
from multiep.core.process import find_program, located
from multiep.core.results import Result
from multiep.core.tomlfile import Table, read_toml
from multiep.run.builtin_models import MUL
from multiep.run.plugins import read_plugin

FILE_NAME = "plugin.toml"
_TEMPLATES = Path(__file__).with_name("plugin_template")
_NAME = r"^[a-z][a-z0-9_]{0,39}\Z"
# A cross compiler's prefix, and the end of its Debian package's name.
_CROSS = {
    "linux-x64": ("x86_64-linux-gnu", "x86-64-linux-gnu"),
    "linux-arm64": ("aarch64-linux-gnu", "aarch64-linux-gnu"),
    "win-x64": ("x86_64-w64-mingw32", "mingw-w64-x86-64"),
}
_C, _CXX = "gcc", "g++"
_LANGUAGES = {".c": _C, ".cc": _CXX, ".cpp": _CXX, ".cxx": _CXX}
_STANDARDS = {_C: "-std=c11", _CXX: "-std=c++17"}
_NATIVE = {_C: ("CC", "cc"), _CXX: ("CXX", "c++")}
_LINK_FLAGS = {
    # An undefined symbol would otherwise show only when it is loaded.
    "elf": ("-Wl,--no-undefined,-z,noexecstack", "-Wl,--enable-new-dtags,-rpath,$ORIGIN"),
    # MinGW's own runtime DLLs are on no user's machine.
    "pe": ("-static", "-Wl,--no-insert-timestamp,--disable-auto-image-base"),
}


class Project(Table, frozen=True):
    name: Annotated[str, Meta(pattern=_NAME)]
    sources: tuple[Annotated[str, Meta(pattern=r"^[^/\\][^:]*$")], ...]  # patterns, from the project's folder
    compile_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()


class Created(Result, frozen=True, kw_only=True):
    ok: bool = True
    folder: Path
    ep_name: str

    def to_text(self) -> str:
        return f"Made {self.ep_name} in {self.folder}\nIn that folder, go on with: multiep plugin build"


def read_project(folder: Path) -> Project:
    if not (folder / FILE_NAME).is_file():
        raise UsageError(f"{folder} has no {FILE_NAME}.", "Name a plugin's folder, or make one with `plugin new NAME`.")
    return read_toml(folder / FILE_NAME, Project, see="docs/reference/settings.md")


def create_project(name: str, parent: Path) -> Created:
    given, name = name, name.lower().replace("-", "_")
    if not re.match(_NAME, name) or name.startswith("onnxruntime"):
        fix = "Use up to 40 letters, digits, - and _, starting with a letter and not with `onnxruntime`."
        raise UsageError(f"'{given}' is not a name for a plugin.", fix)
    folder, ep_name = parent / given, f"{name.title().replace('_', '')}ExecutionProvider"
    if os.path.lexists(folder):
        raise UsageError(f"{folder} exists already.", "Choose another name, or another --out.")
    check_output("--out", parent)
    values = {"name": name, "ep_name": ep_name, "ep_name_lower": ep_name.lower()}
    files = {".gitignore": b"/build/\n", "mul.onnx": MUL.encoded()}
    for template in walk_files(_TEMPLATES):
        text = re.sub(r"@(\w+)@", lambda match: values[match[1]], template.read_text(encoding="utf-8"))
        files[template.relative_to(_TEMPLATES).as_posix()] = text.encode()
    parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(parent) as scratch:
        for path, content in files.items():
            file = scratch / given / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        rename(scratch / given, folder)
    return Created(folder=folder, ep_name=ep_name)


class BuiltPlugin(Result, frozen=True):
    """`libraries` has the library's path for each platform."""

    libraries: Mapping[str, Path]
    ok: bool = True

    def to_text(self) -> str:
        return "\n".join(map(str, self.libraries.values()))


@dataclass(frozen=True)
class Job:
    """One platform's compile. `of` checks it, so that no platform is compiled before another is refused."""

    project: Project
    folder: Path
    platform: Platform
    sources: Sequence[Path]
    compilers: Mapping[str, Sequence[str]]  # by language

    @classmethod
    def of(cls, project: Project, folder: Path, platform: Platform, host: Host) -> "Job":
        if platform.name not in _CROSS:
            fix = f"Choose from: {', '.join(_CROSS)}. The project's CMakeLists.txt serves other toolchains."
            raise UsageError(f"`plugin build` has no compiler for {platform.name}.", fix)
        sources = sorted({path for pattern in project.sources for path in folder.glob(pattern) if path.is_file()})
        if not sources:
            raise UsageError(f"No file matches `sources` in {folder / FILE_NAME}.", "Correct that list.")
        if odd := next((path for path in sources if path.suffix not in _LANGUAGES), None):
            raise UsageError(f"{odd.name} is neither C nor C++.", f"`sources` may match: {', '.join(_LANGUAGES)}")
        languages = {_LANGUAGES[path.suffix] for path in sources}
        return cls(project, folder, platform, sources, {name: _compiler(name, platform, host) for name in languages})

    def run(self, headers: Path, out: Path) -> Path:
        library = out / self.platform.name / self.platform.library(self.project.name)
        console.step(f"Compiling {library.name} for {self.platform.name}")
        library.parent.mkdir(parents=True, exist_ok=True)
        # A DLL records the name that it was linked under, so the folder is temporary and the name is final.
        with scratch_folder(library.parent) as scratch:
            objects = [str(scratch / f"{index}.o") for index in range(len(self.sources))]
            for source, compiled in zip(self.sources, objects, strict=True):
                language = _LANGUAGES[source.suffix]
                flags = (_STANDARDS[language], "-O2", "-Wall", "-fPIC", "-fvisibility=hidden", "-isystem", str(headers))
                name = os.path.join(".", source.relative_to(self.folder))  # noqa: PTH118 - so never an option
                self._call(language, *flags, *self.project.compile_flags, "-c", name, "-o", compiled)
            linked = scratch / library.name
            soname = [f"-Wl,-soname,{library.name}"] if self.platform.format == "elf" else []
            linking = ("-shared", *soname, *_LINK_FLAGS[self.platform.format], *self.project.link_flags)
            self._call(_CXX if _CXX in self.compilers else _C, "-o", str(linked), *objects, *linking)
            self._verify(linked)
            rename(linked, library)
        return library

    def _call(self, language: str, *arguments: str) -> None:
        command = located([*self.compilers[language], *arguments])
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, errors="replace", check=False)
        said = (done.stdout + done.stderr).rstrip()
        if done.returncode:
            first = "\n".join(said.splitlines()[:40])
            fix = f"Correct the source, or the flags in {FILE_NAME}."
            raise ToolError(f"{Path(command[0]).name} failed for {self.platform.name}:\n{first}", fix)
        if said:
            console.step(said)

    def _verify(self, library: Path) -> None:
        try:
            binary = read_plugin(library)
        except UsageError as error:
            raise CheckError(error.message, error.fix) from error
        if not binary.is_for(self.platform):
            message = f"The compiler made {binary.format} code for {binary.arch}, not for {self.platform.name}."
            raise ToolError(message, "Unset CC and CXX, which name the compilers for this host's own platform.")


def _compiler(language: str, platform: Platform, host: Host) -> list[str]:
    prefix, package = _CROSS[platform.name]
    names, (variable, usual) = [f"{prefix}-{language}"], _NATIVE[language]
    if platform.name == host.platform:
        if chosen := os.environ.get(variable, "").strip():
            words = [chosen] if find_program(chosen) else chosen.split()
            if not find_program(words[0]):
                raise ToolError(f"{variable} names {words[0]}, which is not on PATH.", f"Correct or unset {variable}.")
            return words
        names = [language, usual, *names]
    if program := next(filter(None, map(find_program, names)), None):
        return [program]
    suffix = "" if platform.name == host.platform else f"-{package}"
    fix = f"On Debian: apt install {language}{suffix}. For Visual Studio, use the project's CMakeLists.txt."
    raise ToolError(f"{names[0]} is not on PATH, and {platform.name} needs it.", fix)
