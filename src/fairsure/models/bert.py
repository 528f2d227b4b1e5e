"""This module implements BERT and RoBERTa on packed batches, which is faster than padding them.

A `Packed` batch holds its texts' tokens end to end. It has each token's `ids`, its `positions`
within its text, and its text's index in `text_indices`. `offsets` are where each text starts. The
last two mark the start and end of the *filler*, a dummy text that rounds up the number of tokens
and may be empty. `shape.rows` is the number of real texts. `padded` rearranges tokens × … to texts
× tokens × …, and `mask` marks the real tokens there.

*Pooling* turns a text's token states into one vector. "first" takes the first token's state,
"pooler" passes that through BERT's pooler layer, and "mean" averages all tokens. `config` is always
the model's Hugging Face config as a dict.

Each kind of weight is one tensor for all layers, so a training step casts and updates a dozen
tensors instead of two hundred. Query, key and value are one matrix product, and the last layer
works only on the tokens that pooling reads.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairsure.models.attention import flash_attention, plain_attention
from fairsure.models.inputs import Packed
from fairsure.models.pooling import pool
from fairsure.models.precision import initialise_mkl

initialise_mkl()  # This makes torch's CPU maths library pick its accurate functions.

BERT_MODEL_TYPES = {"bert", "roberta", "xlm-roberta", "camembert"}
FIRST_TOKEN_POOLINGS = ("first", "pooler")
# These poolings need no padding, so they work on the batches with a filler that FlashAttention has.
FLASH_POOLINGS = (*FIRST_TOKEN_POOLINGS, "mean")
# The linear maps of a layer: our name for each, and the Hugging Face modules that it is made of.
LINEAR_MAPS = {
    "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "mix": ["attention.output.dense"],  # the output projection of attention
    "expand": ["intermediate.dense"],  # the first half of the feed-forward block
    "shrink": ["output.dense"],  # its second half
}
# The same for the layer norms, which follow attention and the feed-forward block.
NORMS = {"mix_norm": ["attention.output.LayerNorm"], "shrink_norm": ["output.LayerNorm"]}
# The tensors outside the layers: our name for each, and Hugging Face's.
UNSTACKED_TENSORS = {
    "words": "embeddings.word_embeddings.weight",
    "positions": "embeddings.position_embeddings.weight",
    "types": "embeddings.token_type_embeddings.weight",
    "norm_weight": "embeddings.LayerNorm.weight",
    "norm_bias": "embeddings.LayerNorm.bias",
    "pooler_weight": "pooler.dense.weight",
    "pooler_bias": "pooler.dense.bias",
}
# One transformer layer's weight and bias for each name in `LINEAR_MAPS` and `NORMS`.
LayerWeights = dict[str, tuple[Tensor, Tensor]]


def can_pack(config: dict[str, Any]) -> bool:
    """Return whether the model is a standard BERT or RoBERTa, which `PackedBert` can run.

    That class runs it on packed batches. Standard means that it has GELU activations and absolute
    position embeddings, and is not a decoder.
    """
    return (
        config["model_type"] in BERT_MODEL_TYPES
        and config["hidden_act"] == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
    )


def _first_position(config: dict[str, Any]) -> int:
    """Return the index of the position embedding for a text's first token.

    BERT counts from 0. RoBERTa and the models derived from it count from after the padding index.
    """
    is_roberta = config["model_type"] in BERT_MODEL_TYPES - {"bert"}
    return config["pad_token_id"] + 1 if is_roberta else 0


def stack_layers(
    state_dict: dict[str, Tensor], n_layers: int, keep_pooler: bool
) -> dict[str, Tensor]:
    """Convert a Hugging Face state dict to the weights of a `PackedBert`.

    Each kind of weight in the layers becomes one tensor, whose first axis is the layer.
    `keep_pooler` says whether to include the pooler layer's weights.
    """
    weights = {
        f"tensors.{name}": state_dict[hugging_face_name]
        for name, hugging_face_name in UNSTACKED_TENSORS.items()
        if keep_pooler or not name.startswith("pooler")
    }
    for name, modules in (LINEAR_MAPS | NORMS).items():
        for parameter in ("weight", "bias"):
            by_layer = []
            for layer in range(n_layers):
                keys = [f"encoder.layer.{layer}.{module}.{parameter}" for module in modules]
                by_layer.append(torch.cat([state_dict[key] for key in keys]))
            weights[f"tensors.{name}_{parameter}"] = torch.stack(by_layer)
    return weights


class PackedBert(nn.Module):
    """A BERT or RoBERTa encoder that turns a packed batch into one feature vector for each text."""

    def __init__(
        self, config: dict[str, Any], pooling: str, weights: dict[str, Tensor], after: nn.Module
    ) -> None:
        """Copy the `weights` that `stack_layers` made. `after` has the layers after pooling."""
        super().__init__()
        self.config = config
        self.pooling = pooling
        self.flash = False  # whether to use FlashAttention, and bfloat16 in the linear maps
        self.tensors = nn.ParameterDict(
            {name.removeprefix("tensors."): tensor.clone() for name, tensor in weights.items()}
        )
        self.after = after

    def forward(self, batch: Packed) -> Tensor:
        """Return the features, as texts × features: encode, pool, and apply any later layers."""
        states = self._embed_tokens(batch)
        layers = self._unstack_layers()
        for layer in layers:
            first_only = layer is layers[-1] and self.pooling in FIRST_TOKEN_POOLINGS
            states = self._apply_layer(states, layer, batch, first_only)
        return self.after(self._pool(states, batch))

    def _embed_tokens(self, batch: Packed) -> Tensor:
        """Return the first layer's input, as tokens × width. Every token has the token type 0."""
        tensors = self.tensors
        # "words", "types" and "positions" are the three embedding tables.
        states = F.embedding(batch.ids, tensors["words"]) + tensors["types"][0]
        positions = batch.positions + _first_position(self.config)
        states = states + F.embedding(positions, tensors["positions"])
        return self._dropout(self._layer_norm(states, tensors["norm_weight"], tensors["norm_bias"]))

    def _pool(self, states: Tensor, batch: Packed) -> Tensor:
        """Turn the last layer's states into one vector for each text, as texts × width.

        With "first" and "pooler", `states` already has only each text's first token.
        """
        if self.pooling == "mean":
            n_texts = batch.shape.rows
            zeros = states.new_zeros(n_texts + 1, states.shape[1])  # The last row is the filler's.
            sums = zeros.index_add(0, batch.text_indices, states)
            return sums[:n_texts] / batch.offsets.diff()[:n_texts, None]
        if self.pooling == "pooler":
            weight, bias = self.tensors["pooler_weight"], self.tensors["pooler_bias"]
            return F.linear(states, weight, bias).tanh()
        if self.pooling == "first":
            return states
        # `pool` implements the other poolings, such as "max", on padded states.
        return pool(batch.padded(states), batch.mask(), self.pooling)

    def _unstack_layers(self) -> list[LayerWeights]:
        """Split the tensors, whose first axis is the layer, into each layer's weights and biases.

        With `flash`, which means that FlashAttention is in use, the linear maps become bfloat16.
        """
        layers: list[LayerWeights] = [{} for _ in range(self.config["num_hidden_layers"])]
        for name in LINEAR_MAPS | NORMS:
            weights, biases = self.tensors[f"{name}_weight"], self.tensors[f"{name}_bias"]
            if self.flash and name in LINEAR_MAPS:
                weights, biases = weights.bfloat16(), biases.bfloat16()
            for layer, weight, bias in zip(layers, weights.unbind(), biases.unbind(), strict=True):
                layer[name] = (weight, bias)
        return layers

    def _apply_layer(
        self, states: Tensor, layer: LayerWeights, batch: Packed, first_only: bool
    ) -> Tensor:
        """Apply one transformer layer, attention and then feed-forward, to tokens × width.

        With `first_only`, only each real text's first token is computed and returned. The residual
        stream and the layer norms stay in float32, even if the linear maps are in bfloat16.
        `flash_attention` and `plain_attention` both compute self-attention within each text, from
        "qkv": the queries, keys and values.
        """
        linear_dtype = layer["qkv"][0].dtype
        qkv = F.linear(states.to(linear_dtype), *layer["qkv"])
        qkv = qkv.view(len(qkv), 3, self.config["num_attention_heads"], -1)
        attention_dropout = self.config["attention_probs_dropout_prob"] if self.training else 0.0
        attend = flash_attention if self.flash else plain_attention
        attended = attend(qkv, batch, attention_dropout, first_only)
        if first_only:
            states = states.index_select(0, batch.offsets[:-2])
        attention_output = self._dropout(F.linear(attended, *layer["mix"]))
        states = self._layer_norm(states + attention_output, *layer["mix_norm"])
        expanded = F.gelu(F.linear(states.to(linear_dtype), *layer["expand"]))
        feed_forward_output = self._dropout(F.linear(expanded, *layer["shrink"]))
        return self._layer_norm(states + feed_forward_output, *layer["shrink_norm"])

    def _layer_norm(self, states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """Apply layer normalisation to each token's state, with the config's epsilon."""
        return F.layer_norm(states, weight.shape, weight, bias, self.config["layer_norm_eps"])

    def _dropout(self, states: Tensor) -> Tensor:
        """Apply dropout at the config's rate for hidden states, if in training mode."""
        return F.dropout(states, self.config["hidden_dropout_prob"], self.training)
