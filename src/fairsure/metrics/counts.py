"""This module counts what happens to the rows of each class and group under a decision rule.

The error rates that fairsure reports, and that it guarantees limits on, are ratios of these counts.
A row is either *reviewed* by a person or *accepted*, which means decided automatically. It is
*missed* if that automatic decision is wrong. The rule reviews the rows whose uncertainty is above a
threshold. A *step* is one setting of its thresholds, in a sequence along which they fall. A *cell*
is the rows of one true class in one demographic group. `Cells` has each row's class (`labels`) and
group (`groups`) as integers from 0, and the `sizes` of the cells as classes × groups.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fairsure.metrics.cells import Cells


@dataclass(frozen=True)
class Outcomes:
    """What happens to each row at each step.

    A row gets the model's prediction until the step from which it is reviewed. Steps count from
    0, and the number of steps stands for never.
    """

    predictions: np.ndarray  # each row's predicted class
    reviewed_from: np.ndarray  # the first step at which each row is reviewed
    steps: int = 1  # the number of steps

    @classmethod
    def of(cls, predictions: np.ndarray, reviewed: np.ndarray | None = None) -> Self:
        """Build outcomes with a single step, which reviews the rows where `reviewed` is true.

        By default it reviews none.
        """
        if reviewed is None:
            reviewed = np.zeros(len(predictions), bool)
        return cls(predictions=predictions, reviewed_from=np.where(reviewed, 0, 1))

    @classmethod
    def along(cls, predictions: np.ndarray, scores: np.ndarray, thresholds: np.ndarray) -> Self:
        """Build the outcomes along a falling sequence of thresholds, with a step for each.

        `scores` has each row's uncertainty. A step reviews the rows that are above its threshold.
        """
        reviewed_from = np.searchsorted(-thresholds, -scores, "right")
        return cls(predictions=predictions, reviewed_from=reviewed_from, steps=len(thresholds))

    def __getitem__(self, rows: np.ndarray) -> Self:
        """Select rows by a mask or by indices."""
        return replace(
            self, predictions=self.predictions[rows], reviewed_from=self.reviewed_from[rows]
        )

    def is_reviewed_at(self, step: int) -> np.ndarray:
        """Mark the rows that are in review at this step."""
        return self.reviewed_from <= step


@dataclass(frozen=True)
class CellCounts:
    """The number of rows with each outcome, as steps × classes × groups or a selection of that.

    The class axis is the assigned class for `decided`, and the true class for the other fields.
    That is all that any rate needs of the confusion matrix, which is too large with 500 classes.
    """

    rows: np.ndarray
    reviewed: np.ndarray
    missed: np.ndarray  # given another class automatically
    decided: np.ndarray  # given this class automatically, rightly or not

    @classmethod
    def of(cls, cells: Cells, outcomes: Outcomes) -> Self:
        """Count the outcomes of each cell at every step."""

        def count_from(first_steps: np.ndarray, classes: np.ndarray, mask: Any = ...) -> np.ndarray:
            """Count at each step the masked rows (by default all) whose first step has come.

            `first_steps` has the step from which each row counts, and `classes` the class that it
            counts under. The result is (steps + 1) × classes × groups. Its extra last step stands
            for never, and so counts all of the masked rows.
            """
            shape = outcomes.steps + 1, cells.n_classes, cells.n_groups
            flat_indices = (first_steps * cells.n_classes + classes) * cells.n_groups + cells.groups
            new_rows = np.bincount(flat_indices[mask], minlength=np.prod(shape)).reshape(shape)
            return new_rows.cumsum(axis=0)

        labels, predictions = cells.labels, outcomes.predictions
        reviewed = count_from(outcomes.reviewed_from, labels)
        reviewed_errors = count_from(outcomes.reviewed_from, labels, predictions != labels)
        reviewed_by_prediction = count_from(outcomes.reviewed_from, predictions)
        missed = reviewed_errors[-1] - reviewed_errors
        decided = reviewed_by_prediction[-1] - reviewed_by_prediction
        rows = np.broadcast_to(cells.sizes, missed.shape)
        with_extra_step = cls(rows=rows, reviewed=reviewed, missed=missed, decided=decided)
        return with_extra_step[:-1]

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Apply a function to each of the arrays `rows`, `reviewed`, `missed` and `decided`."""
        return type(self)(**{name: change(counts) for name, counts in vars(self).items()})

    def __getitem__(self, index: Any) -> Self:
        """Apply a NumPy index to each of the four arrays."""
        return self.map(lambda counts: counts[index])

    def sum(self, axis: int | tuple[int, ...]) -> Self:
        """Sum each of the four arrays over these axes."""
        return self.map(lambda counts: counts.sum(axis=axis))

    @property
    def accepted(self) -> np.ndarray:
        """The number of each cell's rows that are decided automatically."""
        return self.rows - self.reviewed

    @property
    def right(self) -> np.ndarray:
        """The number of true positives among the automatic decisions."""
        return self.accepted - self.missed

    @property
    def false_positives(self) -> np.ndarray:
        """The number of false positives among the automatic decisions."""
        return self.decided - self.right

    @property
    def other_rows(self) -> np.ndarray:
        """For each cell, the number of rows in the same group that have another true class."""
        return self.rows.sum(axis=-2, keepdims=True) - self.rows


def count_predictions(cells: Cells, predictions: np.ndarray) -> CellCounts:
    """Count each cell's outcomes, as classes × groups, if every prediction is accepted."""
    return CellCounts.of(cells, Outcomes.of(predictions))[0]
