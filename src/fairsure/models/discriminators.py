"""Adversaries that predict the group from the hidden state, stacked to run as one."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairsure.models.head import WIDTH


class Discriminators(nn.Module):
    def __init__(self, count: int, diversity: float, n_groups: int) -> None:
        super().__init__()
        self.count, self.diversity = count, diversity

        def uniform(*shape: int) -> Tensor:  # as nn.Linear starts
            return torch.empty(count, *shape).uniform_(-(WIDTH**-0.5), WIDTH**-0.5)

        widths = (WIDTH, WIDTH, n_groups)
        self.weights = nn.ParameterList(uniform(WIDTH, width) for width in widths)
        self.biases = nn.ParameterList(uniform(1, width) for width in widths)

    def own_loss(self, hidden: Tensor, groups: Tensor) -> Tensor:
        """A sum whose gradient for each discriminator is that of its own loss."""
        last, cross_entropy = self._run(hidden, groups, list(self.weights), list(self.biases))
        loss = self.count * cross_entropy
        return loss + self.diversity * overlap(last) if self.count > 1 else loss

    def cross_entropy(self, hidden: Tensor, groups: Tensor) -> Tensor:
        """The mean over the discriminators, with a gradient for `hidden` alone."""
        weights, biases = ([p.detach() for p in part] for part in (self.weights, self.biases))
        return self._run(hidden, groups, weights, biases)[1]

    def _run(
        self, hidden: Tensor, groups: Tensor, weights: list[Tensor], biases: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        last = hidden.expand(self.count, -1, -1)
        for weight, bias in zip(weights[:-1], biases[:-1], strict=True):
            last = torch.baddbmm(bias, last, weight).relu_()
        logits = torch.baddbmm(biases[-1], last, weights[-1])
        return last, F.cross_entropy(logits.flatten(0, 1), groups.repeat(self.count))


def overlap(states: Tensor) -> Tensor:
    """Σ over pairs i < j of mean((Ĥ_i Ĥ_jᵀ)²), for states of discriminators × rows × units."""
    unit = states / (states.detach().norm(dim=-1, keepdim=True) + 1e-6)
    # ‖A Bᵀ‖² = ⟨AᵀA, BᵀB⟩, which does not grow with the square of the batch.
    grams = (unit.mT @ unit).unbind()
    pairs = [(gram * sum(grams[1:j], grams[0])).sum() for j, gram in enumerate(grams) if j]
    return sum(pairs[1:], pairs[0]) / states.shape[1] ** 2
