"""Equal outputs are true ties, which floating-point noise must not split."""

import numpy as np

BITS = 40


def rounded(values: np.ndarray) -> np.ndarray:
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.round(mantissas * 2**BITS), exponents - BITS)
