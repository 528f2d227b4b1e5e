"""Keywords, as people write them in Python, in the one form that the commands have."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from fairsure.auditing.settings import AuditSettings
from fairsure.common.errors import FairsureError, unknown_name_message
from fairsure.common.options import PLURAL_KEYWORDS
from fairsure.data.bands import bands_of
from fairsure.decision.goals import Goal, Goals


def audit_settings_from(files: list[Path], keywords: dict[str, Any]) -> AuditSettings:
    given = {
        PLURAL_KEYWORDS.get(key, key): value for key, value in keywords.items() if value is not None
    }
    types = {
        field.name: field.type
        for field in fields(AuditSettings)
        if field.name not in ("files", "goals")
    }
    valid = [*types, *Goal.known(), "costs", "confidence"]
    for key, value in given.items():
        if key not in valid:
            raise FairsureError(unknown_name_message("keyword", key, valid))
        if types.get(key) in (list[str], list[str] | None):
            if key == "classes" and isinstance(value, Mapping):
                value = [f"{name}={word}" for name, word in value.items()]
            splits = isinstance(value, str) and key not in ("group", "by")
            names = value.split(",") if splits else _listed(value)
            given[key] = [str(name).strip() for name in names if name != ""]
        elif key == "bands":
            given[key] = bands_of(value)
        elif types.get(key) in (str, str | None):
            given[key] = str(value)
        elif types.get(key) == float | None:
            given[key] = float(value)
    given["plugins"] = [Path(path) for path in _listed(given.get("plugins", []))]
    given["coverages"] = tuple(_listed(given.get("coverages", AuditSettings.coverages)))
    return AuditSettings(
        files, goals=Goals.of(**given), **{key: given[key] for key in given if key in types}
    )


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
