"""The results of any set of jobs, gathered into long tables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairsure.common.notes import UNSOUND, Kind, Note
from fairsure.metrics.bootstrap import Draws
from fairsure.results.lineage import JobSummary, record_of
from fairsure.store.files import Json, read_table

RUN = ["setup", "eval_split", "debiasing", "seed"]
COLUMNS = {
    "metrics": [
        *RUN,
        *("score", "ood_set", "group", "label", "metric", "value", "low", "high", "attribute"),
    ],
    "curves": [
        *RUN,
        *("score", "group", "coverage", "accepted", "risk", "fairness"),
        *("worst_risk", "risk_gap", "worst_accepted", "accepted_gap", "attribute"),
        *("threshold", "unit"),
    ],
    "balance": [*RUN, "score", "balance", "accuracy", "aurc"],
    "calibration": [*RUN, "scaled", "bin", "rows", "confidence", "accuracy"],
    "baseline": [*RUN[:2], "model", "accuracy", "fairness", "aurc"],
    "draws": [*RUN, "score", "attribute", "metric", "rows", "value", "low_draws", "high_draws"],
    "cells": ["setup", "eval_split", "split", "attribute", "label", "group", "rows", "compared"],
    "usual": ["setup", "label", "group"],  # each class's, in a sweep over skew
    "ood_sets": ["setup", "ood_set", "rows"],
    "search": [*RUN[:3], "part", "point", "state", "accuracy", "fairness", "chosen"],
    "sweep": [*RUN, "point", "score", "metric", "value", "flagged"],
    "reviewed": [
        *RUN,
        *("score", "attribute", "group", "label", "rows", "compared", "reviewed", "missed"),
        "design_effect",  # of the cell's errors, where its rows are not independent
        "certified",  # in the policy's own rows: the place of its threshold
    ],
    "decisions": ["setup", "decision"],
    "outranked": ["setup", "by"],
}
TEXT = {*RUN[:3], "score", "ood_set", "attribute", "group", "label", "metric", "split", "point"}


@dataclass
class Results:
    frames: dict[str, pd.DataFrame] = field(default_factory=dict)
    jobs: dict[str, JobSummary] = field(default_factory=dict)  # the lineage, by job
    notes: list[Note] = field(default_factory=list)

    @classmethod
    def load(cls, folders: Iterable[Path]) -> "Results":
        parts: dict[str, list[pd.DataFrame]] = {}
        jobs: dict[str, JobSummary] = {}
        for folder in dict.fromkeys(folders):
            record = record_of(folder)
            jobs |= record.lineage
            for name in record.frames:
                frame = read_table(folder / f"{name}.parquet").to_pandas()
                parts.setdefault(name, []).append(frame)
        # A grid point's troubles are summed up by its search.
        notes = [note for job in jobs.values() for note in job.notes if note.point is None]
        return cls.of(parts, jobs, notes)

    @classmethod
    def of(
        cls, parts: dict[str, list[pd.DataFrame]], jobs: dict[str, JobSummary], notes: list[Note]
    ) -> "Results":
        frames = {
            name: _typed(name, pd.concat(some, ignore_index=True)) for name, some in parts.items()
        }
        return cls(frames, jobs, list(dict.fromkeys(notes)))

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self.frames[name] if name in self.frames else _typed(name, pd.DataFrame())

    def where(self, name: str, **wanted: Any) -> pd.DataFrame:
        return select(self[name], **wanted)

    def notes_on(self, setup: str, eval_split: str | None, kinds: Iterable[Kind]) -> list[Note]:
        return [
            note
            for note in self.notes
            if note.kind in kinds and note.setup == setup
            if eval_split is None or note.eval_split in (None, eval_split)
        ]

    def flagged(self, setup: str, eval_split: str) -> set[str]:
        """The methods with a run that diverged or collapsed."""
        notes = self.notes_on(setup, eval_split, UNSOUND)
        return {note.debiasing for note in notes if note.debiasing}

    @property
    def outranked(self) -> dict[str, str]:
        """For each setup that lost to one with the same rows and goals, the winner."""
        return dict(zip(self["outranked"]["setup"], self["outranked"]["by"], strict=True))

    def summarised(self) -> "Results":
        """With each method's mean over seeds, and its difference from Standard, in "metrics"."""
        frames = {name: frame for name, frame in self.frames.items() if name != "draws"}
        summary = pd.DataFrame([*_over_seeds(self["draws"]), *_against_sr(self["draws"])])
        baseline = self["baseline"].drop(columns="model").melt(RUN[:2], var_name="metric")
        baseline["metric"] = "baseline_" + baseline["metric"].astype("str")
        parts = [self["metrics"], summary, baseline]
        frames["metrics"] = _typed("metrics", pd.concat(parts, ignore_index=True))
        return Results(frames, self.jobs, self.notes)


def select(frame: pd.DataFrame, **wanted: Any) -> pd.DataFrame:
    """The rows with these values. None asks for an empty one, and a list for any of several."""
    keep = np.arange(len(frame))
    for column, value in wanted.items():
        values = frame[column].array[keep]  # only of the rows that are left, which are soon few
        choices = value if isinstance(value, list) else [value]
        keep = keep[np.asarray(values.isna() if value is None else values.isin(choices))]
    return frame.iloc[keep]


def _typed(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.reindex(columns=COLUMNS[name])
    numbers = dict.fromkeys(("value", "low", "high"), float)
    types = dict.fromkeys(TEXT, "str") | numbers | {"seed": "Int64"}
    return frame.astype({column: kind for column, kind in types.items() if column in frame})


def _over_seeds(draws: pd.DataFrame) -> list[Json]:
    """Intervals over test rows. Every run drew the same rows, so their draws add and subtract."""
    rows, standard = [], find_standard(list(draws["debiasing"].unique()), "")
    keys = ["setup", "eval_split", "metric", "score", "attribute"]
    for values, part in draws.groupby(keys, dropna=False, sort=False):
        by_method = dict(iter(part.groupby("debiasing", sort=False)))
        paired = {m: runs for m, runs in by_method.items() if runs["rows"].nunique() == 1}
        means = {method: _mean(runs) for method, runs in paired.items()}
        for method, runs in paired.items():
            value, drawn = means[method]
            found = {"mean": (value, *drawn.interval())}
            base = paired.get(standard) if method != standard else None
            if base is not None and base["rows"].iloc[0] == runs["rows"].iloc[0]:
                change, changes = value - means[standard][0], drawn - means[standard][1]
                found["vs_standard"] = change, *changes.interval()
                found["vs_standard_joint"] = change, *changes.interval(len(paired) - 1)
            for suffix, numbers in found.items():
                row = dict(zip([*keys, "value", "low", "high"], [*values, *numbers], strict=True))
                rows.append(row | {"debiasing": method, "metric": f"{row['metric']}_{suffix}"})
    return rows


def _against_sr(draws: pd.DataFrame) -> Iterator[Json]:
    keys = ["setup", "eval_split", "debiasing"]
    for values, runs in select(draws, metric="rc_auc").groupby(keys, sort=False):
        means = {score: _mean(own) for score, own in runs.groupby("score", sort=False)}
        if runs["rows"].nunique() > 1 or not (base := means.pop("sr", None)):
            continue
        for score, (value, drawn) in means.items():
            low, high = (drawn - base[1]).interval()
            numbers = {"value": value - base[0], "low": low, "high": high}
            whose = dict(zip(keys, values, strict=True))
            yield whose | {"metric": "rc_auc_vs_sr", "score": score} | numbers


def _mean(runs: pd.DataFrame) -> tuple[float, Draws]:
    sides = (np.mean(list(runs[side]), axis=0) for side in ("low_draws", "high_draws"))
    return runs["value"].mean(), Draws(*sides)


def find_standard(methods: list[str], otherwise: str) -> str:
    return next((name for name in methods if name.casefold() == "standard"), otherwise)
