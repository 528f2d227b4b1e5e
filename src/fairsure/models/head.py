"""The classifier on top of the features. It always runs in float32."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairsure.models.precision import settle_mkl

settle_mkl()

WIDTH = 300


class Head(nn.Module):
    """Two blocks of Linear, Dropout, Tanh, then a Linear layer.

    With `n_groups` the last has an output per cell, which a weighted sum turns into classes.
    """

    log_weights: Tensor | None  # classes × groups

    def __init__(self, n_features: int, n_classes: int, dropout: float, n_groups: int = 0) -> None:
        super().__init__()
        self.first = nn.Linear(n_features, WIDTH)
        self.second = nn.Linear(WIDTH, WIDTH)
        self.output = nn.Linear(WIDTH, n_classes * max(n_groups, 1))
        self.register_buffer("log_weights", torch.zeros(n_classes, n_groups) if n_groups else None)
        self.n_classes, self.dropout = n_classes, dropout

    def start_linear(self) -> None:
        """Start as nearly a linear model, which on few rows generalises far better.

        Orthogonal layers pass every direction alike, and a small first one adds little noise.
        """
        for layer, gain in ((self.first, 0.1), (self.second, 1.0), (self.output, 2.0)):
            nn.init.orthogonal_(layer.weight, gain)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The hidden state and the logits."""
        return self.rest(self.first(features), self.dropout if self.training else 0.0)

    def rest(self, first: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
        """Everything after the first product, which dropout does not touch."""
        hidden = F.dropout(self.second(F.dropout(first, dropout).tanh()), dropout).tanh()
        return hidden, pooled(self.output(hidden), self.log_weights)

    def masked(self, first: Tensor, masks: list[Tensor]) -> Tensor:
        """The logits of `rest`, with its two dropout masks given."""
        hidden = (self.second((first * masks[0]).tanh()) * masks[1]).tanh()
        return pooled(self.output(hidden), self.log_weights)


def pooled(outputs: Tensor, log_weights: Tensor | None) -> Tensor:
    """The classes' logits from the last layer's outputs."""
    if log_weights is None:
        return outputs
    return (outputs.unflatten(-1, log_weights.shape) + log_weights).logsumexp(-1)
