"""This module detects rows that were made up between real ones, as by SMOTE.

SMOTE (Chawla et al. 2002) adds rows to a rare class, each at a random point on the line between two
neighbouring rows of it. Such rows are far easier to classify than real ones, above all for a model
that was trained on the two ends. So error rates that are measured on them are too low.

There are two signs of them:

- Measured values almost never put three neighbouring rows exactly on a line. On a grid, as with
  rounded numbers, they do, but at distances in a simple ratio. With a column that is computed from
  others they do too, but then in every class.
- Rounding moves made-up rows off their lines. They may still stand at the end of the table, and are
  then far nearer to the earlier rows of their class than those are to each other.

`rows` is a frame with each row's class in "label". If some rows are copies of others, those share a
code in its column `UNIT`.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.data.groups import UNIT

MAX_COLUMNS = 64  # Rows that lie on a line do so in any of their columns.
SAMPLED_ROWS_PER_CLASS = 100
NEIGHBOURS = 30
MAX_COSINE_ERROR = 1e-9  # This allows for rounding to float32.
MAX_SIMPLE_DENOMINATOR = 30
MIN_DISTINCT_LINES = 15  # through the sampled rows of one class
# A class is compared with the others that have at least this share of its rows, since a sparser one
# has fewer rows on any line. It must have so many times the lines of one of them.
MIN_RELATIVE_CLASS_SIZE = 0.9
MIN_RELATIVE_LINES = 4
MIN_APPENDED_ROWS = 100
MIN_EARLIER_ROWS = 20
MAX_RELATIVE_DISTANCE = 0.6


def refuse_interpolated_rows(
    columns: Sequence[np.ndarray], rows: pd.DataFrame, is_held_out: np.ndarray, remedy: str
) -> None:
    """Raise an error if many of the held-out rows seem to have been made up between other rows.

    `columns` has an array for each input column. `remedy` ends the message.
    """
    numeric_columns = [
        values
        for values in columns
        if values.dtype.kind == "f" and np.isfinite(values).all() and np.ptp(values)
    ]
    sign = _find_rows_on_lines(numeric_columns, rows, is_held_out)
    sign = sign or _find_appended_rows(numeric_columns, rows, is_held_out)
    if sign:
        raise FairsureError(
            f"{sign}, as after SMOTE. Errors on made-up rows say nothing of real ones. {remedy}"
        )


def _find_rows_on_lines(
    columns: list[np.ndarray], rows: pd.DataFrame, is_held_out: np.ndarray
) -> str | None:
    """Describe a class with many held-out rows on lines between its others, if there is one.

    Only columns with fractions are looked at, since interpolated whole numbers have been rounded.
    """
    fractional_columns = [values for values in columns if (values % 1).any()][:MAX_COLUMNS]
    if len(fractional_columns) < 2:
        return None
    points = np.column_stack(fractional_columns)
    positions_by_class = rows.groupby("label", observed=True).indices
    sizes = np.array([len(positions) for positions in positions_by_class.values()])
    line_counts = np.array(
        [
            _count_lines(points[positions], is_held_out[positions])
            for positions in positions_by_class.values()
        ]
    )
    for label, size, n_lines in zip(positions_by_class, sizes, line_counts, strict=True):
        usual_lines = line_counts[sizes >= MIN_RELATIVE_CLASS_SIZE * size].min()
        if n_lines >= max(MIN_DISTINCT_LINES, MIN_RELATIVE_LINES * usual_lines):
            return f"Many rows of the class {str(label)!r} lie exactly between two others"
    return None


def _find_appended_rows(
    columns: list[np.ndarray], rows: pd.DataFrame, is_held_out: np.ndarray
) -> str | None:
    """Describe a run of one class at the table's end that is too near to its earlier rows, if any.

    Copies of a row are not looked at, since they stay in their original's split.
    """
    last_label = rows["label"].iloc[-1]
    is_of_class = (rows["label"] == last_label).to_numpy()
    is_appended = np.logical_and.accumulate(is_of_class[::-1])[::-1]
    is_copy = rows[UNIT].duplicated().to_numpy() if UNIT in rows else np.zeros(len(rows), bool)
    suspects = np.flatnonzero(is_appended & is_held_out & ~is_copy)
    earlier = np.flatnonzero(is_of_class & ~is_appended & ~is_copy)
    if len(suspects) < MIN_APPENDED_ROWS or len(earlier) < MIN_EARLIER_ROWS or len(columns) < 2:
        return None
    points = np.column_stack(columns[:MAX_COLUMNS])
    earlier_points = points[earlier]

    def typical_distance(positions: np.ndarray, rank: int) -> float:
        """Return the median distance from some rows to their nearest earlier row, at this rank."""
        sample = np.random.default_rng(0).permutation(positions)[:SAMPLED_ROWS_PER_CLASS]
        distances = (np.linalg.norm(earlier_points - point, axis=1) for point in points[sample])
        return float(np.median([np.partition(to_each, rank)[rank] for to_each in distances]))

    # An earlier row's nearest one is itself, so its second nearest is taken.
    if typical_distance(suspects, 0) >= MAX_RELATIVE_DISTANCE * typical_distance(earlier, 1):
        return None
    return (
        f"The last {is_appended.sum():,} rows are all of the class {str(last_label)!r}, and lie "
        "very near its earlier rows"
    )


def _count_lines(points: np.ndarray, is_held_out: np.ndarray) -> int:
    """Count the distinct directions of the lines that join a sampled row to two of its neighbours.

    `points` has the rows of one class, as rows × columns, and the sample is of the held-out ones.
    Neighbours are found in the columns' own units, as SMOTE does. Angles are measured after scaling
    each column to the neighbourhood, so that one with large values cannot make all the steps look
    parallel.
    """
    points = points - points.mean(axis=0)
    scales = np.where(np.ptp(points, axis=0), points.std(axis=0), 1)
    squared_norms = (points**2).sum(axis=1)
    sample = np.random.default_rng(0).permutation(np.flatnonzero(is_held_out))
    n_nearest = min(NEIGHBOURS, len(points) - 1)
    directions = set()
    for point in points[sample[:SAMPLED_ROWS_PER_CLASS]]:
        # This is each row's squared distance from the point, less a constant.
        nearest = np.argpartition(squared_norms - 2 * points @ point, n_nearest)[: n_nearest + 1]
        steps = points[nearest] - point
        steps = steps[np.count_nonzero(steps, axis=1) >= 2]  # Along one column, any rows line up.
        scaled_steps = steps / abs(steps).max(axis=0, initial=np.finfo(float).tiny)
        lengths = np.linalg.norm(scaled_steps, axis=1)
        unit_steps = scaled_steps / lengths[:, None]
        is_collinear = abs(unit_steps @ unit_steps.T) > 1 - MAX_COSINE_ERROR
        shorter, longer = np.nonzero(is_collinear & (lengths[:, None] < lengths))
        off_grid = shorter[~_is_simple_fraction(lengths[shorter] / lengths[longer])]
        if len(off_grid):
            direction = abs(steps[off_grid[0]]) / scales
            directions.add(tuple((direction / direction.max()).round(2)))
    return len(directions)


def _is_simple_fraction(ratios: np.ndarray) -> np.ndarray:
    """Mark the ratios that are, but for rounding, fractions with a small denominator."""
    multiples = ratios[:, None] * np.arange(1, MAX_SIMPLE_DENOMINATOR + 1)
    return (abs(multiples - multiples.round()) < 1e-3).any(axis=1)
