"""Weights on disk, as versioned safetensors."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from fairsure.storage import FORMAT_VERSION, atomic, check_version, reading


def write_weights(path: Path, arrays: dict[str, np.ndarray]) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with atomic(path) as scratch:
        try:
            save_file(contiguous, scratch, {"format_version": str(FORMAT_VERSION)})
        except SafetensorError as fault:
            raise OSError(f"cannot write {path}: {fault}") from fault


def read_weights(path: Path) -> dict[str, np.ndarray]:
    with reading(path, SafetensorError), safe_open(path, "numpy") as file:
        check_version(path, file.metadata())
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
