"""This module finds the columns that a pattern such as "*" takes in, and that no model should read.

- An *id*, such as a case number, can give the label away, since files are often numbered by class.
- A *date* would be read as a category, so every later row would be new to the model.
- A *leak* is a column that is filled in once the outcome is known, such as a fee for recovering a
  debt. A model looks perfect with it, and fails on new rows, where it is not yet filled in.

Ids and dates are left out. A leak could also be a very good feature, so the user must say which.

A `Sheet` is a user's table. `sheet.parse_numbers` gives a column as floats, with a mask of the rows
that hold other text, `sheet.categories` as a categorical, and `sheet.column` unparsed, as an Arrow
array. `looks_numeric` says whether a column is meant to hold numbers, and `non_missing_texts` gives
its filled values as text. `setting` writes an option as the user would type it, and `short_list`
joins the first few names for a message.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairsure.common.errors import FairsureError, short_list
from fairsure.common.options import setting
from fairsure.data.inputs.numbers import looks_numeric, non_missing_texts
from fairsure.data.sheet import Sheet

# Matches a column name that ends in a word for an id, such as "id", "case_no", "rowindex" or
# "orderId". It does not match "paid".
ID_COLUMN_NAME = re.compile(
    r"(?i:(^|[\W_]|case|record|row|user|customer|patient|person)"
    r"(id|uid|uuid|key|index|no|nr|num|number)$)|[a-z](Id|ID)$"
)
MIN_ROWS_TO_DETECT_ID = 20
# A column is an id if its distinct values are this share of its values. The lower share is enough
# if there is a further sign: it is named like an id, or it follows the order of the file.
ID_DISTINCT_SHARE = 0.98
SUSPECTED_ID_DISTINCT_SHARE = 0.3
# A number follows the order of the file if this share of its steps from row to row go one way.
MIN_ORDERED_STEP_SHARE = 0.9

YEAR = r"(19|20)\d\d"
MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_FORMS = (
    rf"{YEAR}[-/.年]\d\d?[-/.月]\d\d?日?",  # 2024-03-31
    rf"\d\d?[-/.]\d\d?[-/.]{YEAR}|\d\d?/\d\d?/\d\d|[0-3]\d[-.][0-3]\d[-.]\d\d",  # 31.03.2024
    rf"{YEAR}([-/]\d\d|[- ]?[qw]\d\d?)|\d\d?/{YEAR}",  # 2024-03, 2024Q1 or 03/2024
    rf"(\d\d?[-/ ]?)?{MONTH_NAME}[-/ ]?(\d\d?,?[-/ ])?({YEAR}|\d\d)",  # Mar-2024 or March 31, 2024
)
WEEKDAY = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
# Matches a date in one of those forms, in any case, perhaps with its weekday and a time of day.
DATE = rf"(?i)^({WEEKDAY})?({'|'.join(DATE_FORMS)})([ t]\d\d?:\d\d.*)?$"
MIN_DATE_SHARE = 0.9  # A column holds dates if this share of its filled values are dates.

MIN_CLASS_ROWS_TO_DETECT_LEAK = 30  # A smaller class is not looked at.
MIN_LEAK_BALANCED_ACCURACY = 0.97  # A column is a leak if by itself it reaches this.
# It is also a leak if it is filled in for one class only, as when most debts that default get a
# fee. All but a few rows outside that class then have one value, which few inside it have. A few
# rows can share a value for many reasons, so the limit is lower if most rows are inside.
MIN_UNFILLED_SHARE_OUTSIDE = 0.995
MAX_UNFILLED_SHARE_INSIDE = 0.5
MAX_UNFILLED_SHARE_INSIDE_MAJORITY = 0.25
# A number is cut into bins at the quantiles of each class.
MAX_BINS_PER_CLASS = 50
MIN_CLASS_ROWS_PER_BIN = 10


def leave_out_ids_and_dates(
    sheet: Sheet, columns: list[str], suspects: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the columns without those `suspects` that are ids or dates, and any warnings."""
    suspects = [name for name in suspects if _holds_single_values(sheet, name)]
    dates = [name for name in suspects if _holds_dates(sheet, name)]
    ids = [name for name in suspects if name not in dates and identifies_rows(sheet, name)]
    warnings = []
    if ids:
        warnings.append(
            f"Left out of the features: {short_list(ids)}. Nearly every row has its own value, as "
            "with an id, which can give the label away. To use such a column, name it in "
            f"{setting('features')}."
        )
    if dates:
        warnings.append(
            f"Left out of the features: {short_list(dates)}. A later date would be new to the "
            f"model. To test on the latest rows, give {setting('time', dates[0])}, which needs a "
            "date in every row, with the year first. To use a date that is known before the "
            "outcome, turn it into a number such as an age."
        )
    kept_columns = [name for name in columns if name not in {*ids, *dates}]
    if not kept_columns:
        raise FairsureError(
            f"{' '.join(warnings)} No feature is left; free text goes in {setting('text')}."
        )
    return kept_columns, warnings


def _holds_single_values(sheet: Sheet, name: str) -> bool:
    """Return whether a column holds values that can be read as text, and not lists or bytes."""
    column_type = sheet.column(name).type
    return not pa.types.is_nested(column_type) and "binary" not in str(column_type)


def _holds_dates(sheet: Sheet, name: str) -> bool:
    """Return whether nearly all of a column's filled values are written as dates."""
    if pa.types.is_floating(sheet.column(name).type):
        return False  # This saves turning a column of measurements into text.
    date_share = pc.mean(pc.match_substring_regex(non_missing_texts(sheet, name), DATE)).as_py()
    return date_share is not None and date_share >= MIN_DATE_SHARE


def identifies_rows(sheet: Sheet, name: str) -> bool:
    """Return whether a column looks like a row identifier, such as a case number or a timestamp.

    It does if most rows have a whole number or a text that no other row has, or if it is a number
    with many values that follows the order of the file. Such a column can leak the label, since
    files are often sorted or numbered by class.
    """
    values = non_missing_texts(sheet, name)
    distinct_count = pc.count_distinct(values).as_py()
    if len(values) < MIN_ROWS_TO_DETECT_ID:
        return False
    if distinct_count < SUSPECTED_ID_DISTINCT_SHARE * len(values):
        return False
    numbers, is_not_number = sheet.parse_numbers(name)
    if _follows_file_order(numbers):
        return True
    if not ID_COLUMN_NAME.search(name) and distinct_count < ID_DISTINCT_SHARE * len(values):
        return False
    if is_not_number.any():
        # Numbers with units or separators are no ids. They are refused later, with that reason.
        return not looks_numeric(sheet, name)
    has_fractions = np.nansum(numbers % 1)
    return not has_fractions


def _follows_file_order(numbers: np.ndarray) -> bool:
    """Return whether the finite numbers are nearly sorted, in rising or in falling order."""
    steps = np.diff(numbers[np.isfinite(numbers)])
    if len(steps) < MIN_ROWS_TO_DETECT_ID:
        return False
    return max(np.mean(steps >= 0), np.mean(steps <= 0)) >= MIN_ORDERED_STEP_SHARE


def refuse_label_leaks(
    sheet: Sheet, suspects: Sequence[str], labels: pd.Categorical, features: Sequence[str]
) -> None:
    """Raise an error if any of the suspect columns by itself gives the rows' `labels` away.

    `features` is the user's setting, from which the message builds one that keeps those columns.
    """
    class_sizes = labels.value_counts()
    labels = labels.set_categories(class_sizes.index[class_sizes >= MIN_CLASS_ROWS_TO_DETECT_LEAK])
    if len(labels.categories) < 2:
        return
    sheet, class_codes = sheet[labels.codes >= 0], labels.codes[labels.codes >= 0]
    leaks = [
        name
        for name in suspects
        if _holds_single_values(sheet, name)
        and _gives_label_away(_count_classes_by_value(sheet, name, class_codes))
    ]
    if leaks:
        raise FairsureError(
            f"{sheet.source}: the label can be read off {short_list(map(repr, leaks))} alone. If "
            "that is filled in once the outcome is known, the model would fail on new rows: remove "
            f"it, or list the other columns in {setting('features')}. If it is known beforehand, "
            f"name it to keep it: {setting('features', [*features, *leaks])}."
        )


def _count_classes_by_value(sheet: Sheet, name: str, class_codes: np.ndarray) -> np.ndarray:
    """Count a column's rows as values × classes. A value is a category, or a bin of numbers.

    The bins end at each class's quantiles, so that they are fine enough for a rare class too.
    Missing numbers have a bin of their own.
    """
    numbers, is_not_number = sheet.parse_numbers(name)
    n_classes = int(class_codes.max()) + 1
    if is_not_number.any():
        value_codes = sheet.categories(name).codes.astype(int)
    else:
        edges = [np.inf]  # Only NaN sorts after this.
        for code in range(n_classes):
            of_class = np.sort(numbers[(class_codes == code) & ~np.isnan(numbers)])
            step = max(len(of_class) // MAX_BINS_PER_CLASS, MIN_CLASS_ROWS_PER_BIN)
            edges += of_class[::-step].tolist()
        value_codes = np.searchsorted(np.unique(edges), numbers)
    counts = np.zeros((value_codes.max() + 1, n_classes))
    np.add.at(counts, (value_codes, class_codes), 1)
    return counts


def _gives_label_away(counts: np.ndarray) -> bool:
    """Return whether a column's counts, as values × classes, show either sign of a leak.

    The balanced accuracy is that of predicting the class in which a row's value is commonest. It is
    found by leave-one-out, so a value that only one row has earns nothing.
    """
    class_sizes = counts.sum(axis=0)
    shares = counts / class_sizes
    runner_up_shares = np.sort(shares, axis=1)[:, [-2]]
    is_recognised = (counts - 1) / class_sizes > runner_up_shares
    balanced_accuracy = (shares * is_recognised).sum(axis=0).mean()
    # With more values than a number has bins, each stands for one case that has several rows.
    has_few_values = len(counts) <= 2 * MAX_BINS_PER_CLASS * len(class_sizes)
    if has_few_values and balanced_accuracy >= MIN_LEAK_BALANCED_ACCURACY:
        return True
    sizes_outside = class_sizes.sum() - class_sizes
    shares_outside = (counts.sum(axis=1, keepdims=True) - counts) / sizes_outside
    max_shares_inside = np.where(
        class_sizes > sizes_outside, MAX_UNFILLED_SHARE_INSIDE_MAJORITY, MAX_UNFILLED_SHARE_INSIDE
    )
    return bool(
        np.any((shares_outside >= MIN_UNFILLED_SHARE_OUTSIDE) & (shares <= max_shares_inside))
    )
