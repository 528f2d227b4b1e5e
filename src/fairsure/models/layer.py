"""The last layer of the head, without torch."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Layer:
    """A linear layer from the hidden state to the logits."""

    weight: np.ndarray
    bias: np.ndarray

    def logits(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.weight.T.astype(rows.dtype) + self.bias
