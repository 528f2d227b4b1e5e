"""The one counter of rows. Every rate in a goal, a table or a card is a ratio of its entries."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fairsure.metrics.cells import Cells


@dataclass(frozen=True)
class Outcomes:
    """What becomes of each row at each step along a path of falling thresholds.

    A row gets the model's prediction until the step at which it goes to review. From a later step
    it may be overruled, and then gets another class with no review. `steps` stands for never.
    """

    predictions: np.ndarray
    reviewed_from: np.ndarray
    steps: int = 1
    overruled_from: np.ndarray | None = None
    overruled_to: np.ndarray | None = None

    @classmethod
    def of(cls, predictions: np.ndarray, reviewed: np.ndarray | None = None) -> Self:
        """The outcomes at a single step, which reviews the marked rows or none."""
        reviewed = np.zeros(len(predictions), bool) if reviewed is None else reviewed
        return cls(predictions, np.where(reviewed, 0, 1))

    @classmethod
    def along(cls, predictions: np.ndarray, scores: np.ndarray, thresholds: np.ndarray) -> Self:
        """The outcomes when each falling threshold reviews the rows whose score is above it."""
        return cls(predictions, np.searchsorted(-thresholds, -scores, "right"), len(thresholds))

    def __getitem__(self, rows: np.ndarray) -> Self:
        arrays: dict[str, Any] = {k: v[rows] for k, v in vars(self).items() if np.ndim(v)}
        return replace(self, **arrays)

    def at(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's class at this step, and whether it goes to review."""
        reviewed = self.reviewed_from <= step
        if self.overruled_from is None or self.overruled_to is None:
            return self.predictions, reviewed
        overruled = self.overruled_from <= step
        return np.where(overruled, self.overruled_to, self.predictions), reviewed & ~overruled


@dataclass(frozen=True)
class CellCounts:
    """Rows counted by outcome. The arrays are steps × classes × groups, or a selection of that.

    The first three go by a row's true class, and `decided` by the class that it was given. That is
    all that any rate needs of the confusion matrix, which would be too large with 500 classes.
    """

    rows: np.ndarray
    reviewed: np.ndarray
    missed: np.ndarray  # given another class automatically
    decided: np.ndarray  # given this class automatically, rightly or not

    @classmethod
    def of(cls, cells: Cells, outcomes: Outcomes) -> Self:
        def since(first_steps: np.ndarray, classes: np.ndarray, keep: Any = ...) -> np.ndarray:
            """Count, at each step and after the last, the rows whose first step has come."""
            slots = (first_steps * cells.n_classes + classes) * cells.n_groups + cells.groups
            shape = outcomes.steps + 1, cells.n_classes, cells.n_groups
            return np.bincount(slots[keep], minlength=np.prod(shape)).reshape(shape).cumsum(axis=0)

        labels, predictions = cells.labels, outcomes.predictions
        reviewed = since(outcomes.reviewed_from, labels)
        caught = since(outcomes.reviewed_from, labels, predictions != labels)
        withheld = since(outcomes.reviewed_from, predictions)
        missed, decided = caught[-1] - caught, withheld[-1] - withheld
        if outcomes.overruled_from is not None and outcomes.overruled_to is not None:
            reviewed -= since(outcomes.overruled_from, labels)
            missed += since(outcomes.overruled_from, labels, outcomes.overruled_to != labels)
            decided += since(outcomes.overruled_from, outcomes.overruled_to)
        return cls(np.broadcast_to(cells.sizes, missed.shape), reviewed, missed, decided)[:-1]

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        return type(self)(*(change(counts) for counts in vars(self).values()))

    def __getitem__(self, places: Any) -> Self:
        return self.map(lambda counts: counts[places])

    def sum(self, axis: int | tuple[int, ...]) -> Self:
        return self.map(lambda counts: counts.sum(axis=axis))

    @property
    def accepted(self) -> np.ndarray:
        return self.rows - self.reviewed

    @property
    def right(self) -> np.ndarray:
        """The true positives among the automatic decisions."""
        return self.accepted - self.missed

    @property
    def wrongly_decided(self) -> np.ndarray:
        """The false positives among the automatic decisions."""
        return self.decided - self.right

    @property
    def other_rows(self) -> np.ndarray:
        """The rows of the same group's other classes."""
        return self.rows.sum(axis=-2, keepdims=True) - self.rows


def count_predictions(cells: Cells, predictions: np.ndarray) -> CellCounts:
    """Count a model's predictions with no review, as classes × groups."""
    return CellCounts.of(cells, Outcomes.of(predictions))[0]
