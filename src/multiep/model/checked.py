"""Checks a user's declaration against the types of its fields, and makes its functions fail with its file's name."""

import dataclasses
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache, wraps
from typing import Annotated, Any, get_args, get_type_hints

import msgspec

from multiep.model.declarations import REGEX
from multiep.util.errors import UsageError

_FIX = "Correct that file, or remove it. docs/reference/declarations.md has the fields. --debug shows a traceback."


def broken(file: str, cause: str) -> UsageError:
    return UsageError(f"The declaration in {file} is broken: {cause}", _FIX)


@contextmanager
def blaming(file: str, doing: str, passing: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Turn any failure of a user's code into an error that names its file and line."""
    try:
        with redirect_stdout(sys.stderr):  # the code may print, and standard output may be JSON
            yield
    except passing:
        raise
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        place = f" at line {lines[-1]}" if lines else ""
        raise broken(file, f"{doing} raised {type(error).__name__}{place}: {error}") from error


def checked(value: Any, expected: Any, file: str, name: str) -> Any:
    """Return the value with lists turned into tuples and with guarded functions. name is its place, for messages."""
    if dataclasses.is_dataclass(expected) and isinstance(expected, type) and not isinstance(value, expected):
        raise broken(file, f"{name} must be of the type {expected.__name__}, and is {type(value).__name__}.")
    try:
        value = msgspec.convert(value, expected)
    except msgspec.ValidationError as error:
        raise broken(file, f"{name} has the wrong type. {error}.") from error
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        types = _field_types(type(value))
        fields = {key: checked(getattr(value, key), kind, file, f"{name}.{key}") for key, kind in types.items()}
        return dataclasses.replace(value, **fields)
    if isinstance(value, tuple) and get_args(expected)[1:] == (...,):
        return tuple(checked(item, get_args(expected)[0], file, f"{name}[{n}]") for n, item in enumerate(value))
    if isinstance(value, dict):
        return {key: checked(item, get_args(expected)[1], file, f"{name}[{key!r}]") for key, item in value.items()}
    if isinstance(value, str) and Annotated[str, REGEX] in (expected, *get_args(expected)):
        try:
            re.compile(value)
        except re.error as error:
            raise broken(file, f"{name} is not a regular expression: {error}.") from error
    return _guarded(value, get_args(expected)[-1], file, name) if callable(value) else value


@cache
def _field_types(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


def _guarded(function: Callable[..., Any], returns: Any, file: str, name: str) -> Callable[..., Any]:
    @wraps(function)
    def call(*arguments: Any) -> Any:
        with blaming(file, name, passing=(UsageError,)):  # with that error a declaration refuses a build on purpose
            result = function(*arguments)
        return checked(result, returns, file, f"{name}()")

    return call
