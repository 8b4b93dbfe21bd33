"""Chooses which C++ files of a tree are compiled together. CMake runs it, so it needs the standard library only."""

FOLDER = "multiep-batches"  # below CMake's build folder


def ending_of(source: str) -> str:
    """Return the end of a path, by which a file is known in every copy of a tree."""
    return "/".join(source.replace("\\", "/").split("/")[-3:])
