"""Words the mistakes in a user's config as errors that name the key and suggest a valid one.

The config is checked by pydantic models. Its section "setups" has the settings for each pair of a
data set and a classifier, by name, and a config with no such section gets one called "main".
`unknown_name_message` says that a name is unknown, suggests the nearest valid one, and lists the
valid ones.
"""

import typing
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, ValidationError

from fairsure.common.errors import FairsureError, unknown_name_message


def refuse_unknown_names(noun: str, names: Iterable[str], valid_names: Iterable[str]) -> None:
    """Raise an error for the first name that is not valid.

    `noun` tells the user what the names are, such as "key" or "method".
    """
    for name in names:
        if name not in valid_names:
            raise FairsureError(unknown_name_message(noun, str(name), valid_names))


def explain_validation_error(error: ValidationError, model: Any, prefix: str = "") -> str:
    """Describe each problem that pydantic found in one line, which starts with the key's path.

    `model` is the class that was being validated, and `prefix` is put before every dotted path.
    """
    lines = []
    for problem in error.errors():
        # pydantic adds "[key]" to the location where a dictionary's key, not its value, is wrong.
        location = [str(step) for step in problem["loc"] if step != "[key]"]
        # Settings that the user typed at the top level have been moved under "setups.main".
        path = prefix + ".".join(location).removeprefix("setups.main").lstrip(".")
        if problem["type"] == "extra_forbidden":
            *parent_keys, unknown_key = location
            valid_keys = _valid_keys_at(model, parent_keys)
            lines.append(f"{path}: {unknown_name_message('key', unknown_key, valid_keys)}")
        elif problem["type"] in ("value_error", "missing"):
            lines.append(f"{path or 'config'}: {problem['msg'].removeprefix('Value error, ')}.")
        else:
            lines.append(f"{path}: {problem['msg']}, but is {problem['input']!r}.")
    return "\n".join(lines)


def _valid_keys_at(model: Any, parent_keys: list[str]) -> list[str]:
    """Return the field names of the nested pydantic model that these keys lead to from `model`."""
    section_type = model
    for key in parent_keys:
        if isinstance(section_type, type) and issubclass(section_type, BaseModel):
            section_type = section_type.model_fields[key].annotation
        else:  # it is a dict[K, V], in which every key leads to V
            section_type = typing.get_args(section_type)[1]
    return list(section_type.model_fields)
