"""Programs use the packs of real bundles through the loader, on stand-ins for NVIDIA's driver and libraries."""

import os
import re
import shutil
import struct
from dataclasses import dataclass
from pathlib import Path

import pytest
from cuda_stand_ins import MODELS, nvidia_machine
from helpers import LASTING_CACHE, MINGW, found, need, need_linux_x64, ok
from selector_rig import SOURCES, csc, csharp_program, dotnet_home, manuals_program

from multiep import api
from multiep.audit.readers import read_binary
from multiep.core.files import link_or_copy
from multiep.core.layout import PACK_RULES
from multiep.core.pack_index import read_index

pytestmark = pytest.mark.network
TARGETS = {"linux": "linux-x64-cuda", "wine": "win-x64-cuda-dml"}
PACKS = api.PackageOptions(packs=True)
ONLY_FOR_CUDA_13 = {"gpus": [130], "driver": "581.15"}


def linked(source, destination):
    """Copies a folder's contents over another's, as unpacking its archive would."""
    return shutil.copytree(
        source, destination, copy_function=lambda a, b: link_or_copy(Path(a), Path(b)), dirs_exist_ok=True
    )


def elf_hash(name):
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ (value & 0xF0000000) >> 24) & 0x0FFFFFFF
    return struct.pack("<I", value)


def make_it_for_cuda_13(provider):
    """No release has published providers for two stacks, so this one gets the names of CUDA 13's libraries."""
    names = [each.name for each in read_binary(provider).imports if re.search("cublas|cudart|cufft|nvrtc", each.name)]
    content = bytearray(provider.read_bytes())
    for old in map(str.encode, names):
        new = old.replace(b"12", b"13").replace(b"11", b"12")
        for at in [match.start() for match in re.finditer(re.escape(old), content)]:
            content[at : at + len(old)] = new
        if provider.suffix == ".so":  # a needed version has the hash of its name, and then no flags
            content[: 1 << 20] = content[: 1 << 20].replace(elf_hash(old) + b"\0\0", elf_hash(new) + b"\0\0")
    provider.unlink()
    provider.write_bytes(content)


@dataclass
class Shipped:
    folder: Path
    is_windows: bool

    def __getitem__(self, name):
        index = read_index(self.folder)
        return self.folder / next(each.folder for each in (index.base, *index.packs) if each.name.endswith(name))

    def application(self, source=SOURCES / "plain.c"):
        """Returns a folder with the base, a model and a program."""
        folder = linked(self["base"], Path("my äpp").absolute())
        (folder / "model.onnx").write_bytes(MODELS["Dense"].encoded())
        library = ["onnxruntime.lib"] if self.is_windows else ["libonnxruntime.so.1", "-Wl,-rpath,$ORIGIN"]
        compiler = MINGW if self.is_windows else "gcc"
        ok(compiler, "-I", self.folder, "-Iinclude", "-o", "program.exe", source, *library, cwd=folder)
        return folder

    def run(self, folder, libraries=("cu12",), *, command=None, variables=(), **machine):
        """Runs the program on a machine that has those stacks' libraries, and returns its lines."""
        first, *others = (nvidia_machine(self[name], **machine) for name in libraries)
        env = first.env(folders=[each.folder for each in others]) | {"XDG_DATA_HOME": str(Path("user").absolute())}
        if self.is_windows:  # Wine sets LOCALAPPDATA itself, so the variable is changed inside
            user = "Z:" + env["XDG_DATA_HOME"].replace("/", "\\")
            (folder / "run.bat").write_text(f"@set LOCALAPPDATA={user}\n@program.exe\n")
        command = command or (["wine", "cmd", "/c", "run.bat"] if self.is_windows else [folder / "program.exe"])
        return ok(*command, env=env | dict(variables), cwd=folder, encoding="utf-8").splitlines()

    def outcome(self, folder, *libraries, **machine):
        """Returns the core that ran, by its path from the working folder, and what came of asking for CUDA."""
        core, *said = self.run(folder, *libraries, **machine)
        path = Path(os.path.normpath(core.removeprefix("Z:").replace("\\", "/"))).relative_to(Path.cwd())
        return re.sub(r"(lib)?onnxruntime_core_|\.so$|\.dll$", "", path.as_posix()), " ".join(said)


@pytest.fixture(scope="module", params=TARGETS)
def shipped(request, tmp_path_factory):
    """A base with a pack for CUDA 12, and one for CUDA 13 that a later run added."""
    target, root = TARGETS[request.param], tmp_path_factory.mktemp("packs")
    need_linux_x64("gcc")
    if request.param == "wine":
        need("npm", "wine", MINGW)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MULTIEP_CACHE", str(LASTING_CACHE))
        options = {"formats": ["none"], "skip_smoke": True, "packaging": PACKS}
        api.bundle(target, out=root, **options)
        made = Shipped(root / target / "packs", request.param == "wine")
        other = root / "other"
        for file in made["cu12"].glob("*onnxruntime_*"):
            link_or_copy(file, other / file.name.replace("_core_cuda.so", ".so.1").replace("_core_cuda", ""))
        linked(made["base"] / "licenses", other)
        make_it_for_cuda_13(next(other.glob("*providers_cuda*")))
        api.package(other, targets=[target.removesuffix("-dml")], out=made.folder, **options)
    yield made
    shutil.rmtree(root)


def test_the_base_alone_says_that_it_has_no_pack_and_one_unpacked_over_it_is_used(shipped):
    folder, fallback = shipped.application(), "my äpp/dml" if shipped.is_windows else "my äpp/cpu"
    assert not list(folder.glob("*cuda*.[sd]*"))
    core, said = shipped.outcome(folder)
    assert (core, "no pack" in said.lower()) == (fallback, True), said
    linked(shipped["cu12"], folder)
    assert shipped.outcome(folder) == ("my äpp/cuda", "CUDA")
    core, said = shipped.outcome(folder, driver="470.82")
    assert (core, "470.82" in said) == (fallback, True), said
    assert found(folder, severities=["error"]) == []


def test_of_two_stacks_side_by_side_the_machine_gets_the_one_that_suits_it(shipped):
    folder, both = shipped.application(), ("cu12", "cu13")
    linked(shipped["cu12"], folder / "packs/twelve/top")
    linked(shipped["cu13"], folder / "packs/a")
    twelve, thirteen = ("my äpp/packs/twelve/top/cuda", "CUDA"), ("my äpp/packs/a/cuda", "CUDA")
    assert shipped.outcome(folder, both, driver="551.61") == twelve
    assert shipped.outcome(folder, both, driver="581.15") == twelve
    assert shipped.outcome(folder, both, **ONLY_FOR_CUDA_13) == thirteen
    assert shipped.outcome(folder, ["cu13"], driver="581.15") == thirteen  # the better one lacks its libraries
    assert shipped.outcome(folder, ["cu13"], driver="551.61")[1] != "CUDA"
    assert found(folder, severities=["error"]) == []


def test_a_pack_in_the_users_folder_is_used_unless_it_is_for_another_base(shipped):
    folder = shipped.application()
    rules = linked(shipped["cu12"], Path("user/multiep/packs/cu12/top")) / PACK_RULES
    assert shipped.outcome(folder) == ("user/multiep/packs/cu12/top/cuda", "CUDA")
    text, family = rules.read_text(), read_index(shipped.folder).base.family
    for old, new, reason in (
        ("1.26.0", "1.27.0", "it is for ONNX Runtime 1.27.0, and this is 1.26.0"),
        (family, f"{family}0", "it belongs to another build"),
        ("\npack\t", "\nlimit\tcuDNN\npack\t", "it was made for one program, without cuDNN"),
    ):
        rules.unlink()
        rules.write_text(text.replace(old, new), newline="\n")
        core, said = shipped.outcome(folder)
        assert (core.startswith("my äpp/"), reason in said) == (True, True), said
    linked(rules.parent, folder / "packs/mine")
    assert shipped.outcome(folder) == ("my äpp/packs/mine/cuda", "CUDA")


def test_the_manuals_selector_programs_use_a_pack_wherever_the_loader_finds_it(shipped, request):
    for language in ("c",) if shipped.is_windows else ("c", "csharp"):
        check_manuals_program(shipped, request, language)
        shutil.rmtree("my äpp")


def check_manuals_program(shipped, request, language):
    source = Path("a.c" if language == "c" else "a.cs").absolute()
    source.write_text(manuals_program(language))
    folder, command = shipped.application(*[source] * (language == "c")), None
    if language == "csharp":
        code = (request.getfixturevalue("source") / "csharp/src/Microsoft.ML.OnnxRuntime").rglob("*.shared.cs")
        managed = csc(folder / "Microsoft.ML.OnnxRuntime.dll", "-t:library", "-unsafe", *code)
        shutil.copy(shipped.folder / "MultiepSelector.cs", folder)
        csharp_program(folder, f"-r:{managed}", source)
        command = [dotnet_home() / "dotnet", "program.dll"]
    if shipped.is_windows:  # the selector looks for no driver on PATH
        for driver in nvidia_machine(shipped["cu12"]).folder.glob("nv[cm][ul]*.dll"):
            shutil.copy(driver, folder)
    lines = shipped.run(folder, command=command)
    assert (lines[0], lines[-1]) == ("This machine wants cu12", "The session runs on CPU")
    assert re.fullmatch("CUDA is skipped: .*no pack.*; this machine wants the pack cu12", lines[2], re.IGNORECASE)
    linked(shipped["cu12"], folder / "packs/cu12")
    assert shipped.run(folder, command=command)[-1] == "The session runs on CUDA"
    if language == "csharp":  # a program that installs its pack before its first use of ONNX Runtime
        (folder / "packs").rename(folder / "downloaded")
        installing = 'System.IO.Directory.Move("downloaded", Selector.CoreFolder() + "/packs");\nvar wanted'
        source.write_text(manuals_program(language).replace("var wanted", installing))
        csharp_program(folder, f"-r:{managed}", source)
        assert shipped.run(folder, command=command)[-1] == "The session runs on CUDA"
