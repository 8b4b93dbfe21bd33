"""Finds what differs between a core that was compiled for the CUDA provider and one that was not, in upstream's source.

python scripts/shared_conditionals.py TREE...

It follows the includes of the provider's files and of the core's, and prints each conditional on a macro of a provider
in the headers that both reach. Then it prints the operators whose CUDA kernels extend a class that has data members
under such a conditional. It exits 1 unless `eps/cuda.py` declares just those. Run it for a release that gains a pair.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from multiep.core import registry

_INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^">]+)', re.MULTILINE)
_DIRECTIVE = re.compile(r"\s*#\s*(if|elif|endif)")
_MACRO = re.compile(r"\b(?:USE|ENABLE)_\w+")
_CLASS = re.compile(r"^(?:class|struct) (\w+)[^;{]*?(?:: *public (?:\w+::)*(\w+)[^;{]*)?\{", re.MULTILINE)
_MEMBER = re.compile(r" {2}\w[^(]*\w(?: = .*|\{.*\})?;")  # by upstream's format, where a function's body lies deeper
_KERNEL = re.compile(r"ONNX_OPERATOR_KERNEL_EX\(\s*(\w+),\s*kMSDomain,[^;]*?(\w+)\);")
_PROVIDER = re.compile(r"/(providers|contrib_ops)/cuda/(?!plugin/)|/shared_library/")
_OTHER_PROVIDER = re.compile(r"/(providers|contrib_ops)/(?!(cpu|dml|shared|webgpu)/)[^/]+/")


@cache
def text_of(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace")


def reached_from(files: Iterable[Path], tree: Path) -> set[Path]:
    folders = [tree / "onnxruntime", tree / "include/onnxruntime", tree / "include/onnxruntime/core/session"]
    reached = set(waiting := list(files))
    while waiting:
        file = waiting.pop()
        for name in _INCLUDE.findall(text_of(file)):
            header = next((path for folder in (file.parent, *folders) if (path := folder / name).is_file()), None)
            if header and (header := header.resolve()) not in reached:
                reached.add(header)
                waiting.append(header)
    return reached


def conditional_lines(header: Path, macros: set[str]) -> Iterator[tuple[str, str, str]]:
    """Yield each line that depends on one of the macros, with its directive and the last class that began above it."""
    open_directives: list[str] = []
    inside = ""
    for line in text_of(header).splitlines():
        if directive := _DIRECTIVE.match(line):
            closed = "" if directive[1] == "if" else open_directives.pop()
            open_directives += [f"{closed} {line}".strip()] * (directive[1] != "endif")
        elif start := _CLASS.match(line):
            inside = start[1]
        elif cause := next((each for each in open_directives if macros & set(_MACRO.findall(each))), None):
            yield cause, inside, line


def shaped_operators(tree: Path) -> set[str]:
    tree = tree.resolve()
    sources = {
        file: f"/{file.relative_to(tree).as_posix()}"
        for folder in ("core", "contrib_ops")
        for file in (tree / "onnxruntime" / folder).rglob("*.c[cu]")
    }
    provider = reached_from((file for file, name in sources.items() if _PROVIDER.search(name)), tree)
    core = reached_from((file for file, name in sources.items() if not _OTHER_PROVIDER.search(name)), tree)
    flags = re.findall(r"ORT_PROVIDER_FLAGS +-D(\w+)", text_of(tree / "cmake/CMakeLists.txt"))
    macros, classes = {*flags, "ENABLE_CUDA_NHWC_OPS"}, set()
    for header in sorted(provider & core):
        lines = list(conditional_lines(header, macros))
        for cause in dict.fromkeys(cause for cause, _, _ in lines):
            print(f"  {header.relative_to(tree)}: {cause}")
        classes |= {inside for _, inside, line in lines if _MEMBER.fullmatch(line.partition("  //")[0])}
    print(f"  Classes with conditional data members: {', '.join(sorted(classes))}")
    bases = [pair for file in provider for pair in _CLASS.findall(text_of(file))]
    while derived := {name for name, base in bases if base in classes} - classes:
        classes |= derived
    kernels = (pair for file in provider - core for pair in _KERNEL.findall(text_of(file)))
    return {f"com.microsoft:{operator}" for operator, kernel in kernels if kernel in classes}


def main(trees: list[str]) -> int:
    interface, code = registry.providers()["cuda"].interface, 0 if trees else 2
    assert interface
    for tree in trees:
        print(tree)
        found = shaped_operators(Path(tree))
        print(f"  Operators: {', '.join(sorted(found))}")
        if found != set(interface.shaped_operators):
            print(f"  eps/cuda.py has: {', '.join(interface.shaped_operators)}")
            code = 1
    return code


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
