"""Loads made-up EPs, the manual's among them, and compiles stand-in libraries for them."""

import re
import sys
from pathlib import Path

from helpers import ROOT, RUNPATH, compile_library, write_files

MANUAL = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
ACME, ACME_RTX = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
(ENTRY_POINT,) = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
CORE = 'const char *release = "1.26.0"; void OrtGetApiBase() {} void OrtSessionOptionsAppendExecutionProvider_CPU() {}'


def forget_declarations():
    """multiep reads the declarations once in a process, and caches what follows from them."""
    for name, module in list(sys.modules.items()):
        for value in vars(module).values() if name.startswith("multiep.") else ():
            if hasattr(value, "cache_clear") and name != "multiep.core.console":  # an audit hook cannot be removed
                value.cache_clear()


def declaration(fields):
    """The text of an EP file. The fields are keyword arguments, which replace those of a minimal EP."""
    minimal = 'dict(name="zed", title="Zed", contribute=lambda context: Contribution())'
    return f"from multiep.declare import *\n\nEP = ExecutionProvider(**{minimal} | dict({fields}))\n"


def core_folder(code=""):
    compile_library(Path("lib/libonnxruntime.so.1"), code=CORE + code)
    return write_files("lib", {"LICENSE": "MIT License, Microsoft", "ThirdPartyNotices.txt": "Notices of Microsoft"})


def acme_folder():
    """What a build of the manual's EP leaves, with Acme's own library beside it."""
    folder = core_folder("void OrtSessionOptionsAppendExecutionProvider_Acme() {}")
    runtime = compile_library(folder / "libacmert.so.2")
    compile_library(folder / "libonnxruntime_providers_shared.so", code="void Provider_SetHost() {}")
    provider = 'const char *release = "1.26.0"; void GetProvider() {}'
    compile_library(folder / "libonnxruntime_providers_acme.so", runtime, f"{RUNPATH}$ORIGIN", code=provider)
    return folder
