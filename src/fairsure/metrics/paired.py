"""This module says how far an error rate has risen between two models on the same rows.

Only the rows on which the models differ matter: those that are *newly wrong*, and those that are
*newly right*. A *unit* is a set of rows that are not independent, such as one patient's.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from fairsure.metrics.cells import Cells, divide_or_nan

N_BISECTIONS = 30


@dataclass(frozen=True)
class PairedCounts:
    """The numbers of rows in some sets, and of those that changed, with an item for each set."""

    rows: np.ndarray
    newly_wrong: np.ndarray
    newly_right: np.ndarray

    @classmethod
    def of(cls, cells: Cells, changes: np.ndarray, units: np.ndarray | None) -> Self:
        """Count each cell's changes, as classes × groups.

        `changes` is 1 for a newly wrong row, −1 for a newly right one, and otherwise 0. Where a
        unit's rows change together, the counts are divided by the factor by which that inflates
        the variance. The rates stay the same.
        """
        design_effect = np.ones(cells.sizes.shape)
        if units is not None:
            _, unit_of_row = np.unique(units * cells.sizes.size + cells.index, return_inverse=True)
            unit_changes = np.bincount(unit_of_row, changes)[unit_of_row]
            inflation = divide_or_nan(
                cells.totals(changes * unit_changes), cells.totals(changes**2)
            )
            design_effect = np.fmax(inflation, 1)
        return cls(
            rows=cells.sizes / design_effect,
            newly_wrong=cells.totals(changes > 0) / design_effect,
            newly_right=cells.totals(changes < 0) / design_effect,
        )

    @property
    def rise(self) -> np.ndarray:
        """The new error rate minus the old one, as a fraction, or NaN where there are no rows."""
        return divide_or_nan(self.newly_wrong - self.newly_right, self.rows)

    def lower_limit(self, tail: float) -> np.ndarray:
        """Return the rise that the true one is at least, with confidence 1 − `tail`.

        It inverts Tango's score test for paired proportions, with a continuity correction.
        """
        critical_value = -ndtri(tail)
        rejected, accepted = np.full(self.rows.shape, -1.0), self.rise
        for _ in range(N_BISECTIONS):
            middle = (rejected + accepted) / 2
            is_rejected = self._score_statistic(middle) > critical_value
            rejected = np.where(is_rejected, middle, rejected)
            accepted = np.where(is_rejected, accepted, middle)
        return rejected

    def _score_statistic(self, true_rise: np.ndarray) -> np.ndarray:
        """Return by how many standard deviations the observed rise exceeds a supposed true one."""
        rows, wrong, right = self.rows, self.newly_wrong, self.newly_right
        # Given that rise, the likeliest share of newly right rows is a root of a quadratic
        # equation.
        linear = (2 * rows - wrong + right) * true_rise - wrong - right
        discriminant = linear**2 + 8 * rows * right * true_rise * (1 - true_rise)
        right_share = divide_or_nan(np.sqrt(np.maximum(discriminant, 0)) - linear, 4 * rows)
        variance = rows * np.maximum(2 * right_share + true_rise * (1 - true_rise), 0)
        return divide_or_nan(wrong - right - rows * true_rise - 0.5, np.sqrt(variance))
