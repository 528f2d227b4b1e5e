"""Fairness as equal true-positive rates, its trade-off with accuracy, and other gaps."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from fairsure.common.errors import short_list
from fairsure.metrics.cells import Attribute, Cells, ratio
from fairsure.metrics.counts import count_predictions


def fairness(y_true: Iterable[Any], y_pred: Iterable[Any], *, groups: Iterable[Any]) -> float:
    """100 × (1 − the RMS over classes of the groups' summed TPR deviations).

    Empty cells are left out, with a warning. NaN if no class has two groups.

    Args:
        y_true: Each row's class.
        y_pred: Each row's predicted class.
        groups: Each row's group.

    Example:
        >>> fairness([0, 1, 0, 1], [0, 1, 1, 0], groups=["a", "a", "b", "b"])
        0.0
    """
    true, predicted, group = (
        pd.Series(list(values), dtype=object) for values in (y_true, y_pred, groups)
    )
    if not 0 < len(true) == len(predicted) == len(group):
        raise ValueError("y_true, y_pred and groups must have the same length, above 0.")
    if true.isna().any() or predicted.isna().any() or group.isna().any():
        raise ValueError("y_true, y_pred and groups must have no missing values.")
    codes = pd.factorize(pd.concat([true, predicted]))[0].reshape(2, -1)
    if codes[1].min() > codes[0].max():
        raise ValueError("No prediction is one of the labels: do y_true and y_pred share a type?")
    group_codes, group_names = pd.factorize(group)
    cells = Cells(codes[0], group_codes, codes[0].max() + 1, len(group_names))
    classes = true.unique()
    if empty := [f"{classes[c]} / {group_names[g]}" for c, g in np.argwhere(cells.sizes == 0)]:
        warnings.warn(f"Cells with no rows are left out: {short_list(empty)}.", stacklevel=2)
    return fairness_of(true_positive_rates(cells, codes[0] == codes[1]))


def true_positive_rates(cells: Cells, correct: np.ndarray) -> np.ndarray:
    """Classes × groups, as fractions; NaN where a cell has no rows."""
    return ratio(cells.totals(correct), cells.sizes)


def fairness_of(rates: np.ndarray) -> float:
    return float(100 * (1 - unfairness(rates)))


def unfairness(rates: np.ndarray) -> np.ndarray:
    """The paper's δ, from rates of … × classes × groups. NaN if no class has two groups."""
    known = ~np.isnan(rates)
    groups = known.sum(axis=-1)
    means = rates.sum(axis=-1, where=known) / np.maximum(groups, 1)
    gaps = abs(rates - means[..., None]).sum(axis=-1, where=known)
    return np.sqrt(ratio((gaps**2).sum(axis=-1), (groups >= 2).sum(axis=-1)))


def largest_gap(rates: np.ndarray) -> np.ndarray:
    """The widest range of a class's rates over groups. Shapes and NaN are as above."""
    highest, lowest = (f.reduce(rates, axis=-1, initial=np.nan) for f in (np.fmax, np.fmin))
    compared = (~np.isnan(rates)).sum(axis=-1) >= 2
    return np.fmax.reduce(np.where(compared, highest - lowest, np.nan), axis=-1)


def worst_over_attributes(
    disparity: Callable[[np.ndarray], np.ndarray], rates: Iterable[np.ndarray]
) -> np.ndarray:
    """The greatest disparity among the attributes that have one."""
    return np.fmax.reduce([disparity(of_attribute) for of_attribute in rates])


def least_fairness(rates: Iterable[np.ndarray]) -> np.ndarray:
    """The fairness, in percent, of the least fair attribute."""
    return 100 * (1 - worst_over_attributes(unfairness, rates))


def dto(accuracy: float, fairness: float) -> float:
    """The distance to the optimum of 100% accuracy and fairness. Lower is better.

    Args:
        accuracy: In percent.
        fairness: In percent, as the function of that name gives it.

    Example:
        >>> dto(97, 96)
        5.0
    """
    return float(np.hypot(100 - accuracy, 100 - fairness))


def demographic_parity_gap(attribute: Attribute, predictions: np.ndarray) -> float:
    """The largest difference between groups in how often any class is predicted, in points."""
    counts = count_predictions(attribute.cells, predictions)
    rates = ratio(counts.decided, counts.rows.sum(axis=0))
    return float(100 * largest_gap(rates[:, attribute.is_large_group]))


def equalised_odds_gap(attribute: Attribute, predictions: np.ndarray) -> float:
    """The largest difference between groups in any true- or false-positive rate, in points."""
    counts = count_predictions(attribute.cells, predictions)
    true_rates = ratio(counts.right, attribute.large_cell_sizes)
    false_rates = ratio(counts.wrongly_decided, counts.other_rows * attribute.is_large_group)
    return float(100 * largest_gap(np.vstack([true_rates, false_rates])))
