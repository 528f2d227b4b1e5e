"""A study keeps the defaults that it began with, so that a new default retrains nothing."""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from fairsure.debiasing.base import Method
from fairsure.learners.base import Learner
from fairsure.records import to_json
from fairsure.store.files import Json
from fairsure.store.migrations import holds_a_study, stored_origin
from fairsure.store.origin import Origin
from fairsure.study.config.built_in import built_in
from fairsure.study.config.schema import FINE_TUNING, FINE_TUNING_GRID, MLP_GRID, DataConfig, Setup
from fairsure.uncertainty.base import Score

TUNED = "fine_tuning."  # starts the path of a default that holds only where the encoder is trained


def origin_of(folder: Path, plugins: Iterable[Path] = ()) -> Origin:
    if holds_a_study(folder):
        return stored_origin(folder, plugins)
    return Origin(present_defaults(), list(built_in()))


@cache
def present_defaults() -> Json:
    """Every default of a setup, and of our methods, scores and learners, by path."""
    methods, scores, learners = (
        {name: kind for name, kind in base.known().items() if kind.plugin_file() is None}
        for base in (Method, Score, Learner)
    )
    grids = {name: grid for name in methods if (grid := Method.named(name).grid)}
    nested = Setup.model_construct(data=DataConfig.model_construct()).model_dump(mode="json") | {
        "method_options": {name: vars(kind()) for name, kind in methods.items()},
        "score_options": {name: vars(kind()) for name, kind in scores.items()},
        "learner_options": {name: vars(kind()) for name, kind in learners.items()},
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
    given, present = dict(_by_path(setup)), present_defaults()
    then, now = (_that_apply(defaults, given) for defaults in (present | began_with, present))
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
    if given.get("data.source", "file") != "file":
        del usual["data.unit"]
    if given.get("data.features") or given.get("data.source") == "deepmoji":
        return {path: value for path, value in usual.items() if not path.startswith("model.")}
    if not given.get("model.fine_tune", usual["model.fine_tune"]):
        return usual
    return usual | {p.removeprefix(TUNED): v for p, v in defaults.items() if p.startswith(TUNED)}


def _overlap(path: str, other: str) -> bool:
    return f"{path}.".startswith(f"{other}.") or other.startswith(f"{path}.")
