"""This module stores a model's weights, or any named arrays, as safetensors files.

Each file records the version of fairsure's storage format. The module also extracts the last layer
from a network's stored weights. It needs no torch.

`atomic` gives a temporary path, and renames that file into place at the end. `check_version` raises
an error for a file in a newer format than `FORMAT_VERSION`. `reporting_damage` turns a failure to
read into an error that tells the user what to delete.
"""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from fairsure.store.files import FORMAT_VERSION, check_version, reporting_damage
from fairsure.store.scratch import atomic

# A log-weight this far below the largest marks a pair of a class and a group with no training rows.
EMPTY_LOG_WEIGHT_GAP = 100


def write_weights(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Write the arrays to a temporary file, which replaces `path` only once it is complete."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with atomic(path) as temporary_path:
        try:
            save_file(contiguous, temporary_path, {"format_version": str(FORMAT_VERSION)})
        except SafetensorError as fault:
            raise OSError(f"cannot write {path}: {fault}") from fault


def read_weights(path: Path) -> dict[str, np.ndarray]:
    """Read the arrays in a file. A damaged file, or one in a newer format, is an error."""
    with reporting_damage(path, SafetensorError), safe_open(path, "numpy") as file:
        check_version(path, file.metadata())
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def class_weights(weights: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's weights (classes × hidden units) and bias in a network's last layer.

    `weights` is the network's state dict, in which "head.output" is that layer. These are not
    weights for a loss. A network that has "head.log_weights" (classes × groups) has an output for
    each pair of a class and a group of rows, such as one sex. That array has the log of each pair's
    weight in its class's logit. Here a class gets the plain mean over its pairs, leaving out those
    that had no training rows.
    """
    weight, bias = weights["head.output.weight"], weights["head.output.bias"]
    log_weights = weights.get("head.log_weights")
    if log_weights is None:
        return weight, bias
    has_training_rows = log_weights > log_weights.max() - EMPTY_LOG_WEIGHT_GAP
    shares = has_training_rows.astype(np.float32)
    shares /= shares.sum(axis=1, keepdims=True)
    weight = weight.reshape(*log_weights.shape, -1)  # classes × groups × hidden units
    bias = bias.reshape(log_weights.shape)
    return np.einsum("cg,cgu->cu", shares, weight), (shares * bias).sum(axis=1)
