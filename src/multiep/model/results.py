"""The base of every command's result. A result's fields are the keys of its JSON, and its type gives the schema."""

import dataclasses
import os
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import FieldInfo

if TYPE_CHECKING:
    _Value = TypeVar("_Value")
    Unprinted = Annotated[_Value, "unprinted"]
else:

    class Unprinted:
        """`Unprinted[T]` is the type of a field that serves the text or a Python caller, and is no key of the JSON."""

        def __class_getitem__(cls, kind: object) -> type:
            return cls


class Printed(Struct, frozen=True):
    """One JSON object. Every field is always printed, unless it is `Unprinted` or its value is `UNSET`.

    A field may hold paths, mappings, sequences and other such objects. A dataclass is printed whole.
    The docstring of a subclass is its description in the schema.
    """

    def to_json(self) -> dict[str, Any]:
        values = ((field.encode_name, getattr(self, field.name)) for field in printed_fields(type(self)))
        return {key: _plain(value) for key, value in values if value is not UNSET}


class Result(Printed, frozen=True, kw_only=True):
    """What a command returns. One that can fail a check has the field `ok`, which decides the exit code."""

    schema: Literal[1] = 1

    def to_json(self) -> dict[str, Any]:
        return {"schema": self.schema} | super().to_json()  # it stands first

    def to_text(self) -> str:
        raise NotImplementedError


class ErrorMessage(Printed, frozen=True):
    message: str
    fix: str


class Failure(Result, frozen=True, kw_only=True):
    """What any command prints when it fails with an error."""

    ok: bool = False
    error: ErrorMessage


@cache
def printed_fields(kind: type[Printed]) -> tuple[FieldInfo, ...]:
    return tuple(field for field in msgspec.structs.fields(kind) if field.type is not Unprinted)


def _plain(value: object) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if hasattr(value, "to_json"):
        return value.to_json()
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return _plain(msgspec.to_builtins(value, enc_hook=os.fspath))
