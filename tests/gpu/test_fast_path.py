"""As much of the GPU's fast path as a CPU can show. Its kernel and graph capture need a card."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from fairsure.debiasing import Method, PostHoc
from fairsure.gpu.agreement import SMALL
from fairsure.gpu.workloads import Workload
from fairsure.models.inference import outputs_of

TRAINED = [name for name, kind in Method.known().items() if not issubclass(kind, PostHoc)]


def slow_kernel(query, key, value, query_offsets, offsets, query_longest, longest, dropout, *flags):
    """A stand-in with the real kernel's contract, one text at a time."""
    query_sizes, sizes = query_offsets.diff().tolist(), offsets.diff().tolist()
    assert query.dtype == torch.bfloat16 and query_offsets.dtype == offsets.dtype == torch.int32
    assert min(sizes) > 0 and max(sizes) <= longest and max(query_sizes) <= query_longest
    texts = zip(query.split(query_sizes), key.split(sizes), value.split(sizes), strict=True)
    heads_first = ([part.transpose(0, 1) for part in text] for text in texts)
    mixed = [F.scaled_dot_product_attention(*text, dropout_p=dropout) for text in heads_first]
    return (torch.cat(mixed, dim=1).transpose(0, 1),)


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
            work.stepper(8, torch.device("cpu"), dropout=0.0, initializer_range=0.1, **SMALL)
        )
        stepper.network.encoder.pooling = pooling
        hidden = outputs_of(stepper.network, stepper.inputs, np.arange(8), attack=False)["hidden"]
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
    stepper = work.stepper(12, torch.device("meta"), **SMALL)
    assert list((flashing(stepper) if flash else stepper).run(work.batches(12))) == [1, 2]
    assert [g.shape for g in updates[-1]] == [p.shape for p in stepper.network.parameters()]
    assert all(gradient.is_meta for gradient in updates[-1])
