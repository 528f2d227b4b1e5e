"""This module fine-tunes a text encoder through a low-rank adapter (LoRA; Hu et al. 2022).

The pretrained weights stay frozen. Some linear layers each get a product of two small matrices
added to them, and only those are trained and stored. The library peft supplies the layers. They
work on Hugging Face's own modules, so even BERT runs as a `PaddedEncoder` here.
"""

import warnings
from typing import TYPE_CHECKING, Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as USUAL_TARGETS
from torch import Tensor, nn

from fairsure.common.errors import FairsureError
from fairsure.models.padded import PaddedEncoder

if TYPE_CHECKING:
    from fairsure.models.encoder import Adapter

ADAPTER_MARK = ".lora_"  # peft puts this in the names of an adapter's tensors
SCALE = 2  # The product is multiplied by this, which peft calls alpha / rank.
TEXTS_PER_PART = 8
# peft refuses an adapter on these models' layer "out_proj", which their kernels would bypass.
MAMBA_TYPES = {"mamba", "mamba2", "falcon_mamba", "falcon_h1", "nemotron_h"}


def usual_targets(model_type: str) -> list[str]:
    """Name the layers that peft adapts in this type of model, or none if it has no such default."""
    return list(USUAL_TARGETS.get(model_type, []))


class LoraEncoder(PaddedEncoder):
    """A frozen Hugging Face model with an adapter that can be trained."""

    def __init__(
        self,
        config: dict[str, Any],
        pooling: str,
        weights: dict[str, Tensor],
        after: nn.Module,
        adapter: "Adapter",
    ) -> None:
        """Build the model. `weights` has the pretrained ones and, once trained, the adapter's."""
        trained = {name: tensor for name, tensor in weights.items() if ADAPTER_MARK in name}
        pretrained = {name: tensor for name, tensor in weights.items() if name not in trained}
        super().__init__(config | {"use_cache": False}, pooling, pretrained, after)
        self.requires_grad_(False)
        lora_config = LoraConfig(
            r=adapter.rank,
            lora_alpha=SCALE * adapter.rank,
            target_modules=adapter.targets or "all-linear",
            exclude_modules=["out_proj"] if config["model_type"] in MAMBA_TYPES else None,
        )
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft sets that by itself.
                inject_adapter_in_model(lora_config, self.model)
        except ValueError as fault:
            raise FairsureError(f"peft cannot add LoRA to this model: {fault}") from fault
        if trained:
            frozen = {
                name: each for name, each in self.state_dict().items() if ADAPTER_MARK not in name
            }
            self.load_state_dict(frozen | trained)

    def encode_padded(self, ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Return the features of padded texts. On a CPU it runs those of like length together.

        A training batch is drawn at random, so much of it is padding. Running it in parts, each cut
        to its own longest text, saves most of that time and memory.
        """
        if ids.is_cuda:
            return super().encode_padded(ids, attention_mask)
        lengths, shortest_first = attention_mask.sum(dim=1).sort(stable=True)
        features = []
        parts = zip(
            shortest_first.split(TEXTS_PER_PART), lengths.split(TEXTS_PER_PART), strict=True
        )
        for rows, part_lengths in parts:
            longest = int(part_lengths[-1])
            features.append(
                super().encode_padded(ids[rows, :longest], attention_mask[rows, :longest])
            )
        return torch.cat(features)[shortest_first.argsort()]
