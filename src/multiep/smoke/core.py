"""Finds the ONNX Runtime core in a library, a folder or an archive, and a way to run it on this host."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from multiep.audit.bundle import Bundle, cores_in
from multiep.audit.contents import opened
from multiep.audit.criteria import Criteria
from multiep.audit.facts import Binary
from multiep.audit.reading import BundleReader
from multiep.model import registry
from multiep.model.declarations import Platform
from multiep.model.host import Host
from multiep.model.manifest import StaticLink
from multiep.plugin.library import Plugin
from multiep.smoke.attempt import Attempt, run_in_helper
from multiep.smoke.linked import LinkedHelper
from multiep.smoke.remote import Remote, Runner
from multiep.smoke.runners import NoRunnerError, runner_for
from multiep.smoke.surroundings import Surroundings, surroundings_of
from multiep.util.errors import UsageError
from multiep.util.scratch import scratch_folder


@dataclass(frozen=True)
class Core:
    """A core library with the files around it."""

    binary: Binary
    bundle: Bundle
    host: Host
    timeout: float
    surroundings: Surroundings
    plugin_folders: tuple[Path, ...] = ()  # that plugins need on the search path
    linked: LinkedHelper | None = None  # of a static core
    given_runner: Runner | None = None  # in place of the one for its platform

    @property
    def version(self) -> str | None:
        return next(iter(self.binary.ort.releases), None)

    @cached_property
    def platform(self) -> Platform | None:
        return platform_of(self.binary, self.host)

    @cached_property
    def search_paths(self) -> list[Path]:
        folders = (*self.bundle.searched_for(self.binary), *self.surroundings.folders, *self.plugin_folders)
        return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]

    @cached_property
    def runner(self) -> Runner:
        """Raise NoRunnerError if this host cannot run the core. Ask `why_not_runnable` first."""
        if self.given_runner:
            return self.given_runner
        if self.platform is None:
            code = f"{self.binary.format} {self.binary.arch}"
            raise NoRunnerError(f"this host is {self.host.platform} and cannot run {code} code")
        runner = runner_for(self.platform, self.host, self.binary.path.parent, self.search_paths)
        return self.linked.runner(runner, self.platform) if self.linked else runner

    @cached_property
    def why_not_runnable(self) -> str | None:
        try:
            _ = self.runner
        except NoRunnerError as error:
            return str(error)
        return None

    @property
    def runner_name(self) -> str | None:
        return None if self.why_not_runnable else self.runner.name

    def ready_for(self, plugins: Sequence[Plugin]) -> "Core":
        """Return the core with the search path that these plugins need."""
        folders = [plugin.library.parent for plugin in plugins if plugin.needs_search_path]
        added = tuple(folder for folder in folders if folder not in self.search_paths)
        return replace(self, plugin_folders=self.plugin_folders + added) if added else self

    def attempt(self, steps: Callable[[Remote, Attempt], None]) -> Attempt:
        return run_in_helper(steps, self.runner, self.timeout, self.surroundings.preloaded)


@contextmanager
def found_core(
    path: Path, host: Host, search_paths: Sequence[Path], timeout: float, link: StaticLink | None = None
) -> Iterator[Core]:
    """Yield the core that path holds. An archive stays unpacked for as long as the context lasts.

    `link` is what a static core needs, where no manifest says so yet.
    """
    Criteria(search_paths=search_paths)  # refuses one that is no folder
    with opened(path) as contents:
        reader = BundleReader(contents, search_paths)
        bundle = reader.bundle
        binary = _core_of(bundle, path, host)
        core = Core(binary, bundle, host, timeout, surroundings_of(binary, reader))
        if core.binary.is_loadable:
            yield core
            return
        stated = (description.static_links.get(core.binary.path) for description in bundle.descriptions)
        with scratch_folder() as scratch:
            link = link or next(filter(None, stated), None)
            yield replace(core, linked=LinkedHelper(core.binary, link, scratch))


def platform_of(binary: Binary, host: Host) -> Platform | None:
    """Of the platforms that a binary fits, return the host's, or else one that has an emulator."""
    fitting = filter(binary.is_for, registry.platforms().values())
    return min(fitting, key=lambda platform: (platform.name != host.platform, platform.emulator is None), default=None)


def _core_of(bundle: Bundle, path: Path, host: Host) -> Binary:
    cores = cores_in(bundle, path, "Name onnxruntime's own library, or its folder.")
    # An output folder has the core twice; the full bundle is the one to try.
    cores = [core for core in cores if core.path.parent.name == "native"] or cores
    cores = [core for core in cores if (on := platform_of(core, host)) and on.name == host.platform] or cores
    cores = [core for core in cores if core.is_loadable] or cores
    if len({core.path.parent for core in cores}) > 1:
        listed = "\n".join(f"  {bundle.label(core.path)}" for core in cores)
        raise UsageError(f"{path} holds several cores:\n{listed}", "Name the folder of one.")
    return cores[0]
