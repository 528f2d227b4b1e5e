"""Running the checks of `agreement` in a process of their own, which may crash or hang."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from fairsure import __version__
from fairsure.gpu.cards import card_kind
from fairsure.records import to_json
from fairsure.store.files import digest, read_record, write_json
from fairsure.store.locks import locked

Check = Literal["plain", "fast"]  # the plain path against the CPU, or the fast against the plain
COMMAND = [sys.executable, "-P", "-m", "fairsure.gpu.agreement"]
PASSED, FAILED = "Passed.", "Failed: "  # the last line of a check that came to its end
LONGEST_SECONDS = 300  # importing torch from a cluster's file system can take minutes
NO_BFLOAT16 = "This card has no bfloat16, so an encoder stays on the plain path."
OUT_OF_MEMORY = "the check ran out of memory"
KILLED = (-9, -15)  # by a scheduler or the kernel, most often for its memory


@dataclass(frozen=True)
class CheckResult:
    output: str
    fault: str | None = None
    is_final: bool = True  # False if the fault says nothing about the card


def run_check(check: Check, encoder: bool, card: str | None = None) -> CheckResult:
    """Only with `encoder` does it build a BERT, which takes seconds and gigabytes."""
    words = [*COMMAND, check, "encoder" if encoder else "features"]
    env = os.environ | ({"CUDA_VISIBLE_DEVICES": card} if card else {})
    with tempfile.TemporaryFile("w+", errors="replace") as file:
        process = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=env
        )
        try:
            status = process.wait(LONGEST_SECONDS)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            process.kill()  # not waited for: a process stuck in the driver may never end
        file.seek(0)
        output = file.read().strip()
    lines = output.splitlines()
    if failed := next((line for line in lines if line.startswith(FAILED)), None):
        return CheckResult(
            output, failed.removeprefix(FAILED), is_final=OUT_OF_MEMORY not in failed
        )
    if status in KILLED:
        return CheckResult(
            output, "the check was killed, perhaps for lack of memory", is_final=False
        )
    if status is None:
        return CheckResult(output, f"the check had not ended after {LONGEST_SECONDS} s")
    if status or PASSED not in lines:
        return CheckResult(output, f"the check crashed with status {status}")
    return CheckResult(output)


def cached_check(check: Check, encoder: bool, folder: Path) -> CheckResult:
    """The verdict for this kind of card. The first job to need it runs the check; others wait."""
    kind = [card_kind(), metadata.version("torch"), __version__, encoder]
    path = folder / f"{check}-{digest(kind)}.json"
    busy = f"Another job's check of the card has not ended: see {path.parent}."
    with locked([path.with_suffix(".lock")], 3 * LONGEST_SECONDS, busy):
        if path.exists():
            return read_record(path, CheckResult)
        verdict = run_check(check, encoder)
        # A card that cannot be used at all stops the job, so the next run should try it again.
        if verdict.is_final and (check == "fast" or not verdict.fault):
            write_json(path, to_json(verdict) | {"card": kind})
        return verdict
