"""This module measures how differently a classifier treats demographic groups.

A *cell* is the rows of one true class in one group, and its TPR (true-positive rate) is its share
of right predictions. `Cells` has each row's cell, and the cells' `sizes` as classes × groups. Its
`totals` sums a per-row value in each cell. An `Attribute` is one way to group the rows, such as by
sex. Its *large* groups and cells are those with enough rows to be compared, and `large_cell_sizes`
is 0 for the other cells. `count_predictions` counts, as classes × groups, each cell's `rows`, its
`right` predictions, and how often the class was predicted in the group (`decided`). `divide_or_nan`
divides, and gives NaN for a denominator of 0. `short_list` joins the first few names for a message.

`rates` are fractions, as classes × groups with any leading axes, and NaN for a cell that is left
out. *Fairness* is 100 × (1 − `unfairness`) of the TPRs, so 100 means that they are equal.
"""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from fairsure.common.errors import short_list
from fairsure.metrics.cells import Attribute, Cells, divide_or_nan
from fairsure.metrics.counts import count_predictions


def fairness(y_true: Iterable[Any], y_pred: Iterable[Any], *, groups: Iterable[Any]) -> float:
    """Return how equal the groups' true-positive rates are, in percent. 100 is perfectly equal.

    In each class, the absolute deviations of the groups' rates from their mean are summed. The
    result is 100 × (1 − the root mean square of those sums), or NaN if no class has at least two
    groups. A class and group that have no rows in common are left out, with a warning.

    Args:
        y_true: Each row's class.
        y_pred: Each row's predicted class.
        groups: Each row's group.

    Example:
        >>> fairness([0, 1, 0, 1], [0, 1, 1, 0], groups=["a", "a", "b", "b"])
        0.0
    """
    labels = pd.Series(list(y_true), dtype=object)
    predictions = pd.Series(list(y_pred), dtype=object)
    row_groups = pd.Series(list(groups), dtype=object)
    if not 0 < len(labels) == len(predictions) == len(row_groups):
        raise ValueError("y_true, y_pred and groups must have the same length, above 0.")
    if labels.isna().any() or predictions.isna().any() or row_groups.isna().any():
        raise ValueError("y_true, y_pred and groups must have no missing values.")
    # The labels are numbered first, so a prediction that is never a label gets a higher code.
    label_codes, prediction_codes = pd.factorize(pd.concat([labels, predictions]))[0].reshape(2, -1)
    if prediction_codes.min() > label_codes.max():
        raise ValueError("No prediction is one of the labels: do y_true and y_pred share a type?")
    group_codes, group_names = pd.factorize(row_groups)
    cells = Cells(
        label_codes, group_codes, n_classes=label_codes.max() + 1, n_groups=len(group_names)
    )
    class_names = labels.unique()
    empty_cells = [
        f"{class_names[label]} / {group_names[group]}"
        for label, group in np.argwhere(cells.sizes == 0)
    ]
    if empty_cells:
        message = f"Pairs of class / group with no rows are left out: {short_list(empty_cells)}."
        warnings.warn(message, stacklevel=2)
    return fairness_from_rates(true_positive_rates(cells, label_codes == prediction_codes))


def true_positive_rates(cells: Cells, correct: np.ndarray) -> np.ndarray:
    """Return the share of each cell's rows that are correct, as classes × groups; NaN if empty."""
    return divide_or_nan(cells.totals(correct), cells.sizes)


def fairness_from_rates(rates: np.ndarray) -> float:
    """Return the fairness, in percent, of one table of TPRs (classes × groups)."""
    return float(100 * (1 - unfairness(rates)))


def unfairness(rates: np.ndarray) -> np.ndarray:
    """Return the root mean square, over classes, of the groups' summed deviations from their mean.

    The deviations are the absolute ones of the groups' rates. This is the measure that Kuzmin et
    al. (2023) call δ. Only classes with two or more groups count, and the result is NaN if there is
    none.
    """
    has_rate = ~np.isnan(rates)
    n_groups = has_rate.sum(axis=-1)
    class_means = rates.sum(axis=-1, where=has_rate) / np.maximum(n_groups, 1)
    summed_deviations = abs(rates - class_means[..., None]).sum(axis=-1, where=has_rate)
    return np.sqrt(divide_or_nan((summed_deviations**2).sum(axis=-1), (n_groups >= 2).sum(axis=-1)))


def largest_gap(rates: np.ndarray) -> np.ndarray:
    """Return the largest difference between two groups' rates in the same class.

    It is NaN if no class has a rate for at least two groups.
    """
    highest = np.fmax.reduce(rates, axis=-1, initial=np.nan)
    lowest = np.fmin.reduce(rates, axis=-1, initial=np.nan)
    has_two_groups = (~np.isnan(rates)).sum(axis=-1) >= 2
    return np.fmax.reduce(np.where(has_two_groups, highest - lowest, np.nan), axis=-1)


def worst_over_attributes(
    disparity: Callable[[np.ndarray], np.ndarray], rates: Iterable[np.ndarray]
) -> np.ndarray:
    """Apply a measure such as `largest_gap` to each attribute's rates, and return the greatest.

    An attribute for which the measure is NaN is ignored.
    """
    return np.fmax.reduce([disparity(attribute_rates) for attribute_rates in rates])


def least_fairness(rates: Iterable[np.ndarray]) -> np.ndarray:
    """Return the fairness, in percent, of the least fair attribute, given each one's TPRs."""
    return 100 * (1 - worst_over_attributes(unfairness, rates))


def dto(accuracy: float, fairness: float) -> float:
    """Return the distance to the optimum (DTO) of 100% accuracy and fairness. Lower is better.

    Args:
        accuracy: The accuracy in percent.
        fairness: The fairness in percent, as the function of that name gives it.

    Example:
        >>> dto(97, 96)
        5.0
    """
    return float(np.hypot(100 - accuracy, 100 - fairness))


def demographic_parity_gap(attribute: Attribute, predictions: np.ndarray) -> float:
    """Return the largest gap between large groups in how often a class is predicted, in percent."""
    counts = count_predictions(attribute.cells, predictions)
    times_predicted = counts.decided  # predicted classes × groups
    selection_rates = divide_or_nan(times_predicted, counts.rows.sum(axis=0))
    return float(100 * largest_gap(selection_rates[:, attribute.is_large_group]))


def equalised_odds_gap(attribute: Attribute, predictions: np.ndarray) -> float:
    """Return the largest gap between large groups in a true- or false-positive rate, in percent."""
    counts = count_predictions(attribute.cells, predictions)  # its arrays are classes × groups
    # A cell's false positives are the group's rows that were wrongly predicted as its class.
    true_positives, false_positives = counts.right, counts.false_positives
    negatives = counts.other_rows  # the group's rows of the other classes
    # A denominator of 0 leaves out the cells and groups that are not large.
    tprs = divide_or_nan(true_positives, attribute.large_cell_sizes)
    false_positive_rates = divide_or_nan(false_positives, negatives * attribute.is_large_group)
    return float(100 * largest_gap(np.vstack([tprs, false_positive_rates])))
