"""This module loads a Hugging Face model from a folder, with no remote code or unsafe unpickling.

It also converts an encoder to the form that fairsure stores: its weights, and an `Architecture`
with its config, pooling, token limit and the like. *Pooling* turns a text's token states into one
vector. It is "first" or "last" for that token's state, "pooler" for the model's pooler layer on the
first token, or a reduction such as "mean". A sentence-transformers folder can *declare* its
pooling, layers after that, a prompt, lower-casing and a token limit in its settings files.
`DeclaredLayers` holds that pooling, those layers' names (`steps`) and their `weights`.
`Preprocessing` holds the `prompt`, which goes before every text, and whether to `lowercase`. Both
are empty by default.

`setting` writes an option for a message, as a command-line flag or as a Python keyword.
`short_list` joins the first few names for a message. A `FairsureError` is shown to the user without
a traceback.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from fairsure.common.errors import FairsureError, short_list
from fairsure.common.options import setting
from fairsure.models.bert import can_pack, stack_layers
from fairsure.models.declared import (
    DeclaredLayers,
    Preprocessing,
    read_declared_layers,
    read_declared_max_tokens,
    read_declared_preprocessing,
)
from fairsure.models.encoder import Adapter, Architecture
from fairsure.models.padded import safe_config
from fairsure.models.tokenizer import load_tokenizer

# This is for a model with no position embeddings, if its tokenizer states no limit either. BLOOM
# and Mamba are such models, and were trained on texts of this length.
DEFAULT_MAX_TOKENS = 2048
# A tokenizer that has no limit states a number above this.
NO_TOKENIZER_LIMIT = 10**12
CLASSIFIER_HEADS = ("ForSequenceClassification", "ForImageClassification")
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def load_config(folder: Path) -> Any:
    """Load the model's Hugging Face config, without any setting that could fetch remote code.

    `safe_config` rebuilds it without the keys that can name a compute kernel to download.
    """
    try:
        saved_config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as fault:  # transformers raises many types of exception.
        raise FairsureError(f"The model in {folder} cannot be loaded: {fault}") from fault
    return safe_config(saved_config.to_dict())


def load_checkpoint(folder: Path, model_class: Any) -> tuple[Any, list[str]]:
    """Load the model in float32, and return it with the names of the weights that the folder lacks.

    `model_class` is a class such as `transformers.AutoModel`.
    """
    config = load_config(folder)
    try:
        model, loading_info = model_class.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            trust_remote_code=False,
            weights_only=True,
            output_loading_info=True,
        )
    except Exception as fault:  # transformers raises many types of exception.
        raise FairsureError(f"The model in {folder} cannot be loaded: {fault}") from fault
    return model, sorted(loading_info["missing_keys"])


def load_pretrained(
    folder: Path,
    pooling: str,
    max_tokens: int | None,
    as_declared: bool = True,
    prompt: str | None = None,
    lora_rank: int | None = None,
) -> tuple[Architecture, dict[str, Tensor]]:
    """Load the text encoder in `folder`, and return its architecture and weights.

    Args:
        folder: The folder of a Hugging Face or sentence-transformers model.
        pooling: A pooling's name, or "auto" for the one that the folder declares. If it declares
            none, that is "last" for a causal model, and otherwise "pooler" or "first". Any name
            other than "auto" leaves out the layers that are declared after pooling.
        max_tokens: The most tokens to read at once, or None for as many as the encoder can.
        as_declared: Whether to use the declared prompt, lower-casing and layers after pooling.
        prompt: What to put before every text, or None for the declared prompt.
        lora_rank: The rank of an adapter that is to be trained on it, if any.
    """
    refuse_model_of_images(folder)
    model, has_pooler = load_encoder(folder)
    preprocessing = read_declared_preprocessing(folder) if as_declared else Preprocessing()
    if prompt is None:
        prompt = preprocessing.prompt
    is_causal_model = is_causal(model)
    declared = DeclaredLayers()
    if pooling == "auto":
        # With a prompt, a pooling that is declared to skip the prompt's tokens is an error.
        declared = read_declared_layers(folder, has_prompt=bool(prompt))
        if not as_declared:
            declared = DeclaredLayers(pooling=declared.pooling)
        if declared.pooling:
            pooling = declared.pooling
        elif is_causal_model:
            pooling = "last"
        else:
            pooling = "pooler" if has_pooler else "first"
    if pooling == "pooler" and not has_pooler:
        raise FairsureError(f"The checkpoint in {folder} has no pooler: use first or mean pooling.")
    if is_causal_model and pooling in ("first", "pooler"):
        raise FairsureError(
            f"In {folder} the first token sees no other, so texts that start alike would get the "
            "same features. Set model.pooling to last or mean."
        )
    adapter = None
    if lora_rank:
        from fairsure.models.lora import usual_targets  # peft takes seconds to import.

        adapter = Adapter(lora_rank, usual_targets(model.config.model_type))
    architecture, weights = convert(model, pooling, token_limit(model, folder, max_tokens), adapter)
    # The layers after pooling are stored as `steps`, and their weights' names start with "after.".
    weights |= {f"after.{name}": tensor for name, tensor in declared.weights.items()}
    architecture = replace(
        architecture, steps=declared.steps, prompt=prompt, lowercase=preprocessing.lowercase
    )
    return architecture, weights


def refuse_model_of_images(folder: Path) -> None:
    """Raise an error if the model in `folder`, which is to be given texts, reads only images."""
    config = load_config(folder)
    is_for_images = (folder / "preprocessor_config.json").is_file()
    if is_for_images and not hasattr(config.get_text_config(), "vocab_size"):
        raise FairsureError(
            f"The model in {folder} reads images. Name their column with {setting('image')}."
        )


def load_encoder(folder: Path) -> tuple[Any, bool]:
    """Load a transformer without any task's head, and return it with whether it has a pooler.

    A pooler counts only if the folder has its weights. Any other missing weight is an error, and so
    is an encoder-decoder model.
    """
    model, missing_weights = load_checkpoint(folder, transformers.AutoModel)
    if model.config.is_encoder_decoder:
        raise FairsureError(f"{folder} holds an encoder-decoder model; give an encoder.")
    missing_outside_pooler = [name for name in missing_weights if "pooler" not in name]
    if missing_outside_pooler:
        raise FairsureError(
            f"The checkpoint in {folder} lacks the weights {short_list(missing_outside_pooler)}."
        )
    has_pooler = getattr(model, "pooler", None) is not None and not missing_weights
    return model, has_pooler


def token_limit(
    model: Any, folder: Path, max_tokens: int | None, assumed_limit: int | None = None
) -> int:
    """Return the most tokens that the model is to read at once.

    That is the user's `max_tokens`, which is an error if the model has fewer position embeddings.
    Without it, it is the limit that the folder or its tokenizer states, capped by the model's
    positions. A model that reads images too keeps those in a nested config, for its text alone.
    `assumed_limit` is a further cap, unless the top level of the config states the positions.
    """
    n_positions = _stated_positions(model.config.get_text_config())
    for name, module in model.named_modules():
        # RoBERTa, MPNet and similar models count positions from after the padding index.
        padding_index = getattr(module, "padding_idx", None)
        if name.endswith("position_embeddings") and padding_index is not None:
            n_positions -= padding_index + 1
    if max_tokens and 0 < n_positions < max_tokens:
        raise FairsureError(
            f"{setting('max_tokens')} is {max_tokens}, but the model takes {n_positions}."
        )
    if max_tokens:
        return max_tokens
    stated_limit = read_declared_max_tokens(folder) or load_tokenizer(folder).model_max_length
    if assumed_limit and not _stated_positions(model.config):
        stated_limit = min(stated_limit, assumed_limit)
    if n_positions > 0:
        return min(stated_limit, n_positions)
    return stated_limit if stated_limit < NO_TOKENIZER_LIMIT else DEFAULT_MAX_TOKENS


def _stated_positions(config: Any) -> int:
    """Return the number of positions that a model's config states, or 0 if it states none."""
    return max(getattr(config, "max_position_embeddings", None) or 0, 0)


def has_own_head(folder: Path) -> bool:
    """Return whether the model in `folder` was saved with a head that classifies texts or images.

    The head is the layers that map its states to classes. It is the model's own, as against one
    that fairsure would train on top of it.
    """
    model_class_names = load_config(folder).architectures or []
    return any(head in name for head in CLASSIFIER_HEADS for name in model_class_names)


@torch.no_grad()
def is_causal(model: Any) -> bool:
    """Return whether each token attends only to those before it, as in a language model.

    A config does not reliably say, so this runs two arbitrary texts that share only their first
    token. In a causal model, that token gets the same state in both.
    """
    ids = torch.tensor([[4, 5, 6, 7, 8], [4, 9, 10, 11, 12]])
    states = model(input_ids=ids, attention_mask=torch.ones_like(ids)).last_hidden_state
    return torch.allclose(states[0, 0], states[1, 0], rtol=1e-6, atol=1e-6)


def convert(
    model: Any, pooling: str, max_tokens: int, adapter: Adapter | None = None
) -> tuple[Architecture, dict[str, Tensor]]:
    """Convert a loaded Hugging Face encoder to the architecture and weights that fairsure stores.

    `can_pack` is true for a standard BERT or RoBERTa, which fairsure's own implementation runs. For
    that, `stack_layers` joins each kind of weight into one tensor whose first axis is the layer,
    and drops the pooler's weights unless `keep_pooler` is set. Any other model, and any that gets
    an `adapter`, keeps its state dict, under the prefix "model.".
    """
    config = json.loads(model.config.to_json_string(use_diff=False))
    # Some configs store this by another name, or in a nested config for the text.
    config["hidden_size"] = model.config.get_text_config().hidden_size
    config.pop("_name_or_path", None)
    state_dict = model.state_dict()
    if can_pack(config) and not adapter:
        n_layers = config["num_hidden_layers"]
        weights = stack_layers(state_dict, n_layers, keep_pooler=pooling == "pooler")
    else:
        weights = {f"model.{name}": tensor.clone() for name, tensor in state_dict.items()}
    return Architecture(
        config=config, pooling=pooling, max_tokens=max_tokens, lora=adapter
    ), weights
