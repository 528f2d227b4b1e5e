"""A process's first tanh must be as exact as its later ones."""

import runpy
import subprocess
import sys

import pytest
import torch

# Each fork makes its own first call. Left alone, about one in forty goes wrong on a Xeon.
FORKS = """
import os, numpy, torch, fairsure.models.head
rows = torch.from_numpy(numpy.random.default_rng(0).random((512, 300), "f"))
wrong = 0
for _ in range(400):
    if not (child := os.fork()):
        torch.set_num_threads(2)
        first = rows @ rows[:300] / 300
        os._exit(not torch.equal(first.tanh(), first.tanh()))
    wrong += os.waitpid(child, 0)[1] != 0
print(wrong)
"""


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("module", ["head", "bert"])
def test_the_first_call_is_made_on_import_and_is_too_small_for_threads(module, monkeypatch):
    sizes = []
    monkeypatch.setattr(torch.Tensor, "tanh", lambda values: sizes.append(values.numel()))
    runpy.run_module(f"fairsure.models.{module}")
    assert sizes == [1]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere fork is unsafe")
def test_the_first_tanh_on_two_threads_equals_the_second():
    assert subprocess.check_output([sys.executable, "-c", FORKS], text=True).strip() == "0"
