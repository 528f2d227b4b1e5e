"""This module defines the network that fairsure trains, and restores it from stored weights.

The network is a `Head`, a small multilayer perceptron that classifies feature vectors. Its linear
layers run from `first` to `output`. A text encoder comes before the head if it is fine-tuned, and
otherwise the features are *fixed*: stored vectors that training does not change. `Inputs` are a
whole data set on the device, as `Features` or as tokenised texts. A `Shape` has a batch's numbers
of rows and tokens. An `Architecture` describes an encoder, and can `build` it from its weights.
"""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from fairsure.models.attention import has_flash
from fairsure.models.bert import FLASH_POOLINGS, PackedBert
from fairsure.models.encoder import Architecture
from fairsure.models.head import Head
from fairsure.models.inputs import Features, Inputs, Shape


class Network(nn.Module):
    """A head, with the text encoder before it if that is trained too."""

    def __init__(self, head: Head, encoder: nn.Module | None = None) -> None:
        """Join the modules. The GPU's speed-ups are off until `place` switches them on."""
        super().__init__()
        self.head = head
        self.encoder = encoder
        # Whether the encoder runs in bfloat16 with FlashAttention, on batches of fixed shapes.
        self.flash = False
        # Whether a training step can be captured as a CUDA graph, and then replayed.
        self.replayable = False

    @classmethod
    def restore(cls, weights: dict[str, np.ndarray], architecture: Architecture | None) -> Self:
        """Rebuild a network from its stored state dict, with a head that has no dropout.

        `architecture` is None if there is no encoder. The head's sizes are read from its weights. A
        head that has `log_weights` (classes × groups) has an output for each class in each group of
        people, and combines those into the classes' logits with these weights.
        """
        n_features = weights["head.first.weight"].shape[1]
        if "head.log_weights" in weights:
            n_classes, n_groups = weights["head.log_weights"].shape
        else:
            n_classes, n_groups = len(weights["head.output.weight"]), 0
        head = Head(n_features, n_classes, dropout=0.0, n_groups=n_groups)
        head.load_state_dict(to_tensors(weights, "head."))
        encoder = architecture.build(to_tensors(weights, "encoder.")) if architecture else None
        return cls(head, encoder)

    def trained_state(self) -> dict[str, Tensor]:
        """Return the state dict without any frozen weights of the encoder, as a run stores it."""
        parameters = (
            self.encoder.named_parameters("encoder", remove_duplicate=False)
            if self.encoder is not None
            else ()
        )
        frozen = {name for name, parameter in parameters if not parameter.requires_grad}
        return {name: tensor for name, tensor in self.state_dict().items() if name not in frozen}

    def load_trained_state(self, state: dict[str, Tensor]) -> None:
        """Restore what `trained_state` returned, which must be complete."""
        trained = self.trained_state()
        frozen = {name: each for name, each in self.state_dict().items() if name not in trained}
        self.load_state_dict(frozen | state)

    def place(self, device: torch.device, fast: bool) -> Self:
        """Place the network on the device. With `fast`, switch on the speed-ups that work there.

        FlashAttention needs a recent GPU (`has_flash`), and `PackedBert`, fairsure's implementation
        of BERT. Its pooling of token states into one vector must be one of `FLASH_POOLINGS`, which
        need no padding. CUDA graphs need either that, or a GPU and no encoder.
        """
        if isinstance(self.encoder, PackedBert) and self.encoder.pooling in FLASH_POOLINGS:
            config = self.encoder.config
            attention_head_size = config["hidden_size"] // config["num_attention_heads"]
            self.flash = self.encoder.flash = fast and has_flash(device, attention_head_size)
        self.replayable = self.flash or (fast and self.encoder is None and device.type == "cuda")
        return self.to(device)

    def features(self, inputs: Inputs, rows: Tensor, shape: Shape) -> Tensor:
        """Return the head's input (rows × features) for the rows with these indices.

        Fixed features are looked up. Texts are packed end to end into a batch with the numbers of
        rows and tokens that `shape` gives, and run through the encoder.
        """
        if isinstance(inputs, Features):
            return inputs.take(rows)
        assert self.encoder is not None
        return self.encoder(inputs.pack(rows, shape))


def to_tensors(arrays: dict[str, np.ndarray], prefix: str = "") -> dict[str, Tensor]:
    """Convert the arrays whose names start with `prefix` to tensors, and drop that prefix."""
    return {
        name.removeprefix(prefix): torch.from_numpy(array)
        for name, array in arrays.items()
        if name.startswith(prefix)
    }


def to_arrays(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
    """Convert named tensors, on any device, to NumPy arrays."""
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
