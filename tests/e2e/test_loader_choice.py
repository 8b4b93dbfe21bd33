"""The loader in front of real published cores, driven by a C program on Linux and under Wine."""

import random
import shutil
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import pytest
from cuda_stand_ins import model_file, nvidia_machine
from helpers import LASTING_CACHE, MINGW, compile_dll, compile_library, need_linux_x64, ok, rewrite, run, write_files
from real_packages import files, link_into

from multiep import api
from multiep.audit.readers import read_binary
from multiep.core import registry
from multiep.core.layout import PACK_RULES
from multiep.core.pack_index import ServedGpus
from multiep.loader.compile import build_loader, sources_for
from multiep.pins.cache import Cache
from multiep.pins.headers import headers_up_to
from multiep.pins.store import PinStore

pytestmark = pytest.mark.network

SUPPORT = Path(__file__).parents[1] / "support" / "loader"
CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
DENSE_ON_THE_CPU = "0.5 0 4.5 1.5"
CUDA_ROADS = ("export=_CUDA", "road=CUDA", "road=CUDA_V2", "road=DeviceId", "name=CUDA", f"name={CUDA}")
TENSORRT_ROADS = ("export=_Tensorrt", "road=TensorRT", "road=TensorRT_V2")


@dataclass(frozen=True)
class System:
    platform: str
    bundle: tuple
    loader: str
    driver: str
    cudnn: str
    other: str  # the second core, and its provider's title and listed name
    title: str
    listed: str
    roads: tuple  # to that provider

    @property
    def is_windows(self):
        return self.platform == "win-x64"

    def library(self, stem):
        return registry.platforms()[self.platform].library(stem)

    def seen(self, path):
        return "Z:" + str(path).replace("/", "\\") if self.is_windows else str(path)


LINUX = System(
    "linux-x64",
    ("linux-x64-cuda-openvino", "1.24.1"),
    "libonnxruntime.so.1",
    "libcuda.so.1",
    "libcudnn.so.9",
    "openvino",
    "OpenVINO",
    "OpenVINOExecutionProvider",
    ("export=_OpenVINO", "road=OpenVINO", "road=OpenVINO_V2", "name=OpenVINO"),
)
WINDOWS = System(
    "win-x64",
    ("win-x64-cuda-dml", "1.26.0"),
    "onnxruntime.dll",
    "nvcuda.dll",
    "cudnn64_9.dll",
    "dml",
    "DirectML",
    "DmlExecutionProvider",
    ("export=_DML", "export=Ex_DML", "road=DmlApi", "name=DML"),
)
on_linux, on_windows = (pytest.mark.parametrize("system", [each], ids=[each.platform]) for each in (LINUX, WINDOWS))


@pytest.fixture(params=[LINUX, WINDOWS], ids=lambda system: system.platform)
def system(request):
    return request.param


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")

    @cache
    def compile_once(system, name, *flags):
        need_linux_x64(compiler := MINGW if system.is_windows else "gcc")
        root = next(headers_up_to("1.24", PinStore(), Cache(LASTING_CACHE)))[0]
        headers = next(root.rglob("onnxruntime_c_api.h")).parent
        kind = () if name == "client" else ("-shared", "-fPIC")
        suffix = (".dll" if kind else ".exe") * system.is_windows
        made = folder / f"{name}-{system.platform}{''.join(flags)}{suffix}"
        ok(compiler, "-Wall", "-Werror", *kind, *flags, "-isystem", headers, SUPPORT / f"{name}.c", "-o", made)
        return made

    return compile_once


class Installed:
    """A private copy of a bundle's libraries, and a way to run the client on them."""

    def __init__(self, system, bundle, compiled):
        self.system, self.compiled, self.client = system, compiled, [compiled(system, "client")]
        self.source = next(bundle.glob("runtimes/*/native"))
        self.folder = link_into(Path("my prögram 程序").absolute(), self.source.iterdir())
        if not system.is_windows:  # as --with-vendor would bring them
            link_into(
                self.folder, [*files("openvino-ep-linux", "libopenvino*"), *files("openvino-ep-linux", "libtbb*")]
            )
        self.rules = read_binary(self.source / system.loader).loader

    def machine(self, **traits):
        return nvidia_machine(self.source, **traits)

    def core(self, name):
        return self.folder / self.system.library(f"onnxruntime_core_{name}")

    def ask(self, *steps, machine=None, loader=None, **variables):
        env = (machine or self.machine(driver=None, without=".")).env()
        del env["ORT_DISABLE_TELEMETRY"]  # that is the loader's job
        program = ["wine"] * self.system.is_windows + self.client
        loader = loader or self.system.seen(self.folder / self.system.loader)
        done = run(*program, loader, *steps, env=env | {"LC_ALL": "C.UTF-8"} | variables, timeout=120, errors="replace")
        assert done.returncode == 0, done.stdout + done.stderr
        self.log = done.stderr
        answers = dict(line.split("\t", 1) for line in done.stdout.splitlines() if "\t" in line)
        assert list(answers) == list(steps), done.stdout
        return list(answers.values())

    def chosen(self, **options):
        """The path of the core whose own `Run` the program gets."""
        (file,) = self.ask("run-is-in", **options)
        return Path(file.removeprefix("\\\\?\\").removeprefix("Z:").replace("\\", "/"))


@pytest.fixture(scope="session")
def bundle_for(tmp_path_factory):
    @cache
    def bundle(system):
        target, ort = system.bundle
        return api.bundle(
            target, ort=ort, out=tmp_path_factory.mktemp("bundle"), formats=["none"], skip_smoke=True
        ).folder

    return bundle


@pytest.fixture
def installed(system, bundle_for, compiled, request):
    if system.is_windows:
        request.getfixturevalue("wine")  # which keeps Wine's server up
    return Installed(system, bundle_for(system), compiled)


def model(name):
    return f"model={model_file(name).name}"


def assert_refused(answers, *words):
    for answer in answers:
        assert answer.startswith("error: ")
        assert all(word in answer for word in words), answer


# The choice


def test_a_good_gpu_gets_cuda_and_a_beam_search(installed, system):
    machine = installed.machine()
    steps = ("providers", "export=_CUDA", model("BeamSearch"), "run-is-in", *TENSORRT_ROADS, *system.roads)
    providers, appended, tokens, file, *refused = installed.ask(*steps, machine=machine)
    assert (providers, appended) == (f"{CUDA} {CPU}", "ok")
    assert not tokens.startswith("error")
    assert "cudaLaunchKernel" in machine.calls()
    assert file == system.seen(installed.core("cuda"))
    assert_refused(refused[:3], "TensorRT is not available", "target names tensorrt")
    assert_refused(refused[3:], f"{system.title} is not available", f"Set MULTIEP_CORE={system.other}.")


@pytest.mark.parametrize(
    ("traits", "words"),
    [
        ({"driver": None}, ["there is no NVIDIA driver", "install its driver"]),
        ({"driver": "470.82"}, ["driver is too old: it is 470.82", "Update the driver"]),
        ({"driver": "470.82", "without": "nvml|nvidia-ml"}, ["driver is too old", "Update the driver"]),
        ({"gpus": [35]}, ["GPU is too old: it is SM 35", "Use a build for that GPU"]),
        ({"gpus": []}, ["finds no GPU"]),
        ({"failures": {"cuInit": 999}}, ["CUDA error 999", "Restart"]),
        ({"without": "cufft"}, ["cufft", "is missing", "Install CUDA 12 and cuDNN 9"]),
        ({"without": "cudnn_ops"}, ["cudnn_ops", "is missing", "Install CUDA 12 and cuDNN 9"]),
    ],
    ids=["no driver", "old driver", "no NVML", "old GPU", "no GPU", "driver fails", "no cuFFT", "no part of cuDNN"],
)
def test_without_cuda_the_program_runs_on_what_is_left_and_every_road_says_why(installed, system, traits, words):
    steps = ("providers", "run-is-in", model("Dense"), f"loaded={system.cudnn}", *CUDA_ROADS)
    providers, file, numbers, cudnn, *refused = installed.ask(*steps, machine=installed.machine(**traits))
    assert system.listed in providers.split()
    assert CUDA not in providers
    assert (file, numbers, cudnn) == (system.seen(installed.core(system.other)), DENSE_ON_THE_CPU, "null")
    assert_refused(refused, "CUDA is not available", *words)


def test_one_served_gpu_among_others_is_enough(installed):
    assert installed.chosen(machine=installed.machine(gpus=[35, 86])) == installed.core("cuda")


@on_linux
def test_openvino_runs_a_model_with_no_search_path(installed):
    assert installed.ask("road=OpenVINO_V2", model("Dense"), LD_LIBRARY_PATH="")[0] == "ok"


@on_windows
@pytest.mark.parametrize("content", [None, b"MZ cut short"], ids=["missing", "damaged"])
def test_directml_is_listed_only_if_its_own_library_loads(installed, system, content):
    (installed.folder / "DirectML.dll").unlink()
    if content:
        (installed.folder / "DirectML.dll").write_bytes(content)
    providers, numbers, *refused = installed.ask("providers", model("Dense"), *system.roads)
    assert (system.listed in providers, numbers) == (False, DENSE_ON_THE_CPU)
    assert_refused(refused, "DirectML is not available", "DirectML.dll", "Install the program again")


@on_windows
def test_an_ep_of_the_core_that_the_target_does_not_name_is_not_listed(installed, system):
    providers, refusal = installed.ask("providers", "name=WebGPU")
    assert providers == f"{system.listed} {CPU}"
    assert_refused([refusal], "WebGPU is not available", "target names webgpu")


def test_a_library_that_does_not_load_is_named_with_what_it_lacks(installed, system):
    machine = installed.machine()
    make = compile_dll if system.is_windows else compile_library
    absent = Path("absent", system.library("zlibwapi")).absolute()
    make(absent)
    make(machine.folder / system.cudnn, absent, code="int answer(void); int use(void) { return answer(); }")
    assert_refused(installed.ask("export=_CUDA", machine=machine), system.cudnn, absent.name, "Install CUDA 12")
    steps = (f"MultiepAddSearchPath={system.seen(absent.parent)}", "MultiepChooseCore")
    assert installed.ask(*steps, machine=machine) == ["1", "cuda"]


@pytest.mark.parametrize("damage", ["missing", "cut short", "the loader"])
def test_a_damaged_core_is_passed_over(installed, system, damage):
    core = installed.core("cuda")
    content = {"cut short": core.read_bytes()[:100_000], "the loader": (installed.folder / system.loader).read_bytes()}
    core.unlink()
    if damage in content:
        core.write_bytes(content[damage])
    numbers, refusal = installed.ask(model("Dense"), "export=_CUDA", machine=installed.machine())
    assert numbers == DENSE_ON_THE_CPU
    assert_refused([refusal], core.name, "Install the program again")


@pytest.mark.parametrize("stem", ["onnxruntime_providers_cuda", "onnxruntime_providers_shared"])
def test_a_broken_download_of_a_provider_leaves_the_other_core(installed, system, stem):
    library, machine = installed.folder / system.library(stem), installed.machine()
    with library.open("rb") as file:
        start = file.read(6000)
    for content in (start, start[:100], b"", b"version 1 of a Git LFS pointer\n" * 4):
        library.unlink()
        library.write_bytes(content)
        providers, file, refusal = installed.ask("providers", "run-is-in", "export=_CUDA", machine=machine)
        assert (CUDA in providers, file) == (False, system.seen(installed.core(system.other)))
        assert_refused([refusal], library.name, "Install the program again")


@on_linux
def test_a_library_that_is_cut_short_is_not_loaded_through_its_importer(installed, system):
    machine = installed.machine()
    part = machine.folder / "libcublasLt.so.12"
    compile_library(machine.folder / "libcublas.so.12", part, code="int answer(void) { return 1; }")
    part.write_bytes(part.read_bytes()[:2000])
    assert_refused(installed.ask("export=_CUDA", machine=machine), part.name, "cut short")


def test_with_no_core_every_call_gives_an_error(installed, system):
    for name in ("cuda", system.other):
        installed.core(name).unlink()
    version, *errors = installed.ask("version", "providers", "export=_CPU")
    assert version == installed.rules.ort
    assert_refused(errors, "No core of ONNX Runtime loads", installed.core("cuda").name, "Install the program again")


def test_it_serves_the_api_versions_of_its_core_and_stops_telemetry(installed):
    newest = int(installed.rules.ort.split(".")[1])
    steps = ("api=1", f"api={newest}", f"api={newest + 1}", "version", "variable=ORT_DISABLE_TELEMETRY")
    answers = installed.ask(*steps)
    assert answers[:4] == ["ok", "ok", "null", installed.rules.ort]
    assert installed.system.is_windows or answers[4] == "1"  # there msvcrt's getenv reads a copy of its own


# Overrides


def test_the_variable_names_a_core_a_provider_or_the_cpu(installed, system):
    machine = installed.machine()
    for name in (system.other, f"{system.title.upper()} ", system.listed):
        assert installed.chosen(machine=machine, MULTIEP_CORE=name) == installed.core(system.other)
    assert_refused(installed.ask("export=_CUDA", machine=machine, MULTIEP_CORE=system.other), "MULTIEP_CORE is")
    steps = ("providers", model("Dense"), "export=_CUDA", *system.roads)
    providers, numbers, *refused = installed.ask(*steps, machine=machine, MULTIEP_CORE="cpu")
    assert (providers, numbers) == (CPU, DENSE_ON_THE_CPU)
    assert_refused(refused, "MULTIEP_CORE is 'cpu'")
    assert machine.calls() == []
    file, refusal = installed.ask("run-is-in", "export=_CUDA", MULTIEP_CORE="cuda")
    assert file == system.seen(installed.core("cuda"))
    assert_refused([refusal], "no NVIDIA driver")
    assert_refused(installed.ask("providers", MULTIEP_CORE="cdua"), "'cdua'", f"cpu, cuda, {system.other}")
    assert installed.chosen(machine=machine, MULTIEP_CORE="migraphx") == installed.core("cuda")  # another program's


def test_the_functions_work_before_the_first_call_only(installed, system):
    steps = ("MultiepSetCore=cdua", f"MultiepSetCore={system.other}", "MultiepAddSearchPath=relative", "run-is-in")
    late = ("MultiepSetCore=cuda", f"MultiepAddSearchPath={system.seen(Path.cwd())}", f"MultiepWhyNot={system.other}")
    answers = installed.ask(*steps, *late, "MultiepWhyNot=qnn", machine=installed.machine(), MULTIEP_CORE="cuda")
    assert answers[:-1] == ["0", "1", "0", system.seen(installed.core(system.other)), "0", "0", "null"]
    assert "no such execution provider" in answers[-1]


def test_choosing_loads_the_vendor_libraries_and_not_the_core(installed, system):
    machine = installed.machine()
    core = installed.core("cuda")
    steps = ("MultiepChooseCore", f"loaded={system.cudnn}", f"loaded={core.name if system.is_windows else core}")
    assert installed.ask(*steps, machine=machine) == ["cuda", system.seen(machine.folder / system.cudnn), "null"]


def test_the_log_gives_the_choice_and_its_reasons(installed, system):
    installed.ask("providers")
    assert "multiep" not in installed.log
    installed.ask("providers", MULTIEP_LOG="1")
    lines = [line for line in installed.log.splitlines() if line.startswith("multiep: ")]
    assert lines[0].startswith("multiep: CUDA cannot run with the core cuda: there is no NVIDIA driver")
    assert lines[1:] == [
        f"multiep: {system.title} can run.",
        f"multiep: Chose the core {system.other}: {system.seen(installed.core(system.other))}",
    ]


# Where libraries come from


def move_vendor_libraries(machine, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for file in machine.folder.iterdir():
        if not any(word in file.name for word in ("nvcuda", "libcuda.", "nvml", "nvidia-ml")):
            file.rename(folder / file.name)


@pytest.mark.parametrize("place", [".", "cuda_v12"])
def test_bundled_libraries_come_first_and_need_no_search_path(installed, system, place):
    move_vendor_libraries(installed.machine(), installed.folder / place)
    for path in (installed.folder / place, installed.folder):
        path.chmod(0o555)
    steps = ("export=_CUDA", model("Dense"), f"loaded={system.cudnn}")
    appended, numbers, cudnn = installed.ask(*steps, machine=installed.machine(without="cublas|cufft|cudart"))
    assert (appended, cudnn) == ("ok", system.seen(installed.folder / place / system.cudnn))
    assert not numbers.startswith("error")


@pytest.mark.parametrize("planted", ["driver", "cudnn"])
def test_nothing_comes_from_the_working_folder(installed, system, planted):
    machine, name = installed.machine(), getattr(system, planted)
    Path("inner").mkdir()
    shutil.copy(machine.folder / name, "inner")
    (machine.folder / name).rename(name)
    variable, separator = ("WINEPATH", ";") if system.is_windows else ("LD_LIBRARY_PATH", ":")
    entries = ["", ".", "inner", *(["Z:", "Z:inner", system.seen(Path.cwd())[2:]] * system.is_windows)]
    search = {variable: separator.join([*entries, system.seen(machine.folder)])}
    refusal, loaded = installed.ask("export=_CUDA", f"loaded={name}", machine=machine, **search)
    assert_refused([refusal], name, "is missing")
    assert loaded == "null"


@on_linux
def test_a_library_that_another_imports_does_not_come_from_the_working_folder(installed):
    machine, (first, *_, last) = installed.machine(), installed.rules.providers[0].needs
    compile_library(machine.folder / first, machine.folder / last)
    shutil.copy(machine.folder / last, last)
    answers = installed.ask(
        "MultiepChooseCore", f"loaded={last}", machine=machine, LD_LIBRARY_PATH=f":{machine.folder}"
    )
    assert answers == ["cuda", str(machine.folder / last)]


@on_linux
def test_it_finds_its_cores_through_a_link_and_after_a_change_of_folder(installed, system):
    Path("elsewhere").mkdir()
    Path("elsewhere", system.loader).symlink_to(installed.folder / system.loader)
    for loader in (f"elsewhere/{system.loader}", f"{installed.folder.name}/{system.loader}"):
        assert installed.ask("folder=/", "run-is-in", loader=loader)[1] == str(installed.core(system.other))


def test_a_long_path(installed, system):
    deep = Path.cwd().joinpath(*["a long näme " * 5 + "x"] * 5)
    deep.parent.mkdir(parents=True)
    installed.folder = installed.folder.rename(deep)
    machine = installed.machine()
    move_vendor_libraries(machine, deep / "cuda_v12")
    loader = "\\\\?\\" * system.is_windows + system.seen(deep / system.loader)
    providers, appended = installed.ask("providers", "export=_CUDA", machine=machine, loader=loader)
    if system.is_windows:  # where the core itself would not find its provider
        assert (system.listed in providers, CUDA in providers) == (True, False)
        assert_refused([appended], "more than 259 letters", "Move it to a shorter one")
    else:
        assert (providers, appended) == (f"{CUDA} {CPU}", "ok")


# Threads, the loader lock and fork


def with_threaded_driver(installed):
    machine = installed.machine(driver=None)
    shutil.copy(installed.compiled(installed.system, "driver"), machine.folder / installed.system.driver)
    return machine


def test_threads_that_come_together_get_one_table(installed):
    assert installed.ask("threads", machine=with_threaded_driver(installed), DRIVER_SM="86") == [f"{CUDA} {CPU}"]


@pytest.mark.parametrize("sm", ["86", "35"])
def test_a_table_from_under_the_loader_lock_chooses_at_its_first_call(installed, system, sm):
    steps = (f"plugin={system.seen(installed.compiled(system, 'plugin'))}", model("Dense"), "run-is-in")
    answers = installed.ask(*steps, machine=with_threaded_driver(installed), DRIVER_SM=sm)
    assert answers[1:] == [DENSE_ON_THE_CPU, system.seen(installed.core("cuda" if sm == "86" else system.other))]


@pytest.mark.parametrize("sm", ["86", "35"])
def test_a_call_under_the_loader_lock_does_not_start_the_driver(installed, system, sm):
    steps = (f"plugin={system.seen(installed.compiled(system, 'plugin'))}", "MultiepWhyNot=cuda")
    _, why = installed.ask(*steps, machine=with_threaded_driver(installed), DRIVER_SM=sm, EARLY_CALL="1")
    assert why == "null" if sm == "86" else "SM 35" in why


@on_linux
def test_a_child_that_is_forked_after_the_choice_can_start_cuda(installed):
    answers = installed.ask("providers", "fork", machine=with_threaded_driver(installed), DRIVER_SM="86")
    assert answers == [f"{CUDA} {CPU}", "ok"]


# Packs


def gpus(lowest, highest, driver, rank=0, first_choice=True):
    traits = {"providers": ("cuda",), "code": "sass", "first_choice": first_choice, "made_for": False, "rank": rank}
    return ServedGpus(lowest=lowest, highest=highest, driver=driver, **traits)


def as_base(installed):
    """Leave the second core alone, behind a loader that takes packs. Return that loader's rules."""
    rules, system = replace(installed.rules, cores=installed.rules.cores[1:], pack_family="one"), installed.system
    for path in (installed.core("cuda"), installed.folder / system.library("onnxruntime_providers_cuda")):
        path.unlink()
    platform = registry.platforms()[system.platform]
    build_loader(rules, platform, installed.folder / system.loader, PinStore(), Cache(LASTING_CACHE))
    return rules


def add_pack(installed, folder, *serves, **changes):
    core = installed.rules.cores[0]
    provider = replace(core.providers[0], serves=serves or core.providers[0].serves)
    rules = replace(installed.rules, cores=(replace(core, providers=(provider,)),), pack_family="one")
    link_into(folder, [installed.source / name for name in (core.file, *provider.beside_core)])
    (folder / PACK_RULES).write_bytes(replace(rules, pack_name=folder.name, **changes).encoded())
    return folder / core.file


def test_packs_side_by_side_and_per_user_are_ranked_for_the_machine(installed, system):
    as_base(installed)
    home = Path("my däta").absolute()
    variables = {"USER_DATA" if system.is_windows else "XDG_DATA_HOME": system.seen(home)}
    twelve = add_pack(installed, installed.folder / "packs/twelve", gpus(60, 90, "525"), gpus(91, None, "570", 1))
    old = add_pack(installed, installed.folder, gpus(35, 74, "450", 3), gpus(75, 90, "450", 3, first_choice=False))
    thirteen = add_pack(installed, home / "multiep/packs/1.0/thirteen", gpus(75, None, "580"))
    for traits, expected in [
        ({"gpus": [86], "driver": "550.54"}, twelve),
        ({"gpus": [120]}, thirteen),
        ({"gpus": [35]}, old),
        ({"gpus": [35, 86]}, twelve),
        ({"gpus": [86], "driver": "470.82"}, old),
        ({"gpus": [30]}, installed.core(system.other)),
    ]:
        assert installed.chosen(machine=installed.machine(**traits), **variables) == expected, traits
    assert installed.chosen(machine=installed.machine(), MULTIEP_CORE="thirteen", **variables) == thirteen
    rewrite(thirteen, b"damaged")
    assert installed.chosen(machine=installed.machine(gpus=[120]), **variables) == twelve


def test_a_pack_runs_a_model_also_when_an_editor_has_saved_its_rules(installed):
    as_base(installed)
    rules = add_pack(installed, installed.folder / "packs/cu12").with_name(PACK_RULES)
    rules.write_bytes(b"\xef\xbb\xbf" + rules.read_bytes().replace(b"\n", b"\r\n") + b"newer\tline\r\n")
    machine = installed.machine()
    assert installed.ask("export=_CUDA", model("BeamSearch"), machine=machine)[0] == "ok"
    assert "cudaLaunchKernel" in machine.calls()


def test_foreign_and_damaged_packs_are_named_and_not_used(installed):
    as_base(installed)
    packs = installed.folder / "packs"
    add_pack(installed, packs / "release", ort="1.2.3")
    add_pack(installed, packs / "family", pack_family="two")
    add_pack(installed, packs / "processor", platform="linux-arm64")
    cut = add_pack(installed, packs / "cut").with_name(PACK_RULES)
    cut.write_bytes(cut.read_bytes()[:-9])
    (packs / "folder" / PACK_RULES).mkdir(parents=True)
    numbers, refusal = installed.ask(model("Dense"), "export=_CUDA", machine=installed.machine())
    assert numbers == DENSE_ON_THE_CPU
    causes = (
        "for ONNX Runtime 1.2.3",
        "another build",
        "for linux-arm64",
        f"cut is not used: its {PACK_RULES} is damaged",
    )
    assert_refused([refusal], "no pack that has it is installed", *causes)


# Sanitizers


def sanitized(installed, rules, sanitizers):
    """Replace the loader and the client by gcc's builds with these sanitizers, which end it at the first report."""
    flags = (f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all")
    sources = sorted(write_files("c", sources_for(rules)).glob("*.c"))
    (loader := installed.folder / LINUX.loader).unlink()
    strict = ("-std=c11", "-Wall", "-Wextra", "-Werror", "-fvisibility=hidden", f"-Wl,-soname,{loader.name}")
    ok("gcc", "-shared", "-fPIC", "-g", *strict, *flags, *sources, "-o", loader)
    # Some kernels place memory where these runtimes do not expect it.
    installed.client = ["setarch", "-R", installed.compiled(LINUX, "client", *flags)]


def mutated(text, chance):
    lines = text.splitlines(keepends=True)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(lines))
        fields = lines[at].split(b"\t")
        fields[chance.randrange(len(fields))] = chance.choice(
            [b"", b"9" * 40, b"%s%n", b"x" * 9000, chance.randbytes(9)]
        )
        changes = [b"", lines[at][: chance.randrange(20)] + b"\n", b"\t".join(fields), chance.choice(lines)]
        lines[at] = chance.choice(changes)
    return b"".join(lines)


@on_linux
def test_under_asan_and_ubsan_with_damaged_rules(installed):
    sanitized(installed, as_base(installed), "address,undefined")
    quiet = {"ASAN_OPTIONS": "detect_leaks=0", "MULTIEP_LOG": "1"}  # a choice is kept for the life of the process
    good = add_pack(installed, installed.folder / "packs/good")
    steps = ("providers", *CUDA_ROADS[:3], *TENSORRT_ROADS, *LINUX.roads, model("Dense"))
    assert installed.ask(*steps, machine=installed.machine(), **quiet)[:2] == [f"{CUDA} {CPU}", "ok"]
    plugin = f"plugin={installed.compiled(LINUX, 'plugin')}"
    answers = installed.ask(plugin, "providers", machine=with_threaded_driver(installed), DRIVER_SM="86", **quiet)
    assert answers[1] == f"{CUDA} {CPU}"
    assert_refused(installed.ask("providers", MULTIEP_CORE="none", **quiet), "'none'")

    chance, text = random.Random(24), good.with_name(PACK_RULES).read_bytes()
    shutil.rmtree(good.parent)
    for number in range(300):
        pack = write_files(installed.folder / f"packs/{number}", {file.name: "" for file in installed.source.iterdir()})
        (pack / PACK_RULES).write_bytes(mutated(text, chance))
    for traits in ({"gpus": [35, 86, 120]}, {"gpus": [30]}, {"driver": "470.82"}):
        numbers, refusal = installed.ask(model("Dense"), "export=_CUDA", machine=installed.machine(**traits), **quiet)
        assert numbers == DENSE_ON_THE_CPU
        assert_refused([refusal], "CUDA is not available")
        assert 30 < installed.log.count("is not used") < 270  # both the parser and what follows it were reached


@on_linux
def test_threads_under_tsan(installed):
    sanitized(installed, installed.rules, "thread")
    options = {"TSAN_OPTIONS": "halt_on_error=1 ignore_noninstrumented_modules=1"}
    assert installed.ask("threads", machine=installed.machine(), **options) == [f"{CUDA} {CPU}"]
    assert LINUX.listed in installed.ask("threads", **options)[0]
