"""This module describes a text encoder in a form that can be stored as JSON beside its weights.

An encoder is a transformer, then a *pooling* that turns a text's token states into one vector, and
then any further layers. In a dict of `weights`, those layers' tensors are named
"after.<index in steps>.weight" and so on. All other tensors are the transformer's.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from torch import Tensor, nn

from fairsure.models.bert import PackedBert, can_pack
from fairsure.models.pooling import build_layers_after_pooling, truncated_width

# What becomes of a text with more than `max_tokens`: it is cut on purpose, read in several pieces,
# or cut and marked for a person to review.
Overflow = Literal["cut", "windows", "review"]


@dataclass(frozen=True)
class Adapter:
    """A LoRA adapter, through which an encoder is fine-tuned while its own weights stay frozen."""

    rank: int
    targets: list[str]  # the names of the layers that it adapts; with none, all linear layers


@dataclass(frozen=True)
class Architecture:
    """All that defines a text encoder, apart from its weights and its tokenizer."""

    config: dict[str, Any]  # the transformer's Hugging Face config
    pooling: str  # such as "first" for the first token's state, or "mean"
    max_tokens: int  # the most tokens that it reads at once
    # The layers after pooling. Each is "Linear", an activation's name, "Normalise" for scaling to
    # unit length, or "First N" for keeping the first N features.
    steps: list[str] = field(default_factory=list)
    prompt: str = ""  # This is put before every text.
    lowercase: bool = False  # whether texts are put in lower case
    overflow: Overflow = "cut"
    lora: Adapter | None = None

    def width(self, weights: dict[str, Tensor]) -> int:
        """Return the number of features that the encoder gives for each text.

        It is the width of the last linear layer, or else of the transformer, unless a "First N"
        step keeps fewer.
        """
        linear_indices = [index for index, step in enumerate(self.steps) if step == "Linear"]
        if linear_indices:
            full_width = len(weights[f"after.{linear_indices[-1]}.weight"])
        else:
            full_width = self.config["hidden_size"]
        # `truncated_width` gives N for a step "First N", and None for any other.
        truncations = [truncated_width(step) for step in self.steps]
        return min([full_width, *filter(None, truncations)])

    def build(self, weights: dict[str, Tensor]) -> nn.Module:
        """Build the encoder with these weights, as a module from tokens to each text's features.

        `can_pack` is true for a standard BERT or RoBERTa. That gets `PackedBert`, fairsure's
        implementation, which *packs* texts: it lays them end to end. Any other model gets
        `PaddedEncoder`, which pads them for Hugging Face's implementation. `after` is the module of
        the layers after pooling.
        """
        transformer_weights = {}
        after_weights = {}
        for name, tensor in weights.items():
            if name.startswith("after."):
                after_weights[name.removeprefix("after.")] = tensor
            else:
                transformer_weights[name] = tensor
        after = build_layers_after_pooling(self.steps, after_weights)
        if self.lora:
            from fairsure.models.lora import LoraEncoder  # peft takes seconds to import.

            return LoraEncoder(self.config, self.pooling, transformer_weights, after, self.lora)
        if can_pack(self.config):
            return PackedBert(self.config, self.pooling, transformer_weights, after)
        from fairsure.models.padded import PaddedEncoder  # transformers takes seconds to import.

        return PaddedEncoder(self.config, self.pooling, transformer_weights, after)

    def with_dropout(self, rate: float) -> "Architecture":
        """Return a copy in which every dropout rate is `rate`.

        The rates are set in the config, since that also reaches dropout that is not a module of its
        own, as in attention.
        """
        return replace(self, config=_with_dropout(self.config, rate))


def _with_dropout(config: dict[str, Any], rate: float) -> dict[str, Any]:
    """Set every dropout rate in a config and in those nested in it. GPT-2 calls them "…pdrop"."""
    changed = dict(config)
    for key, value in config.items():
        if key.endswith("_config") and isinstance(value, dict):
            changed[key] = _with_dropout(value, rate)
        elif ("dropout" in key or key.endswith("pdrop")) and type(value) in (int, float):
            changed[key] = rate
    return changed
