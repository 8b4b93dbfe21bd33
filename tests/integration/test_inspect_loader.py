"""`inspect`, `diff` and `explain` on packages with the loader: real ones, and small libraries for each fault."""

import re
import shutil
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from cuda_stand_ins import model_file, nvidia_machine
from helpers import (
    LASTING_CACHE,
    compile_dll,
    compile_library,
    found,
    ok,
    patch_bytes,
    rewrite,
    run,
    the_finding,
    write_files,
    zipped,
)

from multiep import api
from multiep.audit.readers import read_binary
from multiep.core import registry
from multiep.core.loader_rules import CoreRules, LoaderRules, ProviderRules
from multiep.core.pack_index import ServedGpus
from multiep.loader.compile import build_loader
from multiep.pins.cache import Cache
from multiep.pins.store import PinStore

APPEND = "OrtSessionOptionsAppendExecutionProvider"
BRIDGE, PROVIDER = "libonnxruntime_providers_shared.so", "libonnxruntime_providers_cuda.so"
LOADER, SWITCH = "libonnxruntime.so.1", "ORT_DISABLE_TELEMETRY"
UPLOADS = ("mobile.events.data.microsoft.com", SWITCH)


def code(functions, *texts):
    strings = (
        f"const char text{at}[] = {{0, {', '.join(map(str, text.encode()))}, 0}};" for at, text in enumerate(texts)
    )
    return "\n".join([*strings, *(f"int {name}(void) {{ return {at}; }}" for at, name in enumerate(functions))])


def versioned(path, release, source):
    script = write_files(path.parent, {"v.map": f"VERS_{release} {{ global: Ort*; Multiep*; local: *; }};"}) / "v.map"
    compile_library(path, f"-Wl,-soname,{LOADER},--version-script,{script}", code=source)
    script.unlink()
    return path


def core(path, *eps, release="1.26.0", commit="aaaaaaa", texts=()):
    functions = ["OrtGetApiBase", *(f"{APPEND}_{ep}" for ep in ("CPU", *eps))]
    refusals = [f"{ep} execution provider is not enabled" for ep in ("CUDA", "OpenVINO") if ep not in eps]
    return versioned(path, release, code(functions, release, f"git-commit-id={commit}", *refusals, *texts))


def loader(folder, *cores, **fields):
    rules = LoaderRules(ort="1.26.0", platform="linux-x64", cores=cores, **{"telemetry_switch": SWITCH, **fields})
    functions = ["OrtGetApiBase", "MultiepSetCore", *(f"{APPEND}_{ep}" for ep in ("CPU", "CUDA", "OpenVINO"))]
    return versioned(folder / LOADER, "1.26.0", code(functions, rules.encoded().decode()))


def rules_for(name, *, lowest=None, highest=None, driver="525", rank=0):
    way = {"driver": driver, "providers": (name,), "code": "sass", "first_choice": True, "made_for": False}
    provider = ProviderRules(
        name=name,
        title={"cuda": "CUDA", "openvino": "OpenVINO", "cpu": "CPU"}[name],
        listed_as=name,
        beside_core=(BRIDGE, f"libonnxruntime_providers_{name}.so"),
        serves=(ServedGpus(lowest=lowest, highest=highest, rank=rank, **way),) if lowest else (),
    )
    providers = () if name == "cpu" else (provider,)
    file = f"libonnxruntime_core_{name}.so"
    return CoreRules(name=name, file=file, providers=providers, search_paths=("cuda_v12",))


def with_provider(folder, name, *libraries, **build):
    core(folder / f"libonnxruntime_core_{name.lower()}.so", name, **build)
    compile_library(folder / BRIDGE, code=code(["Provider_SetHost"]))
    provider = folder / f"libonnxruntime_providers_{name.lower()}.so"
    compile_library(provider, *libraries, code=code(["GetProvider"], build.get("release", "1.26.0")))


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Two cores of different commits, and a base with packs for CUDA 12 and 13, whose libraries have no RUNPATH."""
    root = tmp_path_factory.mktemp("loaders")
    runtime = compile_library(root / "two/cuda_v12/libcudart.so.12")
    with_provider(root / "two", "CUDA", runtime)
    with_provider(root / "two", "OpenVINO", commit="bbbbbbb")
    loader(root / "two", rules_for("cuda", lowest=60), rules_for("openvino"))

    core(root / "base/libonnxruntime_core_cpu.so", texts=UPLOADS)
    loader(root / "base", rules_for("cpu"), pack_family="f")
    for major, serves in ((12, {"lowest": 60, "highest": 90, "rank": 1}), (13, {"lowest": 75, "driver": "580"})):
        pack = root / f"base/packs/cu{major}"
        with_provider(pack, "CUDA", compile_library(pack / f"cuda_v12/libcudart.so.{major}"), texts=UPLOADS)
        cores = (rules_for("cuda", **serves),)
        rules = LoaderRules(ort="1.26.0", platform="linux-x64", cores=cores, pack_family="f", pack_name=pack.name)
        write_files(pack, {"pack-rules.txt": rules.encoded().decode(), "pack-id.txt": pack.name})
    return root


@pytest.fixture
def two(originals, tmp_path):
    return shutil.copytree(originals / "two", tmp_path / "twö cores")


@pytest.fixture
def base(originals, tmp_path):
    return shutil.copytree(originals / "base", tmp_path / "base")


def test_a_loader_and_its_cores_are_one_bundle(two, cli, tmp_path):
    done = cli("inspect", two, "--target", "linux-x64-cuda-openvino", "--json", "--html", tmp_path / "page.html")
    (bundle,) = done.json["bundles"]
    assert (done.json["findings"], bundle["ort"], bundle["providers"]) == ([], "1.26.0", ["cpu", "cuda", "openvino"])
    cores = [(each["name"], each["version"]) for each in bundle["loader"]["cores"]]
    assert cores == [("cuda", "1.26.0 (aaaaaaa)"), ("openvino", "1.26.0 (bbbbbbb)")]
    line = "libonnxruntime_core_openvino.so, 1.26.0 (bbbbbbb), for openvino"
    assert f"Core openvino: {line}" in cli("inspect", two).out
    assert line in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_loader_alone_is_held_against_the_cores_beside_it(two):
    assert found(two / LOADER) == found(two / "libonnxruntime_core_cuda.so") == []
    (two / "libonnxruntime_core_cuda.so").unlink()
    assert found(two / LOADER) == [("missing-core", LOADER)]


def test_the_target_is_held_against_the_union_of_the_cores(two, base):
    assert "no core for it" in the_finding(two, target="linux-x64-cuda-dnnl").message
    assert ("extra-provider", "libonnxruntime_providers_openvino.so") in found(two, ["note"], target="linux-x64-cuda")
    assert found(base, target="linux-x64-cuda") == []
    shutil.rmtree(base / "packs")
    assert the_finding(base, target="linux-x64-cuda").fix == "Install its pack."


def test_the_loaders_folders_serve_its_providers_and_no_other_library(two):
    compile_library(two / "libapp.so", two / "cuda_v12/libcudart.so.12")
    assert found(two) == [("unreachable-dependency", "libapp.so")]
    (two / "libapp.so").unlink()
    (two / "cuda_v12").rename(two / "elsewhere")
    assert found(two) == [("unreachable-dependency", PROVIDER)]


def swap(folder, one, other):
    (folder / one).rename(folder / "x")
    (folder / other).rename(folder / one)
    (folder / "x").rename(folder / other)


CUDA_CORE, OTHER_CORE = "libonnxruntime_core_cuda.so", "libonnxruntime_core_openvino.so"
FAULTS = {
    "lost core": (lambda at: (at / CUDA_CORE).unlink(), "missing-core", LOADER),
    "cut core": (lambda at: rewrite(at / CUDA_CORE, (at / CUDA_CORE).read_bytes()[:3000]), "damaged-file", CUDA_CORE),
    "no core": (lambda at: compile_library(at / CUDA_CORE), "missing-core", LOADER),
    "loader as core": (lambda at: shutil.copy(at / LOADER, at / CUDA_CORE), "missing-core", LOADER),
    "old core": (lambda at: core(at / CUDA_CORE, "CUDA", release="1.25.0"), "mixed-builds", CUDA_CORE),
    "wrong core": (lambda at: shutil.copy(at / OTHER_CORE, at / CUDA_CORE), "provider-not-enabled", PROVIDER),
    "old provider": (lambda at: patch_bytes(at / PROVIDER, "1.26.0", "1.25.0"), "mixed-builds", PROVIDER),
    "lost provider": (lambda at: (at / PROVIDER).unlink(), "missing-provider", LOADER),
    "lost bridge": (lambda at: (at / BRIDGE).unlink(), "missing-bridge", "libonnxruntime_providers_openvino.so"),
    "lost loader": (lambda at: (at / LOADER).unlink(), "missing-loader", CUDA_CORE),
    "cut loader": (lambda at: rewrite(at / LOADER, (at / LOADER).read_bytes()[:3000]), "damaged-file", LOADER),
    "broken rules": (lambda at: patch_bytes(at / LOADER, "\ncore\t", "\ncore "), "damaged-file", LOADER),
    "stock core": (lambda at: core(at / LOADER), "overwritten-loader", LOADER),
    "old stock core": (lambda at: core(at / LOADER, release="1.22.0"), "overwritten-loader", LOADER),
    "left-over core": (lambda at: core(at / "libonnxruntime_core_cpu.so"), "unused-core", "libonnxruntime_core_cpu.so"),
}


@pytest.mark.parametrize("target", [None, "linux-x64-cuda-openvino"])
@pytest.mark.parametrize(("damage", "expected", "file"), FAULTS.values(), ids=FAULTS)
def test_each_fault_gives_one_finding(two, damage, expected, file, target):
    damage(two)
    assert found(two, target=target) == [(expected, file)]


@pytest.mark.parametrize("release", ["1.26.0", "1.25.0"])
def test_a_program_must_be_linked_to_the_loaders_release(two, tmp_path, release):
    linked = core(tmp_path / "sdk" / LOADER, release=release)
    source = "int OrtGetApiBase(void); int main(void) { return OrtGetApiBase(); }"
    ok("gcc", "-o", two / "app", "-x", "c", "-", "-x", "none", linked, "-Wl,-rpath,$ORIGIN", input=source)
    if release == "1.26.0":
        assert found(two) == []
        (two / LOADER).unlink()
        assert found(two) == [("missing-loader", CUDA_CORE)]
    else:
        finding = the_finding(two)
        assert (finding.code, finding.file) == ("missing-symbol-version", LOADER)
        assert finding.fix.startswith("Link app against this package's library")


def test_packs_side_by_side_belong_to_their_base(base, tmp_path):
    inspection = api.inspect(base)
    (bundle,) = inspection.bundles
    assert (inspection.findings, bundle.providers) == ((), ("cpu", "cuda"))
    assert [each.pack for each in bundle.loader.cores] == ["cu12", "cu13", None]
    drivers = {need.only_for: need.version[:3] for need in inspection.requires if need.name == "NVIDIA driver"}
    assert drivers == {"the pack cu12": "525", "the pack cu13": "580"}
    assert found(base / "packs/cu12") == []
    files = {str(file.relative_to(base)): file.read_bytes() for file in base.rglob("*") if file.is_file()}
    (tmp_path / "downloads").mkdir()
    (tmp_path / "downloads/app.zip").write_bytes(zipped(files))
    assert found(tmp_path / "downloads") == []


@pytest.mark.parametrize("place", [".", "packs/vendor/cu12"])
def test_a_pack_may_lie_in_the_loaders_folder_or_two_levels_down(base, place):
    shutil.copytree(base / "packs/cu12", base / place, dirs_exist_ok=True)
    shutil.rmtree(base / "packs/cu12")
    inspection = api.inspect(base)
    assert inspection.findings == ()
    assert {each.pack for each in inspection.bundles[0].loader.cores} == {"cu12", "cu13", None}


def to_old_pack(pack):
    for name in ("pack-rules.txt", CUDA_CORE):
        (pack / name).unlink()


PACK_FAULTS = {
    "family": (lambda at: patch_bytes(at / "pack-rules.txt", "family\tf", "family\tg"), "unusable-pack", "family g"),
    "platform": (lambda at: patch_bytes(at / "pack-rules.txt", "linux-x64", "linux-x86"), "unusable-pack", "linux-x86"),
    "place": (lambda at: at.rename(at.parents[1] / "cu12"), "unusable-pack", "Move it to packs/cu12."),
    "empty rules": (lambda at: rewrite(at / "pack-rules.txt", b""), "unusable-pack", "cannot be read"),
    "lost rules": (lambda at: (at / "pack-rules.txt").unlink(), "unusable-pack", "has lost its pack-rules.txt"),
    "old pack": (to_old_pack, "unusable-pack", "a base that has no loader"),
    "lost core": (lambda at: (at / CUDA_CORE).unlink(), "missing-core", "Install the pack again"),
    "lost provider": (lambda at: (at / PROVIDER).unlink(), "missing-provider", "Install the pack again"),
}


@pytest.mark.parametrize(("damage", "expected", "words"), PACK_FAULTS.values(), ids=PACK_FAULTS)
def test_each_fault_of_a_pack_gives_one_finding(base, damage, expected, words):
    damage(base / "packs/cu12")
    finding = the_finding(base)
    assert (finding.code, words in f"{finding.message} {finding.fix}") == (expected, True)
    assert api.inspect(base, gpus=["8.6"], driver="550").bundles[0].loader.choices[0].core.name == "cpu"


def test_a_pack_of_another_release_is_never_used(base):
    with_provider(base / "packs/cu12", "CUDA", release="1.27.0")
    patch_bytes(base / "packs/cu12/pack-rules.txt", "1.26.0", "1.27.0")
    assert "it is of ONNX Runtime 1.27.0, and libonnxruntime.so.1 of 1.26.0" in the_finding(base).message


@pytest.mark.parametrize(
    ("gpu", "driver", "taken", "errors"),
    [
        ("6.1", "590", "the pack cu12", set()),
        ("8.6", "550", "the pack cu12", set()),
        ("8.6", "590", "the pack cu13", set()),
        ("12.0", None, "the pack cu13", set()),
        (None, "550", "the pack cu12", set()),
        ("8.6", "470", "the core cpu", {"driver-too-old"}),
        ("5.2", "590", "the core cpu", {"unsupported-gpu"}),
    ],
)
def test_gpu_and_driver_say_which_core_a_machine_gets(base, gpu, driver, taken, errors):
    inspection = api.inspect(base, gpus=[gpu] if gpu else [], driver=driver)
    assert {finding.code for finding in inspection.findings if finding.severity == "error"} == errors
    assert f"where the loader takes {taken}" in inspection.verdict


def test_a_gpu_that_only_the_rules_exclude_is_an_error(two):
    assert found(two, ["error"], gpus=["5.2"]) == [("unsupported-gpu", LOADER)]


def test_telemetry_is_reported_unless_the_loader_turns_it_off(base, tmp_path):
    plain = tmp_path / "plain"
    plain.mkdir()
    shutil.copy(base / "libonnxruntime_core_cpu.so", plain / LOADER)
    assert found(base, ["note"]) == []
    assert "the old one sent usage data, and this one does not" in api.diff(plain, base).to_text()
    loader(base, rules_for("cpu"), pack_family="f", telemetry_switch="")
    assert [name for name, _ in found(base, ["note"])] == ["telemetry"] * 3
    assert len(api.diff(plain, base).telemetry) == 3


def test_a_model_with_an_operator_that_the_loader_refuses(two):
    first = rules_for("cuda")
    guarded = replace(first.providers[0], refused_operators=("com.microsoft:BeamSearch",), refusal_advice="Leave it.")
    loader(two, replace(first, providers=(guarded,)), rules_for("openvino"))
    for name, fixes in (("BeamSearch", ["Leave it."]), ("GreedySearch", []), ("Dense", [])):
        findings = api.inspect(two, models=[model_file(name)]).findings
        assert [finding.fix for finding in findings if finding.code == "refused-operator"] == fixes


def test_each_module_of_a_wheel_goes_with_its_own_core(two):
    for name, other in (("cuda", "OpenVINO"), ("openvino", "CUDA")):
        texts = ("1.26.0", f"{other} execution provider is not enabled", *UPLOADS)
        module = two / f"onnxruntime_pybind11_state.{name}.cpython-311.so"
        compile_library(module, code=code(["PyInit_onnxruntime_pybind11_state"], *texts))
    assert api.inspect(two).findings == ()
    swap(two, *(f"onnxruntime_pybind11_state.{name}.cpython-311.so" for name in ("cuda", "openvino")))
    assert ("provider-not-enabled", PROVIDER) in found(two)


def test_diff_compares_a_core_with_its_renamed_twin(two, tmp_path):
    plain = shutil.copytree(two, tmp_path / "plain", ignore=shutil.ignore_patterns("*openvino*"))
    (plain / CUDA_CORE).replace(plain / LOADER)
    forward, back = api.diff(plain, two), api.diff(two, plain)
    assert (forward.lost_machines, forward.lost_callers) == ((), ())
    assert [(file.old_path, file.path, file.changes) for file in forward.files if file.state == "changed"] == [
        (LOADER, CUDA_CORE, {})
    ]
    assert f"added {LOADER}  (multiep's loader" in forward.to_text()
    assert "those that use openvino" in back.lost_callers
    assert [(file.old_path, file.path) for file in back.files if file.state == "changed"] == [(CUDA_CORE, LOADER)]


def test_a_further_pack_loses_no_machine(base, tmp_path):
    only = {name: shutil.copytree(base, tmp_path / name) for name in ("cu12", "cu13")}
    shutil.rmtree(only["cu12"] / "packs/cu13")
    shutil.rmtree(only["cu13"] / "packs/cu12")
    assert api.diff(only["cu12"], base).lost_machines == ()
    for old in (only["cu12"], base):
        assert any("NVIDIA driver 580" in loss for loss in api.diff(old, only["cu13"]).lost_machines)


ASK = """
import ctypes, sys
why_not = ctypes.CDLL(sys.argv[1]).MultiepWhyNot
why_not.restype = ctypes.c_char_p
print((why_not(sys.argv[2].encode()) or b"").decode())
"""


def with_real_loader(folder):
    """Replace the stand-in by the real loader of the same rules, which here also name a vendor's library."""
    rules = read_binary(folder / LOADER).loader
    first = rules.cores[0]
    providers = tuple(replace(each, needs=("libcudart.so.12",), advice="Install CUDA 12.") for each in first.providers)
    rules = replace(rules, cores=(replace(first, providers=providers), *rules.cores[1:]))
    build_loader(rules, registry.platforms()["linux-x64"], folder / LOADER, PinStore(), Cache(LASTING_CACHE))


@pytest.fixture
def log_of(tmp_path):
    """What the real loader prints when a program asks it for an EP, on a pretended machine."""

    def ask(folder, ep="cuda", variables=(), **machine):
        env = nvidia_machine(folder, **{"without": "cudart", **machine}).env() | dict(variables)
        done = run(sys.executable, "-c", ASK, folder / LOADER, ep, env=env | {"XDG_DATA_HOME": str(tmp_path)})
        assert done.returncode == 0, done.stderr
        return write_files(tmp_path, {"app.log": f"Starting.\n{done.stderr}{done.stdout}"}) / "app.log"

    return ask


@pytest.mark.network
def test_inspect_names_the_core_that_the_real_loader_takes(base, log_of):
    with_real_loader(base)
    for sm, driver in product((52, 61, 86, 120), ("470.82", "550.54", "590.48")):
        (choice,) = api.inspect(base, gpus=[str(sm)], driver=driver).bundles[0].loader.choices
        log = log_of(base, variables={"MULTIEP_LOG": "1"}, gpus=[sm], driver=driver).read_text()
        assert re.search("Chose .*: (.*)", log)[1] == str(base / choice.core.file), (sm, driver)


def causes(log, folder):
    return [(cause.code, cause.confirmed) for cause in api.explain(log, folder).causes]


@pytest.mark.network
@pytest.mark.parametrize("variables", [{}, {"MULTIEP_LOG": "1"}])
def test_explain_knows_what_the_real_loader_says(two, log_of, variables):
    with_real_loader(two)
    assert causes(log_of(two, "cuda", variables), two) == []
    for machine, expected in (
        ({"driver": None}, "loader-no-driver"),
        ({"driver": "470.82"}, "loader-driver-too-old"),
        ({"gpus": [35]}, "loader-gpu-not-served"),
        ({"gpus": []}, "loader-no-gpu"),
        ({"failures": {"cuInit": 803}}, "loader-driver-broken"),
    ):
        assert causes(log_of(two, "cuda", variables, **machine), two) == [(expected, False)]
    for ep, chosen, expected in (
        ("openvino", "", "loader-other-core"),
        ("cuda", "openvino", "loader-overridden"),
        ("cuda", "cpu", "loader-overridden"),
        ("cuda", "gpu", "loader-unknown-core"),
        ("tensorrt", "", "loader-provider-not-shipped"),
    ):
        assert causes(log_of(two, ep, variables | {"MULTIEP_CORE": chosen}), two) == [(expected, False)]

    runtime = two / "cuda_v12/libcudart.so.12"
    rewrite(runtime, runtime.read_bytes()[:3000])
    assert causes(log_of(two, "cuda", variables), two) == [("loader-file-does-not-load", True)]
    runtime.unlink()
    (cause,) = api.explain(log_of(two, "cuda", variables), two).causes
    assert (cause.code, cause.library, cause.confirmed) == ("loader-vendor-library-missing", runtime.name, True)
    for name, expected in ((BRIDGE, "missing-bridge"), (CUDA_CORE, "missing-core")):
        (two / name).rename("lost")
        cause, *_ = api.explain(log_of(two, "cuda", variables), two).causes
        assert (cause.code, cause.library, cause.findings[0].code) == ("loader-file-missing", name, expected)
        Path("lost").rename(two / name)


@pytest.mark.network
def test_explain_finds_the_pack_that_the_real_loader_passes_over(base, log_of):
    with_real_loader(base)
    shutil.rmtree(base / "packs/cu13")
    patch_bytes(base / "packs/cu12/pack-rules.txt", "family\tf", "family\tg")
    assert causes(log_of(base), base) == [("loader-pack-not-used", True)]
    (base / "packs").rename(base / "packs-off")
    assert causes(log_of(base), base)[0][0] == "loader-pack-missing"


GPU_ORDER, DML_ORDER = ("_CPU", "_CUDA", "_Tensorrt"), ("Ex_DML", "_CPU", "_DML")


def windows_core(folder, order):
    names = ["OrtGetApiBase", *(APPEND + name for name in order)]
    exports = [f"{name} @{ordinal}" for ordinal, name in enumerate(names, 1)]
    return compile_dll(folder / "onnxruntime.dll", code=code(names), exports=exports)


@pytest.mark.parametrize(
    ("linked", "calls", "text", "shipped", "expected"),
    [
        (GPU_ORDER, ["_CUDA"], "CUDA failed", DML_ORDER, "wrong-ordinal"),
        (GPU_ORDER, ["_CUDA"], "use_cuda or use_dml", DML_ORDER, "ambiguous-ordinal"),
        (GPU_ORDER, ["_CUDA"], "", DML_ORDER, "ambiguous-ordinal"),
        (GPU_ORDER, ["_CPU"], "", DML_ORDER, "ambiguous-ordinal"),
        (GPU_ORDER, ["_Tensorrt"], "TensorRT", DML_ORDER, "wrong-ordinal"),
        (DML_ORDER, ["_DML"], "DirectML", GPU_ORDER, "wrong-ordinal"),
        (GPU_ORDER, ["_CUDA"], "CUDA", ("_CPU", "_OpenVINO"), "wrong-ordinal"),
        (GPU_ORDER, ["_CUDA"], "CUDA", ("_CPU",), "missing-symbol"),
        (GPU_ORDER, ["_CPU", "_CUDA"], "", GPU_ORDER, None),
        (GPU_ORDER, ["_CPU"], "DirectML", GPU_ORDER, None),
        (GPU_ORDER, [], "CUDA", DML_ORDER, None),
        (DML_ORDER, ["_DML"], "", DML_ORDER, None),
        (DML_ORDER, ["_DML"], "DML, CUDA or TensorRT", DML_ORDER, None),
        (DML_ORDER, ["_CPU", "_DML"], "DirectML", DML_ORDER, None),
    ],
)
def test_an_import_by_an_ordinal_that_means_another_function(tmp_path, linked, calls, text, shipped, expected):
    names = ["OrtGetApiBase", *(APPEND + name for name in linked)]
    lines = ["LIBRARY onnxruntime.dll", "EXPORTS", *(f"{name} @{at} NONAME" for at, name in enumerate(names, 1))]
    definition = write_files(tmp_path, {"ort.def": "\n".join(lines)}) / "ort.def"
    ok("x86_64-w64-mingw32-dlltool", "-d", definition, "-l", tmp_path / "libort.a")
    used = ["OrtGetApiBase", *(APPEND + name for name in calls)]
    source = "".join(f"int {name}(void);" for name in used) + f'const char *volatile text = "{text}";'
    source += f"int main(void) {{ return {' + '.join(f'{name}()' for name in used)}; }}"
    compile_dll(tmp_path / "app/app.exe", tmp_path / "libort.a", code=source)
    windows_core(tmp_path / "app", shipped)
    assert [name for name, _ in found(tmp_path / "app")] == [expected] * bool(expected)


@pytest.mark.network
def test_microsofts_two_cores_behind_the_real_loader(libraries, bundled):
    folder = libraries("win-x64-cuda-dml")
    rules = read_binary(folder / "onnxruntime.dll").loader
    assert [each.file for each in rules.cores] == ["onnxruntime_core_cuda.dll", "onnxruntime_core_dml.dll"]
    assert found(folder, target="win-x64-cuda-dml", gpus=["8.6"], driver="560") == []
    assert "takes the core dml" in api.inspect(folder, gpus=["8.6"], driver="470").verdict

    difference = api.diff(next(bundled("win-x64-dml").glob("runtimes/*/native")), folder)
    assert (difference.lost_callers, difference.lost_machines) == ((), ())
    assert ("onnxruntime.dll", "onnxruntime_core_dml.dll") in [(file.old_path, file.path) for file in difference.files]
    (loss,) = api.diff(next(bundled("win-x64-cuda").glob("runtimes/*/native")), folder).lost_callers
    assert f"{APPEND}_CUDA" in loss
    assert "by ordinal" in loss

    (folder / "DirectML.dll").rename(folder / "lost")
    assert [name for name, _ in found(folder)] == ["missing-dependency"]
    (folder / "lost").rename(folder / "DirectML.dll")
    swap(folder, "onnxruntime_core_cuda.dll", "onnxruntime_core_dml.dll")
    assert {name for name, _ in found(folder, ["error"])} == {"provider-not-enabled"}
