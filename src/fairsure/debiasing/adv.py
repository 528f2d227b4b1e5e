"""This module debiases by adversarial training.

A *discriminator* is a small network that predicts a row's demographic group from its *hidden
state*, the input of the classifier's last layer. `Cells` holds the rows' classes and groups.

`Method` is the base class of debiasing methods, whose hooks the training loop calls. By default
they train on all rows, shuffled, with the plain cross-entropy. Users choose a method by its `name`,
and reports show its `title` at the position `order`. `grid` lists the hyperparameters that a grid
search tries. A `Batch` has one training step's tensors. Among them are the rows' `hidden` states
and their `groups`, as integer codes.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from fairsure.debiasing.base import Batch, Method
from fairsure.metrics.cells import Cells

if TYPE_CHECKING:
    import torch

STRENGTH_GRID = (1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0)  # the values that a grid search tries


class Adv(Method):
    """Trains the classifier to hide the group from a discriminator."""

    name = "adv"
    title = "Adv"
    description = "Adversarial training"
    order = 2
    grid: ClassVar[tuple[dict[str, Any], ...]] = tuple(
        {"strength": strength} for strength in STRENGTH_GRID
    )
    replayable = True  # a training step can be replayed as a CUDA graph
    _n_discriminators = 1

    strength: float = 1.0  # the weight of the discriminators' loss in the classifier's

    def _diversity_weight(self) -> float:
        """Return the weight of the penalty on similar discriminators. A single one needs none.

        The penalty keeps several discriminators from learning the same hidden representation. A
        subclass with several overrides this.
        """
        return 0.0

    def start(self, cells: Cells, device: torch.device) -> None:
        """Create the discriminators and their optimiser, before training begins.

        `Discriminators` runs one or more of them as one module. Each has an output for every group,
        and `device` is the classifier's. This `Adam` is fairsure's own, which takes a module in
        place of its parameters.
        """
        from fairsure.models.discriminators import Discriminators
        from fairsure.models.optimiser import Adam

        self.discriminators = Discriminators(
            self._n_discriminators, self._diversity_weight(), cells.n_groups
        ).to(device)
        self.optimiser = Adam(self.discriminators, learning_rate=1e-3)

    def loss(self, batch: Batch) -> torch.Tensor:
        """Train the discriminators for one step, and then return the classifier's loss.

        That is its cross-entropy on the classes, minus `strength` times the discriminators' mean
        cross-entropy on the groups. The classifier therefore gains when they do badly.
        """
        # `minimise` takes one optimiser step. The discriminators' own loss is their cross-entropy,
        # plus a penalty on similar hidden layers if there are several of them.
        self.optimiser.minimise(
            self.discriminators.training_loss(batch.hidden.detach(), batch.groups)
        )
        group_loss = self.discriminators.cross_entropy(batch.hidden, batch.groups)
        return super().loss(batch) - self.strength * group_loss
