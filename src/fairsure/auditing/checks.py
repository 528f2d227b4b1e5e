"""Checks that the columns of an audited table mean what they were taken to mean.

A misread column would give wrong numbers that look right. Each check yields a message if the data
look like a known mistake, and the message names the setting that removes the doubt. The caller
raises the first message as an error.

A `Sheet` is the user's table, and `sheet.numbers` reads one of its columns as floats. A `source` of
the type `OutputColumns` says where in it a model's outputs are: `by_class` maps each class to its
column, and `kind` says what those hold, such as "logits" or "probabilities". If only one of two
classes has a column, `positive` is that class, and otherwise it is None. Arrays of `logits` are
rows × classes, in the order of `source.classes`, and hold log-probabilities if the file gave
probabilities. If it gave one class's logit alone, the other's is 0.

An *audit* analyses an existing classifier by its predictions. A `Predictions` holds one model's
`rows` (a data frame) and `outputs` (arrays), for one random seed. `source.confidence` names any
column with the probability of the predicted class, and `source.prediction` any column of predicted
classes. `AuditSettings` are the user's options. `setting(name, value)` writes an option for a
message, as the user would type it. `NO_COLUMN` is the value that tells an option to read no column.
"""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from fairsure.auditing.classes import find_class_suffix, match_yes_no
from fairsure.auditing.locate_outputs import find_other_class_column
from fairsure.auditing.predictions import Predictions
from fairsure.auditing.settings import NO_COLUMN, AuditSettings
from fairsure.auditing.stacked_models import check_model_column
from fairsure.common.options import setting
from fairsure.data.names import match_spelling, normalise_name
from fairsure.data.sheet import Sheet
from fairsure.metrics.ood import roc_auc
from fairsure.sources.columns import OutputColumns

MIN_ROWS_FOR_PATTERN = 30  # In fewer rows, a suspicious pattern may be an accident.
SUM_TOLERANCE = 0.011  # How far from 1 the sum of two rounded probabilities may be.
MIN_FRACTION_NAMING_A_CLASS = 0.9  # Of a column's values, for it to count as predictions.
MIN_FRACTION_OF_CHANCE = 0.8  # A balanced accuracy under this fraction of chance's is suspect.
PREDICTION_COLUMN_NAME = re.compile(r"(?i)pred|decision|(^|[\W_])y_?hat")


def of_columns(all_rows: Predictions, sheet: Sheet, settings: AuditSettings) -> Iterator[str]:
    """Yield a message for each sign that a column of outputs has been misread or overlooked.

    `all_rows` has the outputs for the whole table, before it is divided by model. The outputs of a
    Hugging Face model come from no column, so they are not checked. Two checks are skipped if the
    user has settled their question, by naming the `positive` class, or by giving a `prediction`
    column or a decision `threshold`.
    """
    source = all_rows.source
    if not isinstance(source, OutputColumns):
        return
    logits = all_rows.outputs.logits
    yield from _check_logits_are_not_probabilities(source, logits)
    yield from _check_confidence_is_at_least_half(source, sheet)
    if settings.positive is None:
        yield from _check_probability_is_not_confidence(source, logits)
    yield from _check_other_column_is_complement(source, sheet)
    if not (source.prediction or settings.prediction) and settings.threshold is None:
        yield from _check_for_unread_predictions(source, logits, sheet, settings)


def of_models(
    models: list[Predictions], positions: list[np.ndarray], sheet: Sheet, settings: AuditSettings
) -> Iterator[str]:
    """Yield a message for each sign that rows are assigned to the wrong models, or read backwards.

    `positions` has, for each model, the positions of its rows in the table. There is no doubt about
    the assignment if the user has named a Hugging Face model to run (`settings.model`).
    `check_model_column` looks for several models' rows that were read as one model's, and for
    supposed models that have different test rows.

    *Backwards* means with the classes swapped, which shows as an accuracy far below chance. The
    option `worse_than_chance` accepts such a model.
    """
    if not settings.model:
        yield from check_model_column(models, positions, sheet, settings)
    if not settings.worse_than_chance:
        for model in models:
            yield from _check_not_far_below_chance(model)


def reversed_probability_message(model: Predictions) -> str | None:
    """Return a message if a single column of outputs seems to be for the other of the two classes.

    The sign is that it is clearly lower in the rows of its supposed class: its ROC-AUC is under
    45%, and more than two standard errors under 50%. The standard error is the Mann-Whitney
    statistic's under the null hypothesis that the column is unrelated to the label.
    """
    source = model.source
    if not isinstance(source, OutputColumns) or len(source.by_class) != 1:
        return None
    ((positive, column),) = source.by_class.items()
    positive_code = source.classes.index(positive)
    label_codes = model.rows["label"].cat.codes.to_numpy()
    log_odds = model.outputs.logits[:, positive_code] - model.outputs.logits[:, 1 - positive_code]
    of_negatives = log_odds[label_codes == 1 - positive_code]
    of_positives = log_odds[label_codes == positive_code]
    if not (len(of_negatives) and len(of_positives)):
        return None
    # `roc_auc` gives the percent of pairs in which the value from its second argument is the
    # higher, so the standard error is in percent too.
    standard_error = 100 * np.sqrt((1 / len(of_positives) + 1 / len(of_negatives)) / 12)
    if roc_auc(of_negatives, of_positives) >= min(45, 50 - 2 * standard_error):
        return None
    return f"{column!r} is read as that of {positive!r}, but is lower in rows of that class."


def _check_logits_are_not_probabilities(source: OutputColumns, logits: np.ndarray) -> Iterator[str]:
    """Yield a message if the logits all lie in 0 to 1, and are a single column or sum to 1.

    The message suggests reading them as probabilities. In its pattern of column names, "{class}"
    stands for each class.
    """
    if source.kind != "logits" or logits.min() < 0 or logits.max() > 1:
        return
    if source.positive and len(logits) >= MIN_ROWS_FOR_PATTERN:
        column = source.by_class[source.positive]
        yield (
            f"{column!r} lies in 0 to 1, like a probability. If it is one, give "
            f"{setting('probability', column)}."
        )
    elif np.allclose(logits.sum(axis=1), 1, rtol=0, atol=SUM_TOLERANCE * logits.shape[1] / 2):
        first_column = next(iter(source.by_class.values()))
        pattern = first_column[: len("logit_")] + "{class}"  # This keeps the file's own spelling.
        yield (
            "The logits lie in 0 to 1 and sum to 1, so they are probabilities. Give "
            f"{setting('probability', pattern)}."
        )


def _check_confidence_is_at_least_half(source: OutputColumns, sheet: Sheet) -> Iterator[str]:
    """Yield a message if, with two classes, the confidence in the predicted one is under 0.5.

    The column is then more likely the probability of one fixed class.
    """
    column = source.confidence
    if not column or len(source.classes) != 2:
        return
    is_under_half = sheet.numbers(column) < 0.5 - 1e-6
    if is_under_half.any():
        yield (
            f"With two classes a confidence is not under 0.5, but {column!r} is in "
            f"{is_under_half.sum():,} rows. If it is the probability of one class, give "
            f"{setting('probability', column)}. To leave it out, give "
            f"{setting('confidence_column', NO_COLUMN)}."
        )


def _check_probability_is_not_confidence(
    source: OutputColumns, logits: np.ndarray
) -> Iterator[str]:
    """Yield a message if a single probability column varies but is never under 0.5.

    Unless its name ends in a class, as "prob_yes" does (`find_class_suffix` finds that), it is then
    more likely the confidence in the predicted class.
    """
    if source.kind != "probabilities" or not source.positive or len(logits) < MIN_ROWS_FOR_PATTERN:
        return
    column = source.by_class[source.positive]
    positive_code = source.classes.index(source.positive)
    is_never_under_half = (logits[:, positive_code] >= logits[:, 1 - positive_code]).all()
    varies = np.ptp(logits[:, positive_code]) != 0
    if is_never_under_half and varies and not find_class_suffix(column, source.classes):
        yield (
            f"{column!r} is never under 0.5, like the confidence in a predicted class. If it is "
            f"that, give {setting('prediction', 'COLUMN')} {setting('confidence_column', column)}. "
            f"If it is one class's probability, say whose with {setting('positive', 'CLASS')}."
        )


def _check_other_column_is_complement(source: OutputColumns, sheet: Sheet) -> Iterator[str]:
    """Yield a message if an unread column for the other class is not 1 minus the one that is read.

    An example is "p0" beside "p1". Reading one column alone assumes that the two sum to 1. The
    option `renormalise` reads both and divides them by their sum, and `threshold` treats the one as
    a score on any scale.
    """
    if source.kind != "probabilities" or not source.positive:
        return
    column = source.by_class[source.positive]
    # This finds any column whose name differs only by ending in the other class.
    other = find_other_class_column(sheet, column, source.classes)
    if not other:
        return
    probabilities = sheet.numbers(column)
    other_probabilities, _ = sheet.parse_numbers(other.column)  # NaN where there is no number.
    is_off = abs(probabilities + other_probabilities - 1) > SUM_TOLERANCE
    if is_off.any():
        yield (
            f"{other.column!r} is not the complement of {column!r} in {is_off.sum():,} rows. If it "
            "is the other class's, as with tokens' probabilities, give "
            f"{setting('renormalise', True)}. If it is something else, remove it or give "
            f"{setting('threshold', 0.5)}."
        )


def _check_for_unread_predictions(
    source: OutputColumns, logits: np.ndarray, sheet: Sheet, settings: AuditSettings
) -> Iterator[str]:
    """Yield a message if an unread column holds predictions that are not the likeliest class.

    The model then probably decides by another threshold, which the audit would miss. Columns are
    looked at if their name suggests predictions, unless they are the label, a demographic group or
    an output. `normalise_name` ignores case and surrounding spaces.
    """
    # `source.wanted` lists the columns that the model's outputs are read from.
    used_columns = {settings.label, *settings.groups.columns, *source.wanted}
    if source.positive and (column := source.by_class[source.positive]):
        # A column such as "pred_0" beside "pred_1" is an output too, although it is not read.
        other = find_other_class_column(sheet, column, source.classes)
        if other:
            used_columns.add(other.column)
    used_names = set(map(normalise_name, used_columns))
    for column in filter(PREDICTION_COLUMN_NAME.search, sheet.columns):
        if normalise_name(column) in used_names:
            continue
        if sheet.column(column).type.num_fields:  # Its Arrow type is a list or a struct.
            continue
        class_codes = _read_class_codes(sheet, column, source.classes)
        names_a_class = class_codes >= 0
        is_less_likely = logits[np.arange(len(class_codes)), class_codes] < logits.max(axis=1)
        disagrees = names_a_class & is_less_likely
        if names_a_class.mean() > MIN_FRACTION_NAMING_A_CLASS and disagrees.any():
            yield (
                f"{column!r} holds other decisions than the likeliest class, in "
                f"{disagrees.sum():,} rows. To audit those, give {setting('prediction', column)}; "
                f"otherwise {setting('prediction', NO_COLUMN)}."
            )


def _read_class_codes(sheet: Sheet, column: str, classes: list[str]) -> np.ndarray:
    """Return, for each row, the index of the class that the column names, or -1 if it names none.

    Values are matched to the classes by spelling, such as "3.0" to "3" (`match_spelling`), or else
    by meaning, such as 1 to "yes" (`match_yes_no`, whose mapping is empty if that fails).
    `sheet.categories` reads a column as a pandas categorical, with "" for an empty value. Where a
    value has several spellings, it prefers the one in `classes`.
    """
    values = sheet.categories(column, classes)
    names = match_spelling(values.categories, classes)
    filled_names = [name for name in names if name]
    class_by_name = {}
    if not set(filled_names) <= set(classes):
        # Three names are enough to show that a column holds more than a yes and a no.
        class_by_name = match_yes_no(filled_names[:3], classes)
    codes = pd.Index(classes).get_indexer([class_by_name.get(name, name) for name in names])
    return codes[values.codes]


def _check_not_far_below_chance(model: Predictions) -> Iterator[str]:
    """Yield a message if the model's balanced accuracy is far below that of guessing.

    Balanced accuracy is the mean of the classes' recalls. Any guess that ignores the input gets 1
    over the number of classes on average, however unequal their sizes are. The model must fall
    short of that both by a wide margin and by three binomial standard errors.
    """
    label_codes = model.rows["label"].cat.codes.to_numpy()
    has_label = label_codes >= 0
    # `outputs.predictions` has each row's predicted class, as a code like the label's.
    is_correct = (model.outputs.predictions == label_codes)[has_label]
    label_codes = label_codes[has_label]
    class_sizes = np.bincount(label_codes)
    has_rows = class_sizes > 0
    n_present = np.count_nonzero(has_rows)
    if n_present < 2:
        return
    recalls = np.bincount(label_codes, is_correct)[has_rows] / class_sizes[has_rows]
    balanced_accuracy = np.mean(recalls)
    chance = 1 / len(model.source.classes)
    standard_error = np.sqrt(chance * (1 - chance) * np.sum(1 / class_sizes[has_rows])) / n_present
    if balanced_accuracy < min(MIN_FRACTION_OF_CHANCE * chance, chance - 3 * standard_error):
        yield (
            f"{model.name!r} is far below chance: it recognises {100 * balanced_accuracy:.1f}% of "
            f"a class on average, and guessing gives {100 * chance:.1f}%. Are its outputs losses, "
            "or its classes swapped? If it really is that bad, give "
            f"{setting('worse_than_chance', True)}."
        )
