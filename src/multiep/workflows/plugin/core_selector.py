"""Chooses the core that plugins are tried in: a pinned release's published one, or the user's own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from multiep.acquire.cache import Cache
from multiep.acquire.unpacked import unpacked
from multiep.audit.reading import read_bundle
from multiep.model.declarations import BRIDGE, Platform
from multiep.model.host import Host
from multiep.model.target import Target, parse_target
from multiep.pins.store import PinStore
from multiep.plan.bundle import plan_bundle
from multiep.plugin.library import Plugin, shipped_with
from multiep.plugin.spec import PluginPath, PluginSpec
from multiep.smoke.core import Core, found_core, platform_of
from multiep.util.errors import UsageError


@dataclass(frozen=True)
class PluginTestSetup:
    """A core, and the plugins to try in it."""

    core: Core
    plugins: Sequence[Plugin]


@dataclass(frozen=True, kw_only=True)
class CoreSelector:
    choices: Sequence[PluginSpec]
    named_platform: str | None
    search_paths: Sequence[Path]
    timeout: float
    host: Host
    pins: PinStore
    cache: Cache

    @property
    def platform(self) -> Platform:
        return platform_for(self.choices, self.named_platform, self.host)

    def published(self, ort: str) -> Path:
        platform = self.platform
        package = plan_bundle(Target.of(platform, ()), ort, self.pins).package
        names = [*(rule.pattern for rule in platform.artifacts if rule.role == "library"), platform.library(BRIDGE)]
        patterns = [f"{package.folder}/{name}" for name in names]
        return unpacked(f"ort-{ort}-{platform.name}", package.download, patterns, self.cache) / package.folder

    @contextmanager
    def setup(self, path: Path) -> Iterator[PluginTestSetup]:
        """Open the core at path, with the chosen plugins, or with those that ship with it if none was chosen."""
        with found_core(path, self.host, self.search_paths, self.timeout) as core:
            if core.platform is None:
                raise UsageError(
                    f"{core.binary.path.name} is for {core.binary.arch}, which is no platform of multiep's."
                )
            chosen = [choice.plugin(core.platform, self.cache) for choice in self.choices]
            yield PluginTestSetup(core.ready_for(chosen), chosen or shipped_with(core.binary, core.bundle))


def platform_for(choices: Sequence[PluginSpec], named: str | None, host: Host) -> Platform:
    """Return the platform that was named, or else that of the first plugin's library, or else the host's."""
    binaries = (read_bundle(choice.library).binaries for choice in choices if isinstance(choice, PluginPath))
    implied = next(filter(None, (platform_of(found[0], host) for found in binaries if found)), None)
    return parse_target(named or (implied.name if implied else host.platform)).platform
