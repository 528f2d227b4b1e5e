"""This module detects the out-of-distribution checks that storage formats 3 and 4 fitted wrongly.

Such a check is called a *gate*. It fits one Gaussian per class to a model's hidden states, widened
as if a little noise were added to them, and sends a row to a person if its density is low. In those
formats, a hidden unit that was constant but for floating-point rounding could ruin the fit.

A *format* is a numbered version of the way that fairsure stores its files. `Json` is a dictionary
of JSON values.
"""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from fairsure.store.files import Json

# This ends the message "The policy ... cannot be used: ".
FAULTY_GATE_MESSAGE = (
    "its out-of-distribution gate was fitted with a fault that can let unfamiliar rows through. "
    "Run its study or audit again, which retrains nothing, and renew any copy of it, also one that "
    "`certify` wrote"
)
# If a hidden unit's class means differ, but by less than this, it holds only rounding noise.
MAX_ROUNDING_DIFFERENCE = 1e-10


def has_faulty_gate(manifest: Json, folder: Path) -> bool:
    """Return whether the gate that is saved in a folder has the fault, judging by its arrays.

    `manifest` is the JSON file that describes the folder's model or decision rule, and its
    "decision" has the rule's settings. There are two signs of the fault. One is a hidden unit whose
    class means differ only by rounding. The other is a Gaussian that is narrower, in some
    direction, than the noise that was added to it.
    """
    # This is the standard deviation of the added noise. It is absent if there is no gate.
    added_noise = manifest["decision"].get("gate_noise")
    if manifest["format_version"] > 4 or not added_noise:
        return False
    # The rule for a model that was trained elsewhere had all its arrays in one file, and so a
    # single "checksum". There the names of the gate's arrays start with "gate.". A model that
    # fairsure trained had a separate file for its gate.
    path = folder / ("policy.safetensors" if "checksum" in manifest else "gate.safetensors")
    try:
        gate = {name.removeprefix("gate."): array for name, array in load_file(path).items()}
        range_of_means = np.ptp(gate["means"], axis=0)  # the means are classes × hidden units
    except (OSError, KeyError, SafetensorError):  # loading the model will report the damaged file
        return False
    has_noise_unit = ((range_of_means > 0) & (range_of_means < MAX_ROUNDING_DIFFERENCE)).any()
    # Each class has a whitening matrix, an inverse square root of its covariance. So its largest
    # singular value is one over the Gaussian's least standard deviation in any direction.
    least_deviation = 1 / np.linalg.norm(gate["whitenings"], ord=2, axis=(1, 2)).max()
    return bool(has_noise_unit or least_deviation < 0.99 * added_noise)
