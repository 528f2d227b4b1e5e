"""This module runs a user's Hugging Face model over many texts or images, in batches.

Each batch has texts of one length. A GPU is used only after it has been checked against the CPU.
Finished rows can be saved as the run goes, so that a run that was killed can be resumed. A *row* is
one text, identified by its index, and `lengths` has each text's number of tokens. An image counts
as a text of a fixed length.

`write_weights` and `read_weights` store any dict of arrays as a safetensors file. `with_progress`
shows progress while it iterates. `setting` writes an option's name and value for a message, as a
command-line flag or as a Python keyword. A `FairsureError` is shown to the user without a
traceback.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fairsure.common.errors import FairsureError, is_out_of_memory
from fairsure.common.options import setting
from fairsure.common.progress import with_progress
from fairsure.models.precision import full_float32
from fairsure.models.weights import read_weights, write_weights

TOKENS_PER_BATCH = {"cpu": 2048, "cuda": 16_384}
SAVE_SECONDS = 10  # the time between saves of the finished rows
GPU_CHECK_ROWS = 3  # the number of texts on which the GPU is compared with the CPU
MAX_GPU_RELATIVE_ERROR = 1e-3
Arrays = dict[str, np.ndarray]  # a model's outputs by name, each with one row for each text
Forward = Callable[[np.ndarray], Arrays]  # runs the model on equally long texts, given by index


@dataclass(frozen=True)
class Runtime:
    """Where a model runs, and where its progress is saved."""

    device: str = "auto"  # "cpu", "cuda", or "auto" for a GPU if there is one that works
    # The folder for finished rows, if any. It must be for these very texts and this model alone.
    progress_folder: Path | None = None


DEFAULT_RUNTIME = Runtime()  # the default: any device that works, and no saved progress


def run_in_batches(model: Any, forward: Forward, lengths: np.ndarray, runtime: Runtime) -> Arrays:
    """Return the outputs of `forward` for all texts, in the texts' order.

    `forward` runs the torch `model` on a batch of texts, given by index. Rows that an earlier run
    saved in the progress folder are read from there, and not run again.
    """
    folder = runtime.progress_folder
    # Each of these has the outputs of some texts, with those texts' indices under "rows".
    finished: list[Arrays] = []
    if folder:
        finished = [read_weights(path) for path in folder.glob("[0-9]*.safetensors")]
    is_pending = np.ones(len(lengths), bool)
    for saved_outputs in finished:
        is_pending[saved_outputs["rows"]] = False
    if is_pending.any():
        device = _move_to_working_device(model, forward, lengths, runtime.device)
        batches = list(_batch_by_length(lengths, is_pending, TOKENS_PER_BATCH[device]))
        with torch.no_grad(), full_float32(device):  # float32, with no autocast or TF32
            finished += _run_and_save(_fitting_in_memory(forward, lengths), batches, folder)
    outputs = concatenate(finished)
    text_order = np.unique(outputs.pop("rows"), return_index=True)[1]
    return {name: values[text_order] for name, values in outputs.items()}


def _fitting_in_memory(forward: Forward, lengths: np.ndarray) -> Forward:
    """Wrap `forward` so that it runs a batch in parts, and halves them whenever memory runs out.

    Later batches start with the smaller parts. It is an error if a single text does not fit.
    """
    max_tokens_per_part = max(TOKENS_PER_BATCH.values())

    def forward_in_parts(rows: np.ndarray) -> Arrays:
        """Run the model on these equally long texts, in parts that fit in memory."""
        nonlocal max_tokens_per_part
        length = int(lengths[rows[0]])
        while True:
            part_size = min(max(1, max_tokens_per_part // length), len(rows))
            parts = np.split(rows, range(part_size, len(rows), part_size))
            try:
                return concatenate([forward(part) for part in parts])
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if part_size == 1:
                    raise FairsureError(
                        f"The model ran out of memory on one text of {length:,} tokens. Give a "
                        f"lower {setting('max_tokens')}, or on a GPU {setting('device', 'cpu')}."
                    ) from error
            max_tokens_per_part = part_size // 2 * length

    return forward_in_parts


def _run_and_save(forward: Forward, batches: list[np.ndarray], folder: Path | None) -> list[Arrays]:
    """Return each batch's outputs, with its texts' indices under "rows".

    If there is a `folder`, the new outputs are saved in it every `SAVE_SECONDS`, and at the end.
    """
    finished: list[Arrays] = []
    saved_count = 0
    last_save = time.monotonic()
    for rows in with_progress(batches, "Running the model"):
        finished.append({"rows": rows, **forward(rows)})
        is_save_due = time.monotonic() - last_save >= SAVE_SECONDS or rows is batches[-1]
        if folder and is_save_due:
            write_weights(folder / f"{rows[0]}.safetensors", concatenate(finished[saved_count:]))
            saved_count = len(finished)
            last_save = time.monotonic()
    return finished


def concatenate(batch_outputs: list[Arrays]) -> Arrays:
    """Join the outputs of several batches along their rows, name by name."""
    return {
        name: np.concatenate([outputs[name] for outputs in batch_outputs])
        for name in batch_outputs[0]
    }


def _batch_by_length(
    lengths: np.ndarray, is_pending: np.ndarray, tokens_per_batch: int
) -> Iterator[np.ndarray]:
    """Yield the indices of the texts that are still to be run, in batches, longest texts first.

    A batch's texts are equally long, so none needs padding. It has at least one text.
    """
    for length in np.unique(lengths[is_pending])[::-1]:
        rows = np.flatnonzero(is_pending & (lengths == length))
        batch_size = max(1, tokens_per_batch // length)
        yield from np.split(rows, range(batch_size, len(rows), batch_size))


def _move_to_working_device(
    model: Any, forward: Forward, lengths: np.ndarray, requested_device: str
) -> str:
    """Move the model to the GPU if that is allowed and works, and return "cuda" or "cpu".

    The GPU works if it gives what the CPU gives on a few texts, from the shortest to the longest.
    If it fails, that is an error when "cuda" was requested, and a warning when "auto" was.
    """
    if requested_device == "cpu" or (requested_device == "auto" and not torch.cuda.is_available()):
        return "cpu"
    length_ranks = np.linspace(0, len(lengths) - 1, GPU_CHECK_ROWS).astype(int)
    check_rows = np.argsort(lengths)[length_ranks]

    def run_check_rows(device: str) -> Arrays:
        """Move the model to the device, and run it there on each of the few texts alone."""
        model.to(device)
        with torch.no_grad(), full_float32(device):  # float32, with no autocast or TF32
            return concatenate([forward(rows) for rows in check_rows[:, None]])

    on_cpu = run_check_rows("cpu")
    try:
        on_gpu = run_check_rows("cuda")
        relative_error = np.max(
            [abs(on_gpu[name] - on_cpu[name]).max() / abs(on_cpu[name]).max() for name in on_cpu]
        )
        if relative_error <= MAX_GPU_RELATIVE_ERROR:
            return "cuda"
        fault = f"its outputs differ from the CPU's by {relative_error:.2g} of their size"
    except (RuntimeError, AssertionError) as error:  # The GPU, driver, kernel or memory is lacking.
        fault = str(error).strip().partition("\n")[0]
    if requested_device == "cuda":
        raise FairsureError(f"The GPU cannot be used: {fault}. Give {setting('device', 'cpu')}.")
    warnings.warn(f"The model runs on the CPU, since the GPU failed: {fault}.", stacklevel=2)
    model.to("cpu")
    return "cpu"
