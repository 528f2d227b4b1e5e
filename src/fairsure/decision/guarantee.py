"""Learn then Test with exact binomial tails: one threshold that bounds every group's errors."""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, bdtrc

THRESHOLDS = 20
MOST_ROWS = 10**7


@dataclass(frozen=True)
class Counts:
    """Accepted rows and the errors among them, as thresholds × groups."""

    accepted: np.ndarray
    errors: np.ndarray
    rows: int

    @classmethod
    def of(
        cls,
        thresholds: np.ndarray,
        uncertainty: np.ndarray,
        errors: np.ndarray,
        groups: list[np.ndarray],
    ) -> "Counts":
        """A row is accepted if its uncertainty is at most the threshold. A group is a mask."""
        slots = np.searchsorted(thresholds, uncertainty)

        def below(keep: np.ndarray) -> np.ndarray:
            return np.bincount(slots[keep], minlength=len(thresholds) + 1).cumsum()[:-1]

        accepted = np.column_stack([below(own) for own in groups])
        wrong = np.column_stack([below(own & errors) for own in groups])
        return cls(accepted, wrong, len(errors))

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.accepted + other.accepted, self.errors + other.errors, self.rows + other.rows
        )

    def scaled(self, rows: int) -> "Counts":
        """What the same rates would give on another number of rows."""
        accepted, errors = (
            np.rint(c * (rows / self.rows)).astype(int) for c in (self.accepted, self.errors)
        )
        return Counts(accepted, errors, rows)

    def p_values(self, target: float) -> np.ndarray:
        """By threshold, for "some group's risk exceeds the target": the largest over groups."""
        return bdtr(self.errors, self.accepted, target).max(axis=1)

    def best_passing(self, target: float, confidence: float) -> int | None:
        """The most generous threshold that passes. Risk is not monotone, so all share the level."""
        passing = np.flatnonzero(self.p_values(target) <= (1 - confidence) / len(self.accepted))
        return int(passing[-1]) if len(passing) else None

    def rows_needed(self, target: float, confidence: float, more_than: int) -> int | None:
        """Roughly how many rows would pass if these rates held; None if no number would."""
        for rows in np.geomspace(1.2 * more_than + 10, MOST_ROWS, 80):
            if self.scaled(int(rows)).best_passing(target, confidence) is not None:
                return int(float(f"{rows:.2g}"))
        return None


def candidate_thresholds(uncertainty: np.ndarray) -> np.ndarray:
    """Thresholds that accept 5%, 10%, … 100% of the validation rows.

    Each lies between two scores, so that rounding cannot move a repeated row across it.
    """
    values = np.unique(uncertainty)
    shares = np.arange(1, THRESHOLDS + 1) / THRESHOLDS
    places = np.searchsorted(values, np.quantile(uncertainty, shares, method="inverted_cdf"))
    beyond = values[-1] + 1e-3 * (np.ptp(values) or 1)
    pairs = zip(values[places], np.append(values, beyond)[places + 1], strict=True)
    return np.unique([_between(low, high) for low, high in pairs])


def _between(low: float, high: float) -> float:
    """A short decimal in the middle half of the gap, so that what is printed is what is tested."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next(value for value in rounded if abs(value - middle) <= (high - low) / 4)


def contradicts(accepted: np.ndarray, errors: np.ndarray, target: float, confidence: float) -> bool:
    """Whether some group has more errors on new rows than chance could explain."""
    return bool((bdtrc(errors - 1, accepted, target) <= (1 - confidence) / len(accepted)).any())
