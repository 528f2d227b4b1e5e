"""This module debiases by "just train twice" (Liu et al. 2021), which needs no training groups.

A first model is trained briefly. The rows that it gets wrong tend to be of minority groups, so the
final model is shown them more often.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fairsure.debiasing.base import Epoch, Method
from fairsure.metrics.cells import Cells


class JustTrainTwice(Method):
    """Repeats the training rows that a briefly trained first model gets wrong."""

    name = "jtt"
    title = "JTT"
    description = "Just train twice"
    order = 11
    grid = tuple(
        {"epochs": epochs, "upweight": upweight} for epochs in (1, 2) for upweight in (4, 6, 20, 50)
    )
    needs_training_groups = False

    epochs: int = 2  # how long the first model is trained
    upweight: int = 4  # how many times an epoch the final model sees each of those rows

    def __post_init__(self) -> None:
        if min(self.epochs, self.upweight) < 1:
            raise ValueError("epochs and upweight must be 1 or more")

    def pilot(self, cells: Cells, train_plainly: Callable[[int], np.ndarray]) -> None:
        """Train the first model, and keep in `errors` a mask of the rows that it gets wrong.

        `train_plainly(epochs)` trains a model with no debiasing, and returns its logits on the
        training rows. `cells.labels` has those rows' true classes.
        """
        self.errors = train_plainly(self.epochs).argmax(axis=1) != cells.labels

    def batches(self, epoch: Epoch) -> list[np.ndarray]:
        """Return shuffled batches of row positions, with each wrong row `upweight` times in all."""
        n_copies = np.where(self.errors[epoch.rows], self.upweight, 1)
        return super().batches(replace(epoch, rows=np.repeat(epoch.rows, n_copies)))
