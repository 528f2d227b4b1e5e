"""This module detects rows that were made up between real ones, as by SMOTE.

SMOTE (Chawla et al. 2002) adds rows to a rare class, each at a random point on the line between two
neighbouring rows of it. Such rows are far easier to classify than real ones, above all for a model
that was trained on the two ends. So error rates that are measured on them are too low.

Measured values almost never put three neighbouring rows exactly on a line. Two other kinds of data
do, and are told apart here. On a grid, as with rounded numbers, the distances along the line are in
a simple ratio. With columns that are multiples of each other, all the lines are parallel.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError

MAX_COLUMNS = 64  # Rows that lie on a line do so in any of their columns.
SAMPLED_ROWS_PER_CLASS = 100
NEIGHBOURS = 30
MAX_COSINE_ERROR = 1e-9  # This allows for rounding to float32.
MAX_SIMPLE_DENOMINATOR = 30
MIN_DISTINCT_LINES = 15  # through the sampled rows of one class
# Made-up rows are appended to the real ones. If they were rounded, that is the only sign left.
MIN_APPENDED_ROWS = 100
MIN_CLASS_CHANGES_IF_SHUFFLED = 50


def refuse_interpolated_rows(
    columns: Sequence[np.ndarray], labels: pd.Series, is_held_out: np.ndarray, remedy: str
) -> None:
    """Raise an error if many held-out rows of some class lie on lines between other rows of it.

    `columns` has an array for each input column. Only those with fractions are looked at, since
    interpolated whole numbers have been rounded. `remedy` ends the message.
    """
    fractional = [
        values
        for values in columns
        if values.dtype.kind == "f" and np.isfinite(values).all() and (values % 1).any()
    ]
    fractional = [values for values in fractional[:MAX_COLUMNS] if np.ptp(values)]
    if len(fractional) < 2:
        return
    points = np.column_stack(fractional)
    for label, positions in labels.groupby(labels, observed=True).indices.items():
        if _count_lines(points[positions], is_held_out[positions]) >= MIN_DISTINCT_LINES:
            raise FairsureError(
                f"Many rows of the class {str(label)!r} lie exactly between two others, as after "
                f"SMOTE. Errors on made-up rows say nothing of real ones. {remedy}"
            )


def refuse_appended_rows(labels: pd.Series, remedy: str) -> None:
    """Raise an error if shuffled rows are followed by just enough of one class to even all out."""
    class_sizes = labels.value_counts()
    class_changes = np.flatnonzero(np.diff(pd.factorize(labels)[0]))
    is_balanced = class_sizes[class_sizes > 0].nunique() == 1
    if not is_balanced or len(class_changes) < MIN_CLASS_CHANGES_IF_SHUFFLED:
        return
    n_appended = len(labels) - 1 - class_changes[-1]
    if n_appended >= MIN_APPENDED_ROWS:
        raise FairsureError(
            f"The last {n_appended:,} rows are all of the class {str(labels.iloc[-1])!r}, and make "
            "the classes exactly equal, as after SMOTE. Errors on made-up rows say nothing of real "
            f"ones. {remedy}"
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
