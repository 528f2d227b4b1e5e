"""Reading a Hugging Face model folder, with no remote code and no unpickling."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from fairsure.errors import FairsureError, listing
from fairsure.models.bert import can_pack, first_position, stack_layers
from fairsure.models.encoder import Architecture

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
TEXTS_AT_ONCE = 256


def load_pretrained(
    folder: Path, pooling: str, max_tokens: int
) -> tuple[Architecture, dict[str, Tensor]]:
    try:
        model, loading = transformers.AutoModel.from_pretrained(
            folder,
            dtype=torch.float32,
            trust_remote_code=False,
            weights_only=True,
            output_loading_info=True,
        )
    except Exception as fault:  # transformers passes on many kinds
        raise FairsureError(f"The encoder in {folder} cannot be loaded: {fault}") from fault
    if model.config.is_encoder_decoder:
        raise FairsureError(f"{folder} holds an encoder-decoder model; give an encoder.")
    missing = sorted(loading["missing_keys"])
    if untrained := [key for key in missing if "pooler" not in key]:
        raise FairsureError(f"The checkpoint in {folder} lacks the weights {listing(untrained)}.")
    has_pooler = getattr(model, "pooler", None) is not None and not missing
    if pooling == "auto":
        pooling = _sentence_pooling(folder) or ("pooler" if has_pooler else "first")
    if pooling == "pooler" and not has_pooler:
        raise FairsureError(f"The checkpoint in {folder} has no pooler: use first or mean pooling.")
    return convert(model, pooling, max_tokens)


def convert(model: Any, pooling: str, max_tokens: int) -> tuple[Architecture, dict[str, Tensor]]:
    config = json.loads(model.config.to_json_string(use_diff=False))
    config["hidden_size"] = model.config.hidden_size
    config.pop("_name_or_path", None)
    room = config.get("max_position_embeddings", max_tokens) - first_position(config)
    if max_tokens > room:
        raise FairsureError(f"model.max_tokens is {max_tokens}, but the encoder takes {room}.")
    state = model.state_dict()
    if can_pack(config):
        weights = stack_layers(state, config["num_hidden_layers"], pooling == "pooler")
    else:
        weights = {f"model.{name}": tensor.clone() for name, tensor in state.items()}
    return Architecture(config, pooling, max_tokens), weights


def _sentence_pooling(folder: Path) -> str | None:
    path = folder / "1_Pooling" / "config.json"
    if not path.exists():
        return None
    config = json.loads(path.read_bytes())
    first = config.get("pooling_mode_cls_token") or config.get("pooling_mode") == "cls"
    return "first" if first else "mean"


def load_tokenizer(folder: Path) -> Any:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as fault:  # as above
        raise FairsureError(f"The tokenizer in {folder} cannot be loaded: {fault}") from fault
    # With no vocabulary file, transformers quietly builds one of special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise FairsureError(f"{folder} has no vocabulary: save the tokenizer beside the model.")
    return tokenizer


def tokenise(
    tokenizer: Any, texts: Sequence[str], max_tokens: int
) -> tuple[np.ndarray, np.ndarray]:
    """All token ids end to end, and each text's length."""
    rows: list[np.ndarray] = []
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        some = list(texts[start : start + TEXTS_AT_ONCE])
        ids = tokenizer(some, truncation=True, max_length=max_tokens)["input_ids"]
        rows += [np.array(row or [tokenizer.unk_token_id], np.int32) for row in ids]
    return np.concatenate(rows), np.array([len(row) for row in rows])
