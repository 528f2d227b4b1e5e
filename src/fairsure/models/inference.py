"""This module runs a network over many rows without gradients, in large batches.

A `Network` is a `Head`, a small multilayer perceptron, on top of a text `encoder` or of *fixed
features*: stored vectors that training does not change. `network.features` gives the head's input
for a batch in either case. The head's linear layers run from `first` to `output`, and its hidden
layers have `HIDDEN_UNITS` units. `run_after_first` runs it from the first layer's output, and
returns its last hidden state and its logits.

The network's `Inputs` are a whole data set on the device, as `Features` or as `Tokens`, and `rows`
are indices into them. A batch's `Shape` has its numbers of rows and tokens. `inputs.chunks` cuts
rows into batches, `inputs.shape` gives a batch's `Shape`, and `take` looks up rows of `Features`.
`network.flash` says whether the encoder uses FlashAttention, for which each batch is filled up with
dummy tokens to one of a few fixed shapes.
"""

import logging
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairsure.models.attack import boundary_distance
from fairsure.models.head import HIDDEN_UNITS, Head, class_logits
from fairsure.models.inputs import Features, Inputs, Shape, Tokens
from fairsure.models.network import Network
from fairsure.models.precision import full_float32

log = logging.getLogger(__name__)
PROGRESS_SECONDS = 20  # the time between progress messages
# This takes a batch's row indices and shape, and returns tensors whose first axis is those rows.
BatchFunction = Callable[[Tensor, Shape], list[Tensor]]


@torch.no_grad()
@full_float32("cpu")  # This keeps the CPU in float32, even if the caller has switched on autocast.
def _map_batches(
    run_batch: BatchFunction, inputs: Inputs, rows: np.ndarray, fixed_shapes: bool
) -> list[Tensor]:
    """Call `run_batch` on batches of the rows, and join each of its results in the rows' order.

    The results are returned on the CPU. `fixed_shapes` fills batches up for FlashAttention.
    """
    chunks = inputs.chunks(rows)  # Each has the positions within `rows` of one batch.
    sizes = [len(chunk) for chunk in chunks]
    order = np.concatenate(chunks)
    rows_by_batch = torch.from_numpy(rows[order]).to(inputs.device).split(sizes)
    positions_by_batch = torch.from_numpy(order).to(inputs.device).split(sizes)
    results: list[Tensor] = []
    last_message = time.monotonic()
    for index, chunk in enumerate(chunks):
        batch_results = run_batch(rows_by_batch[index], inputs.shape(rows[chunk], fixed_shapes))
        if not results:
            results = [tensor.new_empty(len(rows), *tensor.shape[1:]) for tensor in batch_results]
        for result, batch_result in zip(results, batch_results, strict=True):
            result.index_copy_(0, positions_by_batch[index], batch_result)
        if time.monotonic() - last_message > PROGRESS_SECONDS:
            log.info("%d of %d batches", index + 1, len(chunks))
            last_message = time.monotonic()
    return [result.cpu() for result in results]


def embed(encoder: nn.Module, tokens: Tokens) -> np.ndarray:
    """Embed all the texts with an encoder, in evaluation mode, as texts × features in float32."""
    encoder.to(tokens.device).eval()

    def run_batch(batch_rows: Tensor, shape: Shape) -> list[Tensor]:
        """Pack these texts' tokens end to end, and return their features."""
        return [encoder(tokens.pack(batch_rows, shape))]

    return _map_batches(run_batch, tokens, np.arange(len(tokens)), fixed_shapes=False)[0].numpy()


def predict_logits(network: Network, inputs: Inputs, rows: np.ndarray) -> Tensor:
    """Return the network's logits, as rows × classes, with dropout off."""
    network.eval()

    def run_batch(batch_rows: Tensor, shape: Shape) -> list[Tensor]:
        """Return the logits of one batch."""
        return [network.head(network.features(inputs, batch_rows, shape)).logits]

    return _map_batches(run_batch, inputs, rows, fixed_shapes=network.flash)[0]


def predict_outputs(
    network: Network, inputs: Inputs, rows: np.ndarray, attack: bool
) -> dict[str, np.ndarray]:
    """Return the network's outputs with dropout off, under the names that they are stored by.

    - "logits" is rows × classes, and "hidden" is the last layer's input, as rows × units.
    - "plain_logits" is there if the head has an output for each pair of a class and a group of
      people. `class_logits` then takes each class's log-sum-exp over its pairs, after adding a
      number to each. For "logits" those are `head.log_weights`, which can favour the pairs with few
      training rows. For "plain_logits" they are all 0.
    - "head_distance" is there with `attack`. It is each row's distance to the decision boundary,
      measured in the head's input features, as the DeepFool adversarial attack finds it.
    """
    network.eval()
    head = network.head

    def run_batch(batch_rows: Tensor, shape: Shape) -> list[Tensor]:
        """Return the hidden states and logits, and for an attack the first layer's output too."""
        first_output = head.first(network.features(inputs, batch_rows, shape))
        hidden, logits = head.run_after_first(first_output, dropout=0.0)
        return [hidden, logits, first_output] if attack else [hidden, logits]

    results = _map_batches(run_batch, inputs, rows, fixed_shapes=network.flash)
    hidden, logits = results[:2]
    outputs = {"logits": logits.numpy(), "hidden": hidden.numpy()}
    if head.log_weights is not None:
        weight, bias = head.output.weight.detach().cpu(), head.output.bias.detach().cpu()
        equal_log_weights = torch.zeros(head.log_weights.shape)
        plain_logits = class_logits(F.linear(hidden, weight, bias), equal_log_weights)
        outputs["plain_logits"] = plain_logits.numpy()
    if attack:
        outputs["head_distance"] = boundary_distance(head, first_output=results[2]).numpy()
    return outputs


def mc_dropout_logits(
    network: Network, inputs: Inputs, rows: np.ndarray, passes: int, dropout: float
) -> np.ndarray:
    """Return the logits of Monte Carlo dropout, as rows × passes × classes.

    `dropout` is the head's rate. An encoder must already have been built with that rate.
    """

    def run_batch(batch_rows: Tensor, shape: Shape) -> list[Tensor]:
        """Return one batch's logits in every pass."""
        logits_by_pass: list[Tensor] = []
        for pass_index in range(passes):
            # Without an encoder, no dropout comes before the first layer, so it is run only once.
            if network.encoder is not None or pass_index == 0:
                first_output = network.head.first(network.features(inputs, batch_rows, shape))
            logits_by_pass.append(network.head.run_after_first(first_output, dropout).logits)
        return [torch.stack(logits_by_pass, dim=1)]

    network.train()
    try:
        return _map_batches(run_batch, inputs, rows, fixed_shapes=network.flash)[0].numpy()
    finally:
        network.eval()


def mc_dropout_logits_by_head(
    heads_with_rows: list[tuple[Head, np.ndarray]],
    inputs: Inputs,
    rows: np.ndarray,
    passes: int,
    dropout: float,
) -> list[np.ndarray]:
    """Return the logits of Monte Carlo dropout for several heads on the same fixed features.

    Each head comes with a boolean array over the whole data set, which marks the rows on which its
    logits are needed. Its result is the marked ones among `rows` × passes × classes, and equals
    what `mc_dropout_logits` gives for them from the same seed. The heads share their dropout masks,
    since on a CPU drawing the masks costs as much as using them. `logits_with_masks` is
    `run_after_first` with given dropout masks.
    """
    assert isinstance(inputs, Features)
    if not heads_with_rows:
        return []
    heads = [head for head, _ in heads_with_rows]
    is_needed_by_head = [is_needed for _, is_needed in heads_with_rows]
    is_needed_on_device = [
        torch.tensor(is_needed, device=inputs.device) for is_needed in is_needed_by_head
    ]

    def run_batch(batch_rows: Tensor, shape: Shape) -> list[Tensor]:
        """Return each head's logits in every pass, with zeros where they are not needed."""
        n_rows = len(batch_rows)
        positions_by_head = [
            is_needed[batch_rows].nonzero()[:, 0] for is_needed in is_needed_on_device
        ]
        first_outputs = [
            head.first(inputs.take(batch_rows[positions]))
            for head, positions in zip(heads, positions_by_head, strict=True)
        ]
        ones = first_outputs[0].new_ones(n_rows, HIDDEN_UNITS)
        logits_by_head = [ones.new_zeros(n_rows, passes, head.n_classes) for head in heads]
        for pass_index in range(passes):
            masks = [F.dropout(ones, dropout) for _ in range(2)]  # one for each hidden layer
            for head, first_output, positions, logits in zip(
                heads, first_outputs, positions_by_head, logits_by_head, strict=True
            ):
                needs_all_rows = len(positions) == n_rows
                head_masks = masks if needs_all_rows else [mask[positions] for mask in masks]
                logits[positions, pass_index] = head.logits_with_masks(first_output, head_masks)
        return logits_by_head

    logits_by_head = _map_batches(run_batch, inputs, rows, fixed_shapes=False)
    return [
        logits.numpy()[is_needed[rows]]
        for logits, is_needed in zip(logits_by_head, is_needed_by_head, strict=True)
    ]
