"""Gather the results of many pipeline jobs into one data frame for each type of result.

This file uses these terms:

- A *job* is one step of the pipeline, such as training one model, and writes to a folder of its
  own. A `JobSummary` records how it went, with its warnings (`notes`).
- A *setup* is one data set with one model in it.
- A *method* is a debiasing method, named in the column `debiasing`. *Standard* is no debiasing, and
  `find_standard` finds its name.
- A *run* is one method with one random seed.
- `eval_split` names the test set: "imbalanced" as given, or "balanced" to equal group sizes.
- A *score* is an uncertainty score. The simplest is "sr" (softmax response), 1 − the top
  probability. "rc_auc" and "aurc" are the area under a score's risk–coverage curve, as a sum and
  as a mean. Lower is better.
- An *attribute* is one way to divide the rows into groups, such as sex. A *cell* is the rows of one
  class in one group.
- A `Note` is a warning for the report. It has a `kind`, and names the setup, method and test set
  that it is about, where they apply.
- *Draws* are a metric's bootstrap replicates over the test rows. `MeanOverSeeds` averages them
  over a method's runs, and adds the variation between seeds.
- `Json` is a dict with string keys. Here it holds the columns of one row.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairsure.common.notes import UNSOUND, Kind, Note
from fairsure.results.lineage import JobSummary, record_of
from fairsure.results.seeds import MeanOverSeeds
from fairsure.store.files import Json, read_table

TEST_SET_COLUMNS = ["setup", "eval_split"]
METHOD_COLUMNS = [*TEST_SET_COLUMNS, "debiasing"]
RUN_COLUMNS = [*METHOD_COLUMNS, "seed"]
# The columns of each frame, by the frame's name. A column is empty where it does not apply.
FRAME_COLUMNS = {
    # One row for each measured value, with its 95% interval from `low` to `high`.
    "metrics": [
        *RUN_COLUMNS,
        *("score", "ood_set", "group", "label", "metric", "value", "low", "high", "attribute"),
    ],
    # Error rates and fairness at each percent of coverage, as the model abstains on more rows.
    "curves": [
        *RUN_COLUMNS,
        *("score", "group", "coverage", "accepted", "risk", "fairness"),
        *("worst_risk", "risk_gap", "worst_accepted", "accepted_gap", "attribute"),
        *("threshold", "unit"),  # the highest accepted uncertainty, and its unit of measurement
    ],
    # Results as the test rows are reweighted toward equal group sizes, from 0 to 100 percent.
    "balance": [*RUN_COLUMNS, "score", "balance", "accuracy", "aurc"],
    # The bins of the reliability diagram, with and without temperature scaling.
    "calibration": [*RUN_COLUMNS, "scaled", "bin", "rows", "confidence", "accuracy"],
    # An ordinary classifier with no debiasing, to compare the methods with.
    "baseline": [*TEST_SET_COLUMNS, "model", "accuracy", "fairness", "aurc"],
    # Bootstrap replicates. Here `rows` is a hash that identifies the test rows.
    "draws": [
        *RUN_COLUMNS,
        *("score", "attribute", "metric", "rows", "value", "low_draws", "high_draws"),
    ],
    # Each cell's size in each split of the data, and whether it is large enough to be compared.
    "cells": [*TEST_SET_COLUMNS, "split", "attribute", "label", "group", "rows", "compared"],
    # The group that is most over-represented in each class, if the degree of that is varied.
    "usual": ["setup", "label", "group"],
    # The size of each out-of-distribution data set.
    "ood_sets": ["setup", "ood_set", "rows"],
    # The validation results of each grid point in a hyperparameter search. `part` says what is
    # tuned: "training" settings such as the learning rate, or a method's own "options". `state` is
    # "ok" if the point's run is usable.
    "search": [*METHOD_COLUMNS, "part", "point", "state", "accuracy", "fairness", "chosen"],
    # The test results of each grid point.
    "sweep": [*RUN_COLUMNS, "point", "score", "metric", "value", "flagged"],
    # Each cell's counts at a series of thresholds, as more rows go to a person for review.
    "reviewed": [
        *RUN_COLUMNS,
        *("score", "attribute", "group", "label", "rows", "compared", "reviewed", "missed"),
        "design_effect",  # of the cell's error rate, where its rows are not independent
        "certified",  # only for the model chosen for deployment: the index of its threshold
    ],
    # An audit's models at other thresholds. Those with a `purpose` were chosen for it on other
    # rows, and name the group with the lowest impact ratio. The rest trace each model's curve.
    "less_discriminatory": [
        *RUN_COLUMNS,
        *("purpose", "rule", "threshold", "selection_rate", "tpr_gap", "rows", "choosing_rows"),
        *("accuracy", "accuracy_low", "accuracy_high"),
        *("impact_ratio", "ratio_low", "ratio_high", "attribute", "group"),
    ],
    # The model chosen for deployment and its rule for sending rows to review, as JSON.
    "decisions": ["setup", "decision"],
    # The setups that lost to another on the validation rows, and the winner.
    "outranked": ["setup", "by"],
}
TEXT_COLUMNS = {
    *METHOD_COLUMNS,
    *("score", "ood_set", "attribute", "group", "label", "metric", "split", "point", "purpose"),
}
PERCENTAGES = ("accuracy", "fairness", "tpr_gap")  # the bootstrapped metrics that cannot pass 100
COLUMN_TYPES = {
    **dict.fromkeys(TEXT_COLUMNS, "str"),
    **dict.fromkeys(("value", "low", "high"), float),
    "seed": "Int64",
}


@dataclass
class Results:
    """The frames of results, with the jobs that made them and their warnings.

    Attributes:
        frames: The data frames by name, with the columns in `FRAME_COLUMNS`.
        jobs: How each job behind these results went, by the job's id.
        notes: The warnings.
    """

    frames: dict[str, pd.DataFrame] = field(default_factory=dict)
    jobs: dict[str, JobSummary] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)

    @classmethod
    def load(cls, folders: Iterable[Path]) -> "Results":
        """Read and combine the results in these jobs' output folders, each folder once.

        `record_of` reads a job's record. That lists the `frames` that it wrote, and its `lineage`
        maps the id of the job, and of each one that it depends on, to a `JobSummary`.
        """
        frames_by_name: dict[str, list[pd.DataFrame]] = {}
        jobs: dict[str, JobSummary] = {}
        for folder in dict.fromkeys(folders):
            record = record_of(folder)
            jobs |= record.lineage
            for name in record.frames:
                # `read_table` verifies the file and returns a PyArrow table.
                frame = read_table(folder / f"{name}.parquet").to_pandas()
                frames_by_name.setdefault(name, []).append(frame)
        # A warning has a `point` if it is about one grid point of a hyperparameter search. Those
        # are dropped, because the search has its own warning that sums them up.
        notes = [note for job in jobs.values() for note in job.notes if note.point is None]
        return cls.of(frames_by_name, jobs, notes)

    @classmethod
    def of(
        cls,
        frames_by_name: dict[str, list[pd.DataFrame]],
        jobs: dict[str, JobSummary],
        notes: list[Note],
    ) -> "Results":
        """Build the results by concatenating the frames of each name, and drop repeated notes."""
        frames = {
            name: _apply_schema(name, pd.concat(pieces, ignore_index=True))
            for name, pieces in frames_by_name.items()
        }
        return cls(frames=frames, jobs=jobs, notes=list(dict.fromkeys(notes)))

    def __getitem__(self, name: str) -> pd.DataFrame:
        """Return the named frame, or an empty one with its columns if no job wrote it."""
        return self.frames[name] if name in self.frames else _apply_schema(name, pd.DataFrame())

    def where(self, name: str, **conditions: Any) -> pd.DataFrame:
        """Return the rows of the named frame whose columns have these values, as `select` does."""
        return select(self[name], **conditions)

    def notes_on(self, setup: str, eval_split: str | None, kinds: Iterable[Kind]) -> list[Note]:
        """Return a setup's warnings of these kinds that apply to a test set, or with None to any.

        A `Kind` is a string that says what a warning is about, such as "diverged". A warning that
        names no test set applies to all of them.
        """
        notes = [note for note in self.notes if note.kind in kinds and note.setup == setup]
        if eval_split is None:
            return notes
        return [note for note in notes if note.eval_split in (None, eval_split)]

    def flagged(self, setup: str, eval_split: str) -> set[str]:
        """Return the methods that a warning flags as having an unsound run on this test set.

        A run is unsound if its training diverged, or if it predicts one class for nearly all rows.
        `UNSOUND` has those two kinds of warning. Such a method's numbers should not be trusted.
        """
        notes = self.notes_on(setup, eval_split, UNSOUND)
        return {note.debiasing for note in notes if note.debiasing}

    @property
    def outranked(self) -> dict[str, str]:
        """A map from each setup that lost to another on the validation rows to the winning setup.

        Each setup recommends one model for deployment, and it loses if another's is better. Setups
        compete only if they have the same rows and the user set them the same goals, such as a
        limit on the error rate. The frame "outranked" has each loser as `setup`, and its winner as
        `by`.
        """
        losers = self["outranked"]
        return dict(zip(losers["setup"], losers["by"], strict=True))

    def summarised(self, incumbent: str = "standard") -> "Results":
        """Return the results with summary rows added to "metrics", and without the frame "draws".

        The new rows hold each method's mean over seeds, its difference from Standard, each score's
        difference from "sr", and the baseline's metrics under names such as "baseline_accuracy".
        The baseline is an ordinary classifier with no debiasing. The frame "draws" has the
        bootstrap replicates from which the new rows' intervals come. In an audit, the `incumbent`
        takes the place of Standard.
        """
        frames = {name: frame for name, frame in self.frames.items() if name != "draws"}
        draws = self["draws"]
        summary = pd.DataFrame(
            [*_summarise_methods(draws, incumbent), *_compare_scores_with_sr(draws)]
        )
        baseline = self["baseline"].drop(columns="model").melt(TEST_SET_COLUMNS, var_name="metric")
        baseline["metric"] = "baseline_" + baseline["metric"].astype("str")
        metrics = pd.concat([self["metrics"], summary, baseline], ignore_index=True)
        frames["metrics"] = _apply_schema("metrics", metrics)
        return Results(frames=frames, jobs=self.jobs, notes=self.notes)


def select(frame: pd.DataFrame, **conditions: Any) -> pd.DataFrame:
    """Return the rows in which each named column has the given value.

    None matches a missing value, and a list matches any of its items.
    """
    positions = np.arange(len(frame))
    for column, wanted in conditions.items():
        # Each condition reads only the rows that are left, which is fast as they are soon few.
        values = frame[column].array[positions]
        choices = wanted if isinstance(wanted, list) else [wanted]
        matches = values.isna() if wanted is None else values.isin(choices)
        positions = positions[np.asarray(matches)]
    return frame.iloc[positions]


def find_standard(methods: list[str], default: str) -> str:
    """Return the method that is named "standard" in any letter case, or else `default`."""
    return next((name for name in methods if name.casefold() == "standard"), default)


def _apply_schema(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    """Give a frame exactly the columns that `FRAME_COLUMNS` lists for its name, in their types."""
    frame = frame.reindex(columns=FRAME_COLUMNS[name])
    return frame.astype(
        {column: COLUMN_TYPES[column] for column in frame if column in COLUMN_TYPES}
    )


def _value_and_interval(
    estimate: MeanOverSeeds, limits: tuple[float, float] = (-np.inf, np.inf), comparisons: int = 1
) -> Json:
    """Return the columns of an estimate and its 95% interval, which is kept within `limits`.

    `comparisons` is the number of intervals that are to hold together, by Bonferroni's correction.
    """
    low, high = np.clip(estimate.draws().interval(comparisons), *limits)
    return {"value": estimate.value, "low": low, "high": high}


def _summarise_methods(draws: pd.DataFrame, standard: str) -> Iterator[Json]:
    """Yield rows for "metrics" with each method's mean over seeds and its difference from Standard.

    The metric's name gets the suffix "_mean", "_vs_standard" or "_vs_standard_joint". The last has
    an interval that holds for all methods together, by Bonferroni's correction.

    `draws` is the frame of that name, whose column `rows` is a hash of the test rows. This is a
    paired bootstrap: runs on the same test rows resampled them identically, so their replicates can
    be averaged and subtracted. Runs on different test rows are never combined. The intervals cover
    both the sampling of test rows and the variation between seeds.
    """
    key_columns = ["setup", "eval_split", "metric", "score", "attribute"]
    for key_values, metric_draws in draws.groupby(key_columns, dropna=False, sort=False):
        keys = dict(zip(key_columns, key_values, strict=True))
        means = {}
        test_set_hashes = {}
        for method, runs in metric_draws.groupby("debiasing", sort=False):
            if runs["rows"].nunique() == 1:
                means[method] = MeanOverSeeds.of(runs)
                test_set_hashes[method] = runs["rows"].iloc[0]
        highest = 100 if keys["metric"] in PERCENTAGES else np.inf
        for method, mean in means.items():
            summaries = {"mean": _value_and_interval(mean, limits=(0, highest))}
            if method != standard and test_set_hashes[method] == test_set_hashes.get(standard):
                difference = mean - means[standard]
                summaries["vs_standard"] = _value_and_interval(difference, (-highest, highest))
                summaries["vs_standard_joint"] = _value_and_interval(
                    difference, (-highest, highest), comparisons=len(means) - 1
                )
            for suffix, numbers in summaries.items():
                yield keys | numbers | {"debiasing": method, "metric": f"{keys['metric']}_{suffix}"}


def _compare_scores_with_sr(draws: pd.DataFrame) -> Iterator[Json]:
    """Yield rows for "metrics" with each score's mean "rc_auc" minus that of "sr", by method.

    The interval is from a paired bootstrap, so a method is skipped unless all its runs have the
    same test rows, which the column `rows` identifies by a hash. It is also skipped if it lacks the
    score "sr".
    """
    for key_values, runs in select(draws, metric="rc_auc").groupby(METHOD_COLUMNS, sort=False):
        keys = dict(zip(METHOD_COLUMNS, key_values, strict=True))
        means = {
            score: MeanOverSeeds.of(score_runs)
            for score, score_runs in runs.groupby("score", sort=False)
        }
        has_one_test_set = runs["rows"].nunique() <= 1
        if not has_one_test_set or "sr" not in means:
            continue
        sr_mean = means.pop("sr")
        for score, mean in means.items():
            numbers = _value_and_interval(mean - sr_mean)
            yield keys | numbers | {"metric": "rc_auc_vs_sr", "score": score}
