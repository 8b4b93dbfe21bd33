"""The process that holds ONNX Runtime on this host. It runs as a script, with the standard library alone.

It knows nothing of ONNX Runtime: it serves one request a line, with numbers and bytes in hexadecimal.

    open PATH           load a library              put BYTES          copy them into memory
    symbol LIBRARY NAME find an export              get ADDRESS SIZE   read memory
    call ADDRESS A B .. call with up to 8 integers  text ADDRESS       read a string
    time ADDRESS A B .. the same, and nanoseconds   set ADDRESS BYTES  write memory

An answer is a line `@multiep ok BYTES` or `@multiep no REASON`. All else that it writes is the libraries' log.
"""

import ctypes
import os
import sys
import time

_ALTERED_SEARCH_PATH = 8  # Windows then looks for its imports beside it, as for ORT's providers
_MOST_ARGUMENTS = 8
_libraries: list[ctypes.CDLL] = []
_buffers: list[object] = []


def serve(request: str, first: str = "", *rest: str) -> int | bytes:
    if request == "open":
        _libraries.append(ctypes.CDLL(os.fsdecode(bytes.fromhex(first)), winmode=_ALTERED_SEARCH_PATH))
        return len(_libraries) - 1
    if request == "put":
        buffer = ctypes.create_string_buffer(bytes.fromhex(first) + b"\0" * 17)  # large enough to be well aligned
        _buffers.append(buffer)
        return ctypes.addressof(buffer)
    address = int(first, 16)
    if request == "symbol":
        return ctypes.cast(_libraries[address][bytes.fromhex(rest[0]).decode()], ctypes.c_void_p).value or 0
    if request in ("get", "text"):
        return ctypes.string_at(address, int(rest[0], 16) if rest else -1)
    if request == "set":
        return ctypes.memmove(address, bytes.fromhex(rest[0]), len(rest[0]) // 2)
    function = ctypes.CFUNCTYPE(ctypes.c_size_t, *[ctypes.c_size_t] * _MOST_ARGUMENTS)(address)
    arguments = [*(int(word, 16) for word in rest), *[0] * (_MOST_ARGUMENTS - len(rest))]
    start = time.perf_counter_ns()
    result = int(function(*arguments))
    elapsed = time.perf_counter_ns() - start
    return result.to_bytes(8, "little") + elapsed.to_bytes(8, "little") if request == "time" else result


def main() -> None:
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetErrorMode(0x8003)  # a crash must end the process, not open a dialog
    for line in sys.stdin:
        try:
            result = serve(*line.split())
            status, data = "ok", result.to_bytes(8, "little") if isinstance(result, int) else result
        except (OSError, AttributeError) as error:
            status, data = "no", str(error).encode("utf-8", "replace")
        os.write(1, f"\n@multiep {status} {data.hex()}\n".encode())


if __name__ == "__main__":
    main()
