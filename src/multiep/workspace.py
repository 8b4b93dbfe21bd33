"""Holds what one command knows of its surroundings. The api makes it once for each call, and passes it down."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from multiep.core.host import Host, detect_host
from multiep.core.paths import absolute, cache_root
from multiep.core.settings import Settings, load_settings
from multiep.pins.cache import Cache
from multiep.pins.store import PinStore


@dataclass(frozen=True)
class Workspace:
    """Each part is read on first use, so a fault in a part that a command does not need cannot stop it."""

    offline: bool = False

    @cached_property
    def settings(self) -> Settings:
        return load_settings()

    @cached_property
    def pins(self) -> PinStore:
        return PinStore(self.settings.pin_folders)

    @cached_property
    def cache(self) -> Cache:
        return Cache(cache_root(), self.offline)

    @cached_property
    def host(self) -> Host:
        return detect_host()

    def ort_name(self, given: str | None) -> str:
        """Return the ORT pin to use: the given one, else that of multiep.toml, else multiep's default."""
        return given if given is not None else self.settings.defaults.ort or self.pins.default_ort

    def out_folder(self, given: str | os.PathLike[str] | None = None) -> Path:
        return absolute(given or self.settings.defaults.out or "outputs")

    def packages_folder(self, given: str | os.PathLike[str] | None) -> Path:
        """Return the folder of the commands that write packages and no output folder."""
        return absolute(given) if given else self.out_folder() / "packages"
