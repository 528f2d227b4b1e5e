"""Whether a model's confidence means what it says."""

import numpy as np

BINS = 15


def ece(errors: np.ndarray, confidence: np.ndarray) -> float:
    """Expected calibration error of the top class, in percent, over equal-width bins."""
    bins = np.ceil(confidence * BINS).astype(int).clip(1, BINS)
    return float(100 * abs(np.bincount(bins, confidence - ~errors)).sum() / len(errors))
