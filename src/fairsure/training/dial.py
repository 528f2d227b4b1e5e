"""This module tunes, after training, how strongly a network's predictions are reweighted.

It is for a network with one output for each *cell*, which is a pair of a class and a group. A
class's probability is then a weighted sum over its cells. The *dial* sets those weights. At 0 they
are all equal, and at 1 they make up for the cells' sizes, as if each class had equally many
training rows from every group.

A *group* is a demographic group. A `Performance` holds a model's accuracy, fairness and loss on
some rows. Fairness is 100 if the groups have equal recall within each class, and lower otherwise.
The `Trainer` has trained the network: it holds the debiasing method, the training rows' classes and
groups (`method_cells`), and each best epoch's weights.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fairsure.metrics.selection import Performance, best_candidate
from fairsure.training.loop import Trainer


@dataclass(frozen=True)
class DialChoice:
    """One value of the dial, with the network that it gives."""

    dial: float
    state_dict: dict[str, Tensor]  # the network's weights, including those of the cells
    validation_performance: Performance


def choose_dial(trainer: Trainer, eval_split: str, criterion: str) -> DialChoice:
    """Try each dial that the debiasing method offers on the best epoch, and return the best dial.

    `eval_split` names the validation rows that judge both: "imbalanced" for the rows as given, or
    "balanced" for a subsample with equal-sized groups in each class. `best_candidate` picks the
    dial by the `criterion`. The trainer's network is left with the last dial that was tried.
    """
    best_epoch = trainer.histories[eval_split].best
    trained_weights = trainer.weights_by_best_epoch[best_epoch]
    # These are the logs of the cells' weights, as classes × groups. The network keeps them in its
    # state dict as "head.log_weights".
    log_weights_by_dial = trainer.method.cell_weights(trainer.method_cells)
    choices = []
    for dial, log_weights in log_weights_by_dial.items():
        cell_log_weights = torch.tensor(log_weights.astype(np.float32))
        state_dict = trained_weights | {"head.log_weights": cell_log_weights}
        trainer.network.load_trained_state(state_dict)
        performance = trainer.validate()[eval_split]
        choices.append(
            DialChoice(dial=dial, state_dict=state_dict, validation_performance=performance)
        )
    performances = [choice.validation_performance for choice in choices]
    return choices[best_candidate(performances, criterion, trainer.settings.min_skill)]
