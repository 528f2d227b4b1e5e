"""As much of the GPU's fast path as a CPU can show. Its kernel and graph capture need a card."""

import numpy as np
import pytest
import torch

from benchmarks.emulation import emulated_fast_path, slow_kernel
from fairsure.debiasing import Method, PostHoc
from fairsure.gpu.agreement import SMALL_BERT, bfloat16_checks
from fairsure.gpu.workloads import Workload
from fairsure.models.inference import predict_outputs

TRAINED = [name for name, kind in Method.known().items() if not issubclass(kind, PostHoc)]


def flashing(stepper):
    stepper.network.flash = stepper.network.encoder.flash = True
    return stepper


@pytest.mark.parametrize("pooling", ["pooler", "mean"])
def test_filler_and_bfloat16_leave_outputs_and_gradients_as_they_were(pooling, monkeypatch):
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", slow_kernel)
    work = Workload("standard", 8, 3, 30, vocabulary=100)
    found = []
    for prepare in (flashing, lambda stepper: stepper):
        stepper = prepare(
            work.stepper(8, torch.device("cpu"), dropout=0.0, initializer_range=0.1, **SMALL_BERT)
        )
        stepper.network.encoder.pooling = pooling
        hidden = predict_outputs(stepper.network, stepper.inputs, np.arange(8), attack=False)[
            "hidden"
        ]
        list(stepper.run(work.batches(8)))
        found.append(
            (torch.tensor(hidden), torch.cat([m.flatten() for m in stepper.optimiser.means]))
        )
    for fast, plain in zip(*found, strict=True):
        assert fast.dtype == torch.float32 and 0 < (fast - plain).norm() / plain.norm() < 0.03


@pytest.mark.parametrize("flash", [False, True])
@pytest.mark.parametrize("method", TRAINED)
def test_a_step_reads_no_value(method, flash, monkeypatch):
    """Tensors on the meta device have none."""
    updates = []
    monkeypatch.setattr(
        "fairsure.models.optimiser.adam_update",
        lambda p, gradients, *a, **k: updates.append(gradients),
    )
    work = Workload(method, 8, 3, 30, vocabulary=100)
    stepper = work.stepper(12, torch.device("meta"), **SMALL_BERT)
    assert list((flashing(stepper) if flash else stepper).run(work.batches(12))) == [1, 2]
    assert [g.shape for g in updates[-1]] == [p.shape for p in stepper.network.parameters()]
    assert all(gradient.is_meta for gradient in updates[-1])


def without_gradient(*places):
    """A kernel whose outputs are right, but which passes no gradient to these arguments."""

    def kernel(*given):
        cut = (x.detach() if place in places else x for place, x in enumerate(given))
        return slow_kernel(*cut)

    return kernel


def only_in_the_last_layer(*given):
    is_last = given[5] == 1
    return (without_gradient(1) if is_last else slow_kernel)(*given)


@pytest.mark.parametrize(
    ("kernel", "named"),
    [
        (slow_kernel, None),
        (without_gradient(0, 1), "query|key"),
        (without_gradient(1), "key weight"),
        (without_gradient(2), "value"),
        (only_in_the_last_layer, "key weight of layer 2"),
    ],
)
def test_the_check_finds_any_one_gradient_missing(kernel, named):
    work = Workload("standard", 16, 9, 30, vocabulary=100)
    checks = bfloat16_checks(torch.device("cpu"), work, 40, **SMALL_BERT)
    with emulated_fast_path(kernel):
        if not named:
            assert len(list(checks)) == 4
            return
        with pytest.raises(AssertionError, match=f"worst gradient on BERT \\(({named})"):
            list(checks)
