"""This module defines the hooks through which a debiasing method changes a network's training.

The default hooks change nothing. These terms are used:

- A *group* is a demographic group, and a *cell* is the rows of one class in one group. `Cells`
  holds each row's class (`labels`) and group (`groups`) as codes from 0, and the number of rows in
  each cell (`sizes`, classes × groups). `len(cells)` is the number of rows.
- A row is *ungrouped* if its group is unknown, or has too few rows to be compared with the others.
  A method that needs groups is given only the *grouped* rows, numbered from 0. The training loop
  adds the ungrouped ones to its batches.
- A row's *hidden state* is the input of the network's last layer, which is a linear `Layer` with a
  `weight` (classes × hidden units) and a `bias`.
- A *hook* is a method of `Method` that the training loop calls, and that a subclass may override.
- `Registered` is a base class that lets users look its subclasses up by their `name`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from fairsure.common.registry import Registered
from fairsure.metrics.cells import Cells
from fairsure.models.layer import Layer

if TYPE_CHECKING:
    import torch

# The grouped rows get at least this share of the loss. With less, the ungrouped rows would bring
# back the imbalance between groups that a method removes.
MIN_GROUPED_SHARE = 0.5
TRAINING_HOOKS = ("pilot", "start", "rows", "weights", "cell_weights", "batches", "loss")


@dataclass(frozen=True)
class Epoch:
    """What `Method.batches` is given at the start of each epoch.

    Attributes:
        cells: The class and group of each training row.
        rows: The positions of the rows that `Method.rows` chose.
        batch_size: The number of rows to put in a batch.
        rng: The generator for this epoch's random draws.
        losses: A function that computes the current loss of every training row.

    Example:
        >>> cells = Cells(np.array([0, 1, 1]), np.array([0, 0, 1]), n_classes=2, n_groups=2)
        >>> epoch = Epoch(cells, np.arange(3), 2, np.random.default_rng(0), lambda: np.ones(3))
        >>> [len(batch) for batch in Method().batches(epoch)]
        [2, 1]
    """

    cells: Cells
    rows: np.ndarray
    batch_size: int
    rng: np.random.Generator
    losses: Callable[[], np.ndarray]


@dataclass(frozen=True)
class Batch:
    """The tensors of one training step, which `Method.loss` is given.

    Attributes:
        hidden: The hidden states, as rows × hidden units.
        logits: The class logits, as rows × classes.
        losses: Each row's unweighted cross-entropy.
        weights: Each row's weight, from `Method.weights`.
        labels: Each row's class code.
        groups: Each row's group code.
        n_classes: The number of classes in the training set.
        n_groups: The number of groups in the training set.
        outputs: The last layer's outputs. They are the logits, except under a method with
            `cell_weights`, where there is a column for each cell, class by class.

    Example:
        >>> import torch
        >>> zeros, codes = torch.zeros(3, 2), torch.tensor([0, 0, 1])
        >>> batch = Batch(
        ...     hidden=zeros, logits=zeros, losses=torch.tensor([1.0, 2.0, 4.0]),
        ...     weights=torch.ones(3), labels=codes, groups=codes, n_classes=2, n_groups=2,
        ... )
        >>> batch.cell_totals(batch.losses).tolist()
        [[3.0, 0.0], [0.0, 4.0]]
    """

    hidden: torch.Tensor
    logits: torch.Tensor
    losses: torch.Tensor
    weights: torch.Tensor
    labels: torch.Tensor
    groups: torch.Tensor
    n_classes: int
    n_groups: int
    outputs: torch.Tensor = None  # type: ignore[assignment]

    def cell_totals(self, values: torch.Tensor) -> torch.Tensor:
        """Sum `values`, one for each row, within each cell. The result is classes × groups."""
        sums = values.new_zeros(self.n_classes * self.n_groups)
        sums = sums.index_add(0, self.labels * self.n_groups + self.groups, values)
        return sums.view(self.n_classes, self.n_groups)

    def cell_sizes(self) -> torch.Tensor:
        """Count the batch's rows in each cell. The result is classes × groups."""
        return self.cell_totals(self.losses.new_ones(len(self.losses)))


class Method(Registered):
    """The base class of debiasing methods. A subclass overrides only the hooks that it needs.

    A subclass sets `name` so that users can choose it, and its annotated fields are its options.
    Arrays, tensors, numbers, modules and optimisers that it keeps on `self` are checkpointed.

    Attributes:
        grid: The combinations of options that a grid search tries.
        replayable: Whether a training step can be replayed as a CUDA graph. Set it only if `loss`
            never reads a tensor's value into Python, and changes its state only in place. A
            subclass that overrides `loss` must set it again.
        needs_training_groups: Set it to False if the method never reads a training row's group.
            It is then given the ungrouped rows too.

    Example:
        >>> class EvenGroups(Method):
        ...     def weights(self, cells):
        ...         return len(cells) / cells.n_groups / cells.sizes.sum(axis=0)[cells.groups]
        >>> cells = Cells(np.array([0, 1, 1]), np.array([0, 0, 1]), n_classes=2, n_groups=2)
        >>> EvenGroups().weights(cells).tolist()
        [0.75, 0.75, 1.5]
    """

    # These tell `Registered` what to call a method, and where to find and list the methods.
    _kind = "method"
    _package = "fairsure.debiasing"
    _members: ClassVar[dict[str, Any]] = {}

    grid: ClassVar[tuple[dict[str, Any], ...]] = ()
    replayable: ClassVar[bool] = False
    needs_training_groups: ClassVar[bool] = True

    @classmethod
    def overrides(cls, hook: str) -> bool:
        """Return whether this class replaces the default hook of this name, such as "loss"."""
        return getattr(cls, hook) is not getattr(Method, hook)

    @classmethod
    def can_replay(cls) -> bool:
        """Return whether a training step with this class's loss can be replayed as a CUDA graph.

        The default loss can. A class that defines another `loss` inherits no `replayable`, since a
        base class cannot vouch for code that it has not seen.
        """
        if not cls.overrides("loss"):
            return True
        nearest = next(base for base in cls.__mro__ if {"loss", "replayable"} & vars(base).keys())
        return vars(nearest).get("replayable", False)

    @classmethod
    def ignores_groups(cls) -> bool:
        """Return whether the method can be trained without knowing the training rows' groups.

        That is so if it sets `needs_training_groups` to False. It is also so if it changes nothing,
        because it overrides no training hook and is not a `PostHoc`, which replaces the last layer.
        """
        changes_model = issubclass(cls, PostHoc) or any(map(cls.overrides, TRAINING_HOOKS))
        return not (changes_model and cls.needs_training_groups)

    def pilot(self, cells: Cells, train_plainly: Callable[[int], np.ndarray]) -> None:
        """Train a pilot model, which is a throwaway one, before the real model's first epoch.

        A method that overrides this stores on `self` what its `batches` hook will need, such as the
        rows that the pilot model got wrong. The default does nothing.

        Args:
            cells: The class and group of each training row.
            train_plainly: A function that trains a model with no debiasing for the given number
                of epochs, and returns its logits on the training rows.
        """

    def start(self, cells: Cells, device: torch.device) -> None:
        """Create the state that the method keeps while training. This is called once.

        Args:
            cells: The class and group of each training row.
            device: The network's device, on which any tensors belong.
        """

    def parameters(self) -> Iterable[torch.Tensor]:
        """Return weights of the method's own, such as an extra head's, to train with the network.

        This is called after `start`, which must create them. The network's optimiser then updates
        them to lower `loss`, at the network's learning rate. By default there are none.
        """
        return ()

    def rows(self, cells: Cells, rng: np.random.Generator) -> np.ndarray:
        """Return the positions of the rows to train on, with repeats allowed. This is called once.

        Args:
            cells: The class and group of each training row.
            rng: The generator for any random draws.
        """
        return np.arange(len(cells))

    def weights(self, cells: Cells) -> np.ndarray:
        """Return the weight of each training row's loss, by default 1. This is called once.

        Args:
            cells: The class and group of each training row.
        """
        return np.ones(len(cells))

    def cell_weights(self, cells: Cells) -> dict[float, np.ndarray]:
        """Return candidate log-weights (classes × groups) for a model that predicts cells.

        If there are any, the last layer gets an output for each cell, and the model predicts the
        class whose cells have the largest weighted sum of probabilities. Each candidate's key is
        its *dial*: how strongly it makes up for unequal cell sizes, from 0 to 1. After training,
        the candidate with the best balance of accuracy and fairness on the validation rows is kept.

        Args:
            cells: The class and group of each training row.
        """
        return {}

    def batches(self, epoch: Epoch) -> list[np.ndarray]:
        """Return one epoch's batches, as arrays of row positions. By default they are shuffled.

        Args:
            epoch: The rows to draw from, the batch size and a random generator.
        """
        shuffled = epoch.rng.permutation(epoch.rows)
        return np.split(shuffled, range(epoch.batch_size, len(shuffled), epoch.batch_size))

    def loss(self, batch: Batch) -> torch.Tensor:
        """Return the loss to minimise in one step. By default it is the weighted cross-entropy.

        Args:
            batch: The network's outputs on the step's rows, with their classes and groups.
        """
        return (batch.losses * batch.weights).mean()

    def why_unchanged(self) -> str | None:
        """After training, return a clause that says why the method had no effect, or None."""
        return None


@dataclass(frozen=True)
class States:
    """The hidden states that a network trained with no debiasing gives to some rows.

    Attributes:
        hidden: The hidden states of the grouped rows, as rows × hidden units.
        cells: Those rows' classes and groups.
        with_ungrouped: The hidden states and class codes of the grouped and the ungrouped rows
            together, or None if no row is ungrouped.
        layer: The last layer that the network was trained with.

    Example:
        >>> cells = Cells(np.array([0, 1]), np.array([1, 0]), n_classes=2, n_groups=2)
        >>> hidden, labels = States(np.zeros((2, 5)), cells).labelled
        >>> hidden.shape, labels.tolist()
        ((2, 5), [0, 1])
    """

    hidden: np.ndarray
    cells: Cells
    with_ungrouped: tuple[np.ndarray, np.ndarray] | None = None
    layer: Layer = None  # type: ignore[assignment]

    @property
    def labelled(self) -> tuple[np.ndarray, np.ndarray]:
        """The hidden states and class codes of all rows, including the ungrouped ones."""
        if self.with_ungrouped is None:
            return self.hidden, self.cells.labels
        return self.with_ungrouped


class PostHoc(Method):
    """A method that starts from a network trained with no debiasing, and replaces its last layer.

    Attributes:
        holds_out: If set, `layers` gets as its `train` rows that are used for nothing else: with
            "train" a fifth of the training rows, and with "validation" half of the validation rows.

    Example:
        >>> class Centroids(PostHoc):
        ...     def layers(self, train, validation, rng):
        ...         hidden, labels = train.labelled
        ...         means = np.array([hidden[labels == c].mean(axis=0) for c in np.unique(labels)])
        ...         return [Layer(means, -(means**2).sum(axis=1) / 2)]
        >>> cells = Cells(np.array([0, 1]), np.array([1, 0]), n_classes=2, n_groups=2)
        >>> states = States(np.eye(2), cells)
        >>> (layer,) = Centroids().layers(states, states, np.random.default_rng(0))
        >>> layer.logits(states.hidden).argmax(axis=1).tolist()
        [0, 1]
    """

    holds_out: ClassVar[Literal["train", "validation"] | None] = None

    def layers(self, train: States, validation: States, rng: np.random.Generator) -> list[Layer]:
        """Return candidates for the new last layer.

        The caller measures each one's accuracy and fairness on the validation rows, and keeps the
        one that is nearest to the best accuracy and the best fairness among them. Fairness is
        highest when the groups have equal recall within each class.

        Args:
            train: The rows to fit the layers on.
            validation: The validation rows.
            rng: The generator for any random draws.
        """
        raise NotImplementedError
