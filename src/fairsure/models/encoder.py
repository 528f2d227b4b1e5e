"""An encoder as fairsure stores it: a description in JSON, and weights."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from fairsure.models.bert import PackedBert, can_pack


@dataclass(frozen=True)
class Architecture:
    config: dict[str, Any]  # Hugging Face's
    pooling: str
    max_tokens: int

    @property
    def width(self) -> int:
        return self.config["hidden_size"]

    def build(self, weights: dict[str, Tensor]) -> nn.Module:
        if can_pack(self.config):
            return PackedBert(self.config, self.pooling, weights)
        from fairsure.models.padded import PaddedEncoder  # transformers takes seconds to import

        return PaddedEncoder(self.config, self.pooling, weights)

    def with_dropout(self, rate: float) -> "Architecture":
        """Set in the config, which also reaches dropout that is no module, as in attention."""
        rates = {
            key: rate
            for key, value in self.config.items()
            if ("dropout" in key or key.endswith("pdrop")) and type(value) in (int, float)
        }
        return replace(self, config=self.config | rates)
