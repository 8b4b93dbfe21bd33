"""Sorts a target's source files into batches."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence

from multiep.build.batching import ending_of
from multiep.build.batching.units import Unit, text_of

# They bound a compiler's memory, and leave enough jobs for a machine with many cores.
_MOST_FILES, _MOST_BYTES, _LARGE_FILE = 20, 300_000, 80_000
_MOST_NEIGHBOURS = 60


def batches_of(units: Sequence[Unit], ep_macros: frozenset[str]) -> Iterator[list[Unit]]:
    """Group the files, which are in the order of their paths. Those that belong to no batch are left out."""
    # Files that read the EP defines would cost a batch of other files its place in the compiler cache. A header that
    # most files include cannot be avoided.
    counts = Counter(header for unit in units for header in unit.headers)
    readers = {name for name, count in counts.items() if 2 * count <= len(units) and text_of(name).tested & ep_macros}
    for neighbours in _neighbourhoods(units):
        batches: dict[bool, list[list[Unit]]] = {False: [], True: []}
        for unit in filter(_is_batched, neighbours):
            candidates = batches[bool(unit.text.tested & ep_macros or unit.headers & readers)]
            if batch := next((batch for batch in candidates if _takes(batch, unit)), None):
                batch.append(unit)
            else:
                candidates.append([unit])
        yield from (batch for kind in batches.values() for batch in kind if len(batch) > 1)


def _is_batched(unit: Unit) -> bool:
    return unit.text.size < _LARGE_FILE and not unit.text.is_table and not unit.needs_own_unit


def _takes(batch: Sequence[Unit], unit: Unit) -> bool:
    has_room = len(batch) < _MOST_FILES and sum(each.text.size for each in (*batch, unit)) <= _MOST_BYTES
    return has_room and not any(earlier.leaks_into(unit) for earlier in batch)


def _neighbourhoods(units: Sequence[Unit]) -> Iterator[Sequence[Unit]]:
    """Cut the list where the files' names say so, so that a file more or fewer changes few batches."""
    if len(units) <= _MOST_NEIGHBOURS:
        yield units
        return
    middle = range(len(units) // 3, 2 * len(units) // 3)
    cut = min(middle, key=lambda place: zlib.crc32(ending_of(units[place].path).encode()))
    yield from _neighbourhoods(units[:cut])
    yield from _neighbourhoods(units[cut:])
