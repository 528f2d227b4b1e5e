"""This module follows the validation results of training, to stop early and to lower the step size.

An epoch has *collapsed* if the model predicts one class for nearly all rows. Such a model looks
perfectly fair, so it must never be preferred to one that has not collapsed.

A `Performance` holds one epoch's validation loss, accuracy and fairness, and whether it has
collapsed. Fairness is 100 if the demographic groups have equal recall within each class, and lower
otherwise.
"""

from dataclasses import dataclass, field

import numpy as np

from fairsure.metrics.selection import Performance, selection_costs

PLATEAU_PATIENCE_EPOCHS = 2  # the learning rate halves when the loss has stalled for more than this
MIN_RELATIVE_IMPROVEMENT = 1e-4  # a loss that falls by less than this share has stalled


@dataclass
class History:
    """The results on one set of validation rows, epoch by epoch, and which epoch is the best."""

    # What the best epoch has: the least "loss", the most "accuracy", or the least "balanced_dto"
    # (distance to the optimum), which is the relative distance from the best accuracy and the best
    # fairness so far.
    criterion: str
    patience: int  # the number of epochs to wait for a new best one
    epochs: list[Performance] = field(default_factory=list)
    best: int = 0  # the number of the best epoch, counted from 1; it is 0 before the first
    # Skill is balanced accuracy above chance. Under "balanced_dto", the best epoch needs at least
    # this share of the highest skill so far.
    min_skill: float = 0.0

    @property
    def stopped(self) -> bool:
        """Whether early stopping is due, since `patience` epochs have passed after the best one."""
        return len(self.epochs) - self.best >= self.patience

    def add(self, epoch: Performance) -> None:
        """Record the results of one more epoch, which may become the best."""
        self.epochs.append(epoch)
        if not self.best or self._latest_beats_best():
            self.best = len(self.epochs)

    def _latest_beats_best(self) -> bool:
        """Return whether the latest epoch is better, by the criterion, than the best before it."""
        latest, best = self.epochs[-1], self.epochs[self.best - 1]
        if latest.collapsed and best.collapsed:
            # A falling loss may yet lead out of the collapse, so it counts as progress.
            return latest.loss < best.loss
        # An epoch's cost is its loss, its negated accuracy, or its "balanced_dto", as the criterion
        # says. Lower is better, and the cost of a collapsed epoch is infinite.
        cost_by_epoch = selection_costs(self.epochs, self.criterion, self.min_skill)
        return bool(cost_by_epoch[-1] < cost_by_epoch[self.best - 1])


def count_halvings(losses: list[float]) -> int:
    """Count how often torch's `ReduceLROnPlateau` would have halved the learning rate by now.

    `losses` has the validation loss of each epoch so far. Since the schedule is worked out from
    those alone, it has no state of its own for a checkpoint to save.
    """
    least_loss = np.inf
    stalled_epochs = 0
    halvings = 0
    for loss in losses:
        if loss < least_loss * (1 - MIN_RELATIVE_IMPROVEMENT):
            least_loss = loss
            stalled_epochs = 0
        else:
            stalled_epochs += 1
        if stalled_epochs > PLATEAU_PATIENCE_EPOCHS:
            halvings += 1
            stalled_epochs = 0
    return halvings
