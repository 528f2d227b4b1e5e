"""The results of any set of jobs, gathered into long tables."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairsure.metrics.bootstrap import interval
from fairsure.notes import UNSOUND, Kind, Note
from fairsure.results.lineage import Summary, record_of
from fairsure.storage import Json, read_table

RUN = ["setup", "eval_split", "debiasing", "seed"]
COLUMNS = {
    "metrics": [*RUN, "score", "ood_set", "group", "label", "metric", "value", "low", "high"],
    "curves": [
        *RUN,
        *("score", "group", "coverage", "accepted", "risk", "fairness"),
        *("worst_risk", "risk_gap", "worst_accepted", "accepted_gap"),
    ],
    "draws": [*RUN, "score", "metric", "rows", "value", "draws"],
    "cells": ["setup", "eval_split", "split", "label", "group", "rows"],
    "ood_sets": ["setup", "ood_set", "rows"],
    "search": [*RUN[:3], "part", "point", "state", "accuracy", "fairness", "chosen"],
    "sweep": [*RUN, "point", "score", "metric", "value", "flagged"],
    "decisions": ["setup", "decision"],
}
TEXT = {*RUN[:3], "score", "ood_set", "group", "label", "metric", "split", "point"}


@dataclass
class Results:
    frames: dict[str, pd.DataFrame] = field(default_factory=dict)
    jobs: dict[str, Summary] = field(default_factory=dict)  # the lineage, by job
    notes: list[Note] = field(default_factory=list)

    @classmethod
    def load(cls, folders: Iterable[Path]) -> "Results":
        parts: dict[str, list[pd.DataFrame]] = {}
        jobs: dict[str, Summary] = {}
        for folder in dict.fromkeys(folders):
            record = record_of(folder)
            jobs |= record.lineage
            for name in record.frames:
                parts.setdefault(name, []).append(
                    read_table(folder / f"{name}.parquet").to_pandas()
                )
        # A grid point's troubles are summed up by its search.
        notes = [note for job in jobs.values() for note in job.notes if note.point is None]
        return cls.of(parts, jobs, notes)

    @classmethod
    def of(
        cls, parts: dict[str, list[pd.DataFrame]], jobs: dict[str, Summary], notes: list[Note]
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
        return {
            note.debiasing for note in self.notes_on(setup, eval_split, UNSOUND) if note.debiasing
        }

    def summarised(self) -> "Results":
        """With each method's mean over seeds, and its difference from Standard, in "metrics"."""
        frames = {name: frame for name, frame in self.frames.items() if name != "draws"}
        summary = pd.DataFrame(_over_seeds(self["draws"]))
        frames["metrics"] = _typed(
            "metrics", pd.concat([self["metrics"], summary], ignore_index=True)
        )
        return Results(frames, self.jobs, self.notes)


def select(frame: pd.DataFrame, **wanted: Any) -> pd.DataFrame:
    """The rows with these values. None asks for an empty one, and a list for any of several."""
    keep = np.ones(len(frame), bool)
    for column, value in wanted.items():
        choices = value if isinstance(value, list) else [value]
        keep &= (frame[column].isna() if value is None else frame[column].isin(choices)).to_numpy()
    return frame[keep]


def _typed(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.reindex(columns=COLUMNS[name])
    types = dict.fromkeys(TEXT, "str") | {
        "seed": "Int64",
        "value": float,
        "low": float,
        "high": float,
    }
    return frame.astype({column: kind for column, kind in types.items() if column in frame})


def _over_seeds(draws: pd.DataFrame) -> list[Json]:
    """Intervals over test rows. Every run drew the same rows, so their draws add and subtract."""
    rows = []
    keys = ["setup", "eval_split", "metric", "score"]
    for values, part in draws.groupby(keys, dropna=False, sort=False):
        means = {
            method: (
                runs["rows"].iloc[0],
                runs["value"].mean(),
                np.mean(list(runs["draws"]), axis=0),
            )
            for method, runs in part.groupby("debiasing", sort=False)
            if runs["rows"].nunique() == 1
        }
        baseline = baseline_of(list(draws["debiasing"].unique()), "")
        for method, (fingerprint, value, sample) in means.items():
            estimates = {"mean": (value, sample)}
            if method != baseline and means.get(baseline, [None])[0] == fingerprint:
                estimates["vs_standard"] = value - means[baseline][1], sample - means[baseline][2]
            for suffix, (centre, spread) in estimates.items():
                low, high = interval(centre, spread)
                row = dict(zip(keys, values, strict=True), debiasing=method, low=low, high=high)
                rows.append(row | {"metric": f"{row['metric']}_{suffix}", "value": centre})
    return rows


def baseline_of(methods: list[str], otherwise: str) -> str:
    return next((name for name in methods if name.casefold() == "standard"), otherwise)
