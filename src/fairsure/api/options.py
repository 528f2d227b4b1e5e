"""This module turns the keywords of an audit, as people write them in Python, into its settings.

An *audit* is the analysis of an existing model's predictions. Its command and `fairsure.audit` both
come here, so that they end up with the same `AuditSettings`. A *goal*, such as `max_miss`, is a
limit that the user wants guaranteed, on wrong decisions or on the rows sent to a person for
*review*. `Goal.known()` has all types of goal by name, and `Goals.of` builds the user's from
keywords. It also takes `costs`, the cost of an error in each class, and the `confidence` of the
guarantee.
"""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from fairsure.auditing.settings import AuditSettings
from fairsure.common.errors import FairsureError, unknown_name_message
from fairsure.common.options import PLURAL_KEYWORDS
from fairsure.data.bands import bands_of
from fairsure.data.outcomes import outcomes_of
from fairsure.decision.goals import Goal, Goals


def audit_settings_from(files: list[Path], keywords: dict[str, Any]) -> AuditSettings:
    """Build the settings of an audit of these files. An unknown keyword is an error.

    Its message (`unknown_name_message`) suggests the nearest valid one. A keyword whose value is
    None keeps its default. Where a keyword is a plural, such as `costs`, the singular that the
    command line uses is accepted too. PLURAL_KEYWORDS maps that to the plural.
    """
    values = {
        PLURAL_KEYWORDS.get(name, name): value
        for name, value in keywords.items()
        if value is not None
    }
    field_types = {
        field.name: field.type
        for field in fields(AuditSettings)
        if field.name not in ("files", "goals")
    }
    valid_names = [*field_types, *Goal.known(), "costs", "confidence"]
    for name, value in values.items():
        if name not in valid_names:
            raise FairsureError(unknown_name_message("keyword", name, valid_names))
        values[name] = _convert_value(name, value, field_types.get(name))
    # The plug-ins are Python files with custom uncertainty scores.
    values["plugins"] = [Path(path) for path in _as_list(values.get("plugins", []))]
    # The coverages are the fractions of rows left unreviewed at which results are reported.
    values["coverages"] = tuple(_as_list(values.get("coverages", AuditSettings.coverages)))
    field_values = {name: value for name, value in values.items() if name in field_types}
    # `Goals.of` ignores the keywords that are not its own.
    return AuditSettings(files, goals=Goals.of(**values), **field_values)


def _convert_value(name: str, value: Any, field_type: Any) -> Any:
    """Convert a keyword's value to the type of its field in `AuditSettings`, where that is needed.

    `field_type` is None for a keyword that has no field, and its value is returned as it is.
    """
    if field_type in (list[str], list[str] | None):
        return _parse_names(name, value)
    if name == "bands":  # the edges at which to cut numeric columns, such as age, into groups
        # This turns texts such as "age=35,50", or a mapping by column, into each column's edges.
        return bands_of(value)
    if name == "outcomes":
        return outcomes_of(value)
    if field_type in (str, str | None):
        return str(value)
    if field_type == (float | None):
        return float(value)
    return value


def _parse_names(keyword: str, value: Any) -> list[str]:
    """Read the value of a keyword that takes a list of names, and drop any empty ones.

    A single text is split at its commas, except for the keywords `group` and `by`, where it is the
    name of one column. Both name columns of demographic groups: those in `group` are combined, and
    those in `by` are analysed one by one. `classes` may also be a mapping from each class to the
    word that a prompted language model answers with, which becomes a list of texts such as
    "toxic=Yes". `reference` is likewise one group's name, or a mapping from attributes to groups.
    """
    if keyword in ("classes", "reference") and isinstance(value, Mapping):
        names = [f"{key}={item}" for key, item in value.items()]
    elif isinstance(value, str) and keyword not in ("group", "by", "reference"):
        names = value.split(",")
    else:
        names = _as_list(value)
    return [str(name).strip() for name in names if name != ""]


def _as_list(value: Any) -> list[Any]:
    """Return the items of a collection as a list. A text or a single value becomes the one item."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
