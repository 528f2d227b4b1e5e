"""Keywords, as people write them in Python, in the one form that the commands have."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from fairsure.auditing.settings import Audit
from fairsure.common.errors import FairsureError, unknown
from fairsure.data.bands import bands_of
from fairsure.decision.goals import Goal, Goals

SINGULAR = {"cost": "costs", "coverage": "coverages", "plugin": "plugins"}


def audit_of(files: list[Path], keywords: dict[str, Any]) -> Audit:
    given = {SINGULAR.get(key, key): value for key, value in keywords.items() if value is not None}
    types = {
        field.name: field.type for field in fields(Audit) if field.name not in ("files", "goals")
    }
    valid = [*types, *Goal.known(), "costs", "confidence"]
    for key, value in given.items():
        if key not in valid:
            raise FairsureError(unknown("keyword", key, valid))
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
    given["coverages"] = tuple(_listed(given.get("coverages", Audit.coverages)))
    return Audit(
        files, goals=Goals.of(**given), **{key: given[key] for key in given if key in types}
    )


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
