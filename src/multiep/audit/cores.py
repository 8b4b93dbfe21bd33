"""Relates multiep's loader to its cores and packs, and works out which of them a machine gets. It opens no file."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from multiep.audit.facts import Binary
from multiep.core.layout import PACKS
from multiep.core.versions import is_older

if TYPE_CHECKING:  # most audits meet no loader, and start sooner without these
    from multiep.core.loader_rules import CoreRules, LoaderRules
    from multiep.core.pack_index import ServedGpus


class Candidate(Struct, frozen=True, kw_only=True, eq=False):
    """A core that the rules of a loader or of a pack name."""

    rules: CoreRules
    named_by: LoaderRules
    path: Path
    binary: Binary | None  # None if it is absent or damaged
    loader: Binary | None  # None for a pack that no loader here takes
    pack: Path | None = None  # the file that has a pack's rules
    absent: tuple[Path, ...] = ()  # those of its files without which the loader passes it over

    @property
    def title(self) -> str:
        return f"the pack {self.named_by.pack_name}" if self.pack else f"the core {self.rules.name}"

    @property
    def eps(self) -> list[str]:
        return [provider.name for provider in self.rules.providers]

    @property
    def serves(self) -> tuple[ServedGpus, ...]:
        """List the NVIDIA GPUs that it is for. A core that does not depend on those has none."""
        return self.rules.providers[0].serves if self.rules.providers else ()

    @property
    def folders(self) -> tuple[Path, ...]:
        """List the folders of the bundle in which the loader looks for other makers' libraries."""
        own = (self.path.parent / folder for folder in (".", *self.rules.search_paths))
        return (*own, *([self.loader.path.parent] if self.loader else []))

    def stops_telemetry(self, core: Binary) -> bool:
        """Tell whether its switch is set before it loads. With no loader here, a pack's rules speak for its base."""
        rules = (self.loader and self.loader.loader) or self.named_by
        return rules.telemetry_switch == core.ort.telemetry_switch

    def opens(self, part: Binary) -> bool:
        """Tell whether the rules give this provider or bridge to this core."""
        names = (name.lower() for provider in self.rules.providers for name in provider.beside_core)
        return part.path.parent == self.path.parent and part.path.name.lower() in names

    def is_in(self, module: Binary) -> bool:
        """Tell whether this is a wheel's Python module for the core. Of several, each is named for its core."""
        if module.is_core or not module.loads_providers or module.path.parent != self.path.parent or self.pack:
            return False
        return len(self.named_by.cores) == 1 or self.rules.name in module.path.name.split(".")

    def serving(self, sm: int | None, driver: str | None) -> list[ServedGpus]:
        """List the ranges of its rules that hold a machine. None stands for any GPU, or for any driver."""
        return [
            gpus
            for gpus in self.serves
            if (sm is None or gpus.lowest <= sm <= (gpus.highest or sm)) and not is_older(driver or "", gpus.driver)
        ]


def candidates_of(
    loaders: Sequence[Binary],
    packs: Mapping[Path, LoaderRules],
    find: Callable[[Path], Path | None],
    opened: Mapping[Path, Binary | None],
) -> Iterator[Candidate]:
    """Yield the cores of the packs, and then those of the loaders. `find` gives the file that a path names, if any."""
    sources: list[tuple[Path, LoaderRules, Binary | None, Path | None]] = [
        (file.parent, rules, next((each for each in loaders if not why_not_taken(each, file, rules)), None), file)
        for file, rules in packs.items()
    ]
    sources += [(loader.path.parent, loader.loader, loader, None) for loader in loaders if loader.loader]
    for folder, rules, loader, pack in sources:
        for core in rules.cores:
            path = find(folder / core.file) or folder / core.file
            homes = (path.parent, loader.path.parent if loader else folder)
            places = [[path]]
            for provider in core.providers[:1]:
                places += [[path.parent / name] for name in provider.beside_core]
                places += [[home / name for home in homes] for name in provider.shipped]
            absent = tuple(paths[0] for paths in places if not any(opened.get(find(each) or each) for each in paths))
            yield Candidate(
                rules=core, named_by=rules, path=path, binary=opened.get(path), loader=loader, pack=pack, absent=absent
            )


def is_pack_folder(loader: Binary, folder: Path) -> bool:
    """Tell whether a loader looks for a pack there: in its own folder, and one or two levels below `packs`."""
    return folder == loader.path.parent or loader.path.parent / PACKS in folder.parents[:2]


def why_not_taken(loader: Binary, file: Path, pack: LoaderRules) -> str | None:
    """Say why a loader does not take the pack whose rules are in that file."""
    rules = loader.loader
    assert rules
    if not rules.pack_family:
        return f"{loader.path.name} was made without --packs"
    if pack.ort != rules.ort:
        return f"it is of ONNX Runtime {pack.ort}, and {loader.path.name} of {rules.ort}"
    if pack.platform != rules.platform:
        return f"it is for {pack.platform}, and {loader.path.name} for {rules.platform}"
    if pack.pack_family != rules.pack_family:
        return f"it is of the family {pack.pack_family}, and {loader.path.name} of {rules.pack_family}"
    if not is_pack_folder(loader, file.parent):
        return f"{loader.path.name} looks only in its own folder, and in those one or two levels below {PACKS}/"
    return None


def chosen(candidates: Sequence[Candidate], sm: int | None, driver: str | None) -> Candidate | None:
    """Return the one of a loader's candidates that a machine gets, if that has the vendor libraries which it needs."""

    def standing(pack: Candidate) -> tuple[bool, int]:
        ways = pack.serving(sm, driver)
        return max((way.first_choice, -way.rank) for way in ways)

    whole = [each for each in candidates if not each.absent]
    packs = sorted((each for each in whole if each.pack and each.serving(sm, driver)), key=standing, reverse=True)
    own = [each for each in whole if not each.pack and (not each.serves or each.serving(sm, driver))]
    loading = [each for each in candidates if each.binary and not each.pack]
    return next(iter([*packs, *own, *reversed(loading)]), None)
