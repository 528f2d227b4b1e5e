"""This module reads what a sentence-transformers folder declares beyond its transformer.

Such a folder's settings files can name a prompt, lower-casing, a length limit, a *pooling*, which
turns a text's token states into one vector, and layers that follow the pooling. fairsure follows
them, so that it gets the features that the encoder's makers meant. What it cannot follow is a
`FairsureError`, which is shown to the user without a traceback.

A *prompt* is a fixed string that is put before every text. A *module* is one stage of the encoder,
such as its transformer, pooling or a dense layer. `Json` is a dict that was read from a JSON file.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from fairsure.common.errors import FairsureError
from fairsure.models.pooling import ACTIVATIONS, TRUNCATE_PREFIX
from fairsure.store.files import Json

# Each key has sentence-transformers' name for a pooling, and the suffix of the flag
# "pooling_mode_<suffix>" that its older versions set. The value is fairsure's name.
POOLINGS = {
    ("cls", "cls_token"): "first",
    ("max", "max_tokens"): "max",
    ("mean", "mean_tokens"): "mean",
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"): "root_mean",
    ("weightedmean", "weightedmean_tokens"): "weighted",
    ("lasttoken", "lasttoken"): "last",
}


@dataclass
class DeclaredLayers:
    """The pooling that a folder declares, if any, and the layers that follow it."""

    pooling: str | None = None
    # The layers in order. Each is "Linear", an activation's name, "Normalise" for scaling to unit
    # length, or "First N" for keeping the first N features.
    steps: list[str] = field(default_factory=list)
    # The linear layers' tensors, as "<index in steps>.weight" and "<index in steps>.bias".
    weights: dict[str, Tensor] = field(default_factory=dict)


class Preprocessing(NamedTuple):
    """What is done to every text before it is tokenised."""

    prompt: str = ""  # This is put before the text.
    lowercase: bool = False


def read_declared_preprocessing(folder: Path) -> Preprocessing:
    """Read the encoder's default prompt, if it has one, and whether it wants lower-case texts."""
    settings = _read_settings(folder / "config_sentence_transformers.json")
    prompt_by_name = settings.get("prompts") or {}
    return Preprocessing(
        prompt=prompt_by_name.get(settings.get("default_prompt_name")) or "",
        lowercase=bool(_read_settings(folder / "sentence_bert_config.json").get("do_lower_case")),
    )


def read_declared_layers(folder: Path, has_prompt: bool) -> DeclaredLayers:
    """Read the pooling and the layers after it. `has_prompt` says whether texts get a prompt.

    The setting "truncate_dim" keeps only the first N features, and becomes the step "First N",
    which starts with `TRUNCATE_PREFIX`. Two others are errors: a "message" in "modality_config",
    which means a chat template, and "processing_kwargs", which are options for the tokenizer.
    """
    layers = DeclaredLayers()
    for module in _list_modules(folder):
        module_type = module["type"].rpartition(".")[2]
        module_folder = folder / module["path"]
        if module_type == "Pooling":
            layers.pooling = _read_pooling(module_folder, has_prompt)
        elif module_type == "Dense":
            weights, activation = _read_dense_layer(module_folder)
            for name, tensor in weights.items():
                layers.weights[f"{len(layers.steps)}.{name}"] = tensor
            layers.steps += ["Linear", activation]
        elif module_type == "Normalize":
            layers.steps.append("Normalise")
        elif module_type not in ("Transformer", "Dropout"):
            raise _unsupported_error(folder, f"a module {module_type}")
    transformer_settings = _read_settings(folder / "sentence_bert_config.json")
    if "message" in (transformer_settings.get("modality_config") or {}):
        raise _unsupported_error(folder, "a chat template")
    if transformer_settings.get("processing_kwargs"):
        raise _unsupported_error(folder, "settings of its own for the tokenizer")
    kept_features = _read_settings(folder / "config_sentence_transformers.json").get("truncate_dim")
    if kept_features:
        layers.steps.append(f"{TRUNCATE_PREFIX}{int(kept_features)}")
    return layers


def read_declared_max_tokens(folder: Path) -> int | None:
    """Read the most tokens that the encoder is meant to take at once, or None if unstated."""
    return _read_settings(folder / "sentence_bert_config.json").get("max_seq_length")


def _list_modules(folder: Path) -> list[Json]:
    """List the encoder's modules in order, each with its class as "type" and subfolder as "path".

    If there is no `modules.json`, a pooling module in its usual subfolder is still found.
    """
    modules_file = folder / "modules.json"
    if modules_file.exists():
        return json.loads(modules_file.read_bytes())
    if (folder / "1_Pooling").is_dir():
        return [{"type": "Pooling", "path": "1_Pooling"}]
    return []


def _read_pooling(module_folder: Path, has_prompt: bool) -> str:
    """Return fairsure's name for a Pooling module's mode, which is "mean" if it states none.

    The mode is in "pooling_mode", or in older versions in a flag for each mode. Several modes at
    once are an error. So is leaving out the prompt's tokens, if there are any.
    """
    config = _read_settings(module_folder / "config.json")
    named_modes = config.get("pooling_mode") or []
    if isinstance(named_modes, str):
        named_modes = [named_modes]
    poolings = [
        pooling
        for (mode, flag_suffix), pooling in POOLINGS.items()
        if mode in named_modes or (not named_modes and config.get(f"pooling_mode_{flag_suffix}"))
    ]
    if len(poolings) > 1 or (named_modes and not poolings):
        raise _unsupported_error(module_folder, "a combined or unknown pooling")
    if has_prompt and not config.get("include_prompt", True):
        raise _unsupported_error(module_folder, "a pooling that leaves out the prompt")
    return poolings[0] if poolings else "mean"


def _read_dense_layer(module_folder: Path) -> tuple[dict[str, Tensor], str]:
    """Return a Dense module's "weight" and any "bias" in float32, and its activation's name.

    The module must map the text's pooled vector to a new one, with no residual connection.
    sentence-transformers calls that vector "sentence_embedding". The activation must be one of
    `ACTIVATIONS`, the torch activations that fairsure can rebuild.
    """
    config = _read_settings(module_folder / "config.json")
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    input_and_output = {config.get("module_input_name"), config.get("module_output_name")}
    acts_on_pooled_vector = input_and_output <= {None, "sentence_embedding"}
    if activation not in ACTIVATIONS or not acts_on_pooled_vector or config.get("use_residual"):
        raise _unsupported_error(module_folder, "an unusual dense layer")
    if (module_folder / "model.safetensors").exists():
        saved = load_file(module_folder / "model.safetensors")
    else:
        saved = torch.load(module_folder / "pytorch_model.bin", "cpu", weights_only=True)
    weights = {name.removeprefix("linear."): tensor.float() for name, tensor in saved.items()}
    return weights, activation


def _read_settings(path: Path) -> Json:
    """Read a JSON file of settings. A file that does not exist counts as empty."""
    return json.loads(path.read_bytes()) if path.exists() else {}


def _unsupported_error(folder: Path, description: str) -> FairsureError:
    """Build the error for a folder that declares something that fairsure cannot reproduce.

    `description` names that thing. In the message, `model.pooling` is a key of the user's config
    file, and `--features` is the command-line option for giving precomputed features.
    """
    return FairsureError(
        f"{folder} declares {description}, which fairsure cannot follow. To pool its token states "
        "without that, set model.pooling; or encode the texts yourself, and give --features."
    )
