"""This module measures whether a model's probabilities are calibrated, and fits a temperature.

`confidence` is each row's probability of its predicted class. `errors` marks the wrong predictions.
"""

import numpy as np
from scipy.special import stdtrit

from fairsure.metrics.cells import divide_or_nan
from fairsure.metrics.shares import Estimate

N_BINS = 15
MAX_TEMPERATURE = 1000.0  # the lowest temperature is its reciprocal


def bin_totals(errors: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Sort the rows into equal-width bins of confidence, and return three totals as 3 × bins.

    They are the number of rows, their summed confidence, and the number of right predictions.
    """
    bins = np.ceil(confidence * N_BINS).astype(int).clip(1, N_BINS) - 1
    return np.array([np.bincount(bins, weights, N_BINS) for weights in (None, confidence, ~errors)])


def ece(errors: np.ndarray, confidence: np.ndarray) -> float:
    """Return the expected calibration error of the predicted class, in percent."""
    _, expected_right, n_right = bin_totals(errors, confidence)
    return float(100 * abs(expected_right - n_right).sum() / len(errors))


def calibration_bias(
    probabilities: np.ndarray, is_class: np.ndarray, groups: np.ndarray, units: np.ndarray | None
) -> Estimate:
    """Return, by group code, a class's mean probability minus its true share, in points.

    Above 0, the class is over-predicted in that group. The arrays have an item for each row.
    `units` numbers the sets of rows that are not independent, such as one patient's, if there are
    any. The interval is Student's, over units. With a rare class, the rows alone would understate
    the variance. So that is at least what the probabilities imply, and allows for one more row
    that was predicted as wrongly as can be.
    """
    residuals = probabilities - is_class
    group_sizes = np.bincount(groups)
    bias = divide_or_nan(np.bincount(groups, residuals), group_sizes)
    deviations, group_of_unit = residuals - bias[groups], groups
    if units is not None:
        unit_keys, unit_of_row = np.unique(units * len(bias) + groups, return_inverse=True)
        deviations, group_of_unit = np.bincount(unit_of_row, deviations), unit_keys % len(bias)
    observed_variance = np.bincount(group_of_unit, deviations**2)
    implied_variance = np.bincount(groups, probabilities * (1 - probabilities))
    standard_error = divide_or_nan(
        np.sqrt(np.maximum(observed_variance, implied_variance) + 1), group_sizes
    )
    margin = stdtrit(np.bincount(group_of_unit) - 1, 0.975) * standard_error
    low, high = np.clip([bias - margin, bias + margin], -1, 1)
    return Estimate(value=100 * bias, low=100 * low, high=100 * high)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the temperature, a divisor of the logits, that gives the least cross-entropy.

    `logits` is rows × classes. With no error among the rows the loss has no minimum, so it is 1.
    """
    from scipy.optimize import minimize_scalar

    # This is classes × rows, and at most 0, so that no sum of exponentials overflows.
    shifted_logits = np.ascontiguousarray((logits - logits.max(axis=1, keepdims=True)).T, float)
    # A row's gap is how far its true class's logit lies below its highest logit.
    mean_true_class_gap = -shifted_logits[labels, np.arange(len(labels))].mean()
    if mean_true_class_gap == 0:
        return 1.0

    def cross_entropy(log_temperature: float) -> float:
        """Return the rows' mean cross-entropy when the logits are divided by the temperature."""
        inverse_temperature = np.exp(-log_temperature)
        log_normalisers = np.log(np.exp(inverse_temperature * shifted_logits).sum(axis=0))
        return inverse_temperature * mean_true_class_gap + log_normalisers.mean()

    log_limit = np.log(MAX_TEMPERATURE)
    optimum = minimize_scalar(cross_entropy, bounds=(-log_limit, log_limit), method="bounded")
    return float(np.exp(optimum.x))
