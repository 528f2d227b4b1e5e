"""This module computes the metrics of one audited model, or of the ensemble of its seeds.

A *score* is an uncertainty score. `eval_split` is "imbalanced" for the validation and test rows as
given, or "balanced" for a subsample with equally large groups in each class. The split "ood" holds
out-of-distribution rows. A `ScoredRun` has in `splits` a model's rows by split, with a predicted
class and a column for each score. It also has the `logits` by split, and in `notes` a warning if
the model predicts one class for nearly all rows. `settings.setup` is the data set's name in the
results, and a `Note` is a warning.

An *audit* analyses an existing classifier by its predictions. A `Predictions` holds one model's
`rows` (a data frame) and `outputs` (arrays), for one random seed. Its `source.kind` says what it
gave, such as "logits" or "probabilities". `AuditSettings` are the user's options. A *group* is a
demographic group, such as women. `as_model_run` wraps a model so that its rows and outputs can be
read one split at a time, and `analysis.score(run, scores, splits)` fits and applies the scores to
make a `ScoredRun` of that.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairsure.auditing.cautions import unlabelled_class_warnings
from fairsure.auditing.classes import find_positive_class, match_yes_no
from fairsure.auditing.impact import Impact
from fairsure.auditing.predictions import Predictions
from fairsure.auditing.scoring import as_model_run, available_scores, replace_zero_probabilities
from fairsure.auditing.settings import AuditSettings
from fairsure.common.notes import Note
from fairsure.data.names import choose_positive_class
from fairsure.data.splitter import rows_held_out_for_sets
from fairsure.decision.goals import Goals
from fairsure.report.views import ENSEMBLE
from fairsure.results import analysis
from fairsure.results.conformal import RowsWithLogits, measure_sets
from fairsure.results.measure import Measures
from fairsure.results.rows import frame_of
from fairsure.results.scored import read_predictions
from fairsure.sources.base import LEAST_PROBABILITY
from fairsure.sources.ties import break_ties
from fairsure.uncertainty.base import Outputs, Score

# Rows for the result tables, each frame with the name of its table, such as "metrics".
NamedFrames = list[tuple[str, pd.DataFrame]]


@dataclass(frozen=True)
class Measurements:
    """The results and warnings of one model, or one ensemble, in one `eval_split`."""

    frames: NamedFrames
    notes: list[Note]


def measure_model(
    model: Predictions,
    eval_split: str,
    settings: AuditSettings,
    goals: Goals,
    impact: Impact | None,
) -> Measurements:
    """Compute a model's scores, and its metrics on the test rows.

    `has_confidence` says whether its predicted class has a probability. `goals` are the guarantees
    that the user asks for, and serve here only to find the positive class. `available_scores` gives
    the scores that the model's outputs allow. `impact` is set if the user named a favourable class.
    """
    run = as_model_run(model, settings.setup, eval_split)
    has_sets = settings.conformal and model.has_probabilities and eval_split == "imbalanced"
    splits = ["validation", "test", "ood", *(["calibration"] if has_sets else [])]
    scored = analysis.score(run, available_scores(model), splits)
    _prepare_for_calibration(scored, model)
    positive = positive_class(model, settings, goals)
    frames = _evaluate(scored, settings, model.has_confidence, positive)
    if impact and eval_split == "imbalanced":
        ratios = frame_of(impact.measure(scored.splits["test"]))
        frames.append(("metrics", ratios.assign(**run.tags.as_dict())))
    if settings.conformal and has_sets:
        sets = frame_of(measure_sets(*_rows_for_sets(scored, model), settings.conformal))
        frames.append(("metrics", sets.assign(**run.tags.as_dict())))
    # The added warning is about predictions of a class that no row has as its label.
    notes = scored.notes + unlabelled_class_warnings(model, scored)
    return Measurements(frames=frames, notes=notes)


def _rows_for_sets(
    scored: analysis.ScoredRun, model: Predictions
) -> tuple[RowsWithLogits, RowsWithLogits]:
    """Return the rows on which prediction sets are calibrated, and those on which they are tested.

    With no calibration rows in the file, both are from its test rows. Its validation rows will not
    do, since they may have chosen the model.
    """
    test = scored.labelled("test")
    if "calibration" in scored.splits:
        return scored.labelled("calibration"), test
    is_held_out = rows_held_out_for_sets(model.rows.loc[test.rows.index])
    return test[is_held_out], test[~is_held_out]


def _prepare_for_calibration(scored: analysis.ScoredRun, model: Predictions) -> None:
    """Make a scored run's logits and confidences those of the model's own probabilities, if any.

    The logits that a model is read as serve to decide and to abstain. For a score with a threshold
    they are distances from that, and for a model with predicted classes alone mere placeholders.
    """
    if (probabilities := model.thresholded_probabilities) is not None:
        for split, rows in scored.splits.items():
            if split != "ood":
                split_probabilities = probabilities[rows["id"]]
                scored.logits[split] = np.log(split_probabilities.clip(LEAST_PROBABILITY))
                predicted = np.arange(len(rows)), read_predictions(rows)
                scored.splits[split] = rows.assign(confidence=split_probabilities[predicted])
    scored.has_probabilities = model.has_confidence
    if not model.has_logits:
        scored.logits.clear()
    elif model.has_confidence and model.source.kind != "logits":
        # A 0 in a file has been rounded, so it is replaced by a small probability.
        scored.logits = replace_zero_probabilities(scored.logits)


def measure_ensemble(
    seeds: list[Predictions], eval_split: str, settings: AuditSettings, tie_break_order: list[int]
) -> Measurements:
    """Compute the metrics of the ensemble that averages the probabilities of a model's seeds.

    Its one score is 1 minus the largest mean probability. `ENSEMBLE` is that score's name, and
    `Score.named` looks up its class. `tie_break_order` has the class codes in the order that they
    win a tie.
    """
    seed_runs = [as_model_run(model, settings.setup, eval_split) for model in seeds]
    # This is read like a single model, whose logits are the log of the seeds' mean probabilities.
    ensemble = analysis.ensemble_of(seed_runs)

    def outputs_without_ties(split: str) -> Outputs:
        """Return the ensemble's outputs on a split, with tied logits nudged so that one wins."""
        outputs = ensemble.outputs(split)
        return replace(outputs, logits=break_ties(outputs.logits, tie_break_order))

    splits = ["test", "ood"] if share_ood_rows(seeds) else ["test"]
    scores = {ENSEMBLE: Score.named(ENSEMBLE)()}
    scored = analysis.score(replace(ensemble, outputs=outputs_without_ties), scores, splits)
    frames = _evaluate(scored, settings, has_confidence=True)
    return Measurements(frames=frames, notes=scored.notes)


def _evaluate(
    scored: analysis.ScoredRun,
    settings: AuditSettings,
    has_confidence: bool,
    positive: str | None = None,
) -> NamedFrames:
    """Compute the result tables, with every optional metric, from a model's scored rows.

    `has_confidence` says whether the predicted class has a probability. If not, the expected
    calibration error ("ece") and the reliability bins ("calibration") mean nothing and are dropped.
    `positive` is the positive one of two classes.

    `analysis.evaluate` measures the test rows, and `Measures` selects its optional results.
    `extra_metrics` adds the calibration error, the gaps between groups in equalised odds and
    demographic parity, and more summaries of the risk-coverage curve. `bootstrap` is the number of
    draws for intervals. `coverages` are fractions of the most certain rows, on which the metrics
    are repeated.
    """
    measures = Measures(
        extra_metrics=True,
        bootstrap=settings.bootstrap,
        coverages=tuple(dict.fromkeys(settings.coverages)),
    )
    frame_by_table = analysis.evaluate(scored, measures, positive)
    if not has_confidence:
        frame_by_table["metrics"] = frame_by_table["metrics"].query("metric != 'ece'")
        del frame_by_table["calibration"]
    frames = list(frame_by_table.items())
    has_scores = "curves" in frame_by_table  # Each score gets a risk-coverage curve.
    if has_scores and "ood" in scored.splits:
        # This measures by ROC-AUC how well each score tells out-of-distribution rows from test
        # rows. `extra` adds the false-positive rate at a true-positive rate of 95%.
        frames += analysis.evaluate_ood(scored, extra=True).items()
    return frames


def positive_class(model: Predictions, settings: AuditSettings, goals: Goals) -> str | None:
    """Return which of two classes the report calls positive, or None if there are more than two.

    It is the one that the user named with the option `positive`, or an obvious one such as 1 or
    "yes", or the one that a single probability column is for. Failing those, it is the only class
    that the user's requested guarantees (`goals`) name, or else the rarer class.
    """
    classes = model.source.classes
    positive = model.source.positive  # This is the class of a single probability column, or None.
    # `match_yes_no` maps one obvious pair, such as 0 and 1, to another, such as "no" and "yes", and
    # is otherwise empty. Matching the classes to themselves tests whether they are such a pair.
    are_yes_and_no = bool(match_yes_no(classes, classes))
    if settings.positive is not None or are_yes_and_no:
        # With no column's name to go by, this gives the user's class, or else the pair's yes.
        positive = find_positive_class(column="", labels=classes, user_positive=settings.positive)
    class_sizes = model.rows["label"].value_counts(sort=False).to_dict()
    return choose_positive_class(class_sizes, positive, goals.named_classes)


def share_ood_rows(seeds: list[Predictions]) -> bool:
    """Return whether the seeds have out-of-distribution rows, from the same sets row by row.

    `seeds` has the same model once for each seed. The column "ood_set" has the name of the
    out-of-distribution data set that a row is from, if any.
    """
    set_names = [model.rows["ood_set"].astype(object) for model in seeds]
    return seeds[0].has_split("ood") and all(names.equals(set_names[0]) for names in set_names)
