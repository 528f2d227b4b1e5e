"""This module notices a debiasing method's own module, such as an extra head, that nothing trains.

The network's optimiser updates only the network, and what `Method.parameters` hands to it. A module
that a plug-in forgot to hand over would keep its random weights, and the results would look normal.
"""

import torch
from torch import Tensor, nn

from fairsure.common.errors import FairsureError
from fairsure.debiasing.base import Method
from fairsure.models.optimiser import Adam

# By the name of a method's attribute, each of its weights with a copy of an earlier value.
WeightCopies = dict[str, list[tuple[Tensor, Tensor]]]


def copy_unclaimed_weights(method: Method) -> WeightCopies:
    """Copy the trainable weights that a method keeps and no optimiser holds, by its attribute."""
    claimed = list(method.parameters())
    for value in vars(method).values():
        if isinstance(value, Adam):
            claimed += value.parameters
        # Any of torch's optimisers lists its parameters in these groups.
        for group in getattr(value, "param_groups", ()):
            claimed += group["params"]
    claimed_ids = set(map(id, claimed))
    return {
        name: [(tensor, tensor.detach().clone()) for tensor in weights]
        for name, value in vars(method).items()
        if (weights := [each for each in _trainable_weights(value) if id(each) not in claimed_ids])
    }


def refuse_untrained_weights(method: Method, earlier: WeightCopies) -> None:
    """Raise an error if any attribute's weights still equal the copies from an earlier step."""
    for name, weights in earlier.items():
        if all(torch.equal(tensor, copy) for tensor, copy in weights):
            raise FairsureError(
                f"Nothing trains `self.{name}` of the method {type(method).__name__}. Create it in "
                "`start`, and return its weights from the method's `parameters`. If it is meant to "
                "stay as it is, call its `requires_grad_(False)`."
            )


def _trainable_weights(value: object) -> list[Tensor]:
    """List the weights for which torch computes gradients, in a module or a collection of them."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _trainable_weights(item)]
    tensors = list(value.parameters()) if isinstance(value, nn.Module) else [value]
    return [
        each for each in tensors if isinstance(each, Tensor) and each.is_leaf and each.requires_grad
    ]
