"""Checks that ONNX Runtime is where its kind of application can load it, and is built for that system."""

import json
from collections.abc import Iterator
from dataclasses import replace

from multiep.inspect.facts import Binary
from multiep.inspect.findings import Finding, listed
from multiep.inspect.neighbours import ORT_NAME
from multiep.inspect.resolved import ResolvedBundle

_LIBCS = {"glibc": "glibc", "musl": "musl", "bionic": "Android's Bionic"}
_FIXES = {
    "bionic": "Use its Android build. Microsoft publishes ONNX Runtime's as the onnxruntime-android AAR.",
    "musl": "Use a base image with glibc, such as Debian's, or a build of it for musl.",
    "glibc": "Use its build for glibc.",
}


def wrong_libcs(resolved: ResolvedBundle) -> Iterator[Finding]:
    bundle = resolved.bundle
    for binaries in bundle.folders.values():
        offered = bundle.libcs_for(binaries[0])
        odd = [binary for binary in binaries if offered and binary.libc and binary.libc not in offered]
        if offered == {"musl"}:
            odd = [binary for binary in odd if _fails_on_musl(binary, resolved)]
        if odd:
            odd.sort(key=lambda binary: not binary.loads_providers)
            libc = min(offered)
            message = f"{listed(binary.path.name for binary in odd)} {'is' if len(odd) == 1 else 'are'} built for "
            message += f"{_LIBCS[odd[0].libc or '']}, and cannot load on a system with {_LIBCS[libc]}."
            absent = (link.absent_path for link in resolved.links if link.importer in odd and not link.found)
            yield resolved.finding(
                "wrong-libc", odd[0], message, _FIXES[libc], *(binary.path for binary in odd), *absent, also=odd
            )


def _fails_on_musl(binary: Binary, resolved: ResolvedBundle) -> bool:
    """musl takes a library that was built for glibc if it has every symbol, whatever the symbols' versions."""
    links = [link for link in resolved.links if link.importer is binary and not link.wanted.purpose]
    loaded = [library for library in resolved.binaries if library is not binary]
    symbols = (symbol.partition("@")[0] for link in links if link.library for symbol in link.wanted.symbols)
    return (
        (binary.is_program and not resolved.bundle.tree.named("ld-linux.*"))
        or any(not link.found and link.wanted.name.startswith("ld-linux") for link in links)
        or any(all(symbol not in library.exports for library in loaded) for symbol in symbols)
    )


def wrong_abi_folders(resolved: ResolvedBundle) -> Iterator[Finding]:
    for application in resolved.bundle.applications:
        for folder, arch in application.folder_archs.items():
            binaries = resolved.bundle.folders.get(folder, [])
            # Where some fit and some do not, the rule on mixed architectures names the odd ones.
            if binaries and not any(arch in binary.archs for binary in binaries):
                message = f"{listed(binary.path.name for binary in binaries)}: code for {binaries[0].arch} "
                message += f"is in the folder that {arch} devices load."
                paths = (binary.path for binary in binaries)
                yield resolved.finding("wrong-platform", binaries[0], message, f"Use the {arch} build.", *paths)


def packed_libraries(resolved: ResolvedBundle) -> Iterator[Finding]:
    bundle = resolved.bundle
    if not any(application.unloadable_archive for application in bundle.applications):
        return
    links = [link for link in resolved.links if not link.wanted.purpose]
    # An addon that needs nothing beside it works from the archive.
    stuck = [binary for binary in bundle.binaries if binary.path.suffix != ".node" and not binary.is_program]
    cut_off = [link for link in links if not link.found and ORT_NAME.search(link.wanted.name)]
    if not stuck and not cut_off:
        return
    first = min(stuck, key=lambda binary: not binary.is_core) if stuck else cut_off[0].importer
    names = listed(binary.path.name for binary in (first, *stuck))
    message = (
        f"Packed in the asar archive: {names}. Electron copies an addon out to open it, and the loader then finds "
    )
    message += "none of the libraries that lay beside it."
    folder = bundle.label(first.path).partition("!/")[2].rpartition("node_modules/")[2].split("/")
    package = "/".join(folder[: 2 if folder[0].startswith("@") else 1])
    pattern = json.dumps(f"**/{package}/**", ensure_ascii=False)
    fix = f'Leave the package unpacked: `"asarUnpack": [{pattern}]` for electron-builder, '
    fix += "or `--unpack-dir` for asar."
    paths = [*(binary.path for binary in stuck), *(link.absent_path for link in cut_off)]
    finding = resolved.finding("packed-in-asar", first, message, fix, *paths)
    # An addon that was left unpacked misses these same files, in the folder beside the archive.
    unpacked = (label.replace(".asar!/", ".asar.unpacked/") for label in finding.blames)
    yield replace(finding, blames=(*finding.blames, *unpacked))


def absent_cores(resolved: ResolvedBundle) -> Iterator[Finding]:
    bundle = resolved.bundle
    for application in bundle.applications:
        here = [*(binary.path for binary in bundle.binaries if binary.is_core), *bundle.damaged]
        if application.needs_core and not any(map(application.holds, here)) and not bundle.with_stem("onnxruntime"):
            message = f"{application.needs_core.name} is here, and ONNX Runtime's native library is not."
            fix = "Reference a package with the native libraries, and publish for a platform that it has."
            yield resolved.finding("missing-core", application.needs_core, message, fix)
