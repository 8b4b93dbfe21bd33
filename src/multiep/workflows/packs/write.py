"""Checks a base alone and with its pack, and writes both with the index and the selector."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from msgspec import structs

from multiep.model.manifest import GENERATOR
from multiep.model.pack_index import INDEX, Base, Listed, Pack, PackageFile, PackIndex, read_index
from multiep.model.payload import Payload
from multiep.nvidia.selector import selector_files
from multiep.package.write import contents_of, write_packages
from multiep.util import console
from multiep.util.errors import UsageError
from multiep.util.scratch import scratch_folder
from multiep.workflows.deliver import Delivery, Packaged, deliver
from multiep.workflows.packs.base import describe_base, libraries_of, require_suitable, stored_base
from multiep.workflows.packs.check import refuse_static_packs, require_same_release, unsuited
from multiep.workflows.packs.pack import choose_name, describe_pack, reach_of
from multiep.workflows.packs.split import completed, identity, laid_out, on_base, split
from multiep.workflows.verify import Checked, verify_staged

_Entry = TypeVar("_Entry", bound=Listed)


@dataclass(frozen=True, kw_only=True)
class PackagedPacks(Packaged):
    """The result of `--packs`. It has the base too, where an earlier run wrote that."""

    index: Path

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "index": str(self.index)}

    def to_text(self) -> str:
        return f"{super().to_text()}\n{self.index}"


def write_packs(checked: Checked, folder: Path, delivery: Delivery) -> PackagedPacks:
    """Write a verified payload into a folder as a base and a pack, or as one more pack for the base that is there."""
    whole, earlier, criteria = checked.payloads[-1], read_index(folder), delivery.criteria
    assert whole.target
    if whole.manifest.static:
        refuse_static_packs()
    own_base, pack = split(whole, whole.target, checked.inspection.files)
    reach = reach_of(pack, whole.target, checked.inspection, criteria.gpus, delivery.pins)
    if earlier:
        require_same_release(earlier, whole.target, whole.version, folder)
    with scratch_folder(whole.folder.parent) as scratch:  # near enough for hard links
        base, listed, is_own = _choose_base(own_base, checked, earlier, folder, scratch, delivery)
        pack = on_base(pack, base)
        if not is_own:
            console.step("Checking the pack with the base that the index lists")
            both = laid_out(base, pack, scratch / "both")
            checked = verify_staged(both, replace(criteria, one_build=False), delivery.why_no_smoke)
            results = checked.payloads[-1].manifest
            pack = pack.described(requires=results.requires, verified=results.verified)
        suffix = f"-{pack.variant}" if pack.variant else ""
        name = choose_name(pack, reach, criteria.gpus, suffix, earlier)
        text = identity(name + suffix, pack)
        pack = completed(pack, name, text, own_base, scratch / "added")
        entry = describe_pack(pack, name + suffix, text, reach, checked.inspection)
        return _write(base, listed, pack, entry, folder, delivery)


def _choose_base(
    own: Payload, checked: Checked, earlier: PackIndex | None, folder: Path, scratch: Path, delivery: Delivery
) -> tuple[Payload, Base, bool]:
    """Return the base and its entry in the index, and whether the pack has already been checked with those files."""
    ours = describe_base(own, checked.inspection)
    if earlier:
        require_suitable(earlier.base, ours, folder)
        is_same = libraries_of(ours) == libraries_of(earlier.base)
        if stored := stored_base(earlier, folder, scratch / "stored"):
            if not is_same:
                console.warn("this run's base is not the one that the index lists. That one stays.")
            return replace(stored, symbol_folder=own.symbol_folder if is_same else None), earlier.base, is_same
        if (ours.name, ours.files) != (earlier.base.name, earlier.base.files):
            fix = "Put one of the base's packages back there, so that the pack can be checked with it."
            raise UsageError(f"The base that {folder / INDEX} lists is gone or changed, and this run's differs.", fix)
    console.step("Checking the base alone")
    criteria = replace(delivery.criteria, gpus=())
    alone = verify_staged(laid_out(own, None, scratch / "alone"), criteria, delivery.why_no_smoke)
    return alone.payloads[-1], earlier.base if earlier else describe_base(own, alone.inspection), True


def _write(base: Payload, listed: Base, pack: Payload, entry: Pack, folder: Path, delivery: Delivery) -> PackagedPacks:
    _current(listed, folder)
    delivery = replace(delivery, out=folder, kept=list(_still_there(base, listed, folder, delivery)))
    unwritten = [payload for payload in (base, pack) if payload.folder != folder / payload.name]
    folders = () if delivery.formats else deliver(unwritten, delivery).folders
    files: list[PackageFile] = []

    def describe(written: Mapping[str, Sequence[PackageFile]]) -> dict[str, bytes]:
        """Make the index. The folder is locked now, so the packs of runs that ended meanwhile are kept."""
        current = _current(listed, folder)
        packs = {each.name: each for each in (current.packs if current else ())}
        same = packs.get(entry.name)  # its other formats still hold if they have these very files
        merged = structs.replace(entry, downloads=same.downloads, folder=same.folder) if same else entry
        packs[entry.name] = _with_files(merged if same and same.files == entry.files else entry, pack, written, folders)
        index = PackIndex(
            schema=1,
            generator=GENERATOR,
            platform=base.platform.name,
            ort=str(base.version),
            base=_with_files(current.base if current else listed, base, written, folders),
            packs=tuple(packs.values()),
        )
        files.extend(index.base.downloads)
        return {**selector_files(index), INDEX: index.encoded()}

    packages = write_packages(folder, [base, pack], delivery, describe)
    asked = {kind.name for kind in delivery.formats}
    of_base = [folder / file.file for file in files if file.format in asked]
    named = [] if asked else [folder / base.name, folder / pack.name]
    return PackagedPacks(list(dict.fromkeys([*of_base, *packages])), named, index=folder / INDEX)


def _current(listed: Base, folder: Path) -> PackIndex | None:
    index = read_index(folder)
    if index and index.base.files != listed.files:
        raise unsuited(folder, "another run wrote a different one meanwhile")
    return index


def _still_there(base: Payload, listed: Base, folder: Path, delivery: Delivery) -> Iterator[str]:
    """Yield the names of the base's packages that the folder has. They are left alone, since they may be published."""
    for kind in delivery.formats:
        name = contents_of(kind, base, delivery).file_name
        files = [file.file for file in listed.downloads if file.format == kind.name]
        if files and not files[0].startswith(name):
            fix = "Give the --package-id and --package-version of the first run, since its packs depend on them."
            raise UsageError(f"The base in {folder} is {files[0]}, and this run would call it {name}.", fix)
        if files and all((folder / file).is_file() for file in files):
            yield name


def _with_files(
    entry: _Entry, payload: Payload, written: Mapping[str, Sequence[PackageFile]], folders: Sequence[Path]
) -> _Entry:
    new = written.get(payload.name, ())
    kept = (file for file in entry.downloads if file.format not in {each.format for each in new})
    is_folder = any(path.name == payload.name for path in folders)
    return structs.replace(entry, downloads=(*kept, *new), folder=payload.name if is_folder else entry.folder)


def report_index(path: Path | None) -> None:
    """Show all that an index lists, if the run wrote one."""
    if index := path and read_index(path.parent):
        for line in _summary(index):
            console.step(line)


def _summary(index: PackIndex) -> Iterator[str]:
    def sizes(entry: Listed) -> str:
        first = [file.size for file in entry.downloads if file.format == entry.downloads[0].format]
        download = f"{console.megabytes(sum(first))} to download, " if first else ""
        return f"{download}{console.megabytes(entry.installed_size)} installed"

    yield f"The index lists the base and {len(index.packs)} pack{'s' * (len(index.packs) != 1)}:"
    yield f"  base ({', '.join(index.base.providers)}): {sizes(index.base)}"
    for pack in index.packs:
        gpus = ", ".join(map(str, pack.gpus)) or pack.serves[0].lowest
        yield f"  {pack.name} ({', '.join(pack.providers)}): {sizes(pack)}; SM {gpus}; driver {pack.driver} or later"
        if not pack.versions:
            yield "    It needs NVIDIA's libraries on the user's machine. --with-vendor puts them into the pack."
