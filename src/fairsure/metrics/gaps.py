"""Other notions of fairness, in percent. With more than two classes, the worst class counts."""

import numpy as np

from fairsure.cells import Cells, ratio


def demographic_parity_gap(cells: Cells, predictions: np.ndarray) -> float:
    """The largest difference between groups in how often a class is predicted."""
    return _widest(ratio(_predicted(cells, predictions), cells.sizes.sum(axis=0)))


def equalised_odds_gap(cells: Cells, predictions: np.ndarray) -> float:
    """The largest difference between groups in a class's true- or false-positive rate."""
    hits = cells.totals(predictions == cells.labels)
    false_rates = ratio(
        _predicted(cells, predictions) - hits, cells.sizes.sum(axis=0) - cells.sizes
    )
    return _widest(np.vstack([ratio(hits, cells.sizes), false_rates]))


def _predicted(cells: Cells, predictions: np.ndarray) -> np.ndarray:
    return Cells(predictions, cells.groups, cells.n_classes, cells.n_groups).sizes


def _widest(rates: np.ndarray) -> float:
    rates = rates[np.isfinite(rates).sum(axis=1) >= 2]
    if not len(rates):
        return float("nan")
    return float(100 * (np.nanmax(rates, axis=1) - np.nanmin(rates, axis=1)).max())
