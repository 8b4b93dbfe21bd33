"""Keeps the archives of upstream's cmake/deps.txt, verified, where its CMake looks before it downloads."""

import hashlib
import re
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from multiep.acquire.cache import Cache
from multiep.util import console
from multiep.util.errors import ToolError
from multiep.util.files import atomic, remove
from multiep.util.locks import locked
from multiep.util.passwords import without_password

# Rows that a build uses only where a declaration asks for them. Any other, known or new, is taken.
_ON_REQUEST = re.compile(
    r"protoc_.*|microsoft_wil|directx_headers|cutlass|cudnn_frontend|kleidiai.*|coremltools|fp16|psimd"
    r"|cxxopts|dlpack|fxdiv|google(_benchmark|test|xnnpack)|mimalloc|onnx_tensorrt|pthreadpool|pybind11|tensorboard"
    r"|extensions|composable_kernel|dawn|duktape|neural_speed|vulkan_headers"
    r"|cpp_client_telemetry|curl|mbedtls"  # for telemetry, which is always turned off
)


class WrongArchiveError(ToolError):
    pass


def is_needed(name: str, requested: Collection[str]) -> bool:
    return name in requested or not _ON_REQUEST.fullmatch(name)


def fill(folder: Path, rows: Iterable[tuple[str, str, str]], cache: Cache) -> None:
    """Put the archive of each (name, address, SHA-1) into folder, and report all failures together."""
    wrong, absent = [], []
    for name, url, sha1 in rows:
        try:
            kept = fetch(url, sha1, cache)
        except WrongArchiveError as error:
            wrong.append(f"  - {name}: {error.message}")
        except ToolError as error:
            absent.append(f"  - {name}: {error.message}")
        else:
            _place(kept, folder / _relative(url), sha1)
    if wrong:
        fix = "Never just take the new hash. Find the same commit elsewhere, and name it in the pin's [overrides]."
        raise ToolError("\n".join(["Archives of upstream's cmake/deps.txt have changed:", *wrong]), fix)
    if absent and cache.offline:
        raise ToolError("\n".join(["The mirror lacks:", *absent]), "Run the same command once without --offline.")
    if absent:  # CMake may have a proxy of its own, or not need them
        console.warn("\n".join(["these are left for upstream's CMake to download:", *absent]))


def fetch(url: str, sha1: str, cache: Cache) -> Path:
    path = cache.root / "mirror" / _relative(without_password(url))  # messages name it
    with locked(path):
        if path.is_file() and _sha1_of(path) == sha1.lower():
            return path
        if cache.offline:
            raise ToolError(f"{url} is not in the cache.", f"Get it elsewhere and put it at {path}.")
        from multiep.acquire import http

        console.step(f"Downloading {url}")
        with atomic(path) as scratch:
            http.download(url, scratch)
            if (actual := _sha1_of(scratch)) != sha1.lower():
                raise WrongArchiveError(f"{url} has SHA-1 {actual}, and {sha1} was expected.")
    return path


def _relative(url: str) -> Path:
    parts = url.partition("://")[2].split("/")
    if any(part in ("", ".", "..") or "\\" in part for part in parts):
        raise ToolError(f"{url} cannot be a path in the mirror.")
    return Path(*(part.replace(":", "_") for part in parts))


def _place(kept: Path, copy: Path, sha1: str) -> None:
    if copy == kept or (copy.is_file() and _sha1_of(copy) == sha1.lower()):
        return
    with locked(copy):
        remove(copy)
        with atomic(copy) as scratch:
            shutil.copyfile(kept, scratch)


def _sha1_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.sha1(usedforsecurity=False)).hexdigest()
