"""This module defines the discriminators for adversarial debiasing.

A discriminator is a small network that predicts a row's group, such as its sex, from the main
model's hidden state. The main model is trained to make it fail. Here `hidden` is that state, as
rows × `HIDDEN_UNITS`, which is also the width of a discriminator's layers, and `groups` has the
index of each row's group.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairsure.models.head import HIDDEN_UNITS


class _ForwardPass(NamedTuple):
    """The results of running all the discriminators on a batch."""

    last_hidden: Tensor  # discriminators × rows × units
    cross_entropy: Tensor  # the mean over discriminators and rows


class Discriminators(nn.Module):
    """One or more discriminators of two ReLU layers each, stacked so that they run as one."""

    def __init__(self, count: int, diversity: float, n_groups: int) -> None:
        """Create `count` discriminators, each of which tells `n_groups` groups apart.

        `diversity` is the weight of the penalty on their hidden states being alike.
        """
        super().__init__()
        self.count = count
        self.diversity = diversity

        def draw_initial_values(*shape: int) -> Tensor:
            """Draw a tensor of this shape for each discriminator, as `nn.Linear` initialises."""
            limit = HIDDEN_UNITS**-0.5
            return torch.empty(count, *shape).uniform_(-limit, limit)

        widths = (HIDDEN_UNITS, HIDDEN_UNITS, n_groups)
        self.weights = nn.ParameterList(
            draw_initial_values(HIDDEN_UNITS, width) for width in widths
        )
        self.biases = nn.ParameterList(draw_initial_values(1, width) for width in widths)

    def training_loss(self, hidden: Tensor, groups: Tensor) -> Tensor:
        """Return the loss that trains the discriminators themselves.

        Each one's loss is its cross-entropy, plus `diversity` times its `overlap` with the others.
        This sum counts each pair once, so its gradient for each is that of its own loss.
        """
        forward_pass = self._run(hidden, groups, list(self.weights), list(self.biases))
        loss = self.count * forward_pass.cross_entropy
        return loss + self.diversity * overlap(forward_pass.last_hidden) if self.count > 1 else loss

    def cross_entropy(self, hidden: Tensor, groups: Tensor) -> Tensor:
        """Return the discriminators' mean cross-entropy, with a gradient for `hidden` alone."""
        weights = [weight.detach() for weight in self.weights]
        biases = [bias.detach() for bias in self.biases]
        return self._run(hidden, groups, weights, biases).cross_entropy

    def _run(
        self, hidden: Tensor, groups: Tensor, weights: list[Tensor], biases: list[Tensor]
    ) -> _ForwardPass:
        """Predict the groups with these weights, which are discriminators × inputs × outputs."""
        states = hidden.expand(self.count, -1, -1)
        for weight, bias in zip(weights[:-1], biases[:-1], strict=True):
            states = torch.baddbmm(bias, states, weight).relu_()
        logits = torch.baddbmm(biases[-1], states, weights[-1])
        cross_entropy = F.cross_entropy(logits.flatten(0, 1), groups.repeat(self.count))
        return _ForwardPass(last_hidden=states, cross_entropy=cross_entropy)


def overlap(states: Tensor) -> Tensor:
    """Measure how alike the discriminators' hidden states (discriminators × rows × units) are.

    This is the orthogonality penalty, or difference loss: the sum over pairs i < j of
    mean((Ĥ_i Ĥ_jᵀ)²), where Ĥ_i is discriminator i's states with each row scaled to unit length.
    """
    normalised = states / (states.detach().norm(dim=-1, keepdim=True) + 1e-6)
    # ‖A Bᵀ‖² = ⟨AᵀA, BᵀB⟩, and these Gram matrices do not grow with the square of the batch size.
    grams = (normalised.mT @ normalised).unbind()
    overlaps = []  # each discriminator's overlap with all those before it
    for index in range(1, len(grams)):
        sum_of_earlier_grams = sum(grams[1:index], start=grams[0])
        overlaps.append((grams[index] * sum_of_earlier_grams).sum())
    return sum(overlaps[1:], start=overlaps[0]) / states.shape[1] ** 2
