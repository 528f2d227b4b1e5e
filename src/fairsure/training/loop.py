"""Epochs of training, with a choice of epoch for each evaluation split."""

import logging
import time
from copy import deepcopy
from dataclasses import asdict, dataclass
from math import ceil, isfinite
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fairsure.debiasing.base import Epoch, Method
from fairsure.metrics.cells import Attribute, Cells
from fairsure.metrics.selection import Performance
from fairsure.models.inference import logits_of
from fairsure.models.inputs import Inputs
from fairsure.models.network import Network
from fairsure.models.optimiser import Adam
from fairsure.training.checkpoint import Checkpoint, method_state, restore_method
from fairsure.training.history import History, halvings
from fairsure.training.settings import TrainingSettings
from fairsure.training.step import Stepper
from fairsure.training.ungrouped import BatchMixer

log = logging.getLogger(__name__)
PROGRESS_SECONDS = 20


@dataclass(frozen=True)
class TrainingData:
    """The training rows, then the validation rows. The test set never reaches the trainer."""

    inputs: Inputs
    train: Attribute  # the joint groups
    validation: list[Attribute]
    eval_splits: dict[str, np.ndarray]  # masks of the validation rows; the first sets the schedule


class Trainer:
    def __init__(
        self,
        network: Network,
        method: Method,
        data: TrainingData,
        recipe: TrainingSettings,
        seed: int,
    ) -> None:
        self.network, self.method, self.data = network, method, data
        self.recipe, self.seed = recipe, seed
        train = data.train
        if method.ignores_groups():
            train = Attribute.from_cells(train.cells)
        self.mixture, self.cells = (
            BatchMixer.of(train, recipe.batch_size),
            train.large_group_cells(),
        )
        rng = self._reseed(0)
        method.start(self.cells, data.inputs.device)
        self.rows = method.rows(self.cells, rng)
        self.optimiser = Adam(network, recipe.learning_rate, recipe.weight_decay)
        self.stepper = Stepper(
            network, self.optimiser, method, data.inputs, train, self.mixture.ungrouped_size
        )
        self.histories = {
            split: History(recipe.criterion, recipe.patience, min_skill=recipe.min_skill)
            for split in data.eval_splits
        }
        self.losses: list[float] = []  # on the validation set that sets the schedule
        self.kept: dict[int, dict[str, Tensor]] = {}  # the weights of the best epochs
        self.diverged = False
        self.earlier_seconds = 0.0  # spent before the last interruption

    def fit(self, checkpoint: Checkpoint | None = None) -> None:
        if checkpoint and (saved := checkpoint.load()):
            self._restore(saved)
            log.info("resuming after epoch %d", len(self.losses))
        started = time.monotonic() - self.earlier_seconds
        if not self.losses:
            self.method.pilot(self.cells, self._train_plainly)
        while not self._finished():
            self._epoch(len(self.losses) + 1)
            if checkpoint and not self._finished():
                checkpoint.save(self._state() | {"seconds": time.monotonic() - started})

    def _train_plainly(self, epochs: int) -> np.ndarray:
        """The logits, on the method's rows, of a copy that is trained with no debiasing."""
        plain = Trainer(deepcopy(self.network), Method(), self.data, self.recipe, self.seed)
        for number in range(1, epochs + 1):
            plain._epoch(number)
        return logits_of(plain.network, self.data.inputs, self.mixture.grouped).numpy()

    def _finished(self) -> bool:
        stopped = all(history.stopped for history in self.histories.values())
        return stopped or self.diverged or len(self.losses) >= self.recipe.max_epochs

    def _reseed(self, epoch: int) -> np.random.Generator:
        """Randomness depends on the seed and epoch alone, so a resumed run repeats it exactly."""
        rng = np.random.default_rng([self.seed, epoch])
        torch.manual_seed(int(rng.integers(2**63)))
        return rng

    def _epoch(self, number: int) -> None:
        rng = self._reseed(number)
        self.optimiser.learning_rate.fill_(self.recipe.learning_rate / 2 ** halvings(self.losses))
        batches = self._batches(rng)
        shown = time.monotonic()
        for done in self.stepper.run(batches):
            if time.monotonic() - shown > PROGRESS_SECONDS:
                log.info("epoch %d: %d of %d batches", number, done, len(batches))
                shown = time.monotonic()
        results = self.validate()
        if not (self.stepper.total.isfinite() and all(isfinite(r.loss) for r in results.values())):
            log.info("epoch %d: the loss is no longer a number", number)
            self.diverged = True
            return
        first = next(iter(results.values()))
        self.losses.append(first.loss)
        log.info(
            "epoch %d of at most %d: validation loss %.3f, accuracy %.1f, fairness %.1f",
            *(number, self.recipe.max_epochs, first.loss, first.accuracy, first.fairness),
        )
        self._keep_best(number, results)

    def validate(self) -> dict[str, Performance]:
        """The network as it is now, on each evaluation split's validation rows."""
        attributes, cells = self.data.validation, self.data.validation[0].cells
        losses, predictions = self._test(len(self.data.train.cells) + np.arange(len(cells)), cells)
        return {
            split: Performance.of(
                [a[rows] for a in attributes], predictions[rows], float(losses[rows].mean())
            )
            for split, rows in self.data.eval_splits.items()
        }

    def _batches(self, rng: np.random.Generator) -> list[np.ndarray]:
        """One pass over the rows, or on small data as many as `min_steps` takes."""
        size = self.recipe.batch_size - self.mixture.ungrouped_size
        epoch = Epoch(
            self.cells,
            self.rows,
            size,
            rng,
            lambda: self._test(self.mixture.grouped, self.cells)[0],
        )
        batches = self.mixture.batches(self.method.batches(epoch), rng)
        # The method is asked once an epoch, since it may adapt each time.
        return batches * ceil(max(self.recipe.min_steps, 1) / len(batches))

    def _keep_best(self, number: int, results: dict[str, Performance]) -> None:
        for split, history in self.histories.items():
            if not history.stopped:
                history.add(results[split])
        best = {history.best for history in self.histories.values()}
        self.kept = {epoch: weights for epoch, weights in self.kept.items() if epoch in best}
        if number in best:
            self.kept[number] = {k: v.clone() for k, v in self.network.state_dict().items()}

    def _test(self, places: np.ndarray, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """The loss and the prediction of each of these rows."""
        logits = logits_of(self.network, self.data.inputs, places)
        labels = torch.tensor(cells.labels, dtype=torch.long)
        losses = F.cross_entropy(logits.double(), labels, reduction="none")
        return losses.numpy(), logits.argmax(dim=1).numpy()

    def _state(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "method": method_state(self.method),
            "histories": {split: asdict(history) for split, history in self.histories.items()},
            "losses": self.losses,
            "kept": self.kept,
        }

    def _restore(self, saved: dict[str, Any]) -> None:
        self.network.load_state_dict(saved["network"])
        self.optimiser.load_state_dict(saved["optimiser"])
        restore_method(self.method, saved["method"])
        for split, history in saved["histories"].items():
            epochs = [Performance(**epoch) for epoch in history["epochs"]]
            self.histories[split] = History(**history | {"epochs": epochs})
        self.losses, self.kept = saved["losses"], saved["kept"]
        self.earlier_seconds = saved["seconds"]
