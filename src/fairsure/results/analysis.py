"""From a model's outputs to its results, in memory. Studies and audits both come this way."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fairsure.common.notes import Note, Tags
from fairsure.data.groups import grouping_columns
from fairsure.metrics.calibration import fit_temperature
from fairsure.results.calibration import bins_of, with_temperature
from fairsure.results.measure import Measures, measure, measure_ood
from fairsure.results.rows import frame_of
from fairsure.results.scored import PREFIX, apply_scores, is_collapsed, pool_seeds, scored_frame
from fairsure.uncertainty.base import Outputs, Score, State

LABELLED = ("validation", "calibration", "test")


@dataclass(frozen=True)
class ModelRun:
    """One model within one evaluation split. Its two functions take the name of a split.

    `rows` has id, label and the groups, or for "ood" id and ood_set; and any scores of the user's.
    """

    tags: Tags
    rows: Callable[[str], pd.DataFrame]
    outputs: Callable[[str], Outputs]
    is_ensemble: bool = False


@dataclass
class ScoredRun:
    """A run's rows with a prediction and a column per score, by split."""

    tags: Tags
    splits: dict[str, pd.DataFrame]
    is_ensemble: bool = False
    notes: list[Note] = field(default_factory=list)
    logits: dict[str, np.ndarray] = field(default_factory=dict)  # by split


def ensemble_of(seeds: Sequence[ModelRun]) -> ModelRun:
    """The run that averages these seeds' probabilities. They must have the same rows."""
    first = seeds[0]

    def rows_of(split: str) -> pd.DataFrame:
        rows = first.rows(split)
        return rows.filter(["id", "label", "ood_set", *grouping_columns(rows)])

    return ModelRun(
        replace(first.tags, seed=None),
        rows_of,
        lambda split: pool_seeds([seed.outputs(split).logits for seed in seeds]),
        is_ensemble=True,
    )


def fit_scores(run: ModelRun, scores: dict[str, Score]) -> dict[str, State]:
    """Only here does a score see labels, and only those of the splits that it declares."""
    known = {}
    for split in {split for score in scores.values() for split in score.fits_on}:
        labels = run.rows(split)["label"].cat.codes.to_numpy("int64")
        known[split] = replace(run.outputs(split), labels=labels)
    states = {}
    for name, score in scores.items():
        parts = (known[s] if s in score.fits_on else Outputs() for s in ("train", "validation"))
        states[name] = score.fit(*parts)
    return states


def score(run: ModelRun, scores: dict[str, Score], splits: Iterable[str]) -> ScoredRun:
    """Fit the scores and apply them to those of these splits that have rows."""
    states = fit_scores(run, scores)
    scored = ScoredRun(run.tags, {}, run.is_ensemble)
    for split in splits:
        if (rows := run.rows(split)).empty:
            continue
        outputs = run.outputs(split)
        frame = rows if split == "ood" else scored_frame(rows, outputs)
        given = frame.filter(regex=f"^{PREFIX}")  # the user's own scores are listed after ours
        ours = apply_scores(scores, states, outputs)
        scored.splits[split] = frame.drop(columns=given.columns).assign(**ours).join(given)
        scored.logits[split] = outputs.logits
        if split in ("validation", "test") and is_collapsed(frame):
            scored.notes.append(collapse_note(run.tags, split))
    return scored


def collapse_note(tags: Tags, split: str) -> Note:
    return tags.note("collapsed", f"It predicts one class for nearly all {split} rows.")


def evaluate(scored: ScoredRun, wanted: Measures) -> dict[str, pd.DataFrame]:
    """The frames of results from the test rows."""
    frames = measure(scored.splits["test"], wanted, scored.tags.debiasing or "", scored.is_ensemble)
    if scored.tags.eval_split != "imbalanced":
        frames.pop("balance", None)
    if wanted.extra_metrics and not scored.is_ensemble:
        frames |= _calibrated(scored, frames["metrics"])
    return {name: _tagged(frame, scored.tags) for name, frame in frames.items()}


def _calibrated(scored: ScoredRun, metrics: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The frame "calibration"; and where validation rows can fit a temperature, its metrics."""
    test = scored.splits["test"]
    bins = bins_of(test, test["confidence"].to_numpy())
    if "validation" not in scored.logits:
        return {"calibration": bins}
    labels = scored.splits["validation"]["label"].cat.codes.to_numpy()
    temperature = fit_temperature(scored.logits["validation"], labels)
    rows, scaled = with_temperature(test, scored.logits["test"], temperature)
    return {
        "metrics": pd.concat([metrics, frame_of(rows)], ignore_index=True),
        "calibration": pd.concat([bins, scaled], ignore_index=True),
    }


def evaluate_ood(scored: ScoredRun, extra: bool) -> dict[str, pd.DataFrame]:
    """The frame "metrics", from the test rows against the OOD rows."""
    metrics = measure_ood(scored.splits["test"], scored.splits["ood"], extra)
    return {"metrics": _tagged(metrics, scored.tags)}


def _tagged(frame: pd.DataFrame, tags: Tags) -> pd.DataFrame:
    return frame.assign(**replace(tags, point=None).as_dict())
