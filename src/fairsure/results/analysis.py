"""Take one model from its outputs to its tables of results, in memory.

Both a study, which trains models, and an audit, which reads an existing model's predictions, call
`score` and then `evaluate`. This file uses these terms:

- A *score* is an uncertainty score: one number per row, which is higher when the model is less
  certain. Some scores are first fitted on the training or validation rows. A `Score` is the object
  that computes one, and its `State` is a dict of the arrays that fitting learned.
- `Outputs` holds the arrays that a model computed on some rows, such as its `logits`. `Outputs()`
  has only empty ones.
- A *split* is a named set of rows: "train", "validation", "calibration", "test", or "ood" for the
  out-of-distribution (OOD) rows, which have no labels.
- An *evaluation split* is a version of the held-out rows. "imbalanced" is the rows as given, and
  "balanced" is a subsample in which each class has equally many rows of each demographic group.
- A *run* is one debiasing method with one random seed, or an ensemble of a method's seeds.
- `Tags` say which run a result belongs to: its `setup` (data set and model), `debiasing` method,
  `seed`, `eval_split`, and in a hyperparameter search its grid `point`.
- A `Note` is a warning that is stored with the results and shown in the report.
- A *frame* is a data frame of results. Each has a name, such as "metrics", which has a row for each
  measured value. `frame_of` builds that one from records of values.
- `Measures` are the settings that say which optional results to compute.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fairsure.common.notes import Note, Tags
from fairsure.data.groups import grouping_columns
from fairsure.metrics.calibration import fit_temperature
from fairsure.results.auc import aucs
from fairsure.results.calibration import (
    bin_by_confidence,
    measure_calibration_bias,
    measure_with_temperature,
)
from fairsure.results.conformal import RowsWithLogits, measure_sets
from fairsure.results.measure import Measures, measure, measure_ood
from fairsure.results.rows import MetricRows, frame_of
from fairsure.results.scored import PREFIX, apply_scores, is_collapsed, pool_seeds, scored_frame
from fairsure.uncertainty.base import Outputs, Score, State

LABELLED = ("validation", "calibration", "test")  # the held-out splits that have labels


@dataclass(frozen=True)
class ModelRun:
    """A run's rows and outputs within one evaluation split, which are read when they are needed.

    Attributes:
        tags: Which run this is.
        rows: Returns a split's rows, given its name. They have the columns `id`, `label` and the
            groups, or for "ood" `id` and `ood_set` (the name of the OOD data set). They also have
            any uncertainty scores that the user supplied.
        outputs: Returns the model's logits and other outputs on a split's rows, given its name.
        is_ensemble: Whether the run averages several seeds.
    """

    tags: Tags
    rows: Callable[[str], pd.DataFrame]
    outputs: Callable[[str], Outputs]
    is_ensemble: bool = False


@dataclass
class ScoredRun:
    """A run's rows with its predictions and a column per score.

    `splits` holds the rows and `logits` the arrays of rows × classes, both by the split's name.
    `logits` is empty if the model does not rank the rows for every class. `has_probabilities` says
    whether their softmax is the model's probabilities, and does not only rank the rows.
    """

    tags: Tags
    splits: dict[str, pd.DataFrame]
    is_ensemble: bool = False
    notes: list[Note] = field(default_factory=list)
    logits: dict[str, np.ndarray] = field(default_factory=dict)
    has_probabilities: bool = True

    def labelled(self, split: str) -> RowsWithLogits:
        """Return a labelled split's rows together with their logits."""
        return RowsWithLogits(self.splits[split], self.logits[split])


def ensemble_of(members: Sequence[ModelRun]) -> ModelRun:
    """Return the ensemble: a run that averages the probabilities of the member runs.

    The members must have the same rows.
    """
    first_member = members[0]

    def read_rows(split: str) -> pd.DataFrame:
        """Read the rows without any user-supplied scores, which describe only the first member.

        `grouping_columns` lists the columns that say which groups a row is in.
        """
        rows = first_member.rows(split)
        return rows.filter(["id", "label", "ood_set", *grouping_columns(rows)])

    def average_outputs(split: str) -> Outputs:
        """Return outputs whose logits are the log of the members' mean probabilities."""
        return pool_seeds([member.outputs(split).logits for member in members])

    return ModelRun(
        tags=replace(first_member.tags, seed=None),
        rows=read_rows,
        outputs=average_outputs,
        is_ensemble=True,
    )


def fit_scores(run: ModelRun, scores: dict[str, Score]) -> dict[str, State]:
    """Fit each score, and return its state (the arrays that it learned) under the score's name.

    This is the only place where a score sees labels. It gets only the splits that it lists in
    `fits_on`, and empty outputs in place of the others, so test labels cannot leak into it.
    """
    labelled_outputs = {}
    for split in {split for score in scores.values() for split in score.fits_on}:
        labels = run.rows(split)["label"].cat.codes.to_numpy("int64")
        labelled_outputs[split] = replace(run.outputs(split), labels=labels)
    states = {}
    for name, score in scores.items():
        train = labelled_outputs["train"] if "train" in score.fits_on else Outputs()
        validation = labelled_outputs["validation"] if "validation" in score.fits_on else Outputs()
        states[name] = score.fit(train, validation)
    return states


def score(run: ModelRun, scores: dict[str, Score], splits: Iterable[str]) -> ScoredRun:
    """Fit the scores, and apply them to each of these splits that has rows.

    `apply_scores` returns each score's values by its column's name. Labelled rows also get the
    model's prediction and its probability, from `scored_frame`. The result has a warning if the
    model has collapsed on the validation or test rows, that is, predicts one class for nearly all.
    """
    states = fit_scores(run, scores)
    scored = ScoredRun(tags=run.tags, splits={}, is_ensemble=run.is_ensemble)
    for split in splits:
        rows = run.rows(split)
        if rows.empty:
            continue
        outputs = run.outputs(split)
        if split != "ood":
            rows = scored_frame(rows, outputs)
        # A score's column starts with PREFIX. The user's columns move behind the computed ones.
        user_scores = rows.filter(regex=f"^{PREFIX}")
        computed_scores = apply_scores(scores, states, outputs)
        scored.splits[split] = (
            rows.drop(columns=user_scores.columns).assign(**computed_scores).join(user_scores)
        )
        scored.logits[split] = outputs.logits
        if split in ("validation", "test") and is_collapsed(rows):
            scored.notes.append(collapse_note(run.tags, split))
    return scored


def collapse_note(tags: Tags, split: str) -> Note:
    """Return the warning that a run has collapsed: it predicts one class for nearly all rows.

    `tags.note` makes a `Note` with these tags, from the warning's kind and its text.
    """
    return tags.note("collapsed", f"It predicts one class for nearly all {split} rows.")


def evaluate(
    scored: ScoredRun, measures: Measures, positive_class: str | None = None
) -> dict[str, pd.DataFrame]:
    """Measure a run on its test rows, and return the frames of results by name.

    `measure` computes the frames, with `model_name` as a random seed for part of its bootstrap. It
    stores all results of an ensemble under the name of the ensemble's score, to tell them from its
    members'. With `measures.extra_metrics`, a single model's probability calibration and ROC-AUC
    are measured too. `positive_class` is the positive one of two classes, and None if there are
    more. With `measures.conformal` its prediction sets are measured, if it has calibration rows,
    which a balanced evaluation split has not. Each frame gets the run's tags as columns.
    """
    frames = measure(
        scored.splits["test"],
        measures,
        model_name=scored.tags.debiasing or "",
        is_ensemble=scored.is_ensemble,
    )
    if scored.tags.eval_split != "imbalanced":
        # This frame has the results as rows are reweighted toward groups of equal size, which a
        # balanced set already has.
        frames.pop("balance", None)
    if measures.extra_metrics and not scored.is_ensemble:
        frames |= _measure_calibration(scored, frames["metrics"])
        further_metrics = frame_of(_measure_class_scores(scored, positive_class))
        frames["metrics"] = pd.concat([frames["metrics"], further_metrics], ignore_index=True)
    if measures.conformal and "calibration" in scored.splits and not scored.is_ensemble:
        sets = measure_sets(
            scored.labelled("calibration"), scored.labelled("test"), measures.conformal
        )
        frames["metrics"] = pd.concat([frames["metrics"], frame_of(sets)], ignore_index=True)
    return {name: _add_tag_columns(frame, scored.tags) for name, frame in frames.items()}


def _measure_class_scores(scored: ScoredRun, positive_class: str | None) -> Iterator[MetricRows]:
    """Yield the ROC-AUCs and the signed calibration errors, as far as the logits allow."""
    if "test" not in scored.logits:
        return
    test_rows, logits = scored.splits["test"], scored.logits["test"]
    if scored.tags.eval_split == "imbalanced":
        yield from aucs(test_rows, logits, positive_class)
    if scored.has_probabilities:
        yield from measure_calibration_bias(test_rows, logits, positive_class)


def _measure_calibration(scored: ScoredRun, metrics: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the frame "calibration", which holds the bins of the test rows' reliability diagram.

    If the run has validation logits, temperature scaling is fitted on them, so that the test rows
    judge it fairly. The frame then has the bins after scaling too, and `metrics` is also returned,
    with the temperature and the calibration errors after scaling appended.
    """
    test_rows = scored.splits["test"]
    # The column "confidence" is the probability of the predicted class.
    bins = bin_by_confidence(test_rows, test_rows["confidence"].to_numpy())
    if "validation" not in scored.logits or not scored.has_probabilities:
        return {"calibration": bins}
    validation_labels = scored.splits["validation"]["label"].cat.codes.to_numpy()
    temperature = fit_temperature(scored.logits["validation"], validation_labels)
    # This has the new records for "metrics", and the frame of `bins` after scaling.
    scaled = measure_with_temperature(test_rows, scored.logits["test"], temperature)
    return {
        "metrics": pd.concat([metrics, frame_of(scaled.metrics)], ignore_index=True),
        "calibration": pd.concat([bins, scaled.bins], ignore_index=True),
    }


def evaluate_ood(scored: ScoredRun, extra: bool) -> dict[str, pd.DataFrame]:
    """Measure how well each score tells OOD rows from test rows, and return the frame "metrics".

    It has the ROC-AUC, and with `extra` also the false-positive rate at 95% true-positive rate.
    """
    metrics = measure_ood(scored.splits["test"], scored.splits["ood"], extra)
    return {"metrics": _add_tag_columns(metrics, scored.tags)}


def _add_tag_columns(frame: pd.DataFrame, tags: Tags) -> pd.DataFrame:
    """Add a constant column for each tag that is not None, except `point`.

    A hyperparameter search adds that column itself, when it gathers its runs' results.
    """
    return frame.assign(**replace(tags, point=None).as_dict())
