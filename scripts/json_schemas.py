"""Writes docs/schemas/: a JSON Schema for each command's --json output, for errors, and for the manifests.

Where a result holds a dataclass that it prints whole, the type here is that dataclass. The tests validate all JSON
that they get from a command against these schemas, and fail on a key that is not declared.
"""

import dataclasses
import json
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

import msgspec

from multiep.acquire.tree_facts import Dep
from multiep.audit.needs import Requirement
from multiep.audit.summary import ResolvedImport, Saving, SeenApplication, Telemetry
from multiep.explain.report import Cause, Evidence
from multiep.model.manifest import FileEntry, Manifest, VendorManifest
from multiep.model.pack_index import PackIndex
from multiep.model.pins import Combination, Download
from multiep.smoke.compare import Comparison
from multiep.smoke.report import Device, Latency, PluginResult, ProviderResult, State
from multiep.workflows.pins.check import PinProblem
from multiep.workflows.pins.served import NewerRelease

FOLDER = Path(__file__).resolve().parents[1] / "docs" / "schemas"
Severity = Literal["error", "warning", "note"]


class Versioned(TypedDict):
    schema: Literal[1]


class Verdict(Versioned):
    ok: bool


class Message(TypedDict):
    message: str
    fix: str


class Error(Versioned):
    """What any command prints when it fails with an error."""

    ok: bool
    error: Message


class Sdk(TypedDict):
    """An SDK that the build uses. `fetch` says that multiep will download it."""

    name: str
    version: str | None
    folder: str | None
    fetch: bool


class Switch(TypedDict):
    """A flag that makes the build smaller, whether it is on, and what it saves and loses."""

    flag: str
    on: bool
    saves: str
    loses: str


class CombinedProvider(TypedDict):
    provider: str
    package: str


class Plan(Versioned):
    """`command` is Python, the path of upstream's build.py, and its arguments. `artifacts` has the patterns of the
    libraries, and `extras` those of the headers, the licences and the import library. `speed` and `blockers` are
    sentences. Where a plan cannot know a folder, it shows a placeholder such as `<cuda>`.
    """

    target: str
    ort: str
    command: list[str]
    env: dict[str, str]
    artifacts: list[str]
    extras: list[str]
    host: str
    sdks: list[Sdk]
    vcvars: list[str]
    switches: list[Switch]
    operator_config: list[str]
    combined: CombinedProvider | None
    heavy_jobs: int | None
    speed: list[str]
    blockers: list[str]


class HostProblem(Message):
    """Something that the host lacks. `command` is the argument list that installs it."""

    code: str
    severity: Severity
    command: list[str] | None


class Doctor(Verdict):
    target: str
    problems: list[HostProblem]


class LogLine(TypedDict):
    line: int
    excerpt: str


class Explain(Versioned):
    """`causes` has the root cause first. `errors` has the first lines that look like errors, known or not."""

    log: str
    causes: list[Cause]
    errors: list[LogLine]
    last: LogLine
    application: str | None
    other_findings: list[Evidence]


class ModelInput(TypedDict):
    name: str
    type: str
    shape: list[int]


class ModelNode(TypedDict):
    name: str
    operator: str


class ModelRun(TypedDict):
    """One model on one EP or plugin. `nodes` counts the nodes that each EP ran, and `operators` does so by operator."""

    name: str
    state: State
    reason: str | None
    outputs: list[Comparison]
    nodes: dict[str, int]
    operators: dict[str, dict[str, int]]
    cpu_fallback: list[ModelNode]
    largest_difference: float | None
    latency_ms: Latency | None


class SmokedModel(TypedDict):
    name: str
    inputs: list[ModelInput]
    runs: list[ModelRun]


class Unread(TypedDict):
    file: str
    reason: str


class Smoke(Verdict):
    """`runner` is native, wine or qemu, or null when this host cannot run the library."""

    version: str | None
    runner: str | None
    providers: list[ProviderResult]
    plugins: list[PluginResult]
    models: NotRequired[list[SmokedModel]]  # with --model
    not_checked: NotRequired[list[Unread]]


class Delivery(Verdict):
    """The output folder and the packages. With --configure-only, only the log is made."""

    target: str
    ort: str
    folder: str | None
    manifest: str | None
    log: str | None
    packages: list[str]
    smoke: Smoke | None
    index: str | None  # with --packs
    telemetry: list[Telemetry]


class GpuCode(TypedDict):
    sass: list[str]
    ptx: list[str]


class InspectedFile(TypedDict):
    """Of a neighbour in an application, `judged` is false, and only the format, size and imports were read."""

    path: str
    judged: bool
    format: str
    arch: str
    linkage: Literal["dynamic", "static", "import"]
    version: str | None
    size: int
    reason: str | None
    ep_kind: str | None
    gpu_code: GpuCode | None
    imports: list[str]
    delay_imports: list[str]
    dependencies: list[ResolvedImport]
    floors: dict[str, str]


class Runtime(TypedDict):
    name: str
    version: str | None
    bundled: bool


class InspectedBundle(TypedDict):
    """A folder with a core, providers or plugins. `gpus` says how each compute capability is served."""

    folder: str
    platform: str
    ort: str | None
    providers: list[str]
    plugins: list[str]
    runtimes: list[Runtime]
    gpus: dict[str, str]


class Finding(Message):
    code: str
    severity: Severity
    file: str


class Inspect(Verdict):
    """`requires` is what a user's machine must supply. `ignored` has the findings that a waiver accepts."""

    verdict: str
    applications: list[SeenApplication]
    files: list[InspectedFile]
    bundles: list[InspectedBundle]
    requires: list[Requirement]
    savings: list[Saving]
    findings: list[Finding]
    ignored: list[Finding]


class Change(TypedDict, total=False):
    """A value has `old` and `new`. A set of names has `added` and `removed`."""

    old: str | int | None
    new: str | int | None
    added: list[str]
    removed: list[str]


class ChangedFile(TypedDict):
    path: str
    old_path: str | None
    state: Literal["added", "removed", "changed"]
    changes: dict[str, Change]


class Diff(Versioned):
    same: bool
    unchanged: int
    files: list[ChangedFile]
    lost_machines: list[str]
    lost_callers: list[str]
    telemetry: list[Telemetry]
    not_checked: NotRequired[list[Unread]]


class Stack(Verdict):
    """`pins` has the stack's versions by kind, and `ort` the ONNX Runtime pins for `bundle` and for `build`."""

    stack: str | None
    stack_without_tensorrt: str | None
    obstacles: list[str]
    fallback: str | None
    gpus: list[str]
    driver: str | None
    tensorrt_files: list[str]
    reasons: list[str]
    pins: dict[str, str]
    ort: dict[str, list[str]]


class Fetch(Verdict):
    folder: str
    platform: str
    stack: str | None
    versions: dict[str, str]
    search_paths: list[str]
    files: list[FileEntry]


class Package(Verdict):
    version: str
    packages: list[str]
    folders: list[str]
    telemetry: list[Telemetry]
    index: NotRequired[str]  # with --packs
    not_checked: NotRequired[list[Unread]]


class Job(TypedDict):
    session: str
    runner: str
    target: str
    cuda: bool
    combine: bool


class Matrix(TypedDict):
    """It has no `schema` key, so that GitHub Actions takes it as it is."""

    include: list[Job]


class ListedPin(TypedDict):
    name: str
    notes: list[str]


class PinsList(Versioned):
    pins: list[ListedPin]


class PinsFetch(Versioned):
    files: list[str]


class PinsCheck(Verdict):
    """`pins` and `files` count what was checked, and `cached` the files that were hashed in the cache."""

    pins: int
    files: int
    cached: int
    online: bool
    problems: list[PinProblem]
    newer: list[NewerRelease]


class ChangedDependency(TypedDict):
    name: str
    old: Dep | None
    new: Dep | None


class PinsAdd(Versioned):
    """The new pin, and how its source differs from that of the pin `like`, if that could be `compared`."""

    name: str
    path: str
    commit: str
    like: str
    compared: bool
    version: Change
    api: Change
    cmake: Change
    directml: Change
    flags: Change
    dependencies: list[ChangedDependency]
    concerns: list[str]
    notes: list[str]


class PinnedGpuCode(TypedDict):
    sass: list[str]
    ptx: list[str]
    ptx_isa: str | None


class PinnedPackage(TypedDict):
    platform: str
    eps: list[str]
    folder: str
    download: Download
    notices: str | None
    carries: list[str]
    commit: str | None
    gpu_code: PinnedGpuCode | None


class PinsAddPublished(Versioned):
    """The new pin of `pins add --published`. `runtimes` has the vendor releases that its providers ask for."""

    name: str
    path: str
    like: str
    release: str
    packages: list[PinnedPackage]
    runtimes: dict[str, str]
    uses: dict[str, str]
    ships: dict[str, str]
    combinations: list[Combination]
    concerns: list[str]
    notes: list[str]


class SizedPath(TypedDict):
    path: str
    size: int


class CacheEntry(SizedPath):
    area: str


class CacheArea(TypedDict):
    name: str
    size: int
    entries: int


class Cache(Versioned):
    root: str
    size: int
    unknown: list[SizedPath]


class CacheShow(Cache):
    """Sizes are in bytes. `unknown` lists what multiep did not put there."""

    areas: list[CacheArea]


class CachePrune(Cache):
    """Sizes are in bytes, and `size` is what remains. `in_use` lists what a running command kept."""

    dry_run: bool
    freed: int
    removed: list[CacheEntry]
    in_use: list[CacheEntry]
    scratch: list[str]  # the folders that killed runs had left


class PluginNew(Verdict):
    folder: str
    ep_name: str


class PluginBuild(Verdict):
    """`libraries` has the library's path for each platform."""

    libraries: dict[str, str]


class PluginDevices(Verdict):
    version: str | None
    runner: str | None
    reason: str | None
    plugins: list[PluginResult]
    devices: list[Device]


class SelectedEp(TypedDict):
    ep_name: str
    devices: list[int]
    options: dict[str, str]


class PluginRun(PluginDevices):
    """`nodes` counts the nodes that each EP ran, and `operators` counts them by operator."""

    state: State
    selected: list[SelectedEp]
    inputs: list[ModelInput]
    outputs: list[Comparison]
    nodes: dict[str, int]
    operators: dict[str, dict[str, int]]
    latency_ms: Latency | None
    cpu_latency_ms: Latency | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckedRelease(PluginResult):
    ort: str


class PluginCheck(Verdict):
    library: str
    platform: str
    runner: str | None
    releases: list[CheckedRelease]


class PluginPackage(Verdict):
    name: str
    packages: list[str]
    folders: list[str]


# By the command's name, with a dash before its action.
TYPES: dict[str, type] = {
    "build": Delivery,
    "bundle": Delivery,
    "cache-prune": CachePrune,
    "cache-show": CacheShow,
    "diff": Diff,
    "doctor": Doctor,
    "error": Error,
    "explain": Explain,
    "fetch": Fetch,
    "inspect": Inspect,
    "matrix": Matrix,
    "pack-index": PackIndex,
    "package": Package,
    "pins-add": PinsAdd,
    "pins-add-published": PinsAddPublished,
    "pins-check": PinsCheck,
    "pins-fetch": PinsFetch,
    "pins-list": PinsList,
    "plan": Plan,
    "plugin-build": PluginBuild,
    "plugin-check": PluginCheck,
    "plugin-devices": PluginDevices,
    "plugin-new": PluginNew,
    "plugin-package": PluginPackage,
    "plugin-run": PluginRun,
    "runtime-manifest": Manifest,
    "smoke": Smoke,
    "stack": Stack,
    "vendor-manifest": VendorManifest,
}


def schema_of(name: str) -> dict[str, Any]:
    schema = msgspec.json.schema(TYPES[name])
    for definition in schema["$defs"].values():
        if dataclasses.is_dataclass(globals().get(definition["title"])):
            # All its fields are always printed, and its docstring is about the code.
            definition["required"] = sorted(definition["properties"])
            definition.pop("description", None)
        elif "description" in definition:
            definition["description"] = " ".join(definition["description"].split())
    root: dict[str, Any] = schema["$defs"].pop(schema["$ref"].rpartition("/")[2])
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | root | {"title": f"multiep {name}"} | ({"$defs": schema["$defs"]} if schema["$defs"] else {})


def files() -> dict[Path, str]:
    return {FOLDER / f"{name}.json": json.dumps(schema_of(name), indent=2) + "\n" for name in TYPES}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in files().items():
        path.write_text(text, encoding="utf-8", newline="\n")
