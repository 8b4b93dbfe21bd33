"""Rewrites the audit's list of Windows' own DLLs. It needs Debian's mingw-w64-x86-64-dev and libwine.

A DLL counts if MinGW has an import library for it and Wine a stand-in, unless it comes with a redistributable.
"""

import re
from pathlib import Path

MINGW, WINE = Path("/usr/x86_64-w64-mingw32/lib"), Path("/usr/lib/x86_64-linux-gnu/wine/x86_64-windows")
LIST = Path(__file__).parents[1] / "src/multiep/audit/windows-dlls.txt"
NOT_IN_WINDOWS = re.compile(
    r"d3dx.*|d3dcompiler_(3.|4[0-6])|d3drm|x3daudio.*|xapofx.*|xaudio2_[0-7]|xinput1_[1-3]|msvc[imopr]+\d.*|vc[a-z]+\d.*"
    r"|mfc.*|atl\d+|opencl|vulkan-1|openal32|directml|zlib1|msdasql|cards|inkobj|gpkcsp|fusion"
)


def main() -> None:
    importable = {path.stem.removeprefix("lib").lower() for path in MINGW.glob("lib*.a")}
    files = (path for path in WINE.iterdir() if path.suffix in (".dll", ".drv", ".cpl"))
    names = sorted(path.name for path in files if path.stem in importable and not NOT_IN_WINDOWS.fullmatch(path.stem))
    LIST.write_text("".join(f"{name}\n" for name in names), encoding="ascii")


if __name__ == "__main__":
    main()
