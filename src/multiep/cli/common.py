"""What the commands share."""

import argparse
from typing import Any, Protocol


class Result(Protocol):
    def to_json(self) -> dict[str, Any]: ...

    def to_text(self) -> str: ...


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name or name.startswith("-"):
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form NAME=VALUE")
    return name, value


def offline_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument("--offline", action="store_true", help="use only what is in the cache")
