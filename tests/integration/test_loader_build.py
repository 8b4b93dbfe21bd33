"""The loader's file for each platform, as the real zig makes it and other tools read it."""

import hashlib
import re
import struct
from pathlib import Path

import pefile
import pytest
from helpers import LASTING_CACHE, need_linux_x64, ok
from real_packages import link_into

from multiep.audit.readers import read_binary
from multiep.core import registry
from multiep.core.errors import UsageError
from multiep.core.loader_rules import CoreRules, LoaderRules, ProviderRules
from multiep.loader.compile import SOURCES, build_loader
from multiep.loader.zig import pinned_zig
from multiep.pins.cache import Cache, unpacked
from multiep.pins.store import PinStore
from multiep.upkeep.cache import measure, prune

pytestmark = pytest.mark.network

NAMES = {"pe": "onnxruntime.dll", "elf": "libonnxruntime.so.1", "macho": "libonnxruntime.1.dylib"}
APPEND = "OrtSessionOptionsAppendExecutionProvider"
OWN = {"MultiepSetCore", "MultiepAddSearchPath", "MultiepChooseCore", "MultiepWhyNot"}


def built(name, folder=".", cache=LASTING_CACHE):
    platform = registry.platforms()[name]
    provider = ProviderRules(name="x", title="X", listed_as="X", advice='"é" ??/ \\n 100%1')
    core = CoreRules(name="x", file=platform.library("onnxruntime_core_x"), providers=(provider,))
    rules, path = LoaderRules(ort="1.26.2", platform=name, cores=(core,)), Path(folder, NAMES[platform.format])
    build_loader(rules, platform, path, PinStore(), Cache(cache))
    binary = read_binary(path)
    assert (binary.loader, list(binary.archs)) == (rules, [platform.arch])
    declared = (ep for ep in registry.providers().values() if ep.export and name in (ep.platforms or [name]))
    assert {"OrtGetApiBase", *OWN, *(ep.export for ep in declared if ep.library or ep.platforms)} <= set(binary.exports)
    return path


@pytest.mark.parametrize("platform", ["win-x64", "win-arm64"])
def test_windows_has_kernel32_alone_directmls_ordinals_and_a_version(platform):
    with pefile.PE(built(platform)) as image:
        assert [library.dll for library in image.DIRECTORY_ENTRY_IMPORT] == [b"KERNEL32.dll"]
        exports = {symbol.ordinal: symbol.name.decode() for symbol in image.DIRECTORY_ENTRY_EXPORT.symbols}
        first = [exports[ordinal].removeprefix(APPEND) for ordinal in (1, 2, 3, 4)]
        assert first == ["OrtGetApiBase", "Ex_DML", "_CPU", "_DML"]
        fixed, header = image.VS_FIXEDFILEINFO[0], image.OPTIONAL_HEADER
        assert (*divmod(fixed.FileVersionMS, 65536), *divmod(fixed.FileVersionLS, 65536)) == (1, 26, 102, 0)
        assert image.FileInfo[0][0].StringTable[0].entries[b"FileVersion"] == b"1.26.2"
        assert header.IMAGE_DLLCHARACTERISTICS_DYNAMIC_BASE
        assert header.IMAGE_DLLCHARACTERISTICS_NX_COMPAT
        assert image.verify_checksum()


@pytest.mark.parametrize("platform", ["linux-x64", "linux-arm64"])
def test_linux_has_the_cores_name_and_symbol_version_and_an_old_glibc(platform):
    text = ok("readelf", "--wide", "--dynamic", "--dyn-syms", "--program-headers", built(platform))
    assert "soname: [libonnxruntime.so.1]" in text
    assert set(re.findall(r"Shared library: \[(.*)\]", text)) <= {"libc.so.6", "libdl.so.2", "libpthread.so.0"}
    assert max(map(int, re.findall(r"@GLIBC_2\.(\d+)", text))) <= 17
    exports = re.findall(r"GLOBAL DEFAULT +\d+ (\S+)", text)
    assert "OrtGetApiBase@@VERS_1.26.2" in exports
    assert all(re.fullmatch(r"(Ort|Multiep)\w+@@VERS_1\.26\.2", name) for name in exports)
    assert "NODELETE" in text
    assert re.search(r"GNU_STACK.* RW ", text)


@pytest.mark.parametrize("platform", ["osx-arm64", "osx-x64"])
def test_macos_has_the_cores_install_name_and_versions(platform):
    from macholib.MachO import MachO

    path = built(platform)
    commands = {load.get_cmd_name(): (command, data) for load, command, data in MachO(path).headers[0].commands}
    own, name = commands["LC_ID_DYLIB"]
    assert name.rstrip(b"\0") == b"@rpath/libonnxruntime.1.dylib"
    assert (str(own.current_version), str(own.compatibility_version)) == ("1.26.2", "1.0.0")
    assert commands["LC_BUILD_VERSION"][0].minos == 11 << 16
    if platform == "osx-arm64":  # which macOS does not load without a signature
        content, start = path.read_bytes(), commands["LC_CODE_SIGNATURE"][0].dataoff
        directory = content[start + struct.unpack_from(">I", content, start + 16)[0] :]
        magic, flags, hashes, pages, limit, page_bits = struct.unpack_from(">I8xII8xII3xB", directory)
        assert (magic, flags & 2, limit) == (0xFADE0C02, 2, start)
        page = 1 << page_bits
        digests = (hashlib.sha256(content[:limit][at : at + page]).digest() for at in range(0, limit, page))
        assert directory[hashes : hashes + 32 * pages] == b"".join(digests)


def test_another_cache_gives_the_same_bytes_mends_itself_and_can_be_pruned(monkeypatch):
    expected, root = built("osx-arm64").read_bytes(), Path("änother cache").absolute()
    download = pinned_zig(PinStore())[1].download
    link_into(Cache(root).path_of(download).parent, [Cache(LASTING_CACHE).fetch(download)])
    monkeypatch.setenv("MULTIEP_CACHE", str(root))
    monkeypatch.setenv("CCC_OVERRIDE_OPTIONS", "+-O0")
    assert built("osx-arm64", "first", root).read_bytes() == expected
    for damaged in (*root.glob("tools/loader-*/*.dylib"), *root.glob("tools/zig-*/**/stdlib.h")):
        damaged.write_bytes(b"damaged")
    assert built("osx-arm64", "second", root).read_bytes() == expected
    assert measure(root).unknown == []
    assert prune(root, areas=["tools"], dry_run=True).unknown == []


def test_a_platform_with_no_loader_is_refused():
    with pytest.raises(UsageError, match="no loader for android-arm64"):
        built("android-arm64")


@pytest.mark.parametrize("release", PinStore().names("ort-headers"))
def test_the_slots_are_those_of_real_headers(release):
    need_linux_x64("gcc")
    download = PinStore().component("ort-headers", release).files_for("linux-x64")[0].download
    root = unpacked(f"ort-headers-{release}", download, ["*.h"], Cache(LASTING_CACHE))
    text = ok("gcc", "-E", "-P", "-w", "-x", "c", next(root.rglob("onnxruntime_c_api.h")))
    members = text.partition("struct OrtApi {")[2].partition("\n};")[0].split(";")[:-1]
    names = [re.search(r"\(\s*\*\s*(\w+)\)", member)[1] for member in members]
    rows = re.findall(r"SLOT\((\w+), (\d+), (\d+)\)", (SOURCES / "slots.h").read_text())
    assert len(rows) > 40
    has_it = {name: int(index) for name, index, since in rows if int(since) <= int(release.split(".")[1])}
    assert {name: names.index(name) for name, _, _ in rows if name in names} == has_it
    # The table that is handed out under the loader lock passes on only the registers for integers and pointers.
    assert not [member for member in members if re.search(r"[(,]\s*(const )?(float|double) \w+\s*[,)]", member)]
