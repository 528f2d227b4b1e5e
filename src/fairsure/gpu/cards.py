"""This module finds the machine's GPUs without torch, and gives each job a GPU to itself.

A *card* is a GPU. It is *listed* if the driver reports it, and *visible* if this process may use
it. A *job* is one step of the pipeline, and runs in a process of its own.

The *driver* is NVIDIA's, which is asked through its program nvidia-smi.
"""

import os
import platform
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fairsure.common.errors import FairsureError
from fairsure.store.locks import locked

NO_GPU = "The GPU cannot be used: {}. To run on the CPU, set `device: cpu` (--device cpu)."
MAX_WAIT_FOR_CARD_SECONDS = 24 * 3600  # the jobs ahead may train for hours
DRIVER_TIMEOUT_SECONDS = 60


class _DriverAnswer(NamedTuple):
    """What nvidia-smi reported."""

    cards: list[str]
    error: str = ""


@cache
def _ask_driver() -> _DriverAnswer:
    """Ask nvidia-smi for its cards. If it is not installed, there are none, and no error."""
    if not shutil.which("nvidia-smi"):
        return _DriverAnswer(cards=[])
    query = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"]
    try:
        result = subprocess.run(
            query, capture_output=True, text=True, timeout=DRIVER_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        error = f"nvidia-smi gave no answer in {DRIVER_TIMEOUT_SECONDS} s"
        return _DriverAnswer(cards=[], error=error)
    if result.returncode:
        output_on_one_line = " ".join((result.stdout + result.stderr).split())
        return _DriverAnswer(cards=[], error=f"nvidia-smi failed ({output_on_one_line})")
    return _DriverAnswer(cards=result.stdout.strip().splitlines())


def listed_cards() -> list[str]:
    """Return a line for each listed card, with its name, driver version and memory."""
    return _ask_driver().cards


def driver_error() -> str:
    """Return why nvidia-smi failed, or an empty string if it worked or is not installed."""
    return _ask_driver().error


@cache
def visible_cards() -> list[str]:
    """Return the ids in CUDA_VISIBLE_DEVICES, or if it is unset the numbers of all listed cards.

    There are none if no card is listed. An id such as -1, which hides the cards, is left out.
    """
    n_listed = len(listed_cards())
    if not n_listed:
        return []
    all_ids = ",".join(map(str, range(n_listed)))
    ids = [entry.strip() for entry in os.environ.get("CUDA_VISIBLE_DEVICES", all_ids).split(",")]
    return [card_id for card_id in ids if card_id and not card_id.startswith("-")]


def cards_to_check() -> list[str]:
    """Return the ids of the visible cards on which to test that the GPU code is correct.

    That is all of them if the listed cards differ in name, driver version or memory, and otherwise
    only the first.
    """
    if len(set(listed_cards())) > 1:
        return list(visible_cards())
    return visible_cards()[:1]


def describe_card() -> list[str]:
    """Describe this job's card, so that cards with the same description will behave the same.

    If the listed cards differ, we cannot tell which one the job has, because CUDA numbers them in
    another order than the driver does. The host's name and the card's id are then added.
    """
    distinct_cards = sorted(set(listed_cards()))
    if len(distinct_cards) == 1:
        return distinct_cards
    return [*distinct_cards, platform.node(), os.environ.get("CUDA_VISIBLE_DEVICES", "")]


@contextmanager
def reserve_card(locks: Path) -> Iterator[None]:
    """Wait for a card that no other job holds, and hold it during the `with` block.

    The other cards are hidden from CUDA for the rest of the process. `locks` is a folder that the
    pipeline's jobs share, with a lock file for each card.
    """
    if not visible_cards():
        raise FairsureError(NO_GPU.format("this machine shows none"))
    # The id of a partition of a card (NVIDIA's MIG) may have slashes, which a file's name may not.
    card_by_lock = {locks / f"gpu-{card.replace('/', '-')}": card for card in visible_cards()}
    timeout_message = "No GPU came free for a day. Is a job of an earlier run still holding one?"
    # `locked` takes whichever of the lock files comes free first, and yields its path. It raises an
    # error with the message if the wait is too long.
    with locked(list(card_by_lock), MAX_WAIT_FOR_CARD_SECONDS, timeout_message) as held_lock:
        os.environ["CUDA_VISIBLE_DEVICES"] = card_by_lock[held_lock]
        yield
