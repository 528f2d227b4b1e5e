"""Fused Adam whose step can be replayed in a CUDA graph."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam as adam_update


class Adam:
    """torch's Adam update without `torch.optim.Optimizer`, whose first use costs seconds."""

    def __init__(self, module: nn.Module, learning_rate: float, weight_decay: float = 0.0) -> None:
        self.parameters = [p for p in module.parameters() if p.requires_grad]
        device = self.parameters[0].device
        # A tensor, so that a change reaches graphs that were already captured.
        self.learning_rate = torch.tensor(learning_rate, device=device)
        self.weight_decay = weight_decay
        self.means = [torch.zeros_like(p) for p in self.parameters]
        self.squares = [torch.zeros_like(p) for p in self.parameters]
        self.steps = [torch.zeros((), device=device) for _ in self.parameters]

    def minimise(self, loss: Tensor) -> None:
        """Take one step down the loss."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        with torch.no_grad():
            adam_update(
                list(self.parameters),
                [gradient.contiguous() for gradient in gradients],
                self.means,
                self.squares,
                [],
                self.steps,
                fused=True,
                capturable=loss.is_cuda,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self.learning_rate,
                weight_decay=self.weight_decay,
                eps=1e-8,
                maximize=False,
            )

    def state_dict(self) -> dict[str, Tensor]:
        tensors = [self.learning_rate, *self.means, *self.squares, *self.steps]
        return {str(place): tensor for place, tensor in enumerate(tensors)}

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        for place, tensor in self.state_dict().items():
            tensor.copy_(saved[place])
