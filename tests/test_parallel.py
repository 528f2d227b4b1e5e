"""An audit's work on several cores."""

import os
import signal
import subprocess
import sys
import textwrap

import pandas as pd
import pytest
from support import command, predictions
from threadpoolctl import threadpool_info, threadpool_limits

from fairsure.auditing.run import read_audit
from fairsure.auditing.settings import AuditSettings
from fairsure.common.errors import FairsureError
from fairsure.common.parallel import parallel_map

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is one worker")


def test_other_processes_do_the_work_and_the_results_keep_their_order():
    found = parallel_map(2, lambda item: (item**2, os.getpid()), range(7), "Squares")
    squares, processes = zip(*found, strict=True)
    assert squares == (0, 1, 4, 9, 16, 25, 36) and os.getpid() not in processes


def test_a_workers_error_keeps_its_words():
    def refuse(item):
        raise FairsureError(f"Model {item} is wrong.")

    with pytest.raises(FairsureError, match="Model 0 is wrong"):
        parallel_map(2, refuse, range(4), "Models")


def test_a_killed_worker_is_reported_with_the_remedy():
    with pytest.raises(FairsureError, match="--cores 1"):
        parallel_map(2, lambda item: os.kill(os.getpid(), signal.SIGKILL), range(4), "Models")


def in_own_process(body):
    """A signal that went astray would end the whole test run."""
    opening = """
        import multiprocessing, os, signal, threading, time
        from fairsure.common.parallel import parallel_map
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    """
    script = textwrap.dedent(opening) + textwrap.dedent(body)
    return subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120)


@pytest.mark.parametrize("moment", ["time.sleep(1)", "pass"], ids=["at work", "while forking"])
def test_an_interrupt_stops_every_worker(moment):
    printed = in_own_process(f"""
        def interrupt(item):
            if item == 0:
                {moment}
                os.kill(os.getppid(), signal.SIGINT)
            time.sleep(20)
            print("finished", flush=True)

        threading.Thread(target=time.sleep, args=[60], daemon=True).start()
        try:
            parallel_map(8, interrupt, range(8), "Models")
        except KeyboardInterrupt:
            print("stopped", open(f"/proc/self/task/{{os.getpid()}}/children").read().split())
    """)
    assert printed == "stopped []\n"


def test_ctrl_c_is_left_to_the_parent():
    body = "print(parallel_map(2, lambda item: os.kill(os.getpid(), signal.SIGINT), range(2), ''))"
    assert in_own_process(body) == "[None, None]\n"


@pytest.mark.parametrize("workers", [1, 2])
def test_each_worker_computes_on_one_thread(workers):
    """The count of threads changes how a matrix product rounds."""

    def threads(item=None):
        return max(pool["num_threads"] for pool in threadpool_info())

    with threadpool_limits(2):
        assert parallel_map(workers, threads, range(2), "Models") == [1, 1] and threads() == 2


@pytest.fixture
def rows():
    """Two models with two seeds each, so that ensembles are measured too."""
    return pd.concat(
        predictions(300, seed=10 * place + seed).assign(model=model, seed=seed)
        for place, model in enumerate(["standard", "other"])
        for seed in (1, 2)
    )


def test_two_workers_measure_what_one_does(rows, tmp_path):
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    audit = AuditSettings([file], stand_in=True, bootstrap=20)
    one, two = (read_audit(audit).results(workers) for workers in (1, 2))
    assert one.notes == two.notes and one.frames.keys() == two.frames.keys()
    assert "ensemble" in set(one["metrics"]["score"])
    for name, frame in one.frames.items():
        pd.testing.assert_frame_equal(frame, two[name])


@pytest.mark.slow
def test_an_audit_writes_the_same_on_one_core_and_on_two(rows, tmp_path):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    for cores in (1, 2):
        command("audit", "rows.csv", "--out", cores, "--cores", cores, cwd=tmp_path)
    one, two = (
        {path.name: path.read_bytes() for path in (tmp_path / out).rglob("*.csv")} for out in "12"
    )
    assert "metrics.csv" in one and len(one) > 5 and one == two
