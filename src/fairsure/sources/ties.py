"""Rows on which two classes are equally likely. The classes' names must not settle those."""

from collections.abc import Sequence

import numpy as np

from fairsure.uncertainty.probabilities import softmax

EQUAL, NUDGE = 1e-12, 4e-15  # logits; the nudge outlasts class offsets, but not a score's rounding


def tie_order(logits: np.ndarray, listed: Sequence[int] = ()) -> list[int]:
    """The classes by their mean probability, highest first, and then as `listed`."""
    means = softmax(logits).mean(axis=0).round(10)
    return sorted(dict.fromkeys([*listed, *range(len(means))]), key=lambda code: -means[code])


def is_tied(logits: np.ndarray) -> np.ndarray:
    return np.count_nonzero(logits >= logits.max(axis=1, keepdims=True) - EQUAL, axis=1) > 1


def break_ties(logits: np.ndarray, order: Sequence[int]) -> np.ndarray:
    """The logits, with each tie going to the class that comes first in `order`."""
    if not len(rows := np.flatnonzero(is_tied(logits))):
        return logits
    logits, top = logits.astype(np.float64), logits[rows].max(axis=1).astype(np.float64)
    winners = np.array(order)[(logits[rows][:, order] >= top[:, None] - EQUAL).argmax(axis=1)]
    logits[rows, winners] = top + np.maximum(NUDGE, 4 * np.spacing(abs(top)))
    return logits
