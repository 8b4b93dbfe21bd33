"""The base of every command's result. A result's fields are the keys of its JSON, and its type gives the schema."""

import dataclasses
import os
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import FieldInfo

_Value = TypeVar("_Value")
UNLESS_EMPTY = "unless empty"
UnlessEmpty = Annotated[_Value, UNLESS_EMPTY]  # the type of a list whose key is left out when it has no items

if TYPE_CHECKING:
    Unprinted = Annotated[_Value, "unprinted"]
    printed_property = property
else:

    class printed_property(property):  # noqa: N801
        """A property that is a key of the JSON too. Its return type gives that key's schema."""

    class Unprinted:
        """`Unprinted[T]` is the type of a field that serves the text or a Python caller, and is no key of the JSON."""

        def __class_getitem__(cls, kind: object) -> type:
            return cls


class Printed(Struct, frozen=True):
    """One JSON object. Its keys are its fields and its `printed_property`s, less what is `Unprinted` or `UNSET`.

    A field may hold paths, mappings, sequences and other such objects. A dataclass is printed whole.
    The docstring of a subclass is its description in the schema.
    """

    def to_json(self) -> dict[str, Any]:
        values = {}
        for field in printed_fields(type(self)):
            value = getattr(self, field.name)
            if value is not UNSET and (value or UNLESS_EMPTY not in getattr(field.type, "__metadata__", ())):
                values[field.encode_name] = _plain(value)
        return values | {name: _plain(getattr(self, name)) for name in printed_properties(type(self))}


class Result(Printed, frozen=True, kw_only=True):
    """What a command returns. One that can fail a check has the key `ok`, which decides the exit code."""

    schema: Literal[1] = 1

    def to_json(self) -> dict[str, Any]:
        values = super().to_json()
        return {key: values[key] for key in ("schema", "ok") if key in values} | values  # those stand first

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


@cache
def printed_properties(kind: type[Printed]) -> tuple[str, ...]:
    members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    return tuple(name for name, member in members.items() if isinstance(member, printed_property))


def _plain(value: object) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Printed):
        return value.to_json()
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return _plain(msgspec.to_builtins(value, enc_hook=os.fspath))
