"""This module runs a user's Hugging Face classifier of texts or images, unchanged, in float32.

It serves an *audit*, which is the analysis of a model that fairsure did not train. A multi-label
model has a separate yes-or-no output for each label, and one of those, `output`, is audited.
`Outputs` is the record of a model's `logits`, its `hidden` states, its last layer's matrix
(`output_weights`), and a mask of the `unreadable` texts, which were too long for it. `Arrays` is a
dict of arrays by name, and `run_in_batches` calls a function on batches of equally long texts and
joins its results.

`load_checkpoint` returns a model with the names of the weights that its folder lacks. `setting`
writes an option's name, and any example value, for a message: as a command-line flag or as a Python
keyword. `short_list` joins the first few names, or a given number of them, for a message. A
`FairsureError` is shown to the user without a traceback.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from fairsure.common.errors import FairsureError, short_list, unknown_name_message
from fairsure.common.options import setting
from fairsure.data.images import Images
from fairsure.models.batches import DEFAULT_RUNTIME, Arrays, Runtime, run_in_batches
from fairsure.models.pretrained import (
    load_checkpoint,
    load_config,
    refuse_model_of_images,
    token_limit,
)
from fairsure.models.tokenizer import load_tokenizer, unknown_shares
from fairsure.models.vision import load_processor, run_on_images
from fairsure.uncertainty.base import Outputs


def class_names(folder: Path, output: str | None = None) -> list[str]:
    """Return the names of the outputs of the classifier in `folder`, in the order of its logits.

    A language model or a regression model is an error. A multi-label model needs the name of the
    one `output` that is to be audited, and any other model must not be given one.
    `unknown_name_message` lists the valid names and suggests the nearest.
    """
    config = load_config(folder)
    names = [str(config.id2label[index]) for index in range(config.num_labels)]
    language_models = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
    if any(name.endswith(language_models) for name in config.architectures or []):
        prompt = setting("prompt", "… {text} …")
        raise FairsureError(f"{folder} holds a language model. Give {prompt}.")
    if config.problem_type == "regression":
        raise FairsureError(
            f"{folder} holds a regression model. Write its score to a column, and give that as "
            f"{setting('probability')} with a {setting('threshold')}."
        )
    # A model with a single output is treated as multi-label too: that output is one yes-or-no.
    is_multi_label = len(names) == 1 or config.problem_type == "multi_label_classification"
    if is_multi_label and output is None:
        raise FairsureError(
            f"{folder} holds a multi-label model. Give {setting('output')} with one of "
            f"{short_list(names, 30)}."
        )
    if output is not None and not is_multi_label:
        raise FairsureError(
            f"{setting('output')} is for a multi-label model, and {folder} declares none."
        )
    if output is not None and output not in names:
        raise FairsureError(f"{setting('output')}: {unknown_name_message('output', output, names)}")
    return names


class _Classifier:
    """A loaded classifier, with a record of what goes into its last linear layer."""

    def __init__(self, folder: Path, model_class: Any) -> None:
        """Load the classifier in `folder`. It is an error if any of its weights is missing.

        A plain encoder lacks those of the classification layers, its *head*. The error names the
        two alternatives: to train a head, or to prompt the model as a language model.
        """
        self.folder = folder
        self.model, missing_weights = load_checkpoint(folder, model_class)
        if missing_weights:
            raise FairsureError(
                f"{folder} holds no trained classifier: it lacks {short_list(missing_weights)}. To "
                "train a head on it, use `fairsure run --model`; to prompt a language model, give "
                f"{setting('prompt')}."
            )
        self.last_layer = [each for each in self.model.modules() if isinstance(each, nn.Linear)][-1]
        self._inputs: list[Tensor] = []
        self.last_layer.register_forward_pre_hook(lambda _, inputs: self._inputs.append(inputs[0]))

    def run(self, batch: dict[str, Tensor]) -> tuple[np.ndarray, Tensor]:
        """Return a batch's logits, and the input of the last layer."""
        logits = self.model(**{name: batch[name].to(self.model.device) for name in batch}).logits
        return logits.cpu().numpy(), self._inputs.pop().cpu()

    def outputs(self, arrays: Arrays, output: str | None) -> Outputs:
        """Collect the results. One `output` of a multi-label model is the second of two classes."""
        logits = arrays["logits"]
        weights = self.last_layer.weight.detach().cpu().numpy()
        if output is not None:
            # The sigmoid of a logit z is the softmax of (0, z), so the first class gets zeros.
            output_index = class_names(self.folder, output).index(output)
            logits = np.pad(logits[:, [output_index]], ((0, 0), (1, 0)))
            weights = np.pad(weights[[output_index]], ((1, 0), (0, 0)))
        return Outputs(logits=logits, hidden=arrays["hidden"], output_weights=weights)


def classify_images(
    folder: Path, images: Images, output: str | None, runtime: Runtime
) -> tuple[Outputs, np.ndarray]:
    """Return the outputs of the image classifier in `folder`, and a mask of unusable images."""
    processor = load_processor(folder)
    classifier = _Classifier(folder, transformers.AutoModelForImageClassification)

    def read_outputs(batch: dict[str, Tensor]) -> Arrays:
        """Return the logits and hidden states of one batch."""
        logits, hidden = classifier.run(batch)
        return {"logits": logits, "hidden": hidden.numpy().copy()}

    arrays, is_unusable = run_on_images(
        classifier.model, processor, read_outputs, images, range(len(images)), runtime
    )
    return classifier.outputs(arrays, output), is_unusable


def classify(
    folder: Path,
    texts: Sequence[str],
    max_tokens: int | None = None,
    output: str | None = None,
    runtime: Runtime = DEFAULT_RUNTIME,
    assumed_limit: int | None = None,
) -> Outputs:
    """Run the classifier in `folder`, and return its logits, hidden states and last layer's matrix.

    The hidden state is the input of the last linear layer. Texts are cut at `max_tokens`. If that
    is None, they are cut at the model's own limit, and those that lose tokens are marked as
    `unreadable`. `runtime` says which device to use and where to save progress. By default it is
    any device, and nowhere. `assumed_limit` is passed to `token_limit`.
    """
    refuse_model_of_images(folder)
    classifier = _Classifier(folder, transformers.AutoModelForSequenceClassification)
    model = classifier.model
    text_config = model.config.get_text_config()
    if getattr(text_config, "pad_token_id", None) is None:
        text_config.pad_token_id = -1  # Causal models ask for one, though nothing is padded here.
    tokenizer = load_tokenizer(folder)
    # This is `max_tokens`, or else the model's own limit.
    max_length = token_limit(model, folder, max_tokens, assumed_limit)
    tokenised = tokenizer(list(texts), truncation=True, max_length=max_length)
    lengths = np.array([len(ids) for ids in tokenised["input_ids"]])

    def forward(rows: np.ndarray) -> Arrays:
        """Return the logits and hidden states of the equally long texts with these indices."""
        batch = {
            name: torch.tensor([values[row] for row in rows]) for name, values in tokenised.items()
        }
        logits, hidden = classifier.run(batch)
        if hidden.ndim == 3:
            # A causal model's last layer reads every token. Its logits are those of the last token
            # that is not the padding token.
            is_real_token = batch["input_ids"] != text_config.pad_token_id
            last_positions = (torch.arange(hidden.shape[1]) * is_real_token).argmax(dim=1)
            hidden = hidden[torch.arange(len(rows)), last_positions]
        return {"logits": logits, "hidden": hidden.numpy().copy()}

    outputs = classifier.outputs(run_in_batches(model, forward, lengths, runtime), output)
    outputs = replace(outputs, unknown_shares=unknown_shares(tokenizer, tokenised["input_ids"]))
    if max_tokens:
        return outputs
    is_too_long = lengths == max_length
    for row in np.flatnonzero(is_too_long).tolist():  # A text at the limit may have fitted exactly.
        is_too_long[row] = len(tokenizer(texts[row])["input_ids"]) > max_length
    return replace(outputs, unreadable=is_too_long)
