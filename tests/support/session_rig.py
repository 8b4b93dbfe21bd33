"""Makes sessions in every way that the C API has, in a program that may crash, and writes the models for them."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from check_operator_table import listed_cases, onnx_cases
from cuda_stand_ins import nvidia_machine
from helpers import MINGW, need_linux_x64, ok, run
from onnx import helper, numpy_helper

from multiep.run.builtin_models import DENSE, GENERATION, INPUT

CRASHED = "crashed"
WAYS = ("path", "bytes", "prepacked-path", "prepacked-bytes", "clone", "editor-path", "editor-bytes")
COMPILES = ("compile-path", "compile-bytes")


def compile_program(destination, include, *flags):
    """Return the command that starts sessions.c. A destination in .exe is for Wine."""
    is_windows = destination.suffix == ".exe"
    need_linux_x64(*(["wine", MINGW] if is_windows else ["gcc"]))
    words = ["-Wall", "-Wextra", "-Werror", "-isystem", include, *flags, Path(__file__).with_name("sessions.c")]
    ok(MINGW if is_windows else "gcc", *words, "-o", destination)
    return ["wine", destination] if is_windows else [destination]


def answers(program, core, orders, env):
    """Return the program's answer to each (way, provider, model). After a crash it is started again for the rest."""
    core, given = (f"Z:{core}".replace("/", "\\") if program[0] == "wine" else core), []
    while rest := orders[len(given) :]:
        Path("orders.txt").write_text("".join(" ".join(map(str, order)) + "\n" for order in rest), encoding="utf-8")
        done = run(*program, core, "orders.txt", env=env, errors="replace")
        assert done.returncode != 2, done.stderr
        given += (new := [line[1:] for line in done.stdout.splitlines() if line.startswith("=")])
        assert len(new) < len(rest) or done.returncode == 0, done.stderr
        given += [CRASHED] * (len(new) < len(rest))
    return given


def with_defaults(model, feed):
    """An input's default is no constant, so the core cannot fold the node away."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    copy.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in feed.items())
    return copy


def built_in(name):
    """Return Dense, or a model of a generation operator. WhisperBeamSearch has GPT-2's decoder, and cannot run."""
    known = {"Dense": DENSE, **{each.title: each for each in GENERATION}}
    model = onnx.load_from_string(known[name.removeprefix("Whisper")].encoded())
    for node in (node for node in model.graph.node if name.startswith("Whisper") and node.domain):
        node.op_type, node.input[0] = name, "features"
        (decoder,) = (each.g for each in node.attribute if each.name == "decoder")
        node.attribute.extend([helper.make_attribute("model_type", 2), helper.make_attribute("encoder", decoder)])
        model.graph.initializer.append(numpy_helper.from_array(np.ones((2, 3, 4), np.float32), "features"))
    return with_defaults(model, {"x": np.array(INPUT, np.float32).reshape(2, 3)})


def in_branch(model):
    """Return a model with the same result, whose nodes are all in the branch of an If."""
    branch = helper.make_graph(model.graph.node, "branch", [], model.graph.output)
    zero = numpy_helper.from_array(
        np.zeros([each.dim_value for each in branch.output[0].type.tensor_type.shape.dim], "f")
    )
    other = helper.make_graph([helper.make_node("Constant", [], ["y"], value=zero)], "other", [], model.graph.output)
    outer = with_defaults(model, {"choice": np.array(True)})
    outer.graph.input.append(helper.make_tensor_value_info("choice", onnx.TensorProto.BOOL, []))
    del outer.graph.node[:]
    outer.graph.node.append(helper.make_node("If", ["choice"], ["chosen"], then_branch=branch, else_branch=other))
    outer.graph.output[0].name = "chosen"
    return outer


def in_function(model, is_called=True):
    """Return a model whose nodes are in a function that another function calls. If that is not called, it gives `x`."""
    outer, ports = with_defaults(model, {}), [each.name for each in model.graph.initializer]
    outer.ir_version = 8
    outer.opset_import.append(helper.make_opsetid("local", 1))
    for name, nodes in (
        ("inner", model.graph.node),
        ("outer", [helper.make_node("inner", ports, ["y"], domain="local")]),
    ):
        outer.functions.append(helper.make_function("local", name, ports, ["y"], nodes, outer.opset_import))
    del outer.graph.node[:]
    if is_called:
        outer.graph.node.append(helper.make_node("outer", ports, ["y"], domain="local"))
    else:
        outer.graph.node.append(helper.make_node("Identity", ["x"], ["y"]))
        outer.graph.output[0].type.CopyFrom(outer.graph.input[0].type)
    return outer


def saved(name, model):
    Path(name).write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return name


def operator_models(every):
    """Write a model for each case of a single operator, or only a float one for each listed operator."""
    names, seen = [], set()
    for model, feed in itertools.chain(listed_cases(), onnx_cases() if every else ()):
        operator = model.graph.node[0].op_type
        if all(isinstance(value, np.ndarray) for value in feed.values()) and (every or operator not in seen):
            seen.add(operator)
            names.append(saved(f"{operator}-{len(names)}.onnx", with_defaults(model, feed)))
    return names


@dataclass
class Sweep:
    answers: list  # on our core
    launches: int
    differences: list  # from the other core, in the answers and in the calls to NVIDIA's libraries


def sweep(program, ours, theirs, models, provider):
    """Run the models on the cores in two folders. Kernels do nothing, so only the kinds of the answers are compared."""
    seen, orders = [], [("path", provider, model) for model in models]
    for folder in (ours, theirs):
        machine = nvidia_machine(ours)
        given = answers(program, folder / "onnxruntime.dll", orders, machine.env())
        seen.append((given, Counter(machine.calls())))
    (given, calls), (expected, their_calls) = seen
    differences = [
        each for each in zip(models, given, expected, strict=True) if each[1].split()[0] != each[2].split()[0]
    ]
    # The loader asks the driver and NVML about the GPU, and the provider uses neither.
    # An arena grows by sizes that stand-ins leave unset, such as that of cuDNN's dropout states.
    names = (name for name in calls | their_calls if not re.match("cu[A-Z]|nvml|cuda(Malloc|Free|GetDevice)$", name))
    differences += [(name, calls[name], their_calls[name]) for name in names if calls[name] != their_calls[name]]
    return Sweep(given, calls["cudaLaunchKernel"], differences)
