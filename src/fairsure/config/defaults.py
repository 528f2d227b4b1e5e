"""A study keeps the defaults that it began with, so that a new default retrains nothing."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from fairsure.config.schema import FINE_TUNING, FINE_TUNING_GRID, MLP_GRID, Data, Setup
from fairsure.debiasing.base import Method
from fairsure.migration import format1
from fairsure.records import to_json
from fairsure.storage import FORMAT_VERSION, Json, read_record, write_json
from fairsure.uncertainty.base import Score

ORIGIN = ".fairsure/study.json"
TUNED = "fine_tuning."  # starts the path of a default that holds only where the encoder is trained
# Each setting that format 1 lacked, with the value that does what was done before it existed.
ADDED: Json = {
    "data.by": [],
    "data.identities": [],
    "data.min_group": 0,
    "data.columns": [],
    "data.cut": None,
    "data.skew": "mild",
    "model.as_declared": False,
    "model.prompt": None,
    "training.min_steps": 0,
    "training.min_skill": 0.0,
    "coverages": [0.8],  # it adds results, and changes none
    "baseline": False,
    "max_miss": None,
    "review_budget": None,
    "method_options.joint.dial": None,
}


@dataclass(frozen=True)
class Origin:
    """How a study began."""

    format: int
    defaults: Json  # by path, as in "training.patience"

    def save(self, folder: Path) -> None:
        write_json(folder / ORIGIN, to_json(self))


def has_begun(folder: Path) -> bool:
    return (folder / ORIGIN).exists() or format1.began(folder)


def origin_of(folder: Path) -> Origin:
    if not has_begun(folder):
        return Origin(FORMAT_VERSION, present_defaults())
    saved = read_record(folder / ORIGIN, Origin) if (folder / ORIGIN).exists() else Origin(1, {})
    return Origin(saved.format, first_defaults() | saved.defaults)


def first_defaults() -> Json:
    return present_defaults() | ADDED | format1.DEFAULTS


@cache
def present_defaults() -> Json:
    """Every default of a setup, and of our methods and scores, by path."""
    methods, scores = (
        {name: kind for name, kind in base.known().items() if kind.plugin_file() is None}
        for base in (Method, Score)
    )
    grids = {name: grid for name in methods if (grid := Method.named(name).grid)}
    nested = Setup.model_construct(data=Data.model_construct()).model_dump(mode="json") | {
        "method_options": {name: vars(kind()) for name, kind in methods.items()},
        "score_options": {name: vars(kind()) for name, kind in scores.items()},
        "grid": {"methods": grids},
        "fine_tuning": {"training": FINE_TUNING},
    }
    whole_grids = {"grid.training": MLP_GRID, f"{TUNED}grid.training": FINE_TUNING_GRID}
    return to_json(dict(_by_path(nested)) | whole_grids)


def _by_path(nested: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        if isinstance(value, dict):
            yield from _by_path(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def keep_defaults(setup: Json, began_with: Json) -> list[str]:
    """Write into a setup's settings the defaults that have changed since, and say which."""
    given = dict(_by_path(setup))
    then, now = (_that_apply(defaults, given) for defaults in (began_with, present_defaults()))
    kept = []
    for path in now:
        if then[path] == now[path] or any(_overlap(path, other) for other in given):
            continue
        *sections, key = path.split(".")
        section = setup
        for name in sections:
            section = section.setdefault(name, {})
        section[key] = then[path]
        kept.append(
            f"This study keeps {path}: {json.dumps(then[path])}, the default that it began with. "
            f"New studies get {json.dumps(now[path])}; set the key to change it."
        )
    return kept


def _that_apply(defaults: Json, given: Json) -> Json:
    usual = {path: value for path, value in defaults.items() if not path.startswith(TUNED)}
    if given.get("data.features") or given.get("data.source") == "deepmoji":
        return {path: value for path, value in usual.items() if not path.startswith("model.")}
    if not given.get("model.fine_tune", usual["model.fine_tune"]):
        return usual
    return usual | {p.removeprefix(TUNED): v for p, v in defaults.items() if p.startswith(TUNED)}


def _overlap(path: str, other: str) -> bool:
    return f"{path}.".startswith(f"{other}.") or other.startswith(f"{path}.")
