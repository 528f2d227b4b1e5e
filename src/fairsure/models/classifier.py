"""Running a Hugging Face sequence classifier as it is, in float32."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from fairsure.common.errors import FairsureError, short_list, unknown_name_message
from fairsure.models.batches import USUAL, Arrays, Runtime, run_in_batches
from fairsure.models.pretrained import load_checkpoint, load_config, token_limit
from fairsure.models.tokenizer import load_tokenizer
from fairsure.uncertainty.base import Outputs


def class_names(folder: Path, output: str | None = None) -> list[str]:
    """A multi-label model needs the one `output` that is to be audited, and no other takes it."""
    config = load_config(folder)
    names = [str(config.id2label[place]) for place in range(config.num_labels)]
    if any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in config.architectures or []):
        raise FairsureError(f"{folder} holds a language model. Give --prompt '… {{text}} …'.")
    if config.problem_type == "regression":
        raise FairsureError(
            f"{folder} holds a regression model. Write its score to a column, and give that as "
            "--probability with a --threshold."
        )
    is_multi_label = len(names) == 1 or config.problem_type == "multi_label_classification"
    if is_multi_label and output is None:
        raise FairsureError(
            f"{folder} holds a multi-label model. Give --output with one of "
            f"{short_list(names, 30)}."
        )
    if output is not None and not is_multi_label:
        raise FairsureError(f"--output is for a multi-label model, and {folder} declares none.")
    if output is not None and output not in names:
        raise FairsureError(f"--output: {unknown_name_message('output', output, names)}")
    return names


def classify(
    folder: Path,
    texts: Sequence[str],
    max_tokens: int | None = None,
    output: str | None = None,
    runtime: Runtime = USUAL,
) -> Outputs:
    """With the hidden states that the last layer reads, and that layer's weights.

    Texts are cut at `max_tokens`. With none, those beyond the model's limit are marked as well.
    One `output` of a multi-label model becomes the second of two classes.
    """
    model, missing = load_checkpoint(folder, transformers.AutoModelForSequenceClassification)
    if missing:
        raise FairsureError(
            f"{folder} holds no trained classifier: it lacks {short_list(missing)}. To "
            "train a head "
            "on it, use `fairsure run --model`; to prompt it, give --prompt."
        )
    config, tokenizer = model.config, load_tokenizer(folder)
    room = token_limit(model, folder, max_tokens)
    tokens = tokenizer(list(texts), truncation=True, max_length=room)
    lengths = np.array([len(ids) for ids in tokens["input_ids"]])
    if getattr(config, "pad_token_id", None) is None:
        config.pad_token_id = -1  # causal models ask for one, though nothing is padded here
    last = [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1]
    seen: list[Tensor] = []
    last.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))

    def forward(rows: np.ndarray) -> Arrays:
        batch = {
            name: torch.tensor([values[row] for row in rows]) for name, values in tokens.items()
        }
        logits = model(**{name: ids.to(model.device) for name, ids in batch.items()}).logits
        states = seen.pop().cpu()
        if states.ndim == 3:  # a causal model's head reads every token, and one of them counts
            places = torch.arange(states.shape[1]) * (batch["input_ids"] != config.pad_token_id)
            states = states[torch.arange(len(rows)), places.argmax(dim=1)]
        return {"logits": logits.cpu().numpy(), "hidden": states.numpy().copy()}

    found = run_in_batches(model, forward, lengths, runtime)
    logits, weights = found["logits"], last.weight.detach().cpu().numpy()
    if output is not None:  # a sigmoid is the softmax of 0 and its logit
        place = class_names(folder, output).index(output)
        logits = np.pad(logits[:, [place]], ((0, 0), (1, 0)))
        weights = np.pad(weights[[place]], ((1, 0), (0, 0)))
    outputs = Outputs(logits=logits, hidden=found["hidden"], output_weights=weights)
    if max_tokens:
        return outputs
    too_long = lengths == room
    for row in np.flatnonzero(too_long).tolist():  # it may just fit
        too_long[row] = len(tokenizer(texts[row])["input_ids"]) > room
    return replace(outputs, unreadable=too_long)
