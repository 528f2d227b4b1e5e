"""A fault of the library that gives torch its tanh, exp and sqrt on a CPU."""

import torch


def settle_mkl() -> None:
    """Make the first such call on one thread. Whatever defines a network calls this on import.

    MKL picks its routines at that call. Threads that make it together can be given one that is
    off by 5e-5, which is enough for the gate to take ordinary rows for unfamiliar ones.
    """
    torch.zeros(1, device="cpu").tanh()
