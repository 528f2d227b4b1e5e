"""BERT and RoBERTa on packed batches.

Each kind of weight is one tensor for all layers, so a step casts and updates a dozen tensors
instead of two hundred. Query, key and value are one product, and the last layer works only on
the tokens that pooling reads.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairsure.models.attention import flash_attention, plain_attention
from fairsure.models.inputs import Packed
from fairsure.models.pooling import pool
from fairsure.models.precision import settle_mkl

settle_mkl()

FAMILY = {"bert", "roberta", "xlm-roberta", "camembert"}
FIRST_ONLY = ("first", "pooler")
WITH_FILLER = (*FIRST_ONLY, "mean")  # the poolings that the fast path has
# Our stacked tensors, and the parts of a Hugging Face layer that they are made of.
PRODUCTS = {
    "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "mix": ["attention.output.dense"],
    "expand": ["intermediate.dense"],
    "shrink": ["output.dense"],
}
NORMS = {"mix_norm": ["attention.output.LayerNorm"], "shrink_norm": ["output.LayerNorm"]}
EMBEDDINGS = {
    "words": "embeddings.word_embeddings.weight",
    "positions": "embeddings.position_embeddings.weight",
    "types": "embeddings.token_type_embeddings.weight",
    "norm_weight": "embeddings.LayerNorm.weight",
    "norm_bias": "embeddings.LayerNorm.bias",
    "pooler_weight": "pooler.dense.weight",
    "pooler_bias": "pooler.dense.bias",
}


def can_pack(config: dict[str, Any]) -> bool:
    return (
        config["model_type"] in FAMILY
        and config["hidden_act"] == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
    )


def first_position(config: dict[str, Any]) -> int:
    """RoBERTa and its kin count positions from after the padding index."""
    return config["pad_token_id"] + 1 if config["model_type"] in FAMILY - {"bert"} else 0


def stack_layers(state: dict[str, Tensor], depth: int, pooler: bool) -> dict[str, Tensor]:
    """A Hugging Face state dict in the form that `PackedBert` holds."""
    weights = {
        f"tensors.{ours}": state[theirs]
        for ours, theirs in EMBEDDINGS.items()
        if pooler or not ours.startswith("pooler")
    }
    for ours, parts in (PRODUCTS | NORMS).items():
        for kind in ("weight", "bias"):
            layers = [
                torch.cat([state[f"encoder.layer.{layer}.{part}.{kind}"] for part in parts])
                for layer in range(depth)
            ]
            weights[f"tensors.{ours}_{kind}"] = torch.stack(layers)
    return weights


class PackedBert(nn.Module):
    def __init__(
        self, config: dict[str, Any], pooling: str, weights: dict[str, Tensor], after: nn.Module
    ) -> None:
        super().__init__()
        self.config, self.pooling = config, pooling
        self.flash = False  # bfloat16 products and the variable-length kernel
        self.tensors = nn.ParameterDict(
            {name.removeprefix("tensors."): tensor.clone() for name, tensor in weights.items()}
        )
        self.after = after

    def forward(self, batch: Packed) -> Tensor:
        return self.after(self._pooled(batch))

    def _pooled(self, batch: Packed) -> Tensor:
        tensors, rows = self.tensors, batch.shape.rows
        states = F.embedding(batch.ids, tensors["words"]) + tensors["types"][0]
        positions = batch.positions + first_position(self.config)
        states = states + F.embedding(positions, tensors["positions"])
        states = self._drop(self._norm(states, tensors["norm_weight"], tensors["norm_bias"]))
        layers = self._layers()
        for layer in layers:
            states = self._layer(
                states, layer, batch, layer is layers[-1] and self.pooling in FIRST_ONLY
            )
        if self.pooling == "mean":
            sums = states.new_zeros(rows + 1, states.shape[1]).index_add(0, batch.texts, states)
            return sums[:rows] / batch.offsets.diff()[:rows, None]
        if self.pooling == "pooler":
            return F.linear(states, tensors["pooler_weight"], tensors["pooler_bias"]).tanh()
        if self.pooling == "first":
            return states
        return pool(batch.padded(states), batch.mask(), self.pooling)

    def _layers(self) -> list[dict[str, tuple[Tensor, Tensor]]]:
        pairs = {}
        for name in PRODUCTS | NORMS:
            stacks = [self.tensors[f"{name}_{kind}"] for kind in ("weight", "bias")]
            if self.flash and name in PRODUCTS:
                stacks = [stack.bfloat16() for stack in stacks]
            pairs[name] = list(zip(*(stack.unbind() for stack in stacks), strict=True))
        depth = self.config["num_hidden_layers"]
        return [{name: pair[layer] for name, pair in pairs.items()} for layer in range(depth)]

    def _layer(
        self, states: Tensor, layer: dict[str, tuple[Tensor, Tensor]], batch: Packed, last: bool
    ) -> Tensor:
        # The residual stream and the norms stay in float32.
        narrow = layer["qkv"][0].dtype
        qkv = F.linear(states.to(narrow), *layer["qkv"])
        qkv = qkv.view(len(qkv), 3, self.config["num_attention_heads"], -1)
        dropout = self.config["attention_probs_dropout_prob"] if self.training else 0.0
        mixed = (flash_attention if self.flash else plain_attention)(qkv, batch, dropout, last)
        if last:
            states = states.index_select(0, batch.offsets[:-2])
        states = self._norm(states + self._drop(F.linear(mixed, *layer["mix"])), *layer["mix_norm"])
        wide = F.gelu(F.linear(states.to(narrow), *layer["expand"]))
        change = self._drop(F.linear(wide, *layer["shrink"]))
        return self._norm(states + change, *layer["shrink_norm"])

    def _norm(self, states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.layer_norm(states, weight.shape, weight, bias, self.config["layer_norm_eps"])

    def _drop(self, states: Tensor) -> Tensor:
        return F.dropout(states, self.config["hidden_dropout_prob"], self.training)
