"""Holds multiep's parsers against pyelftools, pefile and macholib, on real files."""

import random
import struct
from pathlib import Path

import pefile
import pytest
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_D_TAG, ENUM_E_MACHINE
from helpers import compile_dll, compile_library
from macholib.MachO import MachO
from real_packages import files

from multiep.audit.readers import read_binary
from multiep.binary import elf, macho, pe
from multiep.binary.raw import DamagedError, Names

CODE = "int puts(); " + "".join(f'int f{number}(void) {{ return puts(""); }}' for number in range(50))


def assert_elf_agrees(path):
    data = path.read_bytes()
    ours = elf.ElfFile(data)
    tables = elf.DynamicTables(ours, Names(data))
    with path.open("rb") as stream:
        theirs = ELFFile(stream)
        fields = ("p_flags", "p_offset", "p_vaddr", "p_paddr", "p_filesz", "p_memsz", "p_align")
        assert [part[1:] for part in ours.segments] == [
            tuple(part[key] for key in fields) for part in theirs.iter_segments()
        ]
        for section in list(theirs.iter_sections())[1:]:
            assert (section["sh_offset"], section["sh_size"]) in [
                found[4:6] for found in ours.sections_named(section.name)
            ]
        symbols = theirs.get_section_by_name(".dynsym").iter_symbols()
        expected = [(symbol.name, symbol["st_value"], symbol["st_size"]) for symbol in symbols if symbol.name]
        assert [(tables.name(row[0]), *row[4:]) for row, _ in tables.symbols() if row[0]] == expected


@pytest.mark.parametrize("flags", [(), ("-m32", "-nostdlib", "-Wl,--unresolved-symbols=ignore-all")])
def test_elf_of_either_word_size(flags):
    assert_elf_agrees(compile_library(Path("liba.so"), *flags, code=CODE))


@pytest.mark.network
@pytest.mark.parametrize("package", ["cpu-linux", "cpu-linux-arm64"])
def test_real_elf(package):
    assert_elf_agrees(*files(package, "libonnxruntime.so*"))


def test_elfs_numbers():
    assert all(ENUM_D_TAG[f"DT_{tag.name}"] == tag for tag in elf.Tag)
    theirs = {
        "x64": "X86_64",
        "arm64": "AARCH64",
        "x86": "386",
        "hexagon": "QDSP6",
        "intelgt": "INTEL205",
        "c6000": "TI_C6000",
    }
    for number, name in (elf.PROCESSORS[32] | elf.PROCESSORS[64] | elf.DEVICES).items():
        assert ENUM_E_MACHINE[f"EM_{theirs.get(name, name.upper())}"] == number


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_without_sections_the_hash_table_counts_the_symbols(style):
    path = compile_library(Path("liba.so"), f"-Wl,--hash-style={style}", code=CODE)
    whole, content = read_binary(path), bytearray(path.read_bytes())
    struct.pack_into("<Q", content, elf.SECTIONS_AT, 0)
    struct.pack_into("<HH", content, 60, 0, 0)
    path.write_bytes(content)
    assert (read_binary(path).exports, read_binary(path).imports) == (whole.exports, whole.imports)
    assert len(whole.exports) == 50


@pytest.mark.network
@pytest.mark.parametrize("package", ["cpu-win-arm64", "cudart-win", "msvc-14.29", "openvino-win"])
def test_real_pe(package):
    for path in files(package, "*.dll")[:4]:
        ours = pe.PeFile(path.read_bytes())
        with pefile.PE(path, fast_load=True) as theirs:
            theirs.parse_data_directories([pe.RESOURCES])
            header = theirs.OPTIONAL_HEADER
            assert (ours.base, ours.entry_point, ours.image_size) == (
                header.ImageBase,
                header.AddressOfEntryPoint,
                header.SizeOfImage,
            )
            assert ours.directories == [(entry.VirtualAddress, entry.Size) for entry in header.DATA_DIRECTORY]
            assert [(part.address, part.offset) for part in ours.sections] == [
                (part.VirtualAddress, part.PointerToRawData) for part in theirs.sections
            ]
            tables = [
                table
                for info in getattr(theirs, "FileInfo", ())
                for block in info
                for table in getattr(block, "StringTable", ())
            ]
            texts = {
                key.decode(): text.decode().strip() for table in tables for key, text in table.entries.items() if text
            }
            assert ours.version_strings() == texts


@pytest.mark.network
def test_real_macho():
    for path in [*files("cpu-macos", "*.dylib"), *files("cpu-macos", "*.so")]:
        data, (theirs,) = path.read_bytes(), MachO(str(path), allow_unknown_load_commands=True).headers
        ours = macho.MachOFile(data)
        assert [library.name for library in ours.libraries()] == [name for _, _, name in theirs.walkRelocatables()]
        sections = [part for _, _, parts in theirs.commands if isinstance(parts, list) for part in parts]
        assert list(ours.sections()) == [(part.sectname.rstrip(b"\0"), part.offset, part.size) for part in sections]


def test_a_damaged_version_resource_does_not_condemn_a_dll():
    path = compile_dll(Path("a.dll"), version="1.2.3")
    content, chance = path.read_bytes(), random.Random(1)
    start, versions = pe.PeFile(content).table(pe.RESOURCES), set()
    for _ in range(300):
        damaged = bytearray(content)
        damaged[start + chance.randrange(300)] = chance.choice([0, 1, 0x80, 0xFF])
        path.write_bytes(damaged)
        versions.add(read_binary(path).version)
    assert {"1.2.3", None} <= versions


@pytest.mark.network
def test_a_damaged_macho_header_is_read_or_refused():
    content, chance, outcomes = files("cpu-macos", "*.dylib")[0].read_bytes(), random.Random(1), set()
    content = bytearray(content)
    for _ in range(1000):
        place = chance.randrange(3000)
        before, content[place] = content[place], chance.choice([0, 1, 0x80, 0xFF])
        try:
            file = macho.MachOFile(content)
            _ = list(file.sections()), file.libraries(), file.identity(), file.rpaths(), file.system()
            outcomes.add("read")
        except DamagedError:
            outcomes.add("refused")
        content[place] = before
    assert outcomes == {"read", "refused"}
