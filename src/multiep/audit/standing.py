"""Combines the waivers and floors of the flags with those of multiep.toml."""

from collections.abc import Iterable, Mapping

from multiep.audit.criteria import Criteria, Waiver, parse_floors
from multiep.model.settings import FILE_NAME, Settings
from multiep.util.errors import UsageError


def standing_criteria(ignore: Iterable[str], floors: Mapping[str, str], settings: Settings) -> Criteria:
    """Combine flags with multiep.toml: they add to its waivers, and replace its floors."""
    try:
        waivers = [Waiver(waiver.code, waiver.file) for waiver in settings.waivers]
        standing = parse_floors(settings.floors.items())
    except UsageError as error:
        raise UsageError(f"In {FILE_NAME}: {error.message}", error.fix) from error
    return Criteria(waivers=[*waivers, *map(Waiver.parse, ignore)], floors=standing | parse_floors(floors.items()))
