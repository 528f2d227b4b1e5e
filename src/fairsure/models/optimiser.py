"""This module provides a fused Adam optimiser whose step can be replayed in a CUDA graph."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam as adam_update


class Adam:
    """An optimiser that calls torch's Adam update directly.

    It avoids `torch.optim.Optimizer`, whose first use costs seconds.
    """

    def __init__(
        self,
        module: nn.Module,
        learning_rate: float,
        weight_decay: float = 0.0,
        also: Iterable[Tensor] = (),
        decouples_decay: bool = False,
    ) -> None:
        """Start Adam's state at zero for each trainable parameter of the module, and of `also`.

        With `decouples_decay` it is AdamW (Loshchilov and Hutter 2019).
        """
        parameters = [*module.parameters(), *also]
        self.parameters = [tensor for tensor in parameters if tensor.requires_grad]
        device = self.parameters[0].device
        # This is a tensor, so that a change to it reaches CUDA graphs that were already captured.
        self.learning_rate = torch.tensor(learning_rate, device=device)
        self.weight_decay = weight_decay
        self.decouples_decay = decouples_decay
        # These are the running means of each parameter's gradient, and of that gradient's square.
        self.means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.mean_squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.step_counts = [torch.zeros((), device=device) for _ in self.parameters]

    @property
    def steps_taken(self) -> int:
        """The number of steps so far, with those from before a checkpoint."""
        return int(self.step_counts[0])

    def minimise(self, loss: Tensor) -> None:
        """Compute the gradients of the loss, and update the parameters by one step of Adam."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        with torch.no_grad():
            adam_update(
                list(self.parameters),
                [gradient.contiguous() for gradient in gradients],
                self.means,
                self.mean_squares,
                [],  # the running maxima that only AMSGrad needs
                self.step_counts,
                fused=True,
                capturable=loss.is_cuda,
                decoupled_weight_decay=self.decouples_decay,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self.learning_rate,
                weight_decay=self.weight_decay,
                eps=1e-8,
                maximize=False,
            )

    def state_dict(self) -> dict[str, Tensor]:
        """Return the learning rate and Adam's state, uncopied, under keys "0", "1" and so on."""
        tensors = [self.learning_rate, *self.means, *self.mean_squares, *self.step_counts]
        return {str(index): tensor for index, tensor in enumerate(tensors)}

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        """Restore what `state_dict` returned, by copying it into the existing tensors."""
        for key, tensor in self.state_dict().items():
            tensor.copy_(saved[key])
