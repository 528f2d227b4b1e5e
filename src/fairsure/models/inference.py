"""Running a network over many rows, in large batches."""

import logging
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairsure.models.attack import boundary_distance
from fairsure.models.head import WIDTH, Head, pooled
from fairsure.models.inputs import Features, Inputs, Shape, Tokens
from fairsure.models.network import Network
from fairsure.models.precision import exact_on

log = logging.getLogger(__name__)
PROGRESS_SECONDS = 20


@torch.no_grad()
@exact_on("cpu")
def in_chunks(
    inputs: Inputs, rows: np.ndarray, fixed: bool, run: Callable[[Tensor, Shape], list[Tensor]]
) -> list[Tensor]:
    """Call `run` on batches of the rows, and return its results in the rows' order, on the CPU."""
    chunks = inputs.chunks(rows)
    sizes, order = [len(chunk) for chunk in chunks], np.concatenate(chunks)
    batches = torch.from_numpy(rows[order]).to(inputs.device).split(sizes)
    places = torch.from_numpy(order).to(inputs.device).split(sizes)
    results: list[Tensor] = []
    shown = time.monotonic()
    for done, (chunk, batch, place) in enumerate(zip(chunks, batches, places, strict=True), 1):
        parts = run(batch, inputs.shape(rows[chunk], fixed))
        results = results or [part.new_empty(len(rows), *part.shape[1:]) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result.index_copy_(0, place, part)
        if time.monotonic() - shown > PROGRESS_SECONDS:
            log.info("%d of %d batches", done, len(chunks))
            shown = time.monotonic()
    return [result.cpu() for result in results]


def embed(encoder: nn.Module, tokens: Tokens) -> np.ndarray:
    """A frozen encoder's features, in float32."""
    encoder.to(tokens.device).eval()
    every = np.arange(len(tokens))
    return in_chunks(tokens, every, False, lambda *batch: [encoder(tokens.pack(*batch))])[0].numpy()


def logits_of(network: Network, inputs: Inputs, rows: np.ndarray) -> Tensor:
    network.eval()

    def run(batch: Tensor, shape: Shape) -> list[Tensor]:
        return [network.head(network.features(inputs, batch, shape))[1]]

    return in_chunks(inputs, rows, network.flash, run)[0]


def outputs_of(
    network: Network, inputs: Inputs, rows: np.ndarray, attack: bool
) -> dict[str, np.ndarray]:
    """The deterministic outputs, under their names in the cache."""
    network.eval()

    def run(batch: Tensor, shape: Shape) -> list[Tensor]:
        first = network.head.first(network.features(inputs, batch, shape))
        return [*network.head.rest(first, 0.0), *([first] if attack else [])]

    hidden, logits, *first = in_chunks(inputs, rows, network.flash, run)
    outputs = {"logits": logits.numpy(), "hidden": hidden.numpy()}
    if (log_weights := network.head.log_weights) is not None:
        weight, bias = (p.detach().cpu() for p in network.head.output.parameters())
        plain = pooled(F.linear(hidden, weight, bias), torch.zeros(log_weights.shape))
        outputs["plain_logits"] = plain.numpy()
    if attack:
        outputs["head_distance"] = boundary_distance(network.head, first[0]).numpy()
    return outputs


def sampled_logits(
    network: Network, inputs: Inputs, rows: np.ndarray, passes: int, dropout: float
) -> np.ndarray:
    """Rows × passes × classes with dropout on. The encoder must have been built with that rate."""

    def run(batch: Tensor, shape: Shape) -> list[Tensor]:
        samples: list[Tensor] = []
        for _ in range(passes):
            if network.encoder is not None or not samples:
                first = network.head.first(network.features(inputs, batch, shape))
            samples.append(network.head.rest(first, dropout)[1])
        return [torch.stack(samples, dim=1)]

    network.train()
    try:
        return in_chunks(inputs, rows, network.flash, run)[0].numpy()
    finally:
        network.eval()


def sampled_heads(
    heads: list[tuple[Head, np.ndarray]],
    inputs: Inputs,
    rows: np.ndarray,
    passes: int,
    dropout: float,
) -> list[np.ndarray]:
    """What `sampled_logits` gives each head from the same seed, on those of the rows that it marks.

    On a CPU, drawing the masks costs as much as using them, so the heads share them.
    """
    assert isinstance(inputs, Features)
    marks = [torch.tensor(own, device=inputs.device) for _, own in heads]

    def run(batch: Tensor, shape: Shape) -> list[Tensor]:
        places = [own[batch].nonzero()[:, 0] for own in marks]
        firsts = [
            head.first(inputs.take(batch[at])) for (head, _), at in zip(heads, places, strict=True)
        ]
        ones = firsts[0].new_ones(len(batch), WIDTH)
        samples = [ones.new_zeros(len(batch), passes, head.n_classes) for head, _ in heads]
        for number in range(passes):
            masks = [F.dropout(ones, dropout) for _ in range(2)]
            for (head, _), first, at, found in zip(heads, firsts, places, samples, strict=True):
                found[at, number] = head.masked(
                    first, masks if len(at) == len(batch) else [m[at] for m in masks]
                )
        return samples

    found = in_chunks(inputs, rows, False, run) if heads else []
    return [part.numpy()[own[rows]] for part, (_, own) in zip(found, heads, strict=True)]
