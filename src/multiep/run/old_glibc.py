"""Runs a core under the loader and the C library of the sysroot that it was built for."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from multiep.core import console, registry
from multiep.core.declarations import Platform
from multiep.core.errors import CheckError, ToolError
from multiep.core.host import Host
from multiep.core.locks import scratch_folder
from multiep.core.process import find_program, output_of
from multiep.core.target import CPU
from multiep.run.core import found_core
from multiep.run.remote import Runner
from multiep.run.runners import HELPER_SOURCE
from multiep.run.smoke import DEFAULT_TIMEOUT, attempt_provider


def run_under_sysroot(library: Path, platform: Platform, host: Host, *, root: Path, compiler: str) -> None:
    """Raise CheckError unless the built-in model runs on the CPU there. Other EPs need the host's own drivers."""
    emulators = platform.emulator.programs if platform.emulator else ()
    emulator = [] if platform.name == host.platform else [*filter(None, map(find_program, emulators))][:1]
    if platform.name != host.platform and not emulator:
        console.step(f"note: the core was not run under the sysroot's glibc, as this host cannot run {platform.name}.")
        return
    with scratch_folder() as scratch, found_core(library, host, (), DEFAULT_TIMEOUT) as core:
        helper = str(scratch / "helper")
        try:
            # The loader of 2.17, when it is started by name, does not set a position-independent program up right.
            flags = (f"--sysroot={root}", "-no-pie", "-pthread", "-ldl")
            output_of([compiler, "-o", helper, str(HELPER_SOURCE), *flags], timeout=300)
            cxx = Path(output_of([compiler, "-print-file-name=libstdc++.so.6"]).strip()).resolve().parent
        except (OSError, subprocess.SubprocessError) as error:
            raise ToolError(f"{compiler} cannot compile a program for {root}.", "Or give --skip-smoke.") from error
        command = (*emulator, *loader_command(root, [cxx]), helper)
        runner = Runner("sysroot", command, {**os.environ, "LD_BIND_NOW": "1"})
        attempt = attempt_provider(replace(core, given_runner=runner), registry.providers()[CPU])
    if attempt.failure:
        raise CheckError(
            f"The core does not run under the sysroot's own glibc, so nothing was packaged: {attempt.failure}",
            "Check that your flags or defines link nothing of the host's. To package it anyway, give --skip-smoke.",
        )
    console.step("The core runs a model under the sysroot's own glibc")


def loader_command(root: Path, more_folders: Sequence[Path]) -> list[str]:
    """Return the words that start a program with a sysroot's libraries in place of the host's."""
    loader = next(root.glob("lib*/ld-linux*.so.*"), None)
    if loader is None:
        raise ToolError(f"The sysroot {root} has no loader.", "Name a whole one, or give --sdk sysroot=fetch.")
    folders = (loader.resolve().parent, *sorted(root.glob("usr/lib*")), *more_folders)
    return [str(loader), "--inhibit-cache", "--library-path", ":".join(map(str, folders))]
