"""Reads the `plugin.toml` of a plugin's source folder, and creates a new such folder."""

import os
import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from multiep.model.results import Result
from multiep.smoke.model import MUL
from multiep.util.errors import UsageError
from multiep.util.files import check_output, rename, walk_files
from multiep.util.scratch import scratch_folder
from multiep.util.tomlfile import Table, read_toml

FILE_NAME = "plugin.toml"
_TEMPLATES = Path(__file__).with_name("templates")
_NAME = r"^[a-z][a-z0-9_]{0,39}\Z"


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
