"""This module reads a label column as classes, and refuses one that looks like a measurement.

A *measurement* is a continuous number, such as the share of raters who found a text toxic. A *cut*
is a threshold that the user gives to make two classes of it. A `Sheet` is a user's table:
`sheet.refuse` raises an error that points to the rows of a mask, if it has any, and
`sheet.with_shares_in` returns the sheet set to a decimal comma, if a column of proportions has one.
`sheet.parse_numbers` gives a column as floats, with a mask of the rows that hold other text.
`sheet.numbers` refuses such text instead, and adds a `remedy` to the error. `sheet.categories`
gives a column as a categorical. `sheet[mask]` selects rows, and `sheet.source` names the file.

`read_names_or_missing` reads a column as a categorical, with NaN for the values that are empty or
mean missing. `MAY_BE_MISSING` matches the words that may, such as "NA" and "?". `setting` writes an
option's name, and any value, as the user would type them. `short_list` joins the first few names
for a message.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError, short_list
from fairsure.common.options import is_python_caller, setting
from fairsure.data.missing import MAY_BE_MISSING, read_names_or_missing
from fairsure.data.sheet import Sheet

# Labels with fractions are a measurement if they have more distinct values than these.
MAX_CLASSES_FROM_0_TO_1 = 3  # 0, 0.5 and 1 may well be classes.
MAX_CLASSES_WITH_FRACTIONS = 10  # So may ratings in half stars.


def read_labels(
    sheet: Sheet,
    column: str,
    cut: float | None,
    are_classes: bool,
    model_classes: Sequence[str] = (),
) -> pd.Categorical:
    """Read each row's class, which is NaN where the row has no label.

    With a `cut`, the class is "1" for numbers at or above it, and "0" below. `are_classes` says
    that the labels are classes even if they look like a measurement. `model_classes` are those of a
    model that is already trained, if the rows are read for one.
    """
    if cut is not None:
        remedy = f"({setting('cut')} needs numbers)."
        values = sheet.with_shares_in([column]).numbers(column, remedy)
        cut = sheet.as_stored(column, cut)  # A float32 column has 0.7 as slightly less.
        return pd.Categorical(pd.Series(np.where(values >= cut, "1", "0")).mask(np.isnan(values)))
    if model_classes:
        return _read_labels_for_model(sheet, column, model_classes)
    labels = read_names_or_missing(sheet, column)
    if len(labels.categories) > MAX_CLASSES_FROM_0_TO_1 and not are_classes:
        _refuse_measurement(sheet[~labels.isna()], column, labels)
    return labels


def _read_labels_for_model(sheet: Sheet, column: str, classes: Sequence[str]) -> pd.Categorical:
    """Read labels that must be among a trained model's classes, and refuse any other.

    A word such as "NA" that is none of the classes can only be a missing label. It joins
    `sheet.missing`, the user's own list of the words that mean missing.
    """
    distinct_values = sheet.categories(column).categories
    candidates = [value for value in distinct_values if MAY_BE_MISSING.fullmatch(value)]
    if sheet.missing:
        candidates += sheet.missing
    missing_words = [word for word in candidates if word not in classes]
    # Given the `classes`, this spells each label as the model does, such as "3" for "3.0".
    labels = read_names_or_missing(replace(sheet, missing=missing_words), column, classes)
    is_new = ~labels.isna() & ~labels.isin(classes)
    sheet.refuse(column, is_new, "a class that the model lacks", f"It has {short_list(classes)}.")
    return labels


def warn_of_unlabelled(sheet: Sheet, column: str, is_unlabelled: np.ndarray) -> list[str]:
    """Return a warning if some rows have no label, and raise an error if none has one.

    `sheet.describe` writes a sentence with the column, the problem and the rows that have it.
    """
    if is_unlabelled.all():
        raise FairsureError(f"{sheet.source}, column {column!r}: no row has a label.")
    if not is_unlabelled.any():
        return []
    return [f"{sheet.describe(column, is_unlabelled, 'no label')} Those rows are left out."]


def _refuse_measurement(sheet: Sheet, column: str, labels: pd.Categorical) -> None:
    """Raise an error that suggests a cut, if the labels have fractions and look continuous.

    They do if all lie from 0 to 1, or if they have over `MAX_CLASSES_WITH_FRACTIONS` distinct
    values. `sheet` holds only the labelled rows. In the message, `width` cuts each example to that
    many characters. `run` is the command that trains models, and its option --categorical lists the
    columns that hold categories.
    """
    values, is_not_number = sheet.with_shares_in([column]).parse_numbers(column)
    if is_not_number.any() or not np.isfinite(values).all():
        return
    has_fractions = (values % 1).any()
    if not has_fractions:
        return
    are_shares = values.min() >= 0 and values.max() <= 1
    distinct_count = len(labels.categories)
    if are_shares or distinct_count > MAX_CLASSES_WITH_FRACTIONS:
        as_classes = " `run` takes the values as classes if --categorical names it."
        suggested_cut = 0.5 if are_shares else float(np.median(values))
        raise FairsureError(
            f"{sheet.source}, column {column!r} looks like a measurement, not classes: it has "
            f"{distinct_count:,} values, such as {short_list(labels.categories[1:4], width=8)}. "
            f"{setting('cut', suggested_cut)} makes two classes of it, 1 from there up and 0 "
            f"below.{'' if is_python_caller() else as_classes}"
        )
