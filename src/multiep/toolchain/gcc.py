"""Tells which GCC or Clang a host has."""

import re
import subprocess

from multiep.util.process import find_program, output_of


def identify(program: str) -> tuple[str, int] | None:
    """Return a compiler's family and major version, from the macros that it defines."""
    try:
        macros = output_of([program, "-dM", "-E", "-x", "c++", "/dev/null"], timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    for family, macro in (("clang", "__clang_major__"), ("gcc", "__GNUC__")):
        if match := re.search(rf"#define {macro} (\d+)", macros):
            return family, int(match[1])
    return None


def versioned_gccs() -> tuple[int, ...]:
    return tuple(major for major in range(9, 20) if find_program(f"g++-{major}"))
