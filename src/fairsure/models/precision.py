"""Exact float32 arithmetic, whatever a container, the caller or torch's CPU library does."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def switch_off_tf32() -> None:
    """For a process of our own. Many containers set TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=1."""
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


@contextmanager
def exact_on(device: str) -> Iterator[None]:
    """For a user's process, whose own settings must outlast our call."""
    products = (torch.backends.cuda if device == "cuda" else torch.backends.mkldnn).matmul
    theirs, products.fp32_precision = products.fp32_precision, "ieee"
    try:
        with torch.autocast(device, enabled=False):
            yield
    finally:
        products.fp32_precision = theirs


def settle_mkl() -> None:
    """Call MKL for the first time on one thread. Whatever defines a network does so on import.

    MKL picks its tanh, exp and sqrt at that call. Threads that make it together can be given one
    that is off by 5e-5, which is enough for the gate to take ordinary rows for unfamiliar ones.
    """
    torch.zeros(1, device="cpu").tanh()
