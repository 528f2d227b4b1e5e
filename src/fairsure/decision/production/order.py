"""Find out what the order of a file's rows says about time.

Later rows should come last. But exports are often sorted, by score or by group, as a whole or in
*batches*, such as one for each day. Within a batch the order then says nothing about time, and its
last rows would look like a change. A `Sheet` is a user's table.
"""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from fairsure.data.sheet import Sheet

# A column is sorted if this share of its changes from one row to the next go the same way.
MIN_SORTED_STEP_SHARE = 0.9
# A column of a few values is in blocks if it changes this seldom, as a share of a shuffled one's.
MAX_SHARE_OF_RANDOM_STEPS = 0.05
MIN_STEPS_TO_JUDGE = 50
SHUFFLE_SEED = 2_904_113  # It is unusual, so that it shares no draws with a user's own sampling.
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
DATES_TO_COMPARE = 500  # evenly spaced through the file


def find_batches(values: np.ndarray) -> np.ndarray | None:
    """Return where each batch starts that is sorted by these numbers, or None if they are unsorted.

    They count as sorted if they nearly always move one way, or if equal values stand together in a
    few long blocks. NaN is ignored.
    """
    positions = np.flatnonzero(np.isfinite(values))
    values = values[positions]
    steps = np.diff(values)
    n_steps, n_rises = np.count_nonzero(steps), np.count_nonzero(steps > 0)
    is_monotone = max(n_rises, n_steps - n_rises) >= MIN_SORTED_STEP_SHARE * n_steps
    if is_monotone and n_steps >= MIN_STEPS_TO_JUDGE:
        # A new batch starts where the values jump back by more than their standard deviation.
        direction = 1 if n_rises > n_steps / 2 else -1
        return np.r_[0, positions[1:][direction * steps < -values.std()]]
    if n_steps >= MAX_SHARE_OF_RANDOM_STEPS * len(values):
        return None
    shares = np.unique(values, return_counts=True)[1] / len(values)
    steps_if_shuffled = len(values) * (1 - np.sum(shares**2))
    is_in_blocks = n_steps < MAX_SHARE_OF_RANDOM_STEPS * steps_if_shuffled
    if not is_in_blocks or steps_if_shuffled < MIN_STEPS_TO_JUDGE:
        return None
    # A new batch starts where a value comes again that the present batch has had already.
    starts, values_in_batch = [0], {values[0]}
    for block_start in np.flatnonzero(steps) + 1:
        if values[block_start] in values_in_batch:
            starts.append(positions[block_start])
            values_in_batch.clear()
        values_in_batch.add(values[block_start])
    return np.array(starts)


def undo_sorting(
    columns: Iterable[tuple[str, np.ndarray]], n_rows: int
) -> tuple[np.ndarray, str | None]:
    """Shuffle the rows within each batch that is sorted by one of these named columns.

    Returns the rows' positions in the new order. If the whole file is one such batch, so that no
    order of time remains, it also returns the column's name, and otherwise None.
    """
    order = np.arange(n_rows)
    rng = np.random.default_rng(SHUFFLE_SEED)
    for name, values in columns:
        starts = find_batches(values[order])
        if starts is None:
            continue
        if len(starts) == 1:
            return order, name
        batch_of_row = np.searchsorted(starts, np.arange(n_rows), "right")
        order = order[np.argsort(batch_of_row + rng.random(n_rows))]
    return order, None


def find_falling_dates(sheet: Sheet) -> str | None:
    """Name a column of dates by which the newest rows come first, if there is one."""
    sample = sheet.take(np.unique(np.linspace(0, len(sheet) - 1, DATES_TO_COMPARE).astype(int)))
    for name, column in zip(sample.columns, sample.table.columns, strict=True):
        if pa.types.is_nested(column.type):
            continue
        texts = [str(value) for value in column.drop_null().to_pylist()]
        are_dates = len(set(texts)) > 1 and all(map(ISO_DATE.match, texts))
        if are_dates and texts == sorted(texts, reverse=True):
            return name
    return None
