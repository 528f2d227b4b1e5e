"""This module measures each row's distance to the decision boundary, with the DeepFool attack.

DeepFool (Moosavi-Dezfooli et al. 2016) looks for the smallest change to the input that flips the
prediction. It linearises the classifier, steps to the nearest boundary of that linear model, and
repeats until the predicted class changes.

The classifier is the *head* (`Head`), a multilayer perceptron with the linear layers `first`,
`second` and `output`, and tanh between them. It may have an output for each *cell*, which is one
class in one group of rows, such as one sex. A class's logit is then the log-sum-exp over its cells
of the output plus `log_weights`, the log of each cell's weight. Those are None if there is one
output per class.

The *change* is what the attack adds to a row's features. It is given in *coordinates*, along an
orthonormal basis of the directions that affect the first layer. *Units* are hidden units.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fairsure.models.head import Head

MAX_STEPS = 50
OVERSHOOT = 1e-4  # This is added to each step's length, so that the step crosses the boundary.
# These limit memory: a chunk's number of rows times the head's number of outputs stays within them.
MAX_OUTPUTS_ON_GPU = 2**17
MAX_OUTPUTS_ON_CPU = 2**12


class _Activations(NamedTuple):
    """The values in the head for some rows."""

    first_hidden: Tensor  # rows × units, after the first tanh
    second_hidden: Tensor  # rows × units, after the second tanh
    cell_logits: Tensor  # rows × classes × groups, with the log-weights added


@dataclass(frozen=True)
class _Float64Head:
    """The head's weights in float64, for a change that is given in orthonormal coordinates."""

    change_weight: Tensor  # units × coordinates: how a change moves the first layer's output
    second_weight: Tensor
    second_bias: Tensor
    output_weight: Tensor
    output_bias: Tensor
    log_weights: Tensor  # classes × groups

    def forward(self, first_output: Tensor) -> _Activations:
        """Run the head, without dropout, from its first linear layer's output (rows × units)."""
        first_hidden = first_output.tanh()
        second_hidden = (first_hidden @ self.second_weight.T + self.second_bias).tanh()
        outputs = second_hidden @ self.output_weight.T + self.output_bias
        cell_logits = outputs.unflatten(1, self.log_weights.shape) + self.log_weights
        return _Activations(first_hidden, second_hidden, cell_logits)

    def margin_gradients(
        self, activations: _Activations, predicted: Tensor, other_classes: Tensor
    ) -> Tensor:
        """Differentiate each other class's logit minus the predicted class's, by the chain rule.

        Such a difference is a *margin*. `predicted` has a class for each row, and `other_classes`
        is rows × (classes − 1). The gradients are with respect to the change, as rows × (classes −
        1) × coordinates.
        """
        rows = torch.arange(len(predicted), device=predicted.device)[:, None]
        # The gradient of a log-sum-exp is the softmax-weighted mean of its terms' gradients.
        class_gradients = torch.einsum(
            "rcg,cgu->rcu",  # rows, classes, groups, units
            activations.cell_logits.softmax(2),
            self.output_weight.unflatten(0, self.log_weights.shape),
        )
        gradients = class_gradients[rows, other_classes] - class_gradients[rows, predicted[:, None]]
        gradients = gradients * (1 - activations.second_hidden**2)[:, None]  # tanh's derivative
        gradients = (gradients @ self.second_weight) * (1 - activations.first_hidden**2)[:, None]
        return gradients @ self.change_weight


@torch.no_grad()
def boundary_distance(head: Head, first_output: Tensor) -> Tensor:
    """Return the Euclidean length of DeepFool's change to each row's features, on the CPU.

    `first_output` is the output of the head's first linear layer, as rows × units. Every step lies
    in the row space of that layer's weight matrix. So it is taken there, in orthonormal coordinates
    from a QR decomposition. These keep lengths, and there are no more of them than the layer's 300
    units, however many features there are.
    """
    device = head.first.weight.device
    output_bias = head.output.bias.double()
    log_weights = head.log_weights
    if log_weights is None:  # Each class is then its own one cell.
        log_weights = output_bias.new_zeros(len(output_bias), 1)
    float64_head = _Float64Head(
        change_weight=torch.linalg.qr(head.first.weight.double().T, mode="r").R.T,
        second_weight=head.second.weight.double(),
        second_bias=head.second.bias.double(),
        output_weight=head.output.weight.double(),
        output_bias=output_bias,
        log_weights=log_weights.double(),
    )
    max_outputs = MAX_OUTPUTS_ON_GPU if device.type == "cuda" else MAX_OUTPUTS_ON_CPU
    chunks = first_output.split(max(1, max_outputs // len(output_bias)))
    distances = [_run_deepfool(float64_head, chunk.to(device).double()).cpu() for chunk in chunks]
    return torch.cat(distances)


def _run_deepfool(head: _Float64Head, first_output: Tensor) -> Tensor:
    """Attack some rows together, and return the length of each one's total change.

    `first_output` is the first linear layer's output before any change, as rows × units. A row
    stops once its prediction has flipped, or after `MAX_STEPS` steps.
    """
    device = first_output.device
    predicted = head.forward(first_output).cell_logits.logsumexp(2).argmax(dim=1)
    all_but_last_class = torch.arange(len(head.log_weights) - 1, device=device)
    # Moving up by one from the predicted class onward lists every class but that one.
    other_classes = all_but_last_class + (all_but_last_class >= predicted[:, None])
    change = first_output.new_zeros(len(first_output), head.change_weight.shape[1])
    unflipped = torch.arange(len(first_output), device=device)  # the rows still being attacked
    for _ in range(MAX_STEPS):
        activations = head.forward(
            first_output[unflipped] + change[unflipped] @ head.change_weight.T
        )
        is_unflipped = activations.cell_logits.logsumexp(2).argmax(dim=1) == predicted[unflipped]
        unflipped = unflipped[is_unflipped]
        if not len(unflipped):
            break
        activations = _Activations._make(values[is_unflipped] for values in activations)
        change[unflipped] += _step_to_nearest_boundary(
            head, activations, predicted[unflipped], other_classes[unflipped]
        )
    return change.norm(dim=1)


def _step_to_nearest_boundary(
    head: _Float64Head, activations: _Activations, predicted: Tensor, other_classes: Tensor
) -> Tensor:
    """Return the step (rows × coordinates) just past the linearised head's nearest boundary.

    In a linear model, the distance to the boundary with another class is the predicted class's lead
    in logits, divided by the length of that lead's gradient.
    """
    logits = activations.cell_logits.logsumexp(2)
    leads = logits.gather(1, predicted[:, None]) - logits.gather(1, other_classes)
    gradients = head.margin_gradients(activations, predicted, other_classes)
    norms = gradients.norm(dim=2).clamp(min=1e-30)
    distance, nearest = (leads / norms).min(dim=1)
    rows = torch.arange(len(predicted), device=predicted.device)
    return ((distance + OVERSHOOT) / norms[rows, nearest])[:, None] * gradients[rows, nearest]
