"""This module holds a classifier's last layer as NumPy arrays, so that using it needs no torch."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Layer:
    """A linear layer from a network's last hidden state to its logits.

    A debiasing method, which makes a classifier fairer, can work after training. It then returns
    such layers, as candidates to replace the trained one.

    Attributes:
        weight: The matrix, as classes × hidden units.
        bias: One number for each class.
        options: The hyperparameters that tell this layer from the method's other candidates.

    Example:
        >>> layer = Layer(weight=np.array([[1, 0], [0, 2]]), bias=np.array([0, 1]))
        >>> layer.logits(np.array([[3, 4]]))
        array([[3, 9]])
    """

    weight: np.ndarray
    bias: np.ndarray
    options: dict[str, float] = field(default_factory=dict)

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """Apply the layer, and return the logits as rows × classes.

        Args:
            rows: The hidden states, as rows × hidden units. The matrix is cast to their dtype.

        Example:
            >>> Layer(weight=np.eye(2), bias=np.ones(2)).logits(np.array([[0.5, 2.0]]))
            array([[1.5, 3. ]])
        """
        return rows @ self.weight.T.astype(rows.dtype) + self.bias
