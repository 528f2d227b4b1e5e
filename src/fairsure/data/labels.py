"""A label column as classes, where it may be a measurement such as raters' shares."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError, short_list
from fairsure.data.sheet import MAY_BE_MISSING, Sheet

MOST_SHARES, MOST_FRACTIONS = 3, 10  # 0, 0.5 and 1 may well be classes, as may half stars


def read_labels(
    sheet: Sheet, name: str, cut: float | None, are_classes: bool, classes: Sequence[str] = ()
) -> pd.Categorical:
    """Read each row's class, if it has one. With a `cut` that is 1 from there up, and 0 below.

    `classes` are those of a model that is in use already. Any other label is then refused.
    """
    if cut is not None:
        values = sheet.with_shares_in([name]).numbers(name, "--cut needs them.")
        return pd.Categorical(pd.Series(np.where(values >= cut, "1", "0")).mask(np.isnan(values)))
    if not classes:
        labels = sheet.names_or_missing(name)
        if len(labels.categories) > MOST_SHARES and not are_classes:
            _refuse_measurement(sheet[~labels.isna()], name, labels)
        return labels
    # A word such as NA that is none of the model's classes can only be a missing label.
    words = [word for word in sheet.categories(name).categories if MAY_BE_MISSING.fullmatch(word)]
    missing = [word for word in (*words, *(sheet.missing or ())) if word not in classes]
    labels = replace(sheet, missing=missing).names_or_missing(name, classes)
    is_new = ~labels.isna() & ~labels.isin(classes)
    sheet.refuse(name, is_new, "a class that the model lacks", f"It has {short_list(classes)}.")
    return labels


def unlabelled_note(sheet: Sheet, name: str, unlabelled: np.ndarray) -> list[str]:
    if unlabelled.all():
        raise FairsureError(f"{sheet.source}, column {name!r}: no row has a label.")
    if not unlabelled.any():
        return []
    return [f"{sheet.describe(name, unlabelled, 'no label')} Those rows are left out."]


def _refuse_measurement(sheet: Sheet, name: str, labels: pd.Categorical) -> None:
    values, not_numbers = sheet.with_shares_in([name]).parse_numbers(name)
    if not_numbers.any() or not np.isfinite(values).all() or not (values % 1).any():
        return
    are_shares, count = values.min() >= 0 and values.max() <= 1, len(labels.categories)
    if are_shares or count > MOST_FRACTIONS:
        raise FairsureError(
            f"{sheet.source}, column {name!r} looks like a measurement, not classes: it has "
            f"{count:,} values, such as {short_list(labels.categories[1:4], width=8)}. "
            f"--cut {0.5 if are_shares else np.median(values):g} makes two classes of it, 1 from "
            "there up and 0 below. `run` takes the values as classes if --categorical names it."
        )
