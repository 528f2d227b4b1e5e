"""Finding this machine's GPUs without torch, and giving each job a card to itself."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from fairsure.errors import FairsureError

NO_GPU = "This job asked for a GPU, but {}. To run on the CPU, set `device: cpu` (--device cpu)."


@cache
def visible_cards() -> list[str]:
    """The entries of CUDA_VISIBLE_DEVICES, or else every card that the driver lists."""
    if not shutil.which("nvidia-smi"):
        return []
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    count = sum(line.startswith("GPU ") for line in listed.splitlines())
    every = ",".join(map(str, range(count)))
    cards = [card.strip() for card in os.environ.get("CUDA_VISIBLE_DEVICES", every).split(",")]
    return [card for card in cards if count and card and not card.startswith("-")]


@contextmanager
def own_card(locks: Path) -> Iterator[None]:
    """Wait for a card that no other job of the study holds, and hide the rest from CUDA."""
    if not visible_cards():
        raise FairsureError(NO_GPU.format("this machine shows none"))
    while True:
        for card in visible_cards():
            lock = FileLock(locks / f"gpu-{card.replace('/', '-')}")
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            os.environ["CUDA_VISIBLE_DEVICES"] = card
            try:
                yield
            finally:
                lock.release()
            return
        time.sleep(0.5)
