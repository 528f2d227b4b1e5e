"""After training a head on the cells: the weights by which its cells add up to classes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fairsure.metrics.selection import Performance, balanced_dto
from fairsure.training.loop import Trainer


@dataclass(frozen=True)
class DialChoice:
    dial: float
    weights: dict[str, Tensor]
    result: Performance


def choose_dial(trainer: Trainer, eval_split: str) -> DialChoice:
    """The dial with the best balanced DTO on this split's validation rows, at its best epoch."""
    kept, found = trainer.kept[trainer.histories[eval_split].best], []
    for dial, log_weights in trainer.method.cell_weights(trainer.cells).items():
        weights = kept | {"head.log_weights": torch.tensor(log_weights.astype(np.float32))}
        trainer.network.load_state_dict(weights)
        found.append(DialChoice(dial, weights, trainer.validate()[eval_split]))
    results = [option.result for option in found]
    return found[int(balanced_dto(results, trainer.recipe.min_skill).argmin())]
