"""The process that loads ONNX Runtime. It runs as a script, with the standard library alone.

    python child.py JOB.json RESULT.json

The result is rewritten at each stage, so that the parent knows how far it got even after a crash.
"""

import ctypes
import json
import sys
from ctypes import POINTER, byref, c_char_p, c_float, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

# Places in the OrtApi table, which upstream only ever appends to. All of these are in API version 12.
API_VERSION = 12
SLOTS = {
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "DisableTelemetryEvents": 6,
    "CreateSessionFromArray": 8,
    "Run": 9,
    "CreateSessionOptions": 10,
    "DisableMemPattern": 17,
    "SetIntraOpNumThreads": 24,
    "CreateTensorWithDataAsOrtValue": 49,
    "GetTensorMutableData": 51,
    "GetTensorShapeElementCount": 64,
    "GetTensorTypeAndShape": 65,
    "CreateCpuMemoryInfo": 69,
    "ReleaseEnv": 92,
    "ReleaseSession": 95,
    "ReleaseValue": 96,
    "ReleaseSessionOptions": 100,
    "AddSessionConfigEntry": 130,
    "SessionOptionsAppendExecutionProvider": 216,
}
LOG_ERRORS_ONLY, FLOAT_TENSOR = 3, 1


class OrtError(Exception):
    pass


class Ort:
    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path)
        self.library.OrtGetApiBase.restype = POINTER(c_void_p)
        base = self.library.OrtGetApiBase()
        self.version = ctypes.CFUNCTYPE(c_char_p)(base[1])().decode()
        self.table = ctypes.CFUNCTYPE(POINTER(c_void_p), c_uint32)(base[0])(API_VERSION)
        if not self.table:
            raise OrtError(f"version {self.version} does not offer C API {API_VERSION}")

    def function(self, name: str, returns: Any) -> Any:
        return ctypes.CFUNCTYPE(returns)(self.table[SLOTS[name]])

    def check(self, status: int | None) -> None:
        if status:
            raise OrtError(self.function("GetErrorMessage", c_char_p)(c_void_p(status)).decode("utf-8", "replace"))

    def call(self, name: str, *arguments: Any) -> None:
        self.check(self.function(name, c_void_p)(*arguments))

    def make(self, name: str, *arguments: Any) -> c_void_p:
        """Call a function whose last parameter receives a pointer."""
        made = c_void_p()
        self.call(name, *arguments, byref(made))
        return made

    def release(self, kind: str, pointer: c_void_p) -> None:
        self.function(f"Release{kind}", None)(pointer)


def session_options(ort: Ort, job: dict[str, Any]) -> c_void_p:
    options = ort.make("CreateSessionOptions")
    ort.call("DisableMemPattern", options)  # DirectML insists
    ort.call("SetIntraOpNumThreads", options, 1)
    if job["forbid_fallback"]:
        ort.call("AddSessionConfigEntry", options, b"session.disable_cpu_ep_fallback", b"1")
    if job["append_by_name"]:
        name, settings = job["append_by_name"]
        keys, values = ((c_char_p * len(settings))(*map(str.encode, each)) for each in (settings, settings.values()))
        ort.call("SessionOptionsAppendExecutionProvider", options, name.encode(), keys, values, c_size_t(len(settings)))
    else:
        append = ort.library[job["export"]]
        append.restype = c_void_p
        ort.check(append(options, job["export_argument"]))
    return options


def run_model(ort: Ort, session: c_void_p, job: dict[str, Any]) -> list[float]:
    values = (c_float * len(job["input"]))(*job["input"])
    shape = (c_int64 * len(job["shape"]))(*job["shape"])
    memory = ort.make("CreateCpuMemoryInfo", 0, 0)
    size, rank, one = c_size_t(ctypes.sizeof(values)), c_size_t(len(shape)), c_size_t(1)
    tensor = ort.make("CreateTensorWithDataAsOrtValue", memory, values, size, shape, rank, FLOAT_TENSOR)
    input_name, output_name = (byref(c_char_p(job[key].encode())) for key in ("input_name", "output_name"))
    output = ort.make("Run", session, None, input_name, byref(tensor), one, output_name, one)
    count = c_size_t()
    ort.call("GetTensorShapeElementCount", ort.make("GetTensorTypeAndShape", output), byref(count))
    numbers = list(ctypes.cast(ort.make("GetTensorMutableData", output), POINTER(c_float))[: count.value])
    ort.release("Value", output)
    return numbers


def main(job_file: str, result_file: str) -> None:
    job = json.loads(Path(job_file).read_text(encoding="utf-8"))
    result: dict[str, Any] = {}

    def report(**news: Any) -> None:
        result.update(news)
        Path(result_file).write_text(json.dumps(result), encoding="utf-8")

    if sys.platform == "win32":
        ctypes.windll.kernel32.SetErrorMode(0x8003)  # a crash must end the process, not open a dialog
    try:
        report(stage="loading the library")
        ort = Ort(job["library"])
        report(stage="starting ONNX Runtime", version=ort.version)
        environment = ort.make("CreateEnv", LOG_ERRORS_ONLY, b"multiep")
        ort.call("DisableTelemetryEvents", environment)
        report(stage="adding the provider")
        options = session_options(ort, job)
        report(stage="creating the session")
        model = bytes.fromhex(job["model"])
        session = ort.make("CreateSessionFromArray", environment, model, c_size_t(len(model)), options)
        report(stage="running the model")
        report(stage="shutting down", output=run_model(ort, session, job))
        ort.release("Session", session)
        ort.release("SessionOptions", options)
        ort.release("Env", environment)
    except (OrtError, OSError, AttributeError) as error:
        report(error=str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
