"""`fairsure doctor` describes this machine and tests its GPUs, in a form fit for a bug report.

A *study* is one run of the training pipeline, and a *card* is a GPU. The *plain path* is the
float32 code that the CPU runs too. The *fast path* is optimised code for GPUs, which fine-tunes in
bfloat16.

A `Check` is the name of a test of one path, "plain" or "fast". `listed_cards()` describes each GPU
that nvidia-smi lists, and `cards_to_check()` gives the ids of the visible ones to test.
`driver_error()` says why nvidia-smi failed, or is empty. *Fixed features* are inputs that training
does not change, such as the embeddings from a frozen text encoder.
"""

import os
import platform
import shutil
import time
from importlib import metadata
from itertools import product
from typing import NamedTuple

from fairsure import __version__
from fairsure.gpu.cards import cards_to_check, driver_error, listed_cards
from fairsure.gpu.checks import NO_BFLOAT16, Check, run_check


class CheckTexts(NamedTuple):
    """What is printed about one check of a GPU."""

    title: str
    if_failed: str


PACKAGES = ("torch", "transformers", "numpy", "pandas", "pyarrow", "scikit-learn", "snakemake")
TEXTS_BY_CHECK: dict[Check, CheckTexts] = {
    "plain": CheckTexts(
        title="The plain path on the card, against the CPU", if_failed="The GPU cannot be used"
    ),
    "fast": CheckTexts(
        title="The fast path, against the plain one", if_failed="Studies will take the plain path"
    ),
}


def doctor() -> bool:
    """Describe the machine and check its GPUs. Return False if the driver or a check failed.

    What is printed names no user, host or folder, so it can be shared.
    """
    _print_machine()
    if error := driver_error():
        print(f"\nStudies here run on the CPU: {error}.")
        return False
    if not cards_to_check():
        cause = "CUDA_VISIBLE_DEVICES hides every card. " if listed_cards() else ""
        print(f"\n{cause}Studies here run on the CPU. On a cluster, run this on a GPU node.")
        return True
    return _check_cards()


def _print_machine() -> None:
    """Print the software's versions, the hardware, and whether Slurm is installed."""
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    print(f"fairsure {__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(", ".join(f"{name} {metadata.version(name)}" for name in PACKAGES))
    print(f"{os.cpu_count()} cores, {memory_gib:.0f} GiB of memory")
    print(f"Slurm: {'found' if shutil.which('sbatch') else 'not found'}")
    print(f"GPUs (name, driver, memory): {'; '.join(listed_cards()) or 'none'}")


def _check_cards() -> bool:
    """Run and print both checks of the GPUs until one fails, and return whether all passed.

    If all the GPUs are of one model, only one of them is checked. A check's `output` is what it
    printed, which includes the sentence `NO_BFLOAT16` if the GPU lacks that type.
    """
    lacks_bfloat16 = False
    for card, check in product(cards_to_check(), TEXTS_BY_CHECK):
        texts = TEXTS_BY_CHECK[check]
        print(f"\nCard {card}. {texts.title}:", flush=True)
        start_time = time.monotonic()
        # This runs the check on that GPU, in a new process. True makes it test a BERT text encoder,
        # besides a network on fixed features.
        result = run_check(check, True, card)
        print(f"{result.output}\n({time.monotonic() - start_time:.0f} s)")
        if result.fault:  # This is the reason for the failure, which is not printed twice.
            cause = "" if result.fault in result.output else f": {result.fault}"
            print(f"\n{texts.if_failed}{cause}.")
            return False
        lacks_bfloat16 |= NO_BFLOAT16 in result.output
    if lacks_bfloat16:
        print("\nFine-tuning here will take the plain path, since a card has no bfloat16.")
        print("Only training on fixed features will take the fast path.")
    else:
        print("\nStudies here will take the fast path.")
    return True
