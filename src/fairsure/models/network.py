"""The head, with the encoder under it where that is trained too."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from fairsure.models.attention import has_flash
from fairsure.models.bert import WITH_FILLER, PackedBert
from fairsure.models.encoder import Architecture
from fairsure.models.head import Head
from fairsure.models.inputs import Features, Inputs, Shape


class Network(nn.Module):
    def __init__(self, head: Head, encoder: nn.Module | None = None) -> None:
        super().__init__()
        self.head, self.encoder = head, encoder
        self.flash = False  # whether the encoder runs in bfloat16 on batches with a filler
        self.replayable = False  # whether a step can be a CUDA graph

    @classmethod
    def restore(cls, weights: dict[str, np.ndarray], architecture: Architecture | None) -> Self:
        first, output = weights["head.first.weight"], weights["head.output.weight"]
        cells = (
            weights["head.log_weights"].shape if "head.log_weights" in weights else (len(output), 0)
        )
        head = Head(first.shape[1], cells[0], dropout=0.0, n_groups=cells[1])
        head.load_state_dict(to_tensors(weights, "head."))
        return cls(
            head, architecture.build(to_tensors(weights, "encoder.")) if architecture else None
        )

    def place(self, device: torch.device, fast: bool) -> Self:
        """Move to the device, and take the fast path if it is wanted and can run there."""
        if isinstance(self.encoder, PackedBert) and self.encoder.pooling in WITH_FILLER:
            config = self.encoder.config
            head_size = config["hidden_size"] // config["num_attention_heads"]
            self.flash = self.encoder.flash = fast and has_flash(device, head_size)
        self.replayable = self.flash or (fast and self.encoder is None and device.type == "cuda")
        return self.to(device)

    def features(self, inputs: Inputs, rows: Tensor, shape: Shape) -> Tensor:
        if isinstance(inputs, Features):
            return inputs.take(rows)
        assert self.encoder is not None
        return self.encoder(inputs.pack(rows, shape))


def to_tensors(arrays: dict[str, np.ndarray], prefix: str = "") -> dict[str, Tensor]:
    return {
        name.removeprefix(prefix): torch.from_numpy(array)
        for name, array in arrays.items()
        if name.startswith(prefix)
    }


def to_arrays(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
