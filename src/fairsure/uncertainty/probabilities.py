"""This module has softmax arithmetic that stays precise for very confident rows.

A top probability near 1 rounds to exactly 1, which would give all such rows the same uncertainty.
So these functions use float64, and work from the small probabilities of the other classes. The
classes are always on the last axis.
"""

import numpy as np
from numpy.typing import ArrayLike

KEPT_MANTISSA_BITS = 40  # of the 53 in a float64


def log_sum_exp(values: np.ndarray) -> np.ndarray:
    """Return the log of the summed exponentials over the last axis, without overflow."""
    return np.logaddexp.reduce(values.astype(np.float64), axis=-1)


def log_softmax(logits: ArrayLike) -> np.ndarray:
    """Return the log of the class probabilities."""
    values = np.asarray(logits, dtype=np.float64)
    shifted = values - values.max(axis=-1, keepdims=True)
    # The largest exponential is exactly 1, which `log1p` adds without losing the small ones.
    return shifted - np.log1p(sum_except_largest(np.exp(shifted)))[..., None]


def softmax(logits: ArrayLike) -> np.ndarray:
    """Return the class probabilities."""
    return np.exp(log_softmax(logits))


def sum_except_largest(values: np.ndarray) -> np.ndarray:
    """Sum all values on the last axis but the largest.

    For probabilities this equals 1 − the largest, but it does not round a tiny result to 0.
    """
    return np.sort(values, axis=-1)[..., :-1].sum(axis=-1)


def chance_of_error(logits: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Return each row's summed probability of the classes other than its predicted one."""
    probabilities = softmax(logits)
    probabilities[np.arange(len(probabilities)), predictions] = 0
    return probabilities.sum(axis=1)


def entropy(probabilities: np.ndarray) -> np.ndarray:
    """Return the entropy in nats. The top probability's log is taken from the others' sum."""
    ascending = np.sort(probabilities, axis=-1)
    others, top = ascending[..., :-1], ascending[..., -1]
    other_terms = others * np.log(np.where(others > 0, others, 1))
    return -other_terms.sum(axis=-1) - top * np.log1p(-others.sum(axis=-1))


def drop_last_bits(values: np.ndarray) -> np.ndarray:
    """Round away each float's last bits, so that values that differ only by rounding noise tie."""
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.round(mantissas * 2**KEPT_MANTISSA_BITS), exponents - KEPT_MANTISSA_BITS)
