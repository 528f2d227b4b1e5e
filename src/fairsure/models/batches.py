"""Running a user's Hugging Face model over texts: by length, on a checked card, and resumably."""

import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fairsure.common.errors import FairsureError
from fairsure.common.progress import with_progress
from fairsure.models.precision import exact_on
from fairsure.models.weights import read_weights, write_weights

TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 16_384}
SAVE_SECONDS = 10
CHECKED_ROWS, TOLERANCE = 3, 1e-3
Arrays = dict[str, np.ndarray]  # a row of each for every text
Forward = Callable[[np.ndarray], Arrays]  # takes the places of texts of one length


@dataclass(frozen=True)
class Runtime:
    device: str = "auto"
    store: Path | None = None  # keeps the finished rows of these very texts and this model


USUAL = Runtime()


def run_in_batches(model: Any, forward: Forward, lengths: np.ndarray, runtime: Runtime) -> Arrays:
    parts = (
        [read_weights(p) for p in runtime.store.glob("[0-9]*.safetensors")] if runtime.store else []
    )
    left = np.ones(len(lengths), bool)
    for part in parts:
        left[part["rows"]] = False
    if left.any():
        device = _placed(model, forward, lengths, runtime.device)
        batches, saved = list(_by_length(lengths, left, TOKENS_AT_ONCE[device])), len(parts)
        last_save = time.monotonic()
        with torch.no_grad(), exact_on(device):
            for rows in with_progress(batches, "Running the model"):
                parts.append({"rows": rows, **forward(rows)})
                is_due = time.monotonic() - last_save >= SAVE_SECONDS or rows is batches[-1]
                if runtime.store and is_due:
                    write_weights(runtime.store / f"{rows[0]}.safetensors", _joined(parts[saved:]))
                    saved, last_save = len(parts), time.monotonic()
    whole = _joined(parts)
    order = np.unique(whole.pop("rows"), return_index=True)[1]
    return {name: values[order] for name, values in whole.items()}


def _joined(parts: list[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _by_length(lengths: np.ndarray, wanted: np.ndarray, tokens: int) -> Iterator[np.ndarray]:
    """Texts of one length go together, so that none needs padding."""
    for length in np.unique(lengths[wanted])[::-1]:
        rows, size = np.flatnonzero(wanted & (lengths == length)), max(1, tokens // length)
        yield from np.split(rows, range(size, len(rows), size))


def _placed(model: Any, forward: Forward, lengths: np.ndarray, wanted: str) -> str:
    """The model goes to the card if it gives there what it gives on the CPU."""
    if wanted == "cpu" or (wanted == "auto" and not torch.cuda.is_available()):
        return "cpu"
    spread = np.argsort(lengths)[np.linspace(0, len(lengths) - 1, CHECKED_ROWS).astype(int)]

    def sample(device: str) -> Arrays:
        model.to(device)
        with torch.no_grad(), exact_on(device):
            return _joined([forward(rows) for rows in spread[:, None]])

    exact = sample("cpu")
    try:
        found = sample("cuda")
        gap = np.max([abs(found[n] - exact[n]).max() / abs(exact[n]).max() for n in exact])
        if gap <= TOLERANCE:
            return "cuda"
        fault = f"its outputs differ from the CPU's by {gap:.2g} of their size"
    except (RuntimeError, AssertionError) as error:  # no card, driver, kernel or memory
        fault = str(error).strip().splitlines()[0]
    if wanted == "cuda":
        raise FairsureError(f"The GPU cannot be used: {fault}. Give --device cpu.")
    warnings.warn(f"The model runs on the CPU, since the GPU failed: {fault}.", stacklevel=2)
    model.to("cpu")
    return "cpu"
