"""This module runs the checks of a GPU in a separate process, since they may crash or hang.

A *card* is a GPU. The *plain path* is the float32 code that the CPU runs too, and the *fast path*
adds bfloat16 and CUDA graphs. The check "plain" compares the plain path on the card with the CPU,
and the check "fast" compares the fast path with the plain one. `agreement.py` has the comparisons.
A *job* is one step of the pipeline, and several may run at once.
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from fairsure import __version__
from fairsure.gpu.cards import describe_card
from fairsure.records import to_json
from fairsure.store.files import digest, read_record, write_json
from fairsure.store.locks import locked

Check = Literal["plain", "fast"]
COMMAND = [sys.executable, "-P", "-m", "fairsure.gpu.agreement"]
REVISION = 2  # Raise this when a change makes the cached results void.
TIMEOUT_SECONDS = 300  # importing torch from a cluster's file system can take minutes
# A scheduler or the kernel ends a process with SIGKILL or SIGTERM, most often for its memory use.
KILLED_EXIT_STATUSES = (-9, -15)

# The check's process prints these texts. If it runs to its end, it prints one of the first two.
PASSED = "Passed."
FAILED_PREFIX = "Failed: "
OUT_OF_MEMORY = "the check ran out of memory"
NO_BFLOAT16 = "This card has no bfloat16, so an encoder stays on the plain path."


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check of a card."""

    output: str  # all that the check printed
    fault: str | None = None  # why it failed, or None if it passed
    is_final: bool = True  # False if the failure says nothing about the card, as with low memory


def run_check(check: Check, encoder: bool, card: str | None = None) -> CheckResult:
    """Run a check in a new process, on the card with this CUDA id or else on the default one.

    With `encoder` it also checks a BERT text encoder, which takes seconds and gigabytes to build.
    Without, it checks only a network that reads feature vectors ("features").
    """
    command = [*COMMAND, check, "encoder" if encoder else "features"]
    environment = dict(os.environ)
    if card:
        environment["CUDA_VISIBLE_DEVICES"] = card
    with tempfile.TemporaryFile("w+", errors="replace") as file:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment
        )
        try:
            exit_status = process.wait(TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            exit_status = None
        finally:
            process.kill()  # we do not wait for it: a process stuck in the driver may never end
        file.seek(0)
        output = file.read().strip()
    return _interpret_output(output, exit_status)


def _interpret_output(output: str, exit_status: int | None) -> CheckResult:
    """Work out a check's result from what it printed and its exit status, None if it timed out."""
    lines = output.splitlines()
    for line in lines:
        if line.startswith(FAILED_PREFIX):
            fault = line.removeprefix(FAILED_PREFIX)
            return CheckResult(output, fault=fault, is_final=OUT_OF_MEMORY not in line)
    if exit_status in KILLED_EXIT_STATUSES:
        fault = "the check was killed, perhaps for lack of memory"
        return CheckResult(output, fault=fault, is_final=False)
    if exit_status is None:
        # A busy file system can do this too.
        fault = f"the check had not ended after {TIMEOUT_SECONDS} s"
        return CheckResult(output, fault=fault, is_final=False)
    if exit_status != 0 or PASSED not in lines:
        return CheckResult(output, fault=f"the check crashed with status {exit_status}")
    return CheckResult(output)


def cached_check(check: Check, encoder: bool, folder: Path) -> CheckResult:
    """Return `run_check`'s result, cached in `folder` by type of card and software versions.

    `describe_card` gives the card's name, driver version and memory. The first job to need a result
    runs the check, and the others wait for it. A result that is not final serves only the jobs that
    were waiting for it, so that they do not each sit out a time-out in turn. `to_json` turns a
    result into a dict.
    """
    cache_key = [describe_card(), metadata.version("torch"), __version__, REVISION, encoder]
    path = folder / f"{check}-{digest(cache_key)}.json"  # `digest` is a short hash
    timeout_message = f"Another job's check of the card has not ended: see {path.parent}."
    provisional_path = path.with_suffix(".provisional")  # for the latest result that is not final

    def modified_time() -> int | None:
        """Return when a result that is not final was last written, or None if none has been."""
        return provisional_path.stat().st_mtime_ns if provisional_path.exists() else None

    modified_before_waiting = modified_time()
    # `locked` holds a lock file, and raises an error with the message if the wait is too long.
    with locked([path.with_suffix(".lock")], 3 * TIMEOUT_SECONDS, timeout_message):
        if path.exists():
            return read_record(path, CheckResult)  # This reads the JSON file as that dataclass.
        if modified_time() != modified_before_waiting:
            return read_record(provisional_path, CheckResult)
        result = run_check(check, encoder)
        # A failed plain check stops the job, so it is never final, and the next run tries again. A
        # failed fast check can be, since jobs can go on with the plain path.
        is_final = result.is_final and (check == "fast" or not result.fault)
        # "card" only shows someone who opens the file what was checked.
        write_json(path if is_final else provisional_path, to_json(result) | {"card": cache_key})
        return result
