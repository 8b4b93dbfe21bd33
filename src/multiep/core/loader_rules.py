"""The rules by which the loader chooses a core. They are data: the loader knows no release and no vendor's library.

A loader has the rules for its own cores compiled in, and each pack carries those for its core in pack-rules.txt. Both
are UTF-8 lines of fields with tabs between them. A line belongs to the last `core` or `provider` line above it, and a
reader skips the lines whose first field it does not know.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from multiep.core.pack_index import ServedGpus

MARKER = "multiep-loader-rules\t1\n"  # the first line, by which `inspect` knows a loader


@dataclass(frozen=True, kw_only=True)
class ProviderRules:
    """When an EP of a core can run. Libraries are given by their files' names."""

    name: str  # as in targets
    title: str
    listed_as: str  # in GetAvailableProviders
    # ONNX Runtime's own libraries, which must lie beside the core. Only the core may open them.
    beside_core: tuple[str, ...] = ()
    # Other makers' libraries that ship with the EP. Each must load from the core's folder or the loader's.
    shipped: tuple[str, ...] = ()
    # Vendor libraries that must load, in this order. They may also come from the system.
    needs: tuple[str, ...] = ()
    # Vendor libraries that are opened by name later, so they must be there, and be found then.
    parts: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()  # likewise, but only some models need them
    advice: str = ""  # the fix if a vendor library is missing
    serves: tuple[ServedGpus, ...] = ()  # if there are any, it needs one of these NVIDIA GPUs, with that driver
    # Operators, as DOMAIN:NAME, that this core and this provider cannot run together, and the way out.
    refused_operators: tuple[str, ...] = ()
    refusal_advice: str = ""


@dataclass(frozen=True, kw_only=True)
class CoreRules:
    """One whole core. It suits a machine on which its first provider can run, and one with no provider suits any."""

    name: str  # as MULTIEP_CORE takes it
    file: str  # in the folder of the file that has these rules
    providers: tuple[ProviderRules, ...] = ()  # the CPU's is not listed, nor is one that the target does not name
    search_paths: tuple[str, ...] = ()  # folders, from the core's, that may hold vendor libraries


@dataclass(frozen=True, kw_only=True)
class LoaderRules:
    """The first core that suits is taken, packs before the loader's own. If none suits, the last that loads is."""

    ort: str
    platform: str
    cores: tuple[CoreRules, ...]
    # The variable that stops a core's uploads. The loader sets it to 1 before it opens any core, and turns the
    # environment's events off. Empty for `--telemetry allow`.
    telemetry_switch: str = ""
    # With `nvml` it learns of the GPUs without starting CUDA, where it can. A process that has started CUDA heeds no
    # later CUDA_VISIBLE_DEVICES, and the children that it forks cannot use CUDA.
    gpu_probe: str = ""
    # A loader that has this takes the packs that have the same, and no others. A pack has its name too.
    pack_family: str = ""
    pack_name: str = ""
    # What a pack lacks that other programs may need. It then does not serve from the folder that they all search.
    pack_limit: str = ""
    # What cuDriverGetVersion gives, and the oldest driver that gives it, for machines without NVML. Oldest first.
    driver_branches: tuple[tuple[int, str], ...] = ()

    @property
    def providers(self) -> list[ProviderRules]:
        return [provider for core in self.cores for provider in core.providers]

    def encoded(self) -> bytes:
        rows = [[" ".join(str(field).split()) for field in row] for row in _rows(self)]
        return (MARKER + "".join("\t".join(row) + "\n" for row in rows)).encode()


# By the first field of their lines.
_TEXTS = {
    "ort": "ort",
    "platform": "platform",
    "telemetry": "telemetry_switch",
    "probe": "gpu_probe",
    "family": "pack_family",
    "pack": "pack_name",
    "limit": "pack_limit",
}
_PROVIDER_TEXTS = {"advice": "advice", "refusal": "refusal_advice"}
_PROVIDER_LISTS = {
    "beside": "beside_core",
    "ships": "shipped",
    "needs": "needs",
    "part": "parts",
    "optional": "optional",
    "refuse": "refused_operators",
}


def _rows(rules: LoaderRules) -> Iterator[Sequence[object]]:
    yield from ((key, getattr(rules, name)) for key, name in _TEXTS.items() if getattr(rules, name))
    yield from (("branch", *branch) for branch in rules.driver_branches)
    for core in rules.cores:
        yield "core", core.name, core.file
        yield from (("search", folder) for folder in core.search_paths)
        for provider in core.providers:
            yield "provider", provider.name, provider.title, provider.listed_as
            yield from ((key, item) for key, name in _PROVIDER_LISTS.items() for item in getattr(provider, name))
            yield from (
                (key, getattr(provider, name)) for key, name in _PROVIDER_TEXTS.items() if getattr(provider, name)
            )
            for gpus in provider.serves:  # a highest of 0 stands for every later GPU
                flags = (gpus.code, int(gpus.first_choice), int(gpus.made_for), gpus.rank)
                yield "gpus", gpus.lowest, gpus.highest or 0, gpus.driver, *flags


def decode_rules(text: str) -> LoaderRules:
    """Read what `encoded` wrote. Raise ValueError for anything else."""
    if not text.startswith(MARKER):
        raise ValueError("these are not a loader's rules")
    rules = LoaderRules(ort="", platform="", cores=())
    try:
        for key, *fields in (line.split("\t") for line in text.splitlines()[1:]):
            rules = _with_line(rules, key, fields)
    except IndexError as error:
        raise ValueError("a line of the loader's rules is cut short or out of place") from error
    return rules


def _with_line(rules: LoaderRules, key: str, fields: Sequence[str]) -> LoaderRules:
    changes: dict[str, Any] = {}
    if key in _TEXTS:
        changes[_TEXTS[key]] = fields[0]
    elif key == "branch":
        changes["driver_branches"] = (*rules.driver_branches, (int(fields[0]), fields[1]))
    elif key == "core":
        changes["cores"] = (*rules.cores, CoreRules(name=fields[0], file=fields[1]))
    elif key in ("search", "provider", "gpus", *_PROVIDER_TEXTS, *_PROVIDER_LISTS):
        changes["cores"] = (*rules.cores[:-1], _core_with_line(rules.cores[-1], key, fields))
    return replace(rules, **changes)


def _core_with_line(core: CoreRules, key: str, fields: Sequence[str]) -> CoreRules:
    if key == "search":
        return replace(core, search_paths=(*core.search_paths, fields[0]))
    if key == "provider":
        added = ProviderRules(name=fields[0], title=fields[1], listed_as=fields[2])
        return replace(core, providers=(*core.providers, added))
    provider, changes = core.providers[-1], dict[str, Any]()
    if key in _PROVIDER_TEXTS:
        changes[_PROVIDER_TEXTS[key]] = fields[0]
    elif key in _PROVIDER_LISTS:
        changes[_PROVIDER_LISTS[key]] = (*getattr(provider, _PROVIDER_LISTS[key]), fields[0])
    else:
        gpus = ServedGpus(
            lowest=int(fields[0]),
            highest=int(fields[1]) or None,
            driver=fields[2],
            providers=(provider.name,),
            code="sass" if fields[3] == "sass" else "ptx",
            first_choice=fields[4] == "1",
            made_for=fields[5] == "1",
            rank=int(fields[6]),
        )
        changes["serves"] = (*provider.serves, gpus)
    return replace(core, providers=(*core.providers[:-1], replace(provider, **changes)))
