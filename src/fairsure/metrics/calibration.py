"""This module measures whether a model's probabilities are calibrated, and fits a temperature.

`confidence` is each row's probability of its predicted class. `errors` marks the wrong predictions.
"""

import numpy as np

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
