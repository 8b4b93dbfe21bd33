"""Opens what is to be audited: a file, a folder, an archive, and the archives inside those."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from multiep.inspect.bundle import LIBRARY_NAME, Bundle
from multiep.inspect.findings import Finding
from multiep.inspect.volumes import joined, whole_of
from multiep.util.errors import UnreadableError, UsageError
from multiep.util.files import walk_files
from multiep.util.scratch import scratch_folder
from multiep.util.unpack import may_hold_libraries, refuse_misnamed, unpack
from multiep.util.unpack.destination import Wanted
from multiep.util.unpack.formats import ArchiveFormat, format_of
from multiep.util.unpack.limits import DEEPEST_NESTING, Budget, LimitError

# Programs, static libraries, and the files that say what kind of application this is.
_OTHER_WANTED = re.compile(
    r"[^.]*|.*\.(exe|a|lib)|python[\d.]+|.*(manifest|\.deps|\.runtimeconfig)\.json"
    r"|package\.json|AndroidManifest\.xml|pyvenv\.cfg",
    re.IGNORECASE,
)


class ArchiveBundle(Bundle):
    """The files that came out of an archive."""

    def __init__(
        self,
        folder: Path,
        archive: Path,
        search_paths: Sequence[Path],
        lost_links: Mapping[Path, str],
        outer: Bundle | None = None,
    ) -> None:
        declared = _format(archive)
        self.format = declared.name if declared else ""
        self.archive = archive
        self.outer = outer  # the bundle that holds the archive; None for the one that the user named
        if outer is None:
            super().__init__(folder, search_paths, lost_links=lost_links)
        else:
            self.is_neighbour = any(found.has_neighbours for found in outer.applications_of(archive))
            prefix = f"{outer.label(archive)}!/"
            super().__init__(
                folder, search_paths, prefix, bare=outer.excludes_vendor_libraries(archive), lost_links=lost_links
            )


@contextmanager
def opened(
    path: Path,
    budget: Budget | None = None,
    wanted: Wanted = lambda name: True,
    lost_links: dict[Path, str] | None = None,
) -> Iterator[Path]:
    """Yield a scratch folder with an archive's contents, or the path itself if it is no archive.

    The links that lead out of the archive are not made. They go into `lost_links`, by their paths in the archive.
    """
    _require_readable(path)
    declared = None if path.is_dir() else _format(path)
    if declared is None:
        if path.is_file() and not LIBRARY_NAME.fullmatch(path.name) and not may_hold_libraries(path):
            refuse_misnamed(path)
        yield path
        return
    with scratch_folder() as scratch:
        with joined(path) as archive:
            outward = unpack(archive, scratch, wanted, budget=budget)
        if lost_links is not None and not declared.shares_tree:
            lost_links |= {link.relative_to(scratch): target for link, target in outward.items()}
        for file in walk_files(scratch) if declared.shares_tree else ():
            if not file.exists():  # a link to a file of another package
                file.unlink()
        yield scratch


def _require_readable(path: Path) -> None:
    fix = "Name a library, a folder or an archive."
    try:
        if not path.exists():
            raise UsageError(f"{path} does not exist.", fix)
        if path.is_dir():
            os.scandir(f"{path}{os.sep}.").close()
        elif path.is_file():
            path.open("rb").close()
        else:  # opening a FIFO would wait for ever
            raise UsageError(f"{path} is not a regular file or a folder.", fix)
    except OSError as error:
        raise UnreadableError(path, error) from error


def bundles_in(path: Path, search_paths: Sequence[Path] = ()) -> Iterator[Bundle | Finding]:
    """Yield each bundle, or a finding for an unreadable inner archive. Its files last until the next is asked for."""
    budget = Budget()
    lost_links: dict[Path, str] = {}
    with opened(path, budget, lost_links=lost_links) as contents:
        if contents == path:
            yield from _on_disk(Bundle(path, search_paths))
            return
        bundle = ArchiveBundle(contents, path, search_paths, lost_links)
        yield bundle
        for archive in _archives_in(bundle):
            yield from _inner(archive, bundle, budget, depth=1)
    declared = _format(path)
    if declared and declared.side_folder and (side := path.with_name(path.name + declared.side_folder)).is_dir():
        yield from _on_disk(Bundle(side, search_paths, f"{side.name}/"))


def _on_disk(bundle: Bundle) -> Iterator[Bundle | Finding]:
    """Yield a folder's bundle and those in its archives. An archive above the limits yields a finding instead."""
    yield bundle
    for archive in _archives_in(bundle):
        try:
            yield from _inner(archive, bundle, Budget(), depth=0)
        except LimitError as error:
            yield Finding("not-checked", bundle.label(archive), error.message, error.fix)


def _archives_in(bundle: Bundle) -> list[Path]:
    """List the archives among a bundle's files. A set of volumes is listed once."""
    found: dict[object, Path] = {}
    for path in bundle.subjects:
        if _is_inner_archive(path) and path not in bundle.unread and not os.path.isdir(path):  # noqa: PTH112
            found.setdefault((whole, "volumes") if (whole := whole_of(path)) else os.path.realpath(path), path)
    return list(found.values())


def _inner(archive: Path, outer: Bundle, budget: Budget, depth: int) -> Iterator[Bundle | Finding]:
    label = outer.label(archive)
    if depth >= DEEPEST_NESTING:
        raise LimitError(f"{label} is nested more than {DEEPEST_NESTING} archives deep")
    try:
        if _is_unrelated_component(archive):
            return
        lost_links: dict[Path, str] = {}
        with opened(archive, budget, _may_matter, lost_links) as contents:
            bundle = ArchiveBundle(contents, archive, outer.search_paths, lost_links, outer)
            yield bundle
            for deeper in _archives_in(bundle):
                yield from _inner(deeper, bundle, budget, depth + 1)
    except LimitError:
        raise
    except UsageError as error:
        yield Finding("not-checked", label, error.message.replace(str(archive), archive.name), error.fix)


def _is_unrelated_component(archive: Path) -> bool:
    """Tell whether this is one of an application's components, such as a jar, that holds no code of ONNX Runtime."""
    declared = _format(archive)
    if not declared or not declared.is_component:
        return False
    names: list[str] = []

    def note(name: str) -> bool:
        names.append(name)
        return False

    with opened(archive, Budget(), note):
        files = (Path(name.replace("\\", "/")) for name in names if "onnxruntime" in name.lower())
        return not any(LIBRARY_NAME.fullmatch(file.name) or _is_inner_archive(file) for file in files)


def _format(path: Path) -> ArchiveFormat | None:
    return format_of((whole_of(path) or path).name)


def _is_inner_archive(path: Path) -> bool:
    return _format(path) is not None and not path.name.startswith("._")


def _may_matter(entry: str) -> bool:
    """Tell whether an entry may be code or describe it. Unpacking an archive of data whole would take long."""
    name = entry.replace("\\", "/").rpartition("/")[2]
    return bool(LIBRARY_NAME.fullmatch(name) or _OTHER_WANTED.fullmatch(name)) or _is_inner_archive(Path(name))
