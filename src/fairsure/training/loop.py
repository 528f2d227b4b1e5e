"""This module runs the epochs that train a neural classifier, and keeps the best epochs' weights.

These terms are used here:

- A debiasing `Method` has hooks that choose the training rows, draw the batches and compute the
  loss. The base class `Method()` does no debiasing.
- `Cells` hold the class and the demographic group of some rows. An `Attribute` is one way to group
  the rows, such as by sex: it has their `cells`, and knows which groups are large enough to
  compare.
- The method sees only the *grouped* rows, whose group is known and has enough rows to be compared.
  The *ungrouped* rows get the plain loss, and a `BatchMixer` fills up each batch with them.
- An *evaluation split* is a version of the validation set: "imbalanced" is the rows as given, and
  "balanced" a subsample with equal-sized groups in each class. One training run serves several.
  Each has its own early stopping and its own best epoch, and the first also drives the learning
  rate.
- A `Performance` holds a model's accuracy, fairness and loss on some rows. Fairness is 100 if the
  groups have equal recall within each class, and lower otherwise. A `History` has one for each
  epoch. Training has *diverged* if a loss became NaN or infinite.
- The `Network` is a multilayer perceptron, perhaps on a text encoder, and `Inputs` holds the rows'
  features or token ids. A `Stepper` takes the optimisation steps. An `Epoch` holds what a method
  needs in order to draw batches. A `Checkpoint` is a file with the state of training.
"""

import logging
import time
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from math import ceil, isfinite
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fairsure.debiasing.base import Epoch, Method
from fairsure.metrics.cells import Attribute, Cells
from fairsure.metrics.selection import Performance
from fairsure.models.inference import predict_logits
from fairsure.models.inputs import Inputs
from fairsure.models.network import Network
from fairsure.models.optimiser import Adam
from fairsure.training.checkpoint import Checkpoint, collect_method_state, restore_method_state
from fairsure.training.history import History, count_halvings
from fairsure.training.own_modules import copy_unclaimed_weights, refuse_untrained_weights
from fairsure.training.settings import TrainingSettings
from fairsure.training.step import Stepper
from fairsure.training.ungrouped import BatchMixer

log = logging.getLogger(__name__)
SECONDS_BETWEEN_PROGRESS_LINES = 20


@dataclass(frozen=True)
class TrainingData:
    """The training and validation rows. The test rows never reach the trainer."""

    inputs: Inputs  # the features or tokens of the training rows, and then of the validation rows
    train: Attribute  # with several attributes, each combination of their groups is one group here
    validation: list[Attribute]  # one for each way to group the rows
    eval_splits: dict[str, np.ndarray]  # a mask over the validation rows, for each evaluation split


class Trainer:
    """Trains one network under one debiasing method. `fit` leaves the results in its attributes."""

    def __init__(
        self,
        network: Network,
        method: Method,
        data: TrainingData,
        settings: TrainingSettings,
        seed: int,
    ) -> None:
        """Let the method set itself up and choose its training rows, and make the optimiser."""
        self.network = network
        self.method = method
        self.data = data
        self.settings = settings
        self.seed = seed

        train = data.train
        if method.ignores_groups():
            # A method that never looks at groups can use every row, so all count as grouped.
            # `from_cells` makes an attribute in which every group is known and large enough.
            train = Attribute.from_cells(train.cells)
        self.mixer = BatchMixer.for_rows(train, settings.batch_size)
        self.method_cells = train.large_group_cells()  # those of the grouped rows
        rng = self._reseed(0)
        method.start(self.method_cells, data.inputs.device)  # creates its state, such as tensors
        # These are positions among the grouped rows. The method may repeat some and omit others.
        self.method_rows = method.rows(self.method_cells, rng)
        self.optimiser = Adam(
            network,
            settings.learning_rate,
            settings.weight_decay,
            also=method.parameters(),
            decouples_decay=settings.optimiser == "adamw",
        )
        self.stepper = Stepper(
            network, self.optimiser, method, data.inputs, train, self.mixer.ungrouped_per_batch
        )

        # Each history has one evaluation split's results, and the number of its `best` epoch.
        self.histories = {
            eval_split: History(
                criterion=settings.criterion,
                patience=settings.patience,
                # An epoch that has under this share of the highest balanced accuracy above chance
                # is barely trained, and cannot be the best by a criterion that counts fairness.
                min_skill=settings.min_skill,
            )
            for eval_split in data.eval_splits
        }
        self.validation_losses: list[float] = []  # by epoch, on the first evaluation split
        self.weights_by_best_epoch: dict[int, dict[str, Tensor]] = {}
        self.diverged = False  # whether a loss became NaN or infinite
        self.earlier_seconds = 0.0  # the time spent in training before the last interruption

    def fit(self, checkpoint: Checkpoint | None = None) -> None:
        """Train to the end. With a checkpoint, resume from it, and save to it between epochs."""
        saved_state = checkpoint.load() if checkpoint else None
        if saved_state:
            self._restore_state(saved_state)
            log.info("resuming after epoch %d", self._epochs_done)
        start_time = time.monotonic() - self.earlier_seconds
        if not self._epochs_done:
            # This hook lets a method first train a throwaway pilot model, to find the rows that it
            # gets wrong.
            self.method.pilot(self.method_cells, self._train_copy_without_debiasing)
        while not self._is_finished():
            self._run_epoch(self._epochs_done + 1)
            if checkpoint and not self._is_finished():
                checkpoint.save(self._collect_state() | {"seconds": time.monotonic() - start_time})

    @property
    def _epochs_done(self) -> int:
        """The number of finished epochs, each of which has left one validation loss."""
        return len(self.validation_losses)

    def _train_copy_without_debiasing(self, epochs: int) -> np.ndarray:
        """Train a copy of the network with no debiasing, and return the grouped rows' logits.

        Each epoch is one pass over the rows, however few they are. With its batches repeated up to
        `min_steps`, the copy would learn them all by heart, and get none wrong.
        """
        single_passes = replace(self.settings, min_steps=0)
        copy = Trainer(deepcopy(self.network), Method(), self.data, single_passes, self.seed)
        for epoch_number in range(1, epochs + 1):
            copy._run_epoch(epoch_number)
        return predict_logits(copy.network, self.data.inputs, self.mixer.grouped_rows).numpy()

    def _is_finished(self) -> bool:
        """Return whether all splits have stopped early, the loss diverged, or epochs ran out."""
        all_stopped_early = all(history.stopped for history in self.histories.values())
        return all_stopped_early or self.diverged or self._epochs_done >= self.settings.max_epochs

    def _reseed(self, epoch_number: int) -> np.random.Generator:
        """Seed torch for this epoch, and return the epoch's NumPy generator.

        Randomness depends on the seed and the epoch alone, so a resumed run repeats it exactly.
        """
        rng = np.random.default_rng([self.seed, epoch_number])
        torch.manual_seed(int(rng.integers(2**63)))
        return rng

    def _run_epoch(self, epoch_number: int) -> None:
        """Train for one epoch, and record its validation results, or that it diverged."""
        self._take_steps(epoch_number)
        performance_by_split = self.validate()
        performances = list(performance_by_split.values())
        total_training_loss = self.stepper.total  # the sum over this epoch's batches
        if not total_training_loss.isfinite() or not all(
            isfinite(performance.loss) for performance in performances
        ):
            log.info("epoch %d: the loss is no longer a number", epoch_number)
            self.diverged = True
            return
        on_first_split = performances[0]
        self.validation_losses.append(on_first_split.loss)
        log.info(
            "epoch %d of at most %d: validation loss %.3f, accuracy %.1f, fairness %.1f",
            epoch_number,
            self.settings.max_epochs,
            on_first_split.loss,
            on_first_split.accuracy,
            on_first_split.fairness,
        )
        self._update_best_epochs(epoch_number, performance_by_split)

    def _take_steps(self, epoch_number: int) -> None:
        """Take one epoch's optimisation steps.

        The learning rate is halved once for each plateau that the validation loss has had so far.
        During the warm-up, each step has a growing share of it.
        """
        rng = self._reseed(epoch_number)
        learning_rate = self.settings.learning_rate / 2 ** count_halvings(self.validation_losses)
        warmup_steps = self.settings.warmup_steps
        earlier_steps = self.optimiser.steps_taken

        def set_rate_for(step: int) -> None:
            """Set the learning rate for a step of the whole run, counted from 1."""
            self.optimiser.learning_rate.fill_(learning_rate * min(step / max(warmup_steps, 1), 1))

        set_rate_for(earlier_steps + 1)
        batches = self._draw_batches(rng)
        last_logged = time.monotonic()
        unclaimed_weights = {}
        if epoch_number == 2 and len(batches) == 1:  # The first epoch had no second step to watch.
            unclaimed_weights = copy_unclaimed_weights(self.method)
        for steps_done in self.stepper.run(batches):
            if earlier_steps + steps_done < warmup_steps:
                set_rate_for(earlier_steps + steps_done + 1)
            # This waits for the first step, in which a method may create its modules.
            if epoch_number == steps_done == 1 and len(batches) > 1:
                unclaimed_weights = copy_unclaimed_weights(self.method)
            if time.monotonic() - last_logged > SECONDS_BETWEEN_PROGRESS_LINES:
                log.info("epoch %d: %d of %d batches", epoch_number, steps_done, len(batches))
                last_logged = time.monotonic()
        refuse_untrained_weights(self.method, unclaimed_weights)

    def validate(self) -> dict[str, Performance]:
        """Measure the network's current accuracy, fairness and loss, on each evaluation split."""
        attributes = self.data.validation
        cells = attributes[0].cells  # all the attributes have the same labels
        positions = len(self.data.train.cells) + np.arange(len(cells))
        losses, predictions = self._compute_losses_and_predictions(positions, cells)
        performance_by_split = {}
        for eval_split, mask in self.data.eval_splits.items():
            masked_attributes = [attribute[mask] for attribute in attributes]
            performance_by_split[eval_split] = Performance.of(
                masked_attributes, predictions[mask], float(losses[mask].mean())
            )
        return performance_by_split

    def _draw_batches(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Draw one epoch's batches, as positions among the training rows.

        That is one pass over the rows. On small data the same batches are repeated until there are
        at least `min_steps`. The method is not asked for new ones, since it may adapt its sampling
        each time that it is asked, and should do so only once in an epoch.
        """

        def compute_current_losses() -> np.ndarray:
            """Compute the cross-entropy of each grouped row, for a method that samples by it."""
            rows = self.mixer.grouped_rows
            losses, _ = self._compute_losses_and_predictions(rows, self.method_cells)
            return losses

        epoch = Epoch(
            cells=self.method_cells,
            rows=self.method_rows,
            batch_size=self.settings.batch_size - self.mixer.ungrouped_per_batch,
            rng=rng,
            losses=compute_current_losses,
        )
        # The method draws batches of grouped rows, and `mix` adds the ungrouped ones.
        batches = self.mixer.mix(self.method.batches(epoch), rng)
        n_repeats = ceil(max(self.settings.min_steps, 1) / len(batches))
        return batches * n_repeats

    def _update_best_epochs(
        self, epoch_number: int, performance_by_split: dict[str, Performance]
    ) -> None:
        """Add this epoch to the histories, and keep the weights of each split's best epoch only.

        An evaluation split that has stopped early is not updated, so it chooses the epoch that it
        would have chosen had training ended there.
        """
        for eval_split, history in self.histories.items():
            if not history.stopped:
                history.add(performance_by_split[eval_split])
        best_epochs = {history.best for history in self.histories.values()}
        for superseded_epoch in self.weights_by_best_epoch.keys() - best_epochs:
            del self.weights_by_best_epoch[superseded_epoch]
        if epoch_number in best_epochs:
            self.weights_by_best_epoch[epoch_number] = {
                name: tensor.clone() for name, tensor in self.network.trained_state().items()
            }

    def _compute_losses_and_predictions(
        self, positions: np.ndarray, cells: Cells
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the cross-entropy and the predicted class of each row, with dropout off.

        `positions` say where the rows are in the inputs, and `cells` has their labels.
        """
        logits = predict_logits(self.network, self.data.inputs, positions)
        labels = torch.tensor(cells.labels, dtype=torch.long)
        losses = F.cross_entropy(logits.double(), labels, reduction="none")
        return losses.numpy(), logits.argmax(dim=1).numpy()

    def _collect_state(self) -> dict[str, Any]:
        """Collect all that a checkpoint needs in order to go on from the last epoch."""
        return {
            "network": self.network.trained_state(),
            "optimiser": self.optimiser.state_dict(),
            "method": collect_method_state(self.method),  # its attributes, such as an adversary
            "histories": {split: asdict(history) for split, history in self.histories.items()},
            "losses": self.validation_losses,
            "kept": self.weights_by_best_epoch,
        }

    def _restore_state(self, state: dict[str, Any]) -> None:
        """Restore the state that `_collect_state` gave, and the time spent until it was saved."""
        self.network.load_trained_state(state["network"])
        self.optimiser.load_state_dict(state["optimiser"])
        restore_method_state(self.method, state["method"])
        for eval_split, history_fields in state["histories"].items():
            epochs = [Performance(**epoch) for epoch in history_fields["epochs"]]
            self.histories[eval_split] = History(**(history_fields | {"epochs": epochs}))
        self.validation_losses = state["losses"]
        self.weights_by_best_epoch = state["kept"]
        self.earlier_seconds = state["seconds"]
