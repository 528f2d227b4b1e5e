"""This module keeps torch's float32 arithmetic at full precision.

Three things can lower it. TF32 is a faster and coarser format for matrix products on NVIDIA GPUs,
which a Docker image or other container may switch on. A Python caller may have switched on autocast
or a coarser format. And MKL, torch's maths library for the CPU, can pick a less accurate function
on its first call.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def switch_off_tf32() -> None:
    """Switch off TF32 for the rest of this process.

    Nothing is restored, so this is only for processes that fairsure started, and not for a user's
    program that imports it. Many containers switch TF32 on, by setting
    TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=1.
    """
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


@contextmanager
def full_float32(device: str) -> Iterator[None]:
    """Use full float32 matrix products and no autocast on "cpu" or "cuda", within this block.

    The earlier settings are restored afterwards, so this is safe in a user's program that imports
    fairsure. The precision "ieee" is standard float32, and `mkldnn` is torch's CPU backend.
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
    can be given one that is off by 5e-5. That is enough for fairsure's detector of
    out-of-distribution inputs, which reads a network's hidden states, to flag ordinary ones.
    """
    torch.zeros(1, device="cpu").tanh()
