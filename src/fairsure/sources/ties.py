"""This module settles the rows on which two classes are equally likely.

`argmax` would give such a row to the class whose name sorts first, so renaming the classes would
change the results. Logits are rows × classes, and a class's *code* is the index of its column.
"""

from collections.abc import Sequence

import numpy as np

from fairsure.uncertainty.probabilities import softmax

# Two logits are tied if they differ by no more than this.
TIE_TOLERANCE = 1e-12
# The winner of a tie gets at least this much more than the top logit. That is enough not to be lost
# to rounding when a constant is later added to the logits, and too little to change a row's
# uncertainty once that is rounded.
MIN_LOGIT_NUDGE = 4e-15


def tie_order(logits: np.ndarray, listed: Sequence[int] = ()) -> list[int]:
    """Return the classes' codes in the order in which they win a tie.

    The class with the highest mean probability over these rows comes first. Classes with equal
    means keep the order of the codes in `listed`, which is the caller's preferred order. Any that
    it lacks follow by their code.
    """
    mean_probabilities = softmax(logits).mean(axis=0).round(10)
    codes = dict.fromkeys([*listed, *range(len(mean_probabilities))])
    return sorted(codes, key=lambda code: -mean_probabilities[code])


def is_tied(logits: np.ndarray) -> np.ndarray:
    """Mark the rows in which two or more classes share the highest logit."""
    is_highest = logits >= logits.max(axis=1, keepdims=True) - TIE_TOLERANCE
    return np.count_nonzero(is_highest, axis=1) > 1


def break_ties(logits: np.ndarray, order: Sequence[int]) -> np.ndarray:
    """Return logits in which each tie is won by the tied class whose code is first in `order`.

    The winner's logit is set just above the highest in its row. The given array is not changed.
    """
    tied_rows = np.flatnonzero(is_tied(logits))
    if not len(tied_rows):
        return logits
    highest = logits[tied_rows].max(axis=1).astype(np.float64)
    untied = logits.astype(np.float64)
    is_highest_in_order = untied[tied_rows][:, order] >= highest[:, None] - TIE_TOLERANCE
    winners = np.array(order)[is_highest_in_order.argmax(axis=1)]
    # A nudge is what is added to the winner. On a large logit MIN_LOGIT_NUDGE would be rounded
    # away, so that gets four times the spacing of float64 at its value.
    nudges = np.maximum(MIN_LOGIT_NUDGE, 4 * np.spacing(abs(highest)))
    untied[tied_rows, winners] = highest + nudges
    return untied
