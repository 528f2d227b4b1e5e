"""These functions measure wall-clock time, and peak memory on Linux."""

import ctypes
import gc
import os
import re
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MEMORY_POLL_SECONDS = 0.1


class CommandCost(NamedTuple):
    """A command's wall-clock time, and the peak memory of all its processes together."""

    seconds: float
    peak_mb: float


def time_call(
    work: Callable[[], object], synchronize: Callable[[], object] = lambda: None
) -> float:
    """Return the seconds that `work` takes. On a GPU, `synchronize` waits for queued kernels."""
    synchronize()
    start = time.perf_counter()
    work()
    synchronize()
    return time.perf_counter() - start


def peak_memory_mb() -> float:
    """Return this process's peak resident memory since `reset_peak_memory` was last called."""
    return _read_status_mb("VmHWM")


def reset_peak_memory() -> float:
    """Give freed memory back to the system, reset the peak, and return the megabytes in use."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # 5 tells Linux to reset the peak resident size
    return _read_status_mb("VmRSS")


def _read_status_mb(field: str) -> float:
    """Read this process's current ("VmRSS") or peak ("VmHWM") resident memory, in megabytes."""
    status = Path("/proc/self/status").read_text()
    kilobytes = int(re.findall(rf"{field}:\s+(\d+)", status)[0])
    return kilobytes / 1024


def time_command(command: list[str | Path], env: Mapping[str, str] | None = None) -> float:
    """Run a command with its standard output hidden, and return the seconds that it took."""
    return time_call(
        lambda: subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
    )


def measure_command(command: list[str | Path]) -> CommandCost:
    """Run a command with its standard output hidden, and measure its time and peak memory.

    The memory of all its processes is polled. Polling can miss a short peak, so the result is at
    least the peak that Linux recorded for the largest single process.
    """
    reset_peak_memory()  # A child process starts with its parent's peak.
    start = time.perf_counter()
    polled_peak_mb = 0.0
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while True:
        ended_pid, exit_status, usage = os.wait4(process.pid, os.WNOHANG)
        if ended_pid:
            break
        with suppress(FileNotFoundError, ProcessLookupError):  # A worker may have just ended.
            polled_peak_mb = max(polled_peak_mb, _process_tree_mb(process.pid))
        time.sleep(MEMORY_POLL_SECONDS)
    if exit_status:
        raise SystemExit(f"{command} failed")
    return CommandCost(
        seconds=time.perf_counter() - start, peak_mb=max(polled_peak_mb, usage.ru_maxrss / 1024)
    )


def _process_tree_mb(pid: int) -> float:
    """Return the memory of a process and all its descendants, in megabytes.

    It adds up their proportional set sizes (PSS), so a page that forks share is counted once.
    """
    memory_report = Path(f"/proc/{pid}/smaps_rollup").read_text()
    pss_kilobytes = sum(map(int, re.findall(r"^Pss:\s+(\d+)", memory_report, re.M)))
    child_pids = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return pss_kilobytes / 1024 + sum(_process_tree_mb(int(child)) for child in child_pids)
