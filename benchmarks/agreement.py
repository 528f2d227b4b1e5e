"""The GPU's fast path against the plain float32 one. Each check raises if they differ."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from benchmarks.workloads import Workload
from fairsure.debiasing.base import Method, PostHoc
from fairsure.models.inference import outputs_of, sampled_logits
from fairsure.training.step import Stepper

ROWS = 16 * 12 + 5  # the last batch is short
SMALL = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "num_attention_heads": 2,
    "intermediate_size": 256,
}


def _gap(found: Tensor | np.ndarray, exact: Tensor | np.ndarray) -> float:
    found, exact = torch.as_tensor(found).double(), torch.as_tensor(exact).double()
    return float((found - exact).norm() / exact.norm())


def _require(name: str, value: float, limit: float) -> str:
    if not value <= limit:
        raise AssertionError(f"{name}: {value:.2g}, above {limit:g}")
    return f"{name}: {value:.2g} (limit {limit:g})"


def _flat(stepper: Stepper) -> Tensor:
    return torch.cat([p.detach().flatten() for p in stepper.network.parameters()])


def _moved(stepper: Stepper, batches: list[np.ndarray]) -> Tensor:
    """How far three epochs move the weights, with the learning rate halved for the last."""
    before = _flat(stepper)
    for rate in (1e-4, 1e-4, 5e-5):
        stepper.optimiser.learning_rate.fill_(rate)
        list(stepper.run(batches))
    return _flat(stepper) - before


def checks(device: torch.device) -> Iterator[str]:
    work, every = Workload("standard", 16, 9, 78), np.arange(ROWS)
    fast, plain = (work.stepper(ROWS, device, is_fast, dropout=0.0) for is_fast in (True, False))
    if not fast.network.flash:
        yield "This card has no bfloat16, so the encoder stays on the plain path."
    found, exact = (outputs_of(s.network, s.inputs, every, attack=False) for s in (fast, plain))
    for name in ("logits", "hidden"):
        yield _require(f"BERT-base {name}, relative error", _gap(found[name], exact[name]), 0.03)
    coarse = torch.tensor(found["logits"]).bfloat16().float().numpy() == found["logits"]
    yield _require("share of logits that bfloat16 could hold", float(coarse.mean()), 0.01)
    for stepper in (fast, plain):
        list(stepper.run(work.batches(ROWS)[:1]))
    gradients = [torch.cat([m.flatten() for m in s.optimiser.means]) for s in (fast, plain)]
    yield _require("BERT-base gradient, relative error", _gap(*gradients), 0.05)
    del fast, plain

    for method, kind in Method.known().items():
        for tokens in () if issubclass(kind, PostHoc) else (0, 40):
            work = Workload(method, 16, 3, tokens, vocabulary=500)
            replayed, eager = (work.stepper(ROWS, device, dropout=0.0, **SMALL) for _ in range(2))
            eager.replays = False
            gap = _gap(*(_moved(stepper, work.batches(ROWS)) for stepper in (replayed, eager)))
            assert any(replayed.graphs.values()) or not replayed.network.replayable
            name = f"{method} on {'text' if tokens else 'features'}, replayed against step by step"
            yield _require(name, gap, 0.05 if tokens else 1e-3)

    # Attention dropout alone must be enough to make replays, and MC passes, differ.
    stepper = Workload("standard", 16, 3, 40, 500).stepper(ROWS, device, dropout=0.0, **SMALL)
    stepper.network.encoder.config["attention_probs_dropout_prob"] = 0.1
    stepper.optimiser.learning_rate.zero_()
    losses = [(list(stepper.run([every[:16]])), float(stepper.total))[1] for _ in range(6)]
    yield _require("replays with the same dropout", len(losses) - len(set(losses)), 0)
    passes = sampled_logits(stepper.network, stepper.inputs, every, 2, dropout=0.0)
    yield _require(
        "rows whose MC passes are equal", np.all(passes[:, 0] == passes[:, 1], 1).sum(), 0
    )
