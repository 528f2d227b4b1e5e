"""Weights on disk, as versioned safetensors."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from fairsure.store.files import FORMAT_VERSION, check_version, reporting_damage
from fairsure.store.scratch import atomic


def write_weights(path: Path, arrays: dict[str, np.ndarray]) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with atomic(path) as scratch:
        try:
            save_file(contiguous, scratch, {"format_version": str(FORMAT_VERSION)})
        except SafetensorError as fault:
            raise OSError(f"cannot write {path}: {fault}") from fault


def read_weights(path: Path) -> dict[str, np.ndarray]:
    with reporting_damage(path, SafetensorError), safe_open(path, "numpy") as file:
        check_version(path, file.metadata())
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def class_weights(weights: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The last layer's weight and bias by class. With a head on the cells, their means."""
    weight, bias = weights["head.output.weight"], weights["head.output.bias"]
    if (cells := weights.get("head.log_weights")) is None:
        return weight, bias
    shares = np.ones(cells.shape, np.float32) * (cells > cells.max() - 100)  # not the empty cells
    shares /= shares.sum(axis=1, keepdims=True)
    weight, bias = weight.reshape(*cells.shape, -1), bias.reshape(cells.shape)
    return np.einsum("cg,cgu->cu", shares, weight), (shares * bias).sum(axis=1)
