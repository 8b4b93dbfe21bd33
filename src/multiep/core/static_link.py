"""What a program must give its linker besides a static core, in the words of linkers, CMake and pkg-config."""

from multiep.core.declarations import BinaryFormat, Platform
from multiep.core.manifest import StaticLink

_APPLE = StaticLink(libraries=("iconv",), frameworks=("Foundation", "CoreML"), cxx_runtime="c++")
_USUAL = {
    "linux": StaticLink(libraries=("dl", "rt", "m"), options=("-pthread", "-Wl,-z,noexecstack"), cxx_runtime="stdc++"),
    "android": StaticLink(libraries=("log", "dl", "m"), cxx_runtime="c++"),
    "macos": _APPLE,
    "ios": _APPLE,
    "windows": StaticLink(libraries=("advapi32", "shlwapi", "ole32", "dbghelp", "dxguid", "dxcore", "dxgi", "d3d12")),
}


def usual_link(platform: Platform) -> StaticLink:
    """Return what upstream's builds link on a platform. It serves for an archive that comes with no manifest."""
    return _USUAL.get(platform.os, StaticLink())


def linker_arguments(link: StaticLink, binary_format: BinaryFormat) -> list[str]:
    """Return the arguments that follow the archive: for MSVC's linker, or else for a C compiler's driver."""
    if binary_format == "pe":
        return [*(f"{name}.lib" for name in link.libraries), *link.options]
    libraries = (f"-l{name}" for name in (link.cxx_runtime, *link.libraries) if name)
    return [*libraries, *(word for name in link.frameworks for word in ("-framework", name)), *link.options]


def cmake_values(link: StaticLink, binary_format: BinaryFormat, *, has_providers: bool) -> dict[str, str]:
    """Return the values for the template config-static.cmake."""
    # A C++ link brings its own runtime, which the project may have chosen to link statically.
    runtime = [f"$<$<NOT:$<LINK_LANGUAGE:CXX>>:{link.cxx_runtime}>"] if link.cxx_runtime else []
    frameworks = [f"-framework {name}" for name in link.frameworks]
    # Some releases open their providers by name alone, so the program must search its own folder.
    search = ["-Wl,-rpath,\\$ORIGIN"] if has_providers and binary_format == "elf" else []
    return {
        "system_libraries": ";".join([*runtime, *link.libraries, *frameworks]),
        "options": ";".join([*link.options, *search]),
        "msvc_runtime": link.msvc_runtime or "",
    }


def pkg_config_libs(link: StaticLink, binary_format: BinaryFormat) -> str:
    """Return the flags for `Libs`. Not `Libs.private`: there is no shared core, and Rust's `ort` reads only these."""
    if binary_format == "pe":  # pkg-config's users translate -l for MSVC, and take no other option
        return " ".join(f"-l{name}" for name in ("onnxruntime", *link.libraries))
    return " ".join(["-lonnxruntime", *linker_arguments(link, binary_format)])
