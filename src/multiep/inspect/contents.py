"""Opens what is to be audited: a file, a folder, an archive, and the archives inside those."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from multiep.acquire.unpack import is_archive, unpack
from multiep.acquire.unpack.limits import DEEPEST_NESTING, Budget, LimitError
from multiep.errors import UsageError
from multiep.inspect.bundle import LIBRARY_NAME, Bundle
from multiep.inspect.findings import Finding

# Programs' own archives hold libraries for systems of every kind, so these are opened only when they are named.
_NAMED_ONLY = (".jar", ".apk")


@contextmanager
def opened(path: Path, budget: Budget | None = None) -> Iterator[Path]:
    """path itself, or a scratch folder with an archive's contents."""
    if not path.exists():
        raise UsageError(f"{path} does not exist.", "Name a library, a folder or an archive.")
    if path.is_dir() or not is_archive(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="multiep-") as scratch:
        unpack(path, Path(scratch), budget=budget)
        yield Path(scratch)


def bundles_in(path: Path, search_paths: Sequence[Path] = ()) -> Iterator[Bundle | Finding]:
    """Each bundle's files last until the next is asked for. An inner archive that cannot be read gives a finding."""
    budget = Budget()
    with opened(path, budget) as contents:
        yield from _with_inner(Bundle(contents, search_paths), budget, depth=int(contents != path))


def _with_inner(bundle: Bundle, budget: Budget, depth: int) -> Iterator[Bundle | Finding]:
    yield bundle
    for archive in (path for path in bundle.subjects if _is_inner_archive(path.name) and path.is_file()):
        label = bundle.label(archive)
        if depth >= DEEPEST_NESTING:
            raise LimitError(f"{label} is nested more than {DEEPEST_NESTING} archives deep")
        with tempfile.TemporaryDirectory(prefix="multiep-") as scratch:
            try:
                unpack(archive, Path(scratch), _may_matter, budget=budget)
            except LimitError:
                raise
            except UsageError as error:
                yield Finding("not-checked", label, error.message.replace(str(archive), archive.name), error.fix)
                continue
            yield from _with_inner(Bundle(Path(scratch), bundle.search_paths, f"{label}!/"), budget, depth + 1)


def _is_inner_archive(name: str) -> bool:
    return is_archive(Path(name)) and not name.lower().endswith(_NAMED_ONLY) and not name.startswith("._")


def _may_matter(name: str) -> bool:
    """A folder may hold archives of data, and unpacking those would take long."""
    entry = PurePosixPath(name.replace("\\", "/"))
    is_code = LIBRARY_NAME.fullmatch(entry.name) is not None or entry.suffix.lower() in ("", ".exe")
    return is_code or _is_inner_archive(entry.name) or entry.name.endswith(("manifest.json", ".deps.json"))
