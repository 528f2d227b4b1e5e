"""Finding the copies of a row, as after oversampling, among rows that are equal by chance.

Both mistakes void a guarantee: to count copies as independent, and to count a common kind of row
only once. Each finder gives a unit for each row, or None if there are next to no copies.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.data.groups import attribute_columns
from fairsure.data.sheet import Sheet

COPIES = "copies of a row"
STRAY = 0.001  # of the rows
# A row's repeats are copies if chance would give it fewer twins than the first figure. Where such
# copies are that share of the rows, the data was resampled, and the second figure will do.
RARE_TWINS, RESAMPLED, ANY_TWINS = 0.01, 0.03, 1.0
MOST_TIED = 50  # more rows with one output come from a leaf, a default or a saturated score
WORD = re.compile(r"[^\W\u0e00-\u0e7f\u3040-\u9fff]+|\w")  # or a sign, in scripts with no spaces
MOST_TEXTS = 20_000  # from which to learn how common words are


def columns_for_copies(sheet: Sheet, names: Iterable[str]) -> list[np.ndarray]:
    """Those of these columns that the sheet has, as numbers where they hold nothing else."""
    found: list[np.ndarray] = []
    for name in (name for name in dict.fromkeys(names) if name in sheet):
        if pa.types.is_nested(sheet.column(name).type):
            found += list(sheet.vectors(name).T)
            continue
        numbers, not_numbers = sheet.parse_numbers(name)
        found.append(sheet.strings(name).to_numpy() if not_numbers.any() else numbers)
    return found


def find_copies(inputs: Sequence[np.ndarray], rows: pd.DataFrame) -> np.ndarray | None:
    """`inputs` has an array for each of the model's columns, and `rows` the labels and groups."""
    table = pd.DataFrame(dict(enumerate(inputs)))
    if table.empty or _are_few(sizes := np.bincount(patterns := _patterns(table))):
        return None
    distinct = table[~pd.Series(patterns).duplicated().to_numpy()]
    twins = np.full(len(sizes), np.inf)
    twins[sizes > 1] = len(table)
    for _, column in distinct.items():
        if (undecided := (sizes > 1) & (twins >= RARE_TWINS)).any():
            twins[undecided] *= _chance_of_value(column, undecided)
    is_copied = twins < RARE_TWINS
    if len(inputs) == 1 and not pd.api.types.is_numeric_dtype(table[0]):
        return _units(patterns, is_copied[patterns])  # a text is the same, whoever labelled it
    # Copies agree on the label and groups. The rows of one town or one product do not.
    alike = _patterns(_cells(rows).assign(pattern=patterns))
    is_mixed = np.bincount(patterns[np.unique(alike, return_index=True)[1]]) > 1
    if sizes[is_copied & is_mixed].sum() > sizes[is_copied & ~is_mixed].sum():
        return None
    if np.sum(sizes[is_copied] - 1) > RESAMPLED * len(table):
        is_copied = twins < ANY_TWINS
    return _units(alike, is_copied[patterns])


def find_copies_by_output(outputs: np.ndarray, rows: pd.DataFrame) -> np.ndarray | None:
    """Where only a model's outputs are known, which trees and rounding often repeat.

    Rows that are merely tied differ in their labels as often as rows with neighbouring outputs do.
    """
    if _are_few(sizes := np.bincount(patterns := _patterns(pd.DataFrame(outputs)))):
        return None
    labels, order = pd.factorize(rows["label"])[0], np.argsort(patterns, kind="stable")
    first, last = order[sizes.cumsum() - sizes], order[sizes.cumsum() - 1]
    ranked = np.lexsort(outputs[first].T)
    neighbours = np.empty_like(first)
    neighbours[ranked] = first[np.roll(ranked, 1)]
    may_be = (sizes > 1) & (sizes <= MOST_TIED)
    within, between = (
        np.sum(may_be & (labels[first] != labels[other])) for other in (last, neighbours)
    )
    if within > between / 2 or between - within < 3 * np.sqrt(between + within + 1):
        return None
    return _units(_patterns(_cells(rows).assign(pattern=patterns)), may_be[patterns])


def _patterns(table: pd.DataFrame) -> np.ndarray:
    """A code for each distinct row, in the order of their first appearance."""
    return pd.factorize(pd.util.hash_pandas_object(table, index=False))[0]


def _cells(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[["label", *attribute_columns(rows)]]


def _are_few(sizes: np.ndarray) -> bool:
    return bool(sizes.sum() - len(sizes) <= STRAY * sizes.sum())


def _units(kinds: np.ndarray, is_copy: np.ndarray) -> np.ndarray | None:
    units = pd.factorize(np.where(is_copy, kinds, -1 - np.arange(len(kinds))))[0]
    return None if _are_few(np.bincount(units)) else units


def _chance_of_value(column: pd.Series, asked: np.ndarray) -> np.ndarray:
    """For the distinct rows that are `asked`, the chance that another has their value here."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    counts = np.bincount(codes)[codes[asked]]
    chances = counts / len(column)
    if not pd.api.types.is_numeric_dtype(column):
        chances[counts == 1] = _chance_of_words(column[asked][counts == 1], column)
    elif len(ordered := np.sort(np.asarray(values.dropna(), float))) > 1:
        # The finer a number is written, the less likely it is to come up twice.
        chances[counts == 1] = min(np.diff(ordered).min() / ordered.std(), 1 / len(column))
    return chances


def _chance_of_words(texts: pd.Series, among: pd.Series) -> list[float]:
    """That a text has all of each one's words, if they came one by one."""
    sample = among.iloc[:: 1 + len(among) // MOST_TEXTS] if len(texts) else []
    holders = Counter(word for text in sample for word in set(WORD.findall(str(text))))
    return [
        math.prod((holders[word] or 1) / len(sample) for word in set(WORD.findall(str(text))))
        for text in texts
    ]


def copies_note(units: np.ndarray) -> str:
    extra = len(units) - len(np.unique(units))
    return (
        f"{extra:,} of {len(units):,} rows are copies of another. A row and its copies are one "
        "unit: they stay in one split, and count once in a guarantee. --unit none counts each."
    )
