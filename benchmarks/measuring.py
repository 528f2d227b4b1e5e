"""Time and peak memory."""

import ctypes
import gc
import os
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

LOOK_SECONDS = 0.1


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


def command(words: list, env: dict[str, str] | None = None) -> float:
    """A command's seconds."""
    return seconds(lambda: subprocess.run(words, env=env, stdout=subprocess.DEVNULL, check=True))


def command_with_memory(words: list) -> tuple[float, float]:
    """A command's seconds, and the peak megabytes of all its processes together."""
    reset_peak()  # a child starts with its parent's
    started, together = time.perf_counter(), 0.0
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(FileNotFoundError, ProcessLookupError):  # a worker has just ended
            together = max(together, _family_mb(process.pid))
        time.sleep(LOOK_SECONDS)
    _, status, usage = ended
    if status:
        raise SystemExit(f"{words} failed")
    return time.perf_counter() - started, max(together, usage.ru_maxrss / 1024)


def _family_mb(pid: int) -> float:
    """A page that forks share counts once."""
    own = re.findall(r"^Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return sum(map(int, own)) / 1024 + sum(_family_mb(int(child)) for child in children)
