"""Keys that would have no effect on the given data. A user who sets one expects another study."""

from collections.abc import Iterator
from typing import Any

from fairsure.data.formats import has_header_row, is_text
from fairsure.data.names import normalise_name
from fairsure.data.survey import given_splits
from fairsure.study.config.schema import Setup, Study, column_settings

DEMO_ONLY = "it picks the demo's generated rows. To resample your own, give skews, as in [0.5, 0.9]"


def idle_keys(given: dict[str, Any], study: Study) -> Iterator[str]:
    """A sentence for each. One at the top level may be meant for only some of the setups."""
    reasons = {name: dict(_idle_in(setup)) for name, setup in study.setups.items()}
    for path, reason in next(iter(reasons.values())).items():
        if _is_set(given, path) and all(path in own for own in reasons.values()):
            yield f"{path} has no effect here: {reason}."
    for name, own in reasons.items():
        for path, reason in own.items():
            if _is_set(given, f"setups.{name}.{path}") and not _is_set(given, path):
                yield f"setups.{name}.{path} has no effect here: {reason}."
    datas = [setup.data for setup in study.setups.values()]
    if all(data.source in ("file", "demo") and not data.ood_sources for data in datas):
        for path in (path for path in ("sources", "checksums") if _is_set(given, path)):
            yield f"{path} has no effect here: the study reads none of the paper's data."


def _is_set(value: Any, path: str) -> bool:
    for key in path.split("."):
        value = (value or {}).get(key)
    return value not in (None, [], {})


def _idle_in(setup: Setup) -> Iterator[tuple[str, str]]:
    data, files = setup.data, [*setup.data.paths.values(), *setup.data.ood.values()]
    if data.source != "demo":
        yield "data.skew", DEMO_ONLY
    if data.source != "file":
        for key in ("split", "cut", "missing", "categorical", *["decimal"] * (not files)):
            yield f"data.{key}", f"the source {data.source} has its own columns"
    elif data.needs_encoder and set(map(normalise_name, data.categorical)) != {
        normalise_name(data.label)
    }:
        yield "data.categorical", "the model reads a text, and no features"
    if data.encoding != "utf-8" and not any(map(is_text, files)):
        yield "data.encoding", "none of the files is a text file"
    if not any(map(has_header_row, files)):
        yield "data.columns", "none of the files is a CSV, TSV or xlsx file"
    if not data.has_ood:
        yield "ood_scores", "there are no OOD rows"
    if data.time or "calibration_share" in setup.model_fields_set:
        splits = given_splits(data.paths, column_settings(data))
        if "calibration" in splits:
            yield "calibration_share", "the calibration rows are given"
        draws_rows = setup.reweights or (setup.goals and "calibration" not in splits)
        if splits >= {"validation", "test"} and not draws_rows:
            yield "data.time", "the splits are given, so no rows are held out by their time"
