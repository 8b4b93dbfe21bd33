"""The loader's guard under sanitizers: its scan against protobuf's own parser, and its tables on real Linux cores."""

import os
import random
import struct
from contextlib import suppress
from pathlib import Path

import flatbuffers
import onnx
import pytest
from google.protobuf.message import DecodeError
from helpers import ROOT, need_linux_x64, ok, write_files
from onnx import helper
from session_rig import COMPILES, WAYS, answers, built_in, compile_program, in_branch, in_function, saved

from multiep.core.loader_rules import CoreRules, LoaderRules, ProviderRules
from multiep.loader.compile import SOURCES, sources_for

BEAM = "com.microsoft:BeamSearch"
SANITIZED = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g")
STRICT = ("-std=c11", "-Wall", "-Wextra", "-Werror")


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    need_linux_x64("gcc")
    program = tmp_path_factory.mktemp("scan") / "scan"
    files = (ROOT / "tests/support/scan_models.c", SOURCES / "model_scan.c")
    ok("gcc", *STRICT, *SANITIZED, "-I", SOURCES, *files, "-o", program)

    def found(*models, wanted=BEAM):
        encoded = (each if isinstance(each, bytes) else each.SerializeToString() for each in models)
        Path("models").write_bytes(b"".join(struct.pack("<I", len(each)) + each for each in encoded))
        return [line == wanted for line in ok(program, "models", "ai.onnx:Unused", wanted).splitlines()]

    return found


def field(number, content):
    size, length = len(content), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return (
        (bytes([number << 3 | 2]) if number < 16 else bytes([number << 3 & 127 | 130, 1]))
        + length
        + bytes([size])
        + content
    )


def with_node(node):
    return field(7, field(1, node))


def reaches(model):
    """The same question, put to the parsed model."""
    functions, called = {}, set()
    for function in model.functions:
        functions.setdefault((function.domain, function.name), []).append(function)

    def in_attributes(attributes):
        return any(in_nodes(graph.node) for each in attributes for graph in (each.g, *each.graphs))

    def in_call(name):
        bodies = () if name in called else functions.get(name, ())
        called.add(name)
        return any(in_nodes(each.node) or in_attributes(each.attribute_proto) for each in bodies)

    def in_nodes(nodes):
        names = ((node, (node.domain, node.op_type)) for node in nodes)
        return any(
            name == tuple(BEAM.split(":")) or in_attributes(node.attribute) or in_call(name) for node, name in names
        )

    return in_nodes(model.graph.node)


def damaged(data, count):
    chance = random.Random(len(data))
    for _ in range(count):
        copy = bytearray(data)
        for _ in range(chance.randint(1, 3)):
            copy[chance.randrange(len(copy))] = chance.choice([0, 0x7F, 0x80, 0xFF, chance.randrange(256)])
        yield bytes(copy[: chance.choice([len(copy)] * 4 + [chance.randrange(len(copy))])])


def test_only_an_operator_that_is_reached_is_found(scan):
    beam, named = built_in("BeamSearch"), built_in("Dense")
    named.doc_string = named.graph.node[0].name = named.graph.node[0].doc_string = "BeamSearch com.microsoft"
    by_default, circular = in_function(built_in("Dense")), in_function(beam, is_called=False)
    by_default.functions[0].attribute_proto.append(helper.make_attribute("bodies", [named.graph, beam.graph]))
    circular.functions.append(helper.make_function("", "Identity", [], [], circular.graph.node, []))
    assert scan(beam, in_branch(beam), in_function(beam), in_branch(in_function(beam)), by_default) == [True] * 5
    assert scan(named, built_in("Sampling"), in_function(beam, is_called=False), circular, b"") == [False] * 5
    assert scan(named, beam, wanted="ai.onnx:Relu") == [True, False]


def test_unusual_encodings_are_read_as_protobuf_reads_them(scan):
    beam, other, domain = field(4, b"BeamSearch"), field(4, b"Relu"), field(7, b"com.microsoft")
    group = b"\xfb\x07%s\xfc\x07"
    nested = beam + domain
    for _ in range(31):
        nested = field(5, field(6, field(1, nested)))
    cases = {
        with_node(other + domain + beam): True,
        with_node(beam + domain + other): False,
        with_node(beam): False,
        with_node(field(4, b"BeamSearch\0") + domain): False,
        with_node(other) + with_node(domain + beam) + with_node(other): True,  # three graphs merge
        with_node(beam + domain + group % other): True,
        group % with_node(beam + domain): False,
        with_node(beam + domain + b"\x20\x01"): True,  # an op_type of the wrong type is unknown
        with_node(b"\xa2\x80\x80\x00\x8a\x80\x00BeamSearch" + domain): True,  # padded numbers
        b"\xf9\x07" + bytes(8) + b"\xfd\x07" + bytes(4) + with_node(nested): True,
    }
    assert [reaches(onnx.load_from_string(each)) for each in cases] == list(cases.values())
    assert scan(*cases) == list(cases.values())


def test_damaged_models_are_scanned_safely_and_as_protobuf_reads_them(scan):
    beam, compared = built_in("BeamSearch"), []
    whole = (in_branch(beam), in_function(beam), in_function(beam, is_called=False))
    models = [each for model in whole for each in damaged(model.SerializeToString(), 1500)]
    for model, is_found in zip(models, scan(*models), strict=True):
        with suppress(DecodeError):
            compared.append(reaches(onnx.load_from_string(model)))
            assert is_found == compared[-1], model
    assert min(compared.count(True), compared.count(False)) > 100


def test_depth_and_shared_tables_take_no_stack_and_no_time(scan):
    node = b""
    for _ in range(5000):
        node = field(5, field(6, field(1, node)))
    builder = flatbuffers.Builder()

    def table(place, child, count=0):
        if count:
            builder.StartVector(4, count, 4)
            for _ in range(count):
                builder.PrependUOffsetTRelative(child)
            child = builder.EndVector()
        builder.StartObject(place + 1)
        builder.PrependUOffsetTRelativeSlot(place, child, 0)
        return builder.EndObject()

    graph = table(0, 0)
    for _ in range(40):  # 100 to the power of 40 nodes
        graph = table(2, table(10, table(7, graph), 10), 10)
    builder.Finish(table(1, table(7, graph)), b"ORTM")
    assert scan(with_node(node), bytes(builder.Output())) == [False, False]


@pytest.mark.parametrize("sanitizer", ["thread", "address,undefined"])
def test_threads_compile_models_at_once(sanitizer):
    need_linux_x64("gcc", "setarch")
    files = [SOURCES / f"{name}.c" for name in ("guard", "model_file", "model_scan", "system_posix", "text")]
    flags = (f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-I", SOURCES)
    ok("gcc", *STRICT, *flags, ROOT / "tests/support/guard_threads.c", *files, "-o", "threads")
    models = (saved(name, built_in(name)) for name in ("BeamSearch", "Dense"))
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}
    # ThreadSanitizer cannot start where addresses are as random as newer kernels make them.
    assert ok("setarch", "-R", "./threads", *models, env=environment) == "2500 compiled, 1500 refused"


def guarded(bundled, release):
    """Return a function that obeys orders through a loader which takes the CPU's device for the guarded provider's."""
    runtime = bundled("linux-x64", release) / "onnxruntime-runtime"
    provider = ProviderRules(
        name="other",
        title="Other",
        listed_as="CPUExecutionProvider",
        refused_operators=(BEAM,),
        refusal_advice="Do so.",
    )
    core = CoreRules(name="other", file="libonnxruntime_core_other.so", providers=(provider,))
    folder = write_files(
        "loader", sources_for(LoaderRules(ort=release, platform="linux-x64", cores=(core,)))
    ).absolute()
    (folder / core.file).symlink_to(max(runtime.glob("libonnxruntime*.so*"), key=lambda path: path.stat().st_size))
    ok("gcc", *STRICT, *SANITIZED, "-shared", "-fPIC", *folder.glob("*.c"), "-o", folder / "libonnxruntime.so.1")
    program = compile_program(
        folder / "sessions", bundled("linux-x64", "1.26.0") / "onnxruntime-runtime/include", *SANITIZED
    )
    # What the loader works out lasts as long as the process.
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "ASAN_OPTIONS": "detect_leaks=0"}
    return lambda *orders: answers(program, folder / "libonnxruntime.so.1", orders, environment)


@pytest.mark.network
@pytest.mark.parametrize("release", ["1.26.0", "1.30.0"])
def test_a_provider_that_is_added_as_a_device_or_by_a_policy_is_guarded(bundled, scan, release):
    obey, device = guarded(bundled, release), "CPUExecutionProvider"
    beam, dense = saved("beam.onnx", built_in("BeamSearch")), saved("dense.onnx", built_in("Dense"))
    assert obey(("save-ort", "none", beam))[0].startswith("ok")
    refused = [(way, device, beam) for way in (*WAYS, *COMPILES)] + [("path", "prefer-gpu", beam)]
    refused += [(way, device, f"{beam}.ort") for way in ("path", "bytes")]
    for order, answer in zip(refused, obey(*refused), strict=True):
        assert answer.startswith(f"error The model has the operator {BEAM}, "), order
        assert answer.endswith(" Do so.")

    served = [(way, device, dense) for way in (*WAYS, *COMPILES)] + [(way, "none", beam) for way in WAYS]
    served += [("path", "prefer-cpu", beam), ("no-options", device, beam)]
    assert [answer for answer in obey(*served) if not answer.startswith("ok")] == []

    os.mkfifo("pipe")
    missing, folder, pipe, package = obey(
        *(("path", device, name) for name in ("absent.onnx", "loader", "pipe")), ("package", device, "-")
    )
    assert "absent.onnx failed" in missing
    assert folder.startswith("error")
    assert "cannot be checked" not in folder
    assert "it is no ordinary file. Pass its bytes" in pipe
    assert ("it is in a model package" in package) == (release == "1.30.0")
    assert obey(("package", "none", "-")) == ["ok" if release == "1.30.0" else "error no such function"]

    assert 100 < sum(scan(*damaged(Path(f"{beam}.ort").read_bytes(), 1000))) < 1000
