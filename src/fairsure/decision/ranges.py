"""The range of a column's plausible values, outside which a row goes to a person for review.

A model says nothing reliable about a value far from all that it was fitted on. Such a value is
usually a mistake, such as an income in thousands, or a score of 55 where all were under 1.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from fairsure.data.unknown_tokens import MAX_UNKNOWN_SHARE, UNKNOWN_SHARE

# A column with no negative value allows positive ones down to this share of its smallest.
MIN_SHARE_OF_SMALLEST = 0.1
# The rounding error of a value that was stored in float32, as a share of the column's largest.
RELATIVE_ROUNDING_ERROR = 1e-6
# So many values are ignored at each end, or one in a hundred if that is fewer. A range then shows
# nothing of one person with an extreme value, and one wrong value does not widen it.
MAX_IGNORED_EXTREMES = 4


@dataclass(frozen=True)
class PlausibleRange:
    """The values of one numeric column that a policy may decide on with no review."""

    column: str
    low: float
    high: float
    allows_zero: bool = False  # whether 0 is plausible, although it is below `low`

    @classmethod
    def around(cls, column: str, values: np.ndarray) -> Self:
        """Widen the range of these finite values by its own width, at each end.

        That would let a wrong unit of measure through in a column of amounts, so a column with no
        negative value ends at a tenth of its smallest positive one. The ends are rounded outward.
        """
        lowest, highest = _inner_ends(values)
        rounding_error = RELATIVE_ROUNDING_ERROR * max(abs(lowest), abs(highest))
        margin = max(highest - lowest, rounding_error, RELATIVE_ROUNDING_ERROR)
        decimals = 1 - math.floor(math.log10(margin))
        low = round(lowest - margin - 10**-decimals / 2, decimals)
        high = round(highest + margin + 10**-decimals / 2, decimals)
        positive_values = values[values > rounding_error]
        if lowest < -rounding_error or not len(positive_values):
            return cls(column=column, low=low, high=high)
        smallest_allowed = float(f"{MIN_SHARE_OF_SMALLEST * _inner_ends(positive_values)[0]:.1g}")
        has_zeros = lowest <= rounding_error
        return cls(column=column, low=max(low, smallest_allowed), high=high, allows_zero=has_zeros)

    def excludes(self, values: np.ndarray) -> np.ndarray:
        """Mark the values outside the range. A missing value, which is NaN, is not marked."""
        is_outside = (values < self.low) | (values > self.high)
        if self.allows_zero:
            is_outside &= abs(values) > RELATIVE_ROUNDING_ERROR * self.high
        return is_outside


def _inner_ends(values: np.ndarray) -> tuple[float, float]:
    """Return the lowest and the highest value, after ignoring a few at each end."""
    n_ignored = min(MAX_IGNORED_EXTREMES, len(values) // 100)
    ends = [n_ignored, len(values) - 1 - n_ignored]
    lowest, highest = np.partition(values, ends)[ends].tolist()
    return lowest, highest


def plausible_ranges(columns: Mapping[str, np.ndarray]) -> tuple[PlausibleRange, ...]:
    """Return a range for each column of floats that has a finite value.

    Columns of integers hold the codes of categories, and get none. A text's share of tokens that
    the model does not know (`UNKNOWN_SHARE`) has a fixed range.
    """
    return tuple(
        PlausibleRange(column=name, low=0.0, high=MAX_UNKNOWN_SHARE)
        if name == UNKNOWN_SHARE
        else PlausibleRange.around(name, values[np.isfinite(values)])
        for name, values in columns.items()
        if values.dtype.kind == "f" and np.isfinite(values).any()
    )
