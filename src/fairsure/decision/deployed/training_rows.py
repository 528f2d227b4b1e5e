"""Estimate how many rows of a file trained a model, without storing who those rows were.

A model looks too good on its own training rows, so they must not test a guarantee. But a saved
model gets copied around, and must not reveal whether one person was among them.

So it keeps a *count sketch* (Charikar, Chen and Farach-Colton 2002): each training row adds 1 or −1
to one of many counters, both chosen by the row's hash. Every counter also gets two-sided geometric
noise, as in differential privacy with ε = 1. A row's counter then changes the odds that it was
there by a factor of e at most. Over hundreds of rows the noise averages out, and a count remains.

A row's `key` stands for its input to the model, so equal inputs have equal keys.
"""

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

TRAINING_ROWS = "training_rows"  # the name that the sketch's arrays are saved under
EPSILON = 1.0
COUNTERS_PER_ROW = 2
# An overlap is reported if it is so many standard errors above what chance would give.
MIN_Z_SCORE = 4
# The estimate of chance is rough, so it is allowed this many times over, plus a share of the rows.
CHANCE_MARGIN = 1.5
IGNORED_SHARE = 0.01


@dataclass(frozen=True)
class TrainingRows:
    """A noisy sketch of the rows that fitted or chose a model.

    Attributes:
        counters: The sums of the rows' signs, with noise.
        chance_share: The chance that a fresh row equals one in the sketch, as an array of one.
    """

    counters: np.ndarray
    chance_share: np.ndarray

    @classmethod
    def sketch(cls, keys: pd.Series, labels: pd.Series) -> Self:
        """Sketch the rows that occur only once, since a repeated one is likely to come again.

        A fresh row equals one of them about as often as one of these rows has exactly one twin,
        which is the Good-Turing estimate. The noise is seeded by all the rows together, so that the
        sketch can be reproduced, but only by somebody who has them.
        """
        hashes, repeats = np.unique(_hash_rows(keys, labels), return_counts=True)
        n_counters = COUNTERS_PER_ROW * len(keys)
        positions, signs = _positions_and_signs(hashes[repeats == 1], n_counters)
        seed = int.from_bytes(hashlib.sha256(hashes.tobytes()).digest())
        draws = np.random.default_rng(seed).geometric(-np.expm1(-EPSILON), (2, n_counters))
        counters = np.bincount(positions, signs, n_counters) + draws[0] - draws[1]
        chance_share = 2 * np.count_nonzero(repeats == 2) / len(keys)
        return cls(counters=counters.astype(np.int8), chance_share=np.array([chance_share]))

    def estimate_overlap(self, keys: pd.Series, labels: pd.Series) -> int:
        """Estimate how many of these rows are in the sketch, or return 0 if chance explains it.

        A row's sign times its counter has the mean 1 if the row is in the sketch, and otherwise 0.
        Its variance is the counters' mean square, and a sum over many rows is nearly normal.
        """
        hashes = pd.unique(_hash_rows(keys, labels))
        positions, signs = _positions_and_signs(hashes, len(self.counters))
        overlap = int(signs @ self.counters[positions])
        standard_error = np.sqrt(len(hashes) * np.mean(self.counters.astype(float) ** 2))
        by_chance = (CHANCE_MARGIN * self.chance_share[0] + IGNORED_SHARE) * len(keys)
        is_beyond_chance = overlap > by_chance + MIN_Z_SCORE * standard_error
        return min(overlap, len(keys)) if is_beyond_chance else 0


def _hash_rows(keys: pd.Series, labels: pd.Series) -> np.ndarray:
    """Hash each row's key and the name of its class into one unsigned 64-bit integer."""
    table = pd.DataFrame({"key": keys.array, "label": labels.array})
    return pd.util.hash_pandas_object(table, index=False).to_numpy()


def _positions_and_signs(hashes: np.ndarray, n_counters: int) -> tuple[np.ndarray, np.ndarray]:
    """Take each row's counter from the high bits of its hash, and its sign from the lowest bit."""
    return (hashes // 2 % n_counters).astype(int), np.where(hashes % 2, 1, -1)
