"""Softmax arithmetic in float64 that keeps very confident rows apart."""

import numpy as np
from numpy.typing import ArrayLike

BITS = 40


def log_sum_exp(values: np.ndarray) -> np.ndarray:
    return np.logaddexp.reduce(values.astype(np.float64), axis=-1)


def log_softmax(logits: ArrayLike) -> np.ndarray:
    values = np.asarray(logits, dtype=np.float64)
    shifted = values - values.max(axis=-1, keepdims=True)
    return shifted - np.log1p(beyond_top(np.exp(shifted)))[..., None]


def softmax(logits: ArrayLike) -> np.ndarray:
    return np.exp(log_softmax(logits))


def beyond_top(probabilities: np.ndarray) -> np.ndarray:
    """The sum of all but the largest: 1 − max would round small values to 0."""
    return np.sort(probabilities, axis=-1)[..., :-1].sum(axis=-1)


def chance_of_error(logits: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """The summed probability of the classes that were not predicted."""
    chances = softmax(logits)
    chances[np.arange(len(chances)), predictions] = 0
    return chances.sum(axis=1)


def entropy(probabilities: np.ndarray) -> np.ndarray:
    ascending = np.sort(probabilities, axis=-1)
    rest, top = ascending[..., :-1], ascending[..., -1]
    rest_terms = rest * np.log(np.where(rest > 0, rest, 1))
    return -rest_terms.sum(axis=-1) - top * np.log1p(-rest.sum(axis=-1))


def rounded(values: np.ndarray) -> np.ndarray:
    """Drop the last bits: equal outputs are true ties, which rounding noise must not split."""
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.round(mantissas * 2**BITS), exponents - BITS)
