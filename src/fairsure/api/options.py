"""Keywords, as people write them in Python, in the one form that the commands have."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from fairsure.auditing.settings import Audit
from fairsure.common.errors import FairsureError, unknown
from fairsure.data.bands import bands_of
from fairsure.decision.goals import FLAGS, per_class

SINGULAR = {"cost": "costs", "coverage": "coverages", "plugin": "plugins"}
NUMBERS = ("target_risk", "max_gap", "review_budget", "confidence", "cut", "threshold")
LISTS = ("group", "by", "identities", "classes", "columns", "missing")
NAMES = (
    "label",
    "probability",
    "positive",
    "prediction",
    "confidence_column",
    "model",
    "text",
    "unit",
    "time",
    "incumbent",
    "model_column",
    "output",
)


def audit_of(files: list[Path], keywords: dict[str, Any]) -> Audit:
    given = {SINGULAR.get(key, key): value for key, value in keywords.items() if value is not None}
    valid = [field.name for field in fields(Audit)[1:]]
    for key, value in given.items():
        if key not in valid:
            raise FairsureError(unknown("keyword", key, valid))
        if key in LISTS:
            if key == "classes" and isinstance(value, Mapping):
                value = [f"{name}={word}" for name, word in value.items()]
            splits = isinstance(value, str) and key not in ("group", "by")
            names = value.split(",") if splits else _listed(value)
            given[key] = [str(name).strip() for name in names if name != ""]
        elif key == "bands":
            given[key] = bands_of(value)
        elif key in NAMES:
            given[key] = str(value)
        elif key in NUMBERS:
            given[key] = float(value)
        elif key in FLAGS:
            given[key] = per_class(value, key)
    given["plugins"] = [Path(path) for path in _listed(given.get("plugins", []))]
    given["coverages"] = tuple(_listed(given.get("coverages", Audit.coverages)))
    return Audit(files, **given)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
