"""This module defines the *head*: the small multilayer perceptron that classifies a row's features.

It always runs in float32. Its *hidden state* is the input of its last layer. That layer has an
output for each class, or for each *cell*, which is one class in one group of rows, such as one sex.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairsure.models.precision import initialise_mkl

initialise_mkl()  # This makes torch's CPU maths library pick its accurate functions.

HIDDEN_UNITS = 300  # the width of both hidden layers


class HeadOutput(NamedTuple):
    """What the head computes for a batch."""

    hidden: Tensor  # rows × hidden units
    logits: Tensor  # rows × classes


class Head(nn.Module):
    """A perceptron with two blocks of Linear, Dropout and Tanh, and then a Linear layer."""

    # The log of each cell's weight in its class's logit, as classes × groups. It is None if the
    # last layer has an output for each class.
    log_weights: Tensor | None

    def __init__(self, n_features: int, n_classes: int, dropout: float, n_groups: int = 0) -> None:
        """Create the layers, with `dropout` as the dropout rate.

        If `n_groups` is above 0, the last layer has an output for each class in each of that many
        groups, and all start with equal weights. Otherwise it has one for each class.
        """
        super().__init__()
        self.first = nn.Linear(n_features, HIDDEN_UNITS)
        self.second = nn.Linear(HIDDEN_UNITS, HIDDEN_UNITS)
        self.output = nn.Linear(HIDDEN_UNITS, n_classes * max(n_groups, 1))
        self.register_buffer("log_weights", torch.zeros(n_classes, n_groups) if n_groups else None)
        self.n_classes = n_classes
        self.dropout = dropout

    def start_linear(self) -> None:
        """Initialise the weights so that the head starts as nearly a linear model.

        On few rows that generalises far better. Orthogonal layers pass every direction alike, and a
        small first layer adds little noise and keeps tanh in its linear range.
        """
        for layer, gain in ((self.first, 0.1), (self.second, 1.0), (self.output, 2.0)):
            nn.init.orthogonal_(layer.weight, gain)

    def forward(self, features: Tensor) -> HeadOutput:
        """Return the hidden state and the logits. Dropout is on only in training mode."""
        return self.run_after_first(self.first(features), self.dropout if self.training else 0.0)

    def run_after_first(self, first_output: Tensor, dropout: float) -> HeadOutput:
        """Run the head from its first linear layer's output, with this dropout rate in any mode.

        No dropout comes before that output, so several dropout passes can share it.
        """
        first_hidden = F.dropout(first_output, dropout).tanh()
        hidden = F.dropout(self.second(first_hidden), dropout).tanh()
        return HeadOutput(hidden=hidden, logits=class_logits(self.output(hidden), self.log_weights))

    def logits_with_masks(self, first_output: Tensor, masks: list[Tensor]) -> Tensor:
        """Return the logits that `run_after_first` gives if it draws these two dropout masks.

        Each mask is rows × hidden units, and holds 0 or 1 / (1 − the dropout rate).
        """
        first_hidden = (first_output * masks[0]).tanh()
        hidden = (self.second(first_hidden) * masks[1]).tanh()
        return class_logits(self.output(hidden), self.log_weights)


def class_logits(outputs: Tensor, log_weights: Tensor | None) -> Tensor:
    """Turn the last layer's outputs into the classes' logits.

    Without `log_weights` they are the logits already. With them (classes × groups), the outputs are
    the cells' logits, and a class's probability is proportional to the weighted sum of its cells'.
    """
    if log_weights is None:
        return outputs
    return (outputs.unflatten(-1, log_weights.shape) + log_weights).logsumexp(-1)
