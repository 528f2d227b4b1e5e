"""This module keeps torch's float32 arithmetic at full precision.

Three things can lower it. TF32 is a faster and coarser format for matrix products on NVIDIA GPUs,
which a container may switch on. A Python caller may have switched on autocast or a coarser format.
And MKL, torch's maths library for the CPU, can pick a less accurate function on its first call.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def switch_off_tf32() -> None:
    """Switch off TF32 for the rest of this process, which must be fairsure's and not a user's.

    Many containers switch it on, by setting TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=1.
    """
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


@contextmanager
def full_float32(device: str) -> Iterator[None]:
    """Use full float32 matrix products and no autocast on "cpu" or "cuda", within this block.

    The earlier settings are restored afterwards, so this is safe in a user's process.
    """
    backend = torch.backends.cuda if device == "cuda" else torch.backends.mkldnn
    matmul_settings = backend.matmul
    previous_precision = matmul_settings.fp32_precision
    matmul_settings.fp32_precision = "ieee"
    try:
        with torch.autocast(device, enabled=False):
            yield
    finally:
        matmul_settings.fp32_precision = previous_precision


def initialise_mkl() -> None:
    """Make the first call to MKL on one thread. Each module with a network does so on import.

    MKL picks its implementations of tanh, exp and sqrt at that call. Threads that make it together
    can be given one that is off by 5e-5. That is enough for the out-of-distribution check to take
    ordinary rows for unfamiliar ones.
    """
    torch.zeros(1, device="cpu").tanh()
