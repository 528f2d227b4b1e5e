"""Warnings that tell the user how an audited model's outputs were understood.

What a model gives is its `source.kind`. Two kinds have no probabilities: "score" is a number on any
scale with a threshold, and "decisions" is only the predicted classes.

An *audit* analyses an existing classifier by its predictions. A `Predictions` holds one model's
`rows` (a data frame) and `outputs` (arrays), for one random seed. Its `source` may be
`OutputColumns` of the user's table, where `by_class` maps each class to its column, and
`prediction` names any column of predicted classes. `outputs.decisions` has those as class codes. A
model `has_explicit_predictions` if such a column or a threshold decides, and not the largest logit.
`full_list` joins names for a message. `source.classes` lists the classes in the order of their
codes.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from fairsure.auditing.predictions import Predictions
from fairsure.auditing.scoring import (
    NEEDS_CONFIDENCE,
    SCORE_IS_NO_PROBABILITY,
    single_model_scores,
    why_unavailable,
)
from fairsure.common.errors import FairsureError, full_list
from fairsure.common.notes import Note
from fairsure.common.options import setting
from fairsure.results.analysis import ScoredRun
from fairsure.sources.columns import OutputColumns
from fairsure.sources.ties import is_tied


def prediction_warnings(model: Predictions, tie_break_order: list[int]) -> Iterator[str]:
    """Yield a warning where a row's predicted class is not simply its one likeliest class.

    That is so if the top classes are tied, or if the file has a column of predictions beside its
    columns for the classes. `tie_break_order` has the class codes in the order that they win a tie.
    `is_tied` marks the rows in which several classes share the highest logit. In the messages, an
    *ensemble* averages the probabilities of a model's seeds, and a *policy* is the decision rule
    that the audit chooses for deployment.
    """
    source = model.source
    logits = model.outputs.logits
    n_rows = len(model.rows)
    n_tied = 0 if model.has_explicit_predictions else int(is_tied(logits).sum())
    if n_tied:
        classes = full_list(source.classes[code] for code in tie_break_order)
        yield (
            f"{n_tied:,} of {n_rows:,} rows are tied between classes. They go to the one with the "
            f"highest mean probability, in the order {classes}. A column of predictions would "
            "settle them."
        )
    if isinstance(source, OutputColumns) and source.by_class and source.prediction:
        predicted_class_logits = logits[np.arange(n_rows), model.outputs.decisions]
        n_not_likeliest = int(np.sum(predicted_class_logits < logits.max(axis=1)))
        yield (
            f"The column {source.prediction!r} decides. In {n_not_likeliest:,} of {n_rows:,} rows "
            "it is not the likeliest class. The model's seeds make no ensemble, and a policy that "
            "reweights the classes or groups overrules the column."
        )


def left_out_warnings(models: list[Predictions]) -> Iterator[str]:
    """Yield warnings that list what cannot be computed for some model, one for each reason.

    They cover the calibration error, and the uncertainty scores that need no ensemble.
    `single_model_scores` gives those scores by name, and each one's `title` is its display name.
    `why_unavailable` says why a model cannot have such a score, or gives None if it can.
    `SCORE_IS_NO_PROBABILITY` and `NEEDS_CONFIDENCE` are the texts of the reasons for having no
    calibration error.
    """
    titles_by_reason = defaultdict(list)
    for model in models:
        for score in single_model_scores().values():
            if reason := why_unavailable(score, model):
                titles_by_reason[reason].append(score.title)
        if not model.has_confidence:
            reason = SCORE_IS_NO_PROBABILITY if model.has_logits else NEEDS_CONFIDENCE
            titles_by_reason[reason].append("calibration error")
    for reason, titles in titles_by_reason.items():
        yield f"Left out, because {reason}: {full_list(dict.fromkeys(titles))}."


def unlabelled_class_warnings(model: Predictions, scored: ScoredRun) -> list[Note]:
    """Return a warning if the model predicts, for test rows, a class that is never a row's label.

    That happens when a column such as "logit_margin" is mistaken for the logit of a class.
    `scored.splits` has a data frame of the model's rows, with their predicted classes, for each
    split. `scored.tags.note(category, text)` makes a `Note`, which is a warning that records which
    model it is about. The category "few_rows" is for results that rest on few rows or none.
    """
    predictions = scored.splits["test"]["prediction"]
    never_labels = predictions[~predictions.isin(model.rows["label"].dropna().unique())]
    if never_labels.empty:
        return []
    text = (
        f"It predicts {full_list(never_labels.unique())}, which is never a label, "
        f"{len(never_labels):,} times. Is that a class?"
    )
    return [scored.tags.note("few_rows", text)]


def check_models_have_sets(models: list[Predictions]) -> list[str]:
    """Warn of the models that can have no prediction sets, or raise an error if none can."""
    reason = f"{setting('conformal')} needs the probability of every class"
    if not any(model.has_probabilities for model in models):
        raise FairsureError(f"{reason}, or its logit.")
    names = dict.fromkeys(model.name for model in models if not model.has_probabilities)
    return [f"There are no prediction sets for {full_list(names)}: {reason}."] if names else []
