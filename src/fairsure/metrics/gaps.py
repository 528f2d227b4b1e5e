"""Other notions of fairness, in percent. With more than two classes, the worst class counts."""

import numpy as np

from fairsure.metrics.cells import Attribute, ratio
from fairsure.metrics.counts import count_predictions
from fairsure.metrics.parity import largest_gap


def demographic_parity_gap(attribute: Attribute, predictions: np.ndarray) -> float:
    """The largest difference between groups in how often a class is predicted."""
    counts = count_predictions(attribute.cells, predictions)
    rates = ratio(counts.decided, counts.rows.sum(axis=0))
    return float(100 * largest_gap(rates[:, attribute.counted]))


def equalised_odds_gap(attribute: Attribute, predictions: np.ndarray) -> float:
    """The largest difference between groups in a class's true- or false-positive rate."""
    counts = count_predictions(attribute.cells, predictions)
    true_rates = ratio(counts.right, attribute.compared_sizes)
    false_rates = ratio(counts.wrongly_decided, counts.other_rows * attribute.counted)
    return float(100 * largest_gap(np.vstack([true_rates, false_rates])))
