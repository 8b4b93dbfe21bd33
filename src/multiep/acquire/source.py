"""Puts a plan's source tree and its dependencies on disk."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from multiep.acquire import gitsource
from multiep.acquire.cache import Cache
from multiep.acquire.unpack import unpack
from multiep.errors import ToolError, UsageError
from multiep.files import atomic, locked, remove
from multiep.pins.model import Download
from multiep.plan.build import BUILD_SCRIPT
from multiep.plan.sources import ArchiveTree, DependencyTree, GitTree, LocalTree, SourceTree


@contextmanager
def source_ready(tree: SourceTree, dependencies: Sequence[DependencyTree], cache: Cache) -> Iterator[dict[str, Any]]:
    """Yield the manifest's account of the source, while the tree is safe to compile."""
    with ExitStack() as lock:
        lock.enter_context(locked(tree.folder))
        origin = _prepare(tree, cache)
        if not (isinstance(tree, GitTree) and tree.moves):
            lock.close()  # no other build will change it, so all may read it at once
        origin["version"] = version_of(tree.folder)
        for dependency in dependencies:
            _prepare_dependency(dependency, tree.folder, cache)
        yield origin


def version_of(folder: Path) -> str:
    for name in (BUILD_SCRIPT, "VERSION_NUMBER"):
        if not (folder / name).is_file():
            raise UsageError(
                f"{folder} is not an ONNX Runtime source tree: it has no {name}.",
                "Name the top folder of a checkout or of an unpacked snapshot.",
            )
    return (folder / "VERSION_NUMBER").read_text(encoding="utf-8").strip()


def describe_download(download: Download, cache: Cache) -> dict[str, Any]:
    location = gitsource.without_password(download.location)
    return {"origin": download.origin, "location": location, "sha256": cache.sha256(download), "hash": download.hash}


def _prepare(tree: SourceTree, cache: Cache) -> dict[str, Any]:
    match tree:
        case GitTree():
            commit = gitsource.check_out(tree, cache)
            return {"kind": "git", "repo": gitsource.without_password(tree.repo), "ref": tree.ref, "commit": commit}
        case ArchiveTree():
            if not tree.folder.exists():
                with atomic(tree.folder) as scratch:
                    _unpack_part(cache.fetch(tree.download), scratch, None)
            return {"kind": "archive", **describe_download(tree.download, cache)}
        case LocalTree():
            return {"kind": "local", **gitsource.describe_checkout(tree.folder)}


def _prepare_dependency(tree: DependencyTree, ort: Path, cache: Cache) -> None:
    with locked(tree.folder):
        if tree.folder.exists():
            return
        with atomic(tree.folder) as scratch:
            if tree.pin.download:
                _unpack_part(cache.fetch(tree.pin.download), scratch, tree.pin.folder, tree.pin.keep)
            else:
                scratch.mkdir()
            # CMake skips upstream's patch step for a tree that is handed to it.
            for patch in tree.pin.patches:
                try:
                    gitsource.git_in(scratch, "apply", "--ignore-whitespace", str(ort / patch))
                except ToolError as error:
                    raise ToolError(
                        f"{patch} does not apply to the pinned {tree.name}: {error.message}",
                        "Choose the pin of your source's own release with --ort.",
                    ) from error
            if tree.pin.cmake:
                (scratch / "CMakeLists.txt").write_text(tree.pin.cmake, encoding="utf-8")


def _unpack_part(archive: Path, destination: Path, folder: str | None, keep: Sequence[str] = ()) -> None:
    """Make destination the given folder of the archive, or else its single top folder."""
    whole = destination.with_name(f"{destination.name}-whole")
    prefixes = tuple(f"{folder}/{entry}/" for entry in keep) if folder else ()
    remove(whole)
    try:
        unpack(archive, whole, lambda name: not prefixes or f"{name}/".startswith(prefixes))
        tops = list(whole.iterdir())
        part = whole / folder if folder else tops[0] if len(tops) == 1 else whole
        if not part.is_dir():
            raise ToolError(f"{archive.name} has no folder {folder}.", "Correct `folder` in the pin.")
        part.replace(destination)
    finally:
        remove(whole)
