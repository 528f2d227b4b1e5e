"""Reading a Hugging Face model folder, with no remote code and no unpickling."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from fairsure.common.errors import FairsureError, short_list
from fairsure.models.bert import can_pack, stack_layers
from fairsure.models.declared import Declared, declared_input, declared_layers, declared_length
from fairsure.models.encoder import Architecture
from fairsure.models.padded import safe_config
from fairsure.models.tokenizer import load_tokenizer

USUAL_TOKENS = 512  # where a model states no limit
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def load_config(folder: Path) -> Any:
    try:
        saved = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as fault:  # transformers passes on many kinds
        raise FairsureError(f"The model in {folder} cannot be loaded: {fault}") from fault
    return safe_config(saved.to_dict())


def load_checkpoint(folder: Path, kind: Any) -> tuple[Any, list[str]]:
    """The model, and the names of the weights that the folder lacks."""
    config = load_config(folder)
    try:
        model, loading = kind.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            trust_remote_code=False,
            weights_only=True,
            output_loading_info=True,
        )
    except Exception as fault:  # as above
        raise FairsureError(f"The model in {folder} cannot be loaded: {fault}") from fault
    return model, sorted(loading["missing_keys"])


def load_pretrained(
    folder: Path,
    pooling: str,
    max_tokens: int | None,
    as_declared: bool = True,
    prompt: str | None = None,
) -> tuple[Architecture, dict[str, Tensor]]:
    """With no `max_tokens` it takes as many as the encoder can.

    A `pooling` other than auto leaves out the layers that are declared after pooling. Without
    `as_declared`, nothing but the pooling is taken from what the folder declares.
    """
    model, missing = load_checkpoint(folder, transformers.AutoModel)
    if model.config.is_encoder_decoder:
        raise FairsureError(f"{folder} holds an encoder-decoder model; give an encoder.")
    if untrained := [key for key in missing if "pooler" not in key]:
        raise FairsureError(
            f"The checkpoint in {folder} lacks the weights {short_list(untrained)}."
        )
    has_pooler = getattr(model, "pooler", None) is not None and not missing
    own_prompt, lowercase = declared_input(folder) if as_declared else ("", False)
    prompt = own_prompt if prompt is None else prompt
    causal = is_causal(model)
    declared = Declared()
    if pooling == "auto":
        declared = declared_layers(folder, bool(prompt))
        declared = declared if as_declared else Declared(declared.pooling)
        pooling = declared.pooling or ("last" if causal else "pooler" if has_pooler else "first")
    if pooling == "pooler" and not has_pooler:
        raise FairsureError(f"The checkpoint in {folder} has no pooler: use first or mean pooling.")
    if causal and pooling in ("first", "pooler"):
        raise FairsureError(
            f"In {folder} the first token sees no other, so texts that start alike would get the "
            "same features. Set model.pooling to last or mean."
        )
    architecture, weights = convert(model, pooling, token_limit(model, folder, max_tokens))
    weights |= {f"after.{name}": tensor for name, tensor in declared.weights.items()}
    return replace(architecture, steps=declared.steps, prompt=prompt, lowercase=lowercase), weights


def token_limit(model: Any, folder: Path, wanted: int | None) -> int:
    """The `wanted` number of tokens if the model has room for it; with none, the model's own."""
    room = max(getattr(model.config, "max_position_embeddings", None) or 0, 0)
    for name, table in model.named_modules():
        # RoBERTa, MPNet and their kin count positions from after the padding index.
        padding = getattr(table, "padding_idx", None)
        if name.endswith("position_embeddings") and padding is not None:
            room -= padding + 1
    if wanted and 0 < room < wanted:
        raise FairsureError(f"--max-tokens is {wanted}, but the model takes {room}.")
    if wanted:
        return wanted
    stated = declared_length(folder) or load_tokenizer(folder).model_max_length
    return min(stated, room if room > 0 else USUAL_TOKENS)


def has_own_head(folder: Path) -> bool:
    return any(
        "ForSequenceClassification" in name for name in load_config(folder).architectures or []
    )


@torch.no_grad()
def is_causal(model: Any) -> bool:
    """By trial, since a config does not reliably say."""
    ids = torch.tensor([[4, 5, 6, 7, 8], [4, 9, 10, 11, 12]])
    states = model(input_ids=ids, attention_mask=torch.ones_like(ids)).last_hidden_state
    return torch.allclose(states[0, 0], states[1, 0], rtol=1e-6, atol=1e-6)


def convert(model: Any, pooling: str, max_tokens: int) -> tuple[Architecture, dict[str, Tensor]]:
    config = json.loads(model.config.to_json_string(use_diff=False))
    config["hidden_size"] = model.config.hidden_size
    config.pop("_name_or_path", None)
    state = model.state_dict()
    if can_pack(config):
        weights = stack_layers(state, config["num_hidden_layers"], pooling == "pooler")
    else:
        weights = {f"model.{name}": tensor.clone() for name, tensor in state.items()}
    return Architecture(config, pooling, max_tokens), weights
