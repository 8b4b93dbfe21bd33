"""What a binary says about itself. No judgement is made here."""

from dataclasses import dataclass
from pathlib import Path

from multiep.declare import BinaryFormat, Platform

ANY_ARCH = "any"  # a .NET assembly for AnyCPU


class DamagedError(Exception):
    """A file that starts like a binary and cannot be read as one."""


@dataclass(frozen=True)
class Import:
    name: str
    delayed: bool = False  # PE: loaded at its first use
    optional: bool = False  # Mach-O: weakly linked


@dataclass(frozen=True)
class GpuCode:
    sass: tuple[str, ...]
    ptx: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Binary:
    path: Path
    format: BinaryFormat
    archs: tuple[str, ...]  # several in a universal Mach-O file
    imports: tuple[Import, ...] = ()
    exports: frozenset[str] = frozenset()
    own_name: str | None = None  # the SONAME, or the last part of the install name
    version: str | None = None
    rpath: tuple[str, ...] = ()  # also searched for its dependencies' dependencies
    runpath: tuple[str, ...] = ()  # searched for its own dependencies only
    executable_stack: bool = False
    gpu_code: GpuCode | None = None

    @property
    def arch(self) -> str:
        return "+".join(self.archs)

    @property
    def is_core(self) -> bool:
        return "OrtGetApiBase" in self.exports

    @property
    def os(self) -> str | None:
        """Told by the system libraries that it imports; None where they do not say."""
        names = [each.name for each in self.imports]
        if self.format == "elf":
            return "android" if "libc.so" in names else "linux" if "libc.so.6" in names else None
        if self.format == "macho":
            # Frameworks have version folders on macOS and none on iOS.
            frameworks = [name for name in names if name.startswith("/System/")]
            return None if not frameworks else "macos" if "/Versions/" in frameworks[0] else "ios"
        return "windows"

    def is_for(self, platform: Platform) -> bool:
        return self.format == platform.format and platform.arch in self.archs and self.os in (None, platform.os)

    def fits(self, other: "Binary") -> bool:
        """Whether one process can hold both."""
        archs = {*self.archs, *other.archs}
        return self.format == other.format and (ANY_ARCH in archs or not set(self.archs).isdisjoint(other.archs))
