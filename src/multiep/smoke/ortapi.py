"""ONNX Runtime's C API, called in a helper process."""

import struct
from collections.abc import Iterable
from pathlib import Path

from multiep.smoke.remote import RefusedError, Remote

# Places in the OrtApi table, which upstream only ever appends to. All of these are in API version 12.
_API_VERSION = 12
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
    "SessionOptionsAppendExecutionProvider_TensorRT_V2": 170,
    "CreateTensorRTProviderOptions": 171,
    "SessionOptionsAppendExecutionProvider_CUDA_V2": 204,
    "CreateCUDAProviderOptions": 205,
    "SessionOptionsAppendExecutionProvider": 216,
}


class Ort:
    def __init__(self, remote: Remote, core: Path) -> None:
        self.remote = remote
        self._library = remote.open(core)
        base = remote.call(remote.symbol(self._library, "OrtGetApiBase"))
        self.version = remote.text(remote.call(remote.pointer_at(base, 1)))
        self._table = remote.call(remote.pointer_at(base, 0), _API_VERSION)
        if not self._table:
            raise RefusedError(f"version {self.version} does not offer C API {_API_VERSION}")

    def call(self, name: str, *arguments: int | bytes) -> None:
        self._check(self._invoke(name, *arguments))

    def call_export(self, name: str, *arguments: int | bytes) -> None:
        self._check(self.remote.call(self.remote.symbol(self._library, name), *arguments))

    def make(self, name: str, *arguments: int | bytes) -> int:
        """Call a function whose last parameter receives a pointer or a size."""
        result = self.remote.put(bytes(8))
        self.call(name, *arguments, result)
        return self.remote.pointer_at(result)

    def release(self, kind: str, pointer: int) -> None:
        self._invoke(f"Release{kind}", pointer)

    def strings(self, texts: Iterable[str]) -> bytes:
        """An array of C strings."""
        return pointers(self.remote.put(text.encode()) for text in texts)

    def _invoke(self, name: str, *arguments: int | bytes) -> int:
        return self.remote.call(self.remote.pointer_at(self._table, SLOTS[name]), *arguments)

    def _check(self, status: int) -> None:
        if status:
            raise RefusedError(self.remote.text(self._invoke("GetErrorMessage", status)))


def pointers(values: Iterable[int]) -> bytes:
    return b"".join(struct.pack("<Q", value) for value in values)
