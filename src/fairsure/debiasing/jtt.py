"""This module debiases by "just train twice" (Liu et al. 2021), which needs no group labels.

A first model is trained briefly. The rows that it gets wrong tend to be of minority demographic
groups, so the final model is shown them more often.

`Method` is the base class of debiasing methods, whose hooks the training loop calls. By default
they train on all rows, shuffled, with the plain cross-entropy. Users choose a method by its `name`,
and reports show its `title` at the position `order`. `grid` lists the hyperparameters that a grid
search tries. The hook `pilot` runs before the first epoch, and is given the training rows' classes
and groups as `Cells`. An `Epoch` gives the hook `batches` the positions of the `rows` to train on.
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
    revision = 2  # This is raised when a change alters the method's results.
    grid = tuple(
        {"epochs": epochs, "upweight": upweight} for epochs in (1, 2) for upweight in (4, 6, 20, 50)
    )
    needs_training_groups = False

    epochs: int = 2  # the passes over the rows that the first model makes
    upweight: int = 4  # how many times an epoch the final model sees each of those rows

    def __post_init__(self) -> None:
        """Refuse hyperparameters that are out of range. `Method` makes this class a dataclass."""
        if min(self.epochs, self.upweight) < 1:
            raise ValueError("epochs and upweight must be 1 or more")

    def pilot(self, cells: Cells, train_plainly: Callable[[int], np.ndarray]) -> None:
        """Train the first model, and keep in `errors` a mask of the rows that it gets wrong.

        `train_plainly(epochs)` trains a model with no debiasing, and returns its logits on the
        training rows. `cells.labels` has those rows' true classes.
        """
        self.errors = train_plainly(self.epochs).argmax(axis=1) != cells.labels

    def why_unchanged(self) -> str | None:
        """Say that there was nothing to repeat, if the first model got no row wrong."""
        return None if self.errors.any() else "Its first model got no training row wrong"

    def batches(self, epoch: Epoch) -> list[np.ndarray]:
        """Return shuffled batches of row positions, with each wrong row `upweight` times in all.

        A row is *wrong* if the first model misclassified it. Every other row appears once.
        """
        n_copies = np.where(self.errors[epoch.rows], self.upweight, 1)
        return super().batches(replace(epoch, rows=np.repeat(epoch.rows, n_copies)))
