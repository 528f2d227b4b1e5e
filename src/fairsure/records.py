"""Dataclasses to JSON values and back. Jobs use this, since they must run without pydantic.

A class whose JSON is not simply its fields defines the methods `as_json` and `from_json`.
Pickled decisions name this module, so it cannot move.
"""

from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

Record = TypeVar("Record")
_hints = cache(get_type_hints)


def to_json(value: Any, for_key: bool = False) -> Any:
    """Fields at their default are left out, so that a field added later changes no old record.

    `for_key` also leaves out those marked `compare=False`, which cannot change a result.
    """
    if is_dataclass(value):
        return value.as_json() if hasattr(value, "as_json") else fields_to_json(value, for_key)
    if isinstance(value, dict):
        return {key: to_json(item, for_key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item, for_key) for item in value]
    return value


def fields_to_json(record: Any, for_key: bool = False) -> dict[str, Any]:
    return {
        field.name: to_json(getattr(record, field.name), for_key)
        for field in fields(record)
        if getattr(record, field.name) != _default(field) and (field.compare or not for_key)
    }


def _default(field: Field) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


def fields_from_json(kind: Any, saved: dict[str, Any], **given: Any) -> Any:
    """Build a record from the `given` fields and the saved ones. Other keys are ignored."""
    names = (field.name for field in fields(kind) if field.name not in given)
    read = {name: from_json(_hints(kind)[name], saved[name]) for name in names if name in saved}
    return kind(**read, **given)


def from_json(kind: type[Record], saved: Any) -> Record:
    """Build a value of this type from its JSON form."""
    return _read(kind, saved)


def _read(kind: Any, saved: Any) -> Any:
    container, parts = get_origin(kind), get_args(kind)
    if saved is None:
        return None
    if container is UnionType:
        return _read(next(part for part in parts if part is not NoneType), saved)
    if container in (list, tuple):
        return container(_read(parts[0], item) for item in saved)
    if container is dict:
        return {key: _read(parts[1], item) for key, item in saved.items()}
    if hasattr(kind, "from_json"):
        return kind.from_json(saved)
    if isinstance(kind, type) and is_dataclass(kind):
        return fields_from_json(kind, saved)
    return saved
