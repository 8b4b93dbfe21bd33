"""The shape of pin files. docs/pins.md describes it for those who write them."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated, Literal, TypeAlias
from urllib.parse import unquote, urlsplit

from msgspec import Meta, field

from multiep.tomlfile import Table

Sha256: TypeAlias = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
Commit: TypeAlias = Annotated[str, Meta(pattern="^[0-9a-f]{40}$")]
Version: TypeAlias = Annotated[str, Meta(pattern=r"^\d+(\.\d+)+$")]
Name: TypeAlias = Annotated[str, Meta(pattern=r"^\w[\w.+-]*$")]
NotAnOption: TypeAlias = Annotated[str, Meta(pattern="^[^-]")]
# Relative, and with no part that starts with a dot, so that it stays inside the folder it is joined to.
InnerPath: TypeAlias = Annotated[str, Meta(pattern=r"^[\w*][\w.+*-]*(/[\w*][\w.+*-]*)*$")]

_FILE = r"\w[\w.+~-]*"
_LOCATIONS = {
    "url": (r"https?://\S+", "an http or https address"),
    "pypi": (rf"{_FILE}(-[\w.]+){{4}}\.whl", "a wheel's file name"),
    "npm": (r"\w[\w.-]*@\d[\w.-]*", "name@version"),
    "debian": (rf"pool(/{_FILE})+", "a path that starts with pool/"),
    "conda-forge": (rf"{_FILE}/{_FILE}\.conda", "subdir/file.conda"),
}


class Download(Table, frozen=True):
    origin: Literal["url", "pypi", "npm", "debian", "conda-forge"]
    location: str
    # computed: from the file itself. quoted: from a third party, not checked against a download. none: no hash.
    hash: Literal["computed", "quoted", "none"]
    sha256: Sha256 | None = None
    size: Annotated[int, Meta(gt=0)] | None = None

    def __post_init__(self) -> None:
        pattern, expected = _LOCATIONS[self.origin]
        if not re.fullmatch(pattern, self.location) or not re.fullmatch(_FILE, self.file_name):
            raise ValueError(f"`location` must be {expected} that ends in a plain file name")
        if (self.sha256 is None) != (self.hash == "none"):
            raise ValueError('give `sha256`, or say that there is none with `hash = "none"`, but not both')

    @property
    def file_name(self) -> str:
        if self.origin == "npm":
            return self.location.replace("@", "-") + ".tgz"
        return PurePosixPath(unquote(urlsplit(self.location).path)).name


class GitSource(Table, frozen=True, tag="git", tag_field="kind"):
    repo: NotAnOption
    tag: NotAnOption
    commit: Commit | Literal["none"]


class ArchiveSource(Table, frozen=True, tag="archive", tag_field="kind"):
    download: Download


class Dependency(Table, frozen=True):
    """A tree that stands in for one of upstream's FetchContent downloads. With no download it is empty."""

    download: Download | None = None
    folder: InnerPath | None = None  # inside the archive; by default its single top folder
    keep: tuple[InnerPath, ...] = ()  # entries of that folder to keep; by default all
    patches: tuple[InnerPath, ...] = ()  # in ONNX Runtime's own tree
    cmake: str | None = None  # the text of a CMakeLists.txt to add


class Published(Table, frozen=True):
    """One of the makers' packages: a core, and the EPs that come with it."""

    platform: str
    eps: tuple[str, ...]
    folder: InnerPath
    download: Download
    notices: InnerPath | None = None  # the folder with the licence texts, where it has them


class OrtPin(Table, frozen=True):
    schema: Literal[1]
    version: Version
    source: GitSource | ArchiveSource | None = None
    uses: Mapping[Name, Name] = field(default_factory=dict)  # component -> version
    published: tuple[Published, ...] = ()
    dependencies: Mapping[Name, Dependency] = field(default_factory=dict)
    defines: Mapping[str, str] = field(default_factory=dict)
    departures: tuple[str, ...] = ()  # how its builds differ from upstream's
    cannot_build: Mapping[str, str] = field(default_factory=dict)  # an OS or a named EP -> why not

    def __post_init__(self) -> None:
        if self.source is None and not self.published:
            raise ValueError("a pin needs `source`, `published` or both")

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, self.version.split(".")))


class ComponentFile(Table, frozen=True):
    platforms: tuple[str, ...]
    download: Download
    folder: InnerPath | None = None  # where a tool's programs are


class ComponentPin(Table, frozen=True):
    """An SDK or a build tool."""

    schema: Literal[1]
    title: str
    license: str
    files: tuple[ComponentFile, ...] = ()

    def files_for(self, platform: str) -> list[ComponentFile]:
        return [file for file in self.files if platform in file.platforms]


class DefaultPins(Table, frozen=True):
    schema: Literal[1]
    ort: Name
