"""This module tells copies of a row, as after oversampling, from rows that are equal by chance.

A row and its copies are one *unit*: they stay in one split, and count once in a *guarantee*, which
is a confidence bound on an error rate that assumes independent samples. Either mistake voids the
bound: to count copies as independent, or to count a naturally common row only once.

A *pattern* is one distinct combination of values, which equal rows share. A row's *twins* are the
other rows with its pattern. `rows` is always a frame with each row's class in "label", and a column
for each way of grouping the rows, such as by sex. `attribute_columns` lists the latter. Both
`find_copies` functions return an integer code for each row's unit, or None if copies are at most
`MAX_IGNORED_COPY_SHARE` of the rows.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.options import setting
from fairsure.data.groups import attribute_columns
from fairsure.data.sheet import Sheet

COPIES = "copies of a row"  # Results name this as the unit, where they would name a column.
MAX_IGNORED_COPY_SHARE = 0.001  # Copies are ignored up to this share of the rows.
# Equal rows are copies if the number of twins that chance would give them is below this.
MAX_CHANCE_TWINS = 0.01
# If such copies are above this share of the rows, the data was resampled, and a looser limit holds.
RESAMPLED_COPY_SHARE = 0.03
MAX_CHANCE_TWINS_IF_RESAMPLED = 1.0
# More rows than this with one output are not copies. They share a decision tree's leaf, a default
# value, or a probability that has reached 0 or 1.
MAX_COPIES_OF_OUTPUT = 50
# Matches one word, such as "nurse" or "42". Thai, Japanese and Chinese are written without spaces,
# so there it matches one character, such as "中".
WORD = re.compile(r"[^\W\u0e00-\u0e7f\u3040-\u9fff]+|\w")
MAX_TEXTS_FOR_WORD_COUNTS = 20_000


def columns_for_copies(sheet: Sheet, names: Iterable[str]) -> list[np.ndarray]:
    """Read the named columns of a user's table as arrays to compare, skipping any that it lacks.

    A `Sheet` is such a table. Its `parse_numbers` gives a column as floats, with a mask of the rows
    that hold other text. A column is read as numbers if it holds nothing else, and otherwise as
    text, with `strings`. `column` gives it unparsed, as an Arrow array. If it has a list of numbers
    in each row, `vectors` reads it as rows × dimensions, and each dimension becomes one array.
    """
    arrays: list[np.ndarray] = []
    for name in dict.fromkeys(names):
        if name not in sheet:
            continue
        if pa.types.is_nested(sheet.column(name).type):
            arrays += list(sheet.vectors(name).T)
            continue
        numbers, is_not_number = sheet.parse_numbers(name)
        arrays.append(sheet.strings(name).to_numpy() if is_not_number.any() else numbers)
    return arrays


def find_copies(inputs: Sequence[np.ndarray], rows: pd.DataFrame) -> np.ndarray | None:
    """Find copies by the model's inputs, which are given as one array for each input column.

    Equal rows are copies if their pattern is too unlikely to have come up twice by chance. If the
    input is one column of text, their labels do not matter, since several people may have labelled
    one text. Otherwise they must also agree on their label and groups.
    """
    table = pd.DataFrame(dict(enumerate(inputs)))
    if table.empty:
        return None
    patterns = _encode_patterns(table)
    pattern_sizes = np.bincount(patterns)
    if _are_repeats_negligible(pattern_sizes):
        return None
    chance_twins = _expected_twins(table, patterns, pattern_sizes)
    is_copied = chance_twins < MAX_CHANCE_TWINS  # by pattern
    is_text = len(inputs) == 1 and not pd.api.types.is_numeric_dtype(table[0])
    if is_text:
        return _encode_units(patterns, is_copied[patterns])
    # Copies agree on their label and groups. If most of the supposed copies do not, they are
    # different cases that share their inputs, such as the residents of one town.
    labelled_patterns = _encode_labelled_patterns(patterns, rows)
    _, first_rows = np.unique(labelled_patterns, return_index=True)
    disagrees = np.bincount(patterns[first_rows]) > 1  # by pattern
    if pattern_sizes[is_copied & disagrees].sum() > pattern_sizes[is_copied & ~disagrees].sum():
        return None
    # So many copies show that the data was oversampled. Equal rows with likelier patterns are then
    # taken for copies too.
    if np.sum(pattern_sizes[is_copied] - 1) > RESAMPLED_COPY_SHARE * len(table):
        is_copied = chance_twins < MAX_CHANCE_TWINS_IF_RESAMPLED
    return _encode_units(labelled_patterns, is_copied[patterns])


def find_copies_by_output(outputs: np.ndarray, rows: pd.DataFrame) -> np.ndarray | None:
    """Find copies where only a model's outputs are known, as an array of rows × outputs.

    Decision trees and rounding often give different rows the same output. Such rows differ in their
    labels about as often as rows with neighbouring outputs do, whereas copies never differ. So
    repeated outputs are taken for copies only if, over all rows, they disagree far less than
    neighbours.
    """
    patterns = _encode_patterns(pd.DataFrame(outputs))
    pattern_sizes = np.bincount(patterns)
    if _are_repeats_negligible(pattern_sizes):
        return None
    # The next arrays have a row's position for each pattern: its first row, its last row, and the
    # first row of the pattern that comes before it when the outputs are sorted.
    rows_by_pattern = np.argsort(patterns, kind="stable")
    first_row = rows_by_pattern[pattern_sizes.cumsum() - pattern_sizes]
    last_row = rows_by_pattern[pattern_sizes.cumsum() - 1]
    patterns_by_output = np.lexsort(outputs[first_row].T)
    neighbour_row = np.empty_like(first_row)
    neighbour_row[patterns_by_output] = first_row[np.roll(patterns_by_output, 1)]

    labels = pd.factorize(rows["label"])[0]
    may_be_copied = (pattern_sizes > 1) & (pattern_sizes <= MAX_COPIES_OF_OUTPUT)
    twin_disagreements = np.sum(may_be_copied & (labels[first_row] != labels[last_row]))
    neighbour_disagreements = np.sum(may_be_copied & (labels[first_row] != labels[neighbour_row]))
    if not _is_far_fewer(twin_disagreements, neighbour_disagreements):
        return None
    return _encode_units(_encode_labelled_patterns(patterns, rows), may_be_copied[patterns])


def _is_far_fewer(count: int, reference_count: int) -> bool:
    """Return whether a count is at most half of another, and lower by three standard errors.

    This is a z-test for two Poisson counts, whose difference has their sum as its variance. That
    is cautious for counts of yes/no outcomes, which vary less. The 1 keeps the error above zero.
    """
    standard_error = np.sqrt(reference_count + count + 1)
    return count <= reference_count / 2 and reference_count - count >= 3 * standard_error


def _encode_patterns(table: pd.DataFrame) -> np.ndarray:
    """Give each row an integer code for its pattern, counting up in order of first appearance."""
    return pd.factorize(pd.util.hash_pandas_object(table, index=False))[0]


def _encode_labelled_patterns(patterns: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
    """Give each row a code that it shares with the rows of the same pattern, label and groups."""
    labels_and_groups = rows[["label", *attribute_columns(rows)]]
    return _encode_patterns(labels_and_groups.assign(pattern=patterns))


def _are_repeats_negligible(sizes: np.ndarray) -> bool:
    """Return whether the rows that repeat another are few enough to ignore.

    `sizes` has the number of rows of each pattern or unit.
    """
    repeat_count = sizes.sum() - len(sizes)
    return bool(repeat_count <= MAX_IGNORED_COPY_SHARE * sizes.sum())


def _encode_units(patterns: np.ndarray, is_copy: np.ndarray) -> np.ndarray | None:
    """Give each row a unit's code: copies with one pattern share it, and any other row is alone.

    Both arrays have a value for each row. The result is None if the copies are few enough to
    ignore.
    """
    unshared_codes = -1 - np.arange(len(patterns))  # Being negative, they equal no pattern's code.
    units = pd.factorize(np.where(is_copy, patterns, unshared_codes))[0]
    return None if _are_repeats_negligible(np.bincount(units)) else units


def _expected_twins(
    table: pd.DataFrame, patterns: np.ndarray, pattern_sizes: np.ndarray
) -> np.ndarray:
    """Estimate, for each repeated pattern, how many rows would have it by chance.

    `table` has the model's inputs, `patterns` each row's pattern code, and `pattern_sizes` each
    pattern's number of rows. The estimate treats the columns as independent: it is the number of
    rows times the probability of each of the pattern's values. Those come from the distinct rows,
    so that copies do not make their own values look common. Further columns could only lower an
    estimate, so they are skipped once it is below `MAX_CHANCE_TWINS`. A pattern that occurs once
    gets infinity.
    """
    distinct_rows = table[~pd.Series(patterns).duplicated().to_numpy()]  # one for each pattern
    is_repeated = pattern_sizes > 1
    twins = np.full(len(pattern_sizes), np.inf)
    twins[is_repeated] = len(table)
    for _, column in distinct_rows.items():
        is_undecided = is_repeated & (twins >= MAX_CHANCE_TWINS)
        if is_undecided.any():
            twins[is_undecided] *= _value_probabilities(column, is_undecided)
    return twins


def _value_probabilities(column: pd.Series, is_selected: np.ndarray) -> np.ndarray:
    """Estimate, for each selected row, the probability that a random row has the same value.

    It is the value's frequency in the column. That overstates it for a value that occurs only once.
    Such a text is judged by its words, and such a number by how finely the column is written: the
    smallest step between its distinct values, divided by their standard deviation.
    """
    if isinstance(column.iloc[0], bytes):  # These are images' hashes, never equal by chance.
        return np.zeros(is_selected.sum())
    codes, distinct_values = pd.factorize(column, use_na_sentinel=False)
    counts = np.bincount(codes)[codes[is_selected]]
    probabilities = counts / len(column)
    occurs_once = counts == 1
    if not pd.api.types.is_numeric_dtype(column):
        probabilities[occurs_once] = _text_probabilities(column[is_selected][occurs_once], column)
        return probabilities
    sorted_values = np.sort(np.asarray(distinct_values.dropna(), float))
    if len(sorted_values) > 1:
        relative_step = np.diff(sorted_values).min() / sorted_values.std()
        probabilities[occurs_once] = min(relative_step, 1 / len(column))
    return probabilities


def _text_probabilities(texts: pd.Series, corpus: pd.Series) -> list[float]:
    """Estimate, for each text, the probability that a text from the corpus has all of its words.

    The words are treated as independent, so it is the product of their document frequencies. A
    large corpus is thinned to evenly spaced texts, and a word that those lack counts as seen once.
    """
    if not len(texts):
        return []
    sample = corpus.iloc[:: 1 + len(corpus) // MAX_TEXTS_FOR_WORD_COUNTS]
    text_counts = Counter(word for text in sample for word in _distinct_words(text))
    return [
        math.prod(max(text_counts[word], 1) / len(sample) for word in _distinct_words(text))
        for text in texts
    ]


def _distinct_words(text: object) -> set[str]:
    """Return the set of words in a text, as `WORD` matches them."""
    return set(WORD.findall(str(text)))


def copies_note(units: np.ndarray) -> str:
    """Write the warning that says how many rows are copies, given the code of each row's unit.

    `setting` writes the option `unit` with the value "none" as the user would type it. That option
    makes every row count as independent.
    """
    copy_count = len(units) - len(np.unique(units))
    return (
        f"{copy_count:,} of {len(units):,} rows are copies of another. A row and its copies are "
        "one unit: they stay in one split, and count once in a guarantee. "
        f"{setting('unit', 'none')} counts each."
    )
