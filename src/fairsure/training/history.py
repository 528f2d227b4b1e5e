"""What validation has shown so far: the best epochs, when to stop, when to slow down."""

from dataclasses import dataclass, field

import numpy as np

from fairsure.metrics.selection import Performance, selection_costs

PLATEAU_PATIENCE = 2


@dataclass
class History:
    """One evaluation split's validation results, epoch by epoch."""

    criterion: str
    patience: int
    epochs: list[Performance] = field(default_factory=list)
    best: int = 0  # counted from 1; 0 before the first epoch
    min_skill: float = 0.0

    @property
    def stopped(self) -> bool:
        return len(self.epochs) - self.best >= self.patience

    def add(self, epoch: Performance) -> None:
        self.epochs.append(epoch)
        if not self.best or self._beats_best():
            self.best = len(self.epochs)

    def _beats_best(self) -> bool:
        new, best = self.epochs[-1], self.epochs[self.best - 1]
        if new.collapsed and best.collapsed:  # a falling loss may yet lead out of the collapse
            return new.loss < best.loss
        cost = selection_costs(self.epochs, self.criterion, self.min_skill)
        return bool(cost[-1] < cost[self.best - 1])


def halvings(losses: list[float]) -> int:
    """How often `ReduceLROnPlateau` would have halved the learning rate after these losses."""
    least, stalled, count = np.inf, 0, 0
    for loss in losses:
        least, stalled = (loss, 0) if loss < least * (1 - 1e-4) else (least, stalled + 1)
        if stalled > PLATEAU_PATIENCE:
            stalled, count = 0, count + 1
    return count
