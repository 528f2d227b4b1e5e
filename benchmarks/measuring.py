"""Time and peak memory."""

import ctypes
import gc
import os
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path


def seconds(work: Callable[[], object], wait: Callable[[], object] = lambda: None) -> float:
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def resident_mb(field: str = "VmRSS") -> float:
    """This process's memory now, or its peak for "VmHWM". Linux only."""
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def reset_peak() -> float:
    """Give freed memory back and restart the peak from what is left, which is returned."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return resident_mb()


def command(words: list, env: dict[str, str] | None = None) -> tuple[float, float]:
    """A command's seconds, and the peak megabytes of its largest process."""
    reset_peak()  # a child starts with its parent's
    started = time.perf_counter()
    process = subprocess.Popen(words, env=env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{words} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024
