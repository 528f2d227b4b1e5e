"""Gates of formats 3 and 4 whose fit was ruined by a hidden unit that held only rounding noise."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from fairsure.store.files import Json

FAULT = (
    "its gate was fitted with a fault that can let unfamiliar rows through. Run its study or audit "
    "again, which retrains nothing, and renew any copy of it, also one that `certify` wrote"
)
ROUNDING = 1e-10  # class means that differ by less belong to such a unit


def has_faulty_gate(manifest: Json, folder: Path) -> bool:
    """Whether the gate in a model's or an audit's folder has the fault, by its stored arrays."""
    noise = manifest["decision"].get("gate_noise")
    if manifest["format_version"] > 4 or not noise:
        return False
    path = folder / ("policy.safetensors" if "checksum" in manifest else "gate.safetensors")
    try:
        gate = {name.removeprefix("gate."): array for name, array in load_file(path).items()}
        differences = np.ptp(gate["means"], axis=0)
    except (OSError, KeyError, SafetensorError):  # the loader reports a damaged file
        return False
    # A sound Gaussian is at least as wide as the noise that was added to it, in every direction.
    narrowest = 1 / np.linalg.norm(gate["whitenings"], ord=2, axis=(1, 2)).max()
    return bool(((differences > 0) & (differences < ROUNDING)).any() or narrowest < 0.99 * noise)
