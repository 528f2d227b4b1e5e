"""This module pools a text's token states into one vector, and builds the layers that follow.

A sentence encoder can have several such layers, and each is described by a string, its *step*. That
is "Linear", a name in `ACTIVATIONS`, "Normalise" for scaling to unit length, or "First N" for
keeping the first N features.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

ACTIVATIONS = {
    "Identity": nn.Identity,
    "Tanh": nn.Tanh,
    "ReLU": nn.ReLU,
    "GELU": nn.GELU,
    "Sigmoid": nn.Sigmoid,
    "SiLU": nn.SiLU,
}
TRUNCATE_PREFIX = "First "  # as in the step "First 256"


def pool(states: Tensor, mask: Tensor, pooling: str) -> Tensor:
    """Reduce token states (texts × tokens × width, padded on the right) to texts × width.

    `mask` is texts × tokens, and false for padding. The poolings "first" and "last" take that
    token, and "max" and "mean" reduce over all tokens. "weighted" is a mean with the weights 1, 2,
    3, … by position, and "root_mean" is the sum divided by the square root of the text's length.
    """
    lengths = mask.sum(1, keepdim=True)
    if pooling == "first":
        return states[:, 0]
    if pooling == "last":
        return states.take_along_dim(lengths[..., None] - 1, dim=1)[:, 0]
    if pooling == "max":
        return states.masked_fill(~mask[..., None], -torch.inf).amax(1)
    weights = mask.cumsum(1) * mask if pooling == "weighted" else mask
    divisors = lengths.sqrt() if pooling == "root_mean" else weights.sum(1, keepdim=True)
    return (states * weights[..., None]).sum(1) / divisors


class Normalise(nn.Module):
    """The layer for the step "Normalise"."""

    def forward(self, vectors: Tensor) -> Tensor:
        """Scale each row of texts × features to unit Euclidean length."""
        return F.normalize(vectors, dim=1)


class Truncate(nn.Module):
    """The layer for a step "First N"."""

    def __init__(self, width: int) -> None:
        """Create a layer that keeps the first `width` features."""
        super().__init__()
        self.width = width

    def forward(self, vectors: Tensor) -> Tensor:
        """Keep the first `width` columns of texts × features."""
        return vectors[:, : self.width]


def truncated_width(step: str) -> int | None:
    """Return N for the step "First N", and None for any other step."""
    return int(step.removeprefix(TRUNCATE_PREFIX)) if step.startswith(TRUNCATE_PREFIX) else None


def build_layers_after_pooling(steps: Sequence[str], weights: dict[str, Tensor]) -> nn.Sequential:
    """Build a layer for each step, and load the linear layers' weights.

    Those are named by their step's index, as in "0.weight" and "0.bias".
    """
    layers = nn.Sequential()
    for index, step in enumerate(steps):
        if kept_features := truncated_width(step):
            layers.append(Truncate(kept_features))
        elif step == "Linear":
            n_outputs, n_inputs = weights[f"{index}.weight"].shape
            layers.append(nn.Linear(n_inputs, n_outputs, bias=f"{index}.bias" in weights))
        elif step == "Normalise":
            layers.append(Normalise())
        else:
            layers.append(ACTIVATIONS[step]())
    layers.load_state_dict(weights)
    return layers
