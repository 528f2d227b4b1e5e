"""This module converts dataclass instances, called *records*, to JSON values and back.

The jobs of the Snakemake workflow use it in place of pydantic, which they must be able to run
without. A class whose JSON form is not simply its fields defines the methods `as_json` and
`from_json`.

Users' pickled estimators refer to `from_json` by this module's name, so it cannot move.
"""

from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

Record = TypeVar("Record")
_cached_type_hints = cache(get_type_hints)


def to_json(value: Any, for_key: bool = False) -> Any:
    """Convert a value, with any records inside it, to plain dicts and lists.

    Fields that are at their default are left out, so that adding a field to a class does not change
    the JSON of existing records. Set `for_key` if the JSON will be hashed into a cache key. That
    also leaves out the fields declared with `compare=False`, which by this project's convention are
    settings that cannot change a job's result.
    """
    if is_dataclass(value):
        return value.as_json() if hasattr(value, "as_json") else fields_to_json(value, for_key)
    if isinstance(value, dict):
        return {key: to_json(item, for_key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item, for_key) for item in value]
    return value


def fields_to_json(record: Any, for_key: bool = False) -> dict[str, Any]:
    """Convert a record field by field, as `to_json` describes, without calling its `as_json`."""
    return {
        field.name: to_json(getattr(record, field.name), for_key)
        for field in fields(record)
        if getattr(record, field.name) != _default_value(field) and (field.compare or not for_key)
    }


def _default_value(field: Field) -> Any:
    """Return a dataclass field's default, or `MISSING` if it has none."""
    return field.default if field.default_factory is MISSING else field.default_factory()


def fields_from_json(record_type: Any, saved: dict[str, Any], **ready_fields: Any) -> Any:
    """Build a record field by field from its JSON form, without calling its `from_json`.

    `saved` is that JSON form. `ready_fields` are field values that are already parsed, and are used
    as they are, in place of any saved values. A field that is in neither gets its default, and a
    key of `saved` that is not a field is ignored.
    """
    parsed_fields = {
        field.name: from_json(_cached_type_hints(record_type)[field.name], saved[field.name])
        for field in fields(record_type)
        if field.name in saved and field.name not in ready_fields
    }
    return record_type(**parsed_fields, **ready_fields)


def from_json(record_type: type[Record], saved: Any) -> Record:
    """Build a value of this type from its JSON form, which reverses `to_json`."""
    return _parse_value(record_type, saved)


def _parse_value(annotation: Any, saved: Any) -> Any:
    """Convert a JSON value to the type that an annotation such as `list[int] | None` describes.

    A union is read as its first type other than None, and all items of a tuple as its first type.
    """
    if saved is None:
        return None
    container = get_origin(annotation)
    type_args = get_args(annotation)
    if container is UnionType:
        return _parse_value(next(arg for arg in type_args if arg is not NoneType), saved)
    if container in (list, tuple):
        return container(_parse_value(type_args[0], item) for item in saved)
    if container is dict:
        return {key: _parse_value(type_args[1], item) for key, item in saved.items()}
    if hasattr(annotation, "from_json"):
        return annotation.from_json(saved)
    if isinstance(annotation, type) and is_dataclass(annotation):
        return fields_from_json(annotation, saved)
    return saved
