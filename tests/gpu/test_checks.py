"""What follows from each way that the card's check can end, with stand-ins for the check."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from support import run_here, small_study

from fairsure.cli.doctor import doctor
from fairsure.common.errors import FairsureError
from fairsure.gpu import agreement, cards, checks
from fairsure.models.network import Network
from fairsure.study.config.load import load_study
from fairsure.study.plan.study import plan_study
from fairsure.study.stages import networks, runner, train
from fairsure.study.workflow import device

ENDINGS = {
    "passes": ("print('Passed.')", None),
    "fails": ("sys.exit('Failed: gradient: 0.4, above 0.05')", "gradient: 0.4, above 0.05"),
    "crashes": ("print('Passed.', flush=True); os._exit(139)", "crashed with status 139"),
    "says nothing": ("pass", "crashed with status 0"),
    "hangs": ("time.sleep(600)", "had not ended"),
}


@pytest.fixture
def check_that(tmp_path, monkeypatch):
    """Makes the fast check end so, and returns the file in which each check notes its name."""

    def arrange(ending):
        calls = tmp_path / "calls"
        code = (
            "import os, sys, time\n"
            f"print(sys.argv[1], file=open({str(calls)!r}, 'a'), flush=True)\n"
            f"if sys.argv[1] == 'plain': print('Passed.')\nelse: {ENDINGS[ending][0]}"
        )
        monkeypatch.setattr(checks, "COMMAND", [sys.executable, "-S", "-c", code])
        monkeypatch.setattr(checks, "TIMEOUT_SECONDS", 1.5 if ending == "hangs" else 60)
        monkeypatch.setattr(cards, "listed_cards", lambda: ["Stand-in, 580.1, 1 MiB"])
        return calls

    return arrange


@pytest.fixture
def run_on_card(tmp_path, monkeypatch):
    """Jobs that take themselves to have a card, and whose tensors stay on the CPU."""
    place = Network.place

    def on_cpu(task, fast):
        return torch.device("cpu"), networks.hardware_of(task, fast)[1]

    def placed(network, device, fast):
        place(network, device, False).replayable = fast
        return network

    monkeypatch.setattr("support.run_job", partial(runner.run_job, gpu=True))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Stand-in")
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    monkeypatch.setattr("fairsure.training.step.Stepper._replay", lambda s, *batch: s._step(*batch))
    monkeypatch.setattr(train, "hardware_of", on_cpu)
    monkeypatch.setattr("fairsure.study.stages.predict.hardware_of", on_cpu)
    monkeypatch.setattr(Network, "place", placed)

    def run(**changes):
        _, out = run_here(small_study(tmp_path, scores=["sr"], recommend=False, **changes))
        return json.loads((out / "provenance.json").read_text())

    return run


def paths_taken(provenance):
    return [job["fast_path"] for job in provenance["jobs"].values() if job["stage"] == "train"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_fast_path_is_taken_only_after_a_pass(ending, check_that, run_on_card, caplog):
    calls, fault = check_that(ending), ENDINGS[ending][1]
    provenance = run_on_card()
    assert paths_taken(provenance) == [not fault] * 2
    warnings = [note["text"] for note in provenance["warnings"] if note["kind"] == "plain_path"]
    assert [fault in text for text in warnings] == [True] * bool(fault)
    assert caplog.text.count("Warning: The fast path failed") == bool(fault)
    # A time-out says nothing about the card, so each later job checks again.
    assert calls.read_text().split()[:2] == ["plain", "fast"]
    assert (calls.read_text().count("fast") > 1) == (ending == "hangs")


def test_a_time_out_serves_only_the_jobs_that_waited_for_it(check_that, tmp_path):
    calls = check_that("hangs")
    with ThreadPoolExecutor() as jobs:
        verdicts = list(jobs.map(checks.cached_check, ["fast"] * 3, [False] * 3, [tmp_path] * 3))
    assert all(verdict.fault for verdict in verdicts) and calls.read_text().split() == ["fast"]
    check_that("passes")
    assert checks.cached_check("fast", False, tmp_path).fault is None


def test_fast_true_stops_at_a_failed_check_and_fast_false_makes_none(check_that, run_on_card):
    calls = check_that("fails")
    assert paths_taken(run_on_card(fast=False)) == [False, False]
    assert calls.read_text().split() == ["plain"]
    with pytest.raises(FairsureError, match="gradient: 0.4.*fast: auto"):
        run_on_card(fast=True)


def test_each_kind_of_card_is_checked_once(check_that, tmp_path, monkeypatch):
    calls = check_that("passes")
    for listed in (["A, 580"], ["A, 580", "A, 580"], ["A, 590"], ["B, 580"]):
        monkeypatch.setattr(cards, "listed_cards", lambda listed=listed: listed)
        with ThreadPoolExecutor() as jobs:
            verdicts = jobs.map(checks.cached_check, ["fast"] * 3, [False] * 3, [tmp_path] * 3)
            assert [verdict.fault for verdict in verdicts] == [None] * 3
    assert len(calls.read_text().split()) == 3


@pytest.mark.parametrize("ending", ["passes", "fails"])
def test_the_doctor_says_which_path_studies_will_take(ending, check_that, monkeypatch, capsys):
    check_that(ending)
    monkeypatch.setattr("fairsure.cli.doctor.cards_to_check", lambda: ["0"])
    assert doctor() == (ending == "passes")
    said = capsys.readouterr().out
    assert f"torch {torch.__version__}" in said
    assert f"will take the {'fast' if ending == 'passes' else 'plain'} path" in said


def test_a_broken_driver_is_named(tmp_path, monkeypatch, capsys):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho version mismatch; exit 18\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    for module, name in ((cards, "_ask_driver"), (device, "_is_unusable")):
        monkeypatch.setattr(module, name, getattr(module, name).__wrapped__)
    assert not doctor() and "version mismatch" in capsys.readouterr().out
    assert device.needs_cpu(plan_study(load_study(small_study(tmp_path, device="auto"))))
    assert "version mismatch" in capsys.readouterr().err


def test_each_of_unlike_cards_is_checked_before_any_job(tmp_path, monkeypatch):
    code = (
        "import os; print('Failed: old' if os.getenv('CUDA_VISIBLE_DEVICES') == '1' else 'Passed.')"
    )
    monkeypatch.setattr(checks, "COMMAND", [sys.executable, "-S", "-c", code])
    monkeypatch.setattr(cards, "listed_cards", lambda: ["new", "old"])
    monkeypatch.setattr(cards, "visible_cards", lambda: ["0", "1"])
    monkeypatch.setattr(device, "_is_unusable", device._is_unusable.__wrapped__)
    with pytest.raises(FairsureError, match="old.*leave out card 1"):
        device.needs_cpu(plan_study(load_study(small_study(tmp_path, device="cuda"))))


@pytest.mark.parametrize(
    ("found", "capability", "words"),
    [
        (False, None, "driver 580.*CUDA 12.6 build"),
        (True, (7, 0), "no kernels for the Stand-in.*CUDA 12.6 build"),
        (True, (14, 0), "newest CUDA build"),
    ],
)
def test_an_unusable_card_is_named_with_the_install_that_mends_it(
    found, capability, words, monkeypatch
):
    def no_kernel(*sizes, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: found)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Stand-in")
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.raises(AssertionError, match=words):
        agreement.require_usable_card()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("check", ["plain", "fast"])
def test_a_real_card_passes(check):
    assert checks.run_check(check, True).fault is None


@pytest.mark.parametrize(
    "ending",
    [
        "import os; os.kill(os.getpid(), 9)",
        "from fairsure.gpu import agreement as a\n"
        "def full(): raise MemoryError\n"
        "a.require_usable_card = full; a.main('fast', 'features')",
    ],
)
def test_a_kill_or_a_lack_of_memory_is_not_held_against_the_card(ending, tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "COMMAND", [sys.executable, "-c", ending])
    assert "memory" in checks.cached_check("fast", False, tmp_path).fault
    monkeypatch.setattr(checks, "COMMAND", [sys.executable, "-c", "print('Passed.')"])
    assert checks.cached_check("fast", False, tmp_path).fault is None


def test_a_study_with_no_encoder_has_no_bert_built(check_that, run_on_card, monkeypatch):
    asked = []
    check_that("passes")
    monkeypatch.setattr(checks, "run_check", lambda *a: asked.append(a) or checks.CheckResult(""))
    run_on_card()
    assert asked == [("plain", False), ("fast", False)]
    monkeypatch.setattr(agreement.Workload, "bert", lambda *_, **__: pytest.fail("built a BERT"))
    assert list(agreement.plain_checks(torch.device("cpu"), encoder=False))
    monkeypatch.setattr("fairsure.training.step.Stepper._replay", lambda s, *batch: s._step(*batch))
    with pytest.raises(AssertionError, match="no step was captured"):  # it got as far as the graphs
        list(agreement.fast_checks(torch.device("cpu"), encoder=False))


def test_the_doctor_promises_no_fast_fine_tuning_without_bfloat16(monkeypatch, capsys):
    monkeypatch.setattr(agreement, "_replay_checks", lambda *_: [])
    said = "\n".join(agreement.fast_checks(torch.device("cpu")))  # as a T4, it has no such kernel
    monkeypatch.setattr("fairsure.cli.doctor.run_check", lambda *_: checks.CheckResult(said))
    monkeypatch.setattr("fairsure.cli.doctor.cards_to_check", lambda: ["0"])
    assert doctor() and "Fine-tuning here will take the plain path" in capsys.readouterr().out


def test_a_job_switches_off_the_tf32_that_its_container_switches_on():
    code = (
        "import torch, types; from fairsure.study.stages.networks import hardware_of\n"
        "print(torch.backends.cuda.matmul.allow_tf32)\n"
        "hardware_of(types.SimpleNamespace(gpu=False))\n"
        "print(torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32)"
    )
    env = os.environ | {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert printed.split() == ["True", "False", "False"]


def test_the_plain_check_fails_where_products_are_forced_into_tf32(monkeypatch):
    def in_tf32(left, right, exact=torch.Tensor.__matmul__):
        if left.dtype == torch.float32:  # TF32 keeps 10 of float32's 23 bits
            left, right = (
                ((x.view(torch.int32) + 4096) & -8192).view(x.dtype) for x in (left, right)
            )
        return exact(left, right)

    monkeypatch.setattr(torch.Tensor, "__matmul__", in_tf32)
    with pytest.raises(AssertionError, match="a float32 product"):
        list(agreement.plain_checks(torch.device("cpu"), encoder=False))
