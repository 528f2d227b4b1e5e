"""Our code on the card, against a slower way to the same numbers.

`python -m fairsure.gpu.agreement plain`, or `fast`, prints each comparison and then a verdict.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairsure.debiasing.base import Method, PostHoc
from fairsure.gpu.checks import FAILED, PASSED
from fairsure.gpu.workloads import Workload
from fairsure.models.bert import PackedBert
from fairsure.models.inference import outputs_of, sampled_logits
from fairsure.training.step import Stepper

ROWS = 16 * 12 + 5  # the last batch is short
SMALL: dict[str, Any] = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "num_attention_heads": 2,
    "intermediate_size": 256,
}


MEND = (
    "Reinstall torch as its {0} build, with the command that pytorch.org/get-started/locally "
    "gives for {0}"
)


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


def usable_card() -> torch.device:
    """Raises with the install that would mend it, where torch's build does not suit the card."""
    build, legacy = f"torch {torch.__version__}", MEND.format("CUDA 12.6")
    if not torch.version.cuda:
        raise AssertionError(f"{build} is built without CUDA. {MEND.format('CUDA')}")
    build += f", built for CUDA {torch.version.cuda},"
    if not torch.cuda.is_available():
        raise AssertionError(
            f"{build} finds no card. CUDA 13 needs driver 580 or newer, and CUDA 12 driver 525. "
            f"Update the driver, or: {legacy}"
        )
    try:
        torch.ones(2, device="cuda").sum().item()
    except RuntimeError as fault:
        if "no kernel image" not in str(fault):
            raise
        is_old = torch.cuda.get_device_capability() < (7, 5)
        mend = legacy if is_old else MEND.format("newest CUDA")
        raise AssertionError(
            f"{build} has no kernels for the {torch.cuda.get_device_name()}. {mend}"
        ) from fault
    return torch.device("cuda")


def _gradient(stepper: Stepper, batch: np.ndarray) -> Tensor:
    """Up to a factor: Adam's running mean after one step."""
    list(stepper.run([batch]))
    return torch.cat([mean.flatten() for mean in stepper.optimiser.means]).cpu()


def plain_checks(device: torch.device) -> Iterator[str]:
    """The plain path on the card against the CPU."""
    every, devices = np.arange(ROWS), (device, torch.device("cpu"))
    for kind, tokens in (("features", 0), ("text", 40)):
        work = Workload("standard", 16, 3, tokens, vocabulary=500)
        both = [work.stepper(ROWS, on, fast=False, dropout=0.0, **SMALL) for on in devices]
        found, exact = (outputs_of(s.network, s.inputs, every, attack=True) for s in both)
        for name in exact:
            yield _require(
                f"{name} on {kind}, relative error", _gap(found[name], exact[name]), 0.01
            )
        gradients = (_gradient(stepper, every[:16]) for stepper in both)
        yield _require(f"gradient on {kind}, relative error", _gap(*gradients), 0.01)
        if not tokens:  # Adam magnifies the rounding in attention's near-zero gradients
            moves = (_moved(stepper, work.batches(ROWS)).cpu() for stepper in both)
            yield _require("weights moved by training, relative error", _gap(*moves), 0.05)


def fast_checks(device: torch.device) -> Iterator[str]:
    """The fast path against the plain one."""
    work, every = Workload("standard", 16, 9, 78), np.arange(ROWS)
    fast, plain = (work.stepper(ROWS, device, is_fast, dropout=0.0) for is_fast in (True, False))
    if not fast.network.flash:
        yield "This card has no bfloat16, so the encoder stays on the plain path."
    found, exact = (outputs_of(s.network, s.inputs, every, attack=False) for s in (fast, plain))
    for name in ("logits", "hidden"):
        yield _require(f"BERT-base {name}, relative error", _gap(found[name], exact[name]), 0.03)
    coarse = torch.tensor(found["logits"]).bfloat16().float().numpy() == found["logits"]
    yield _require("share of logits that bfloat16 could hold", float(coarse.mean()), 0.01)
    gradients = [_gradient(stepper, every[:16]) for stepper in (fast, plain)]
    yield _require("BERT-base gradient, relative error", _gap(*gradients), 0.05)
    del fast, plain

    for method, kind in Method.known().items():
        for tokens in () if issubclass(kind, PostHoc) else (0, 40):
            work = Workload(method, 16, 3, tokens, vocabulary=500)
            replayed, eager = (work.stepper(ROWS, device, dropout=0.0, **SMALL) for _ in range(2))
            eager.replays = False
            gap = _gap(*(_moved(stepper, work.batches(ROWS)) for stepper in (replayed, eager)))
            if replayed.replays and not any(replayed.graphs.values()):
                raise AssertionError(f"{method}: no step was captured")
            name = f"{method} on {'text' if tokens else 'features'}, replayed against step by step"
            yield _require(name, gap, 0.05 if tokens else 1e-3)

    # Attention dropout alone must be enough to make replays, and MC passes, differ.
    stepper = Workload("standard", 16, 3, 40, 500).stepper(ROWS, device, dropout=0.0, **SMALL)
    assert isinstance(stepper.network.encoder, PackedBert)
    stepper.network.encoder.config["attention_probs_dropout_prob"] = 0.1
    stepper.optimiser.learning_rate.zero_()
    losses = [(list(stepper.run([every[:16]])), float(stepper.total))[1] for _ in range(10)]
    # A few equal results can be chance; with frozen dropout nearly all are equal.
    yield _require("replays with the same dropout", len(losses) - len(set(losses)), 3)
    passes = sampled_logits(stepper.network, stepper.inputs, every, 2, dropout=0.0)
    yield _require(
        "rows whose MC passes are equal", np.all(passes[:, 0] == passes[:, 1], 1).sum(), 20
    )


def main(check: str) -> None:
    try:
        for line in {"plain": plain_checks, "fast": fast_checks}[check](usable_card()):
            print(line, flush=True)
    except Exception as fault:  # whatever it is, the path is not to be taken
        kind = "" if type(fault) is AssertionError else f"{type(fault).__name__}: "
        sys.exit(FAILED + kind + " ".join(str(fault).split()).rstrip("."))
    print(PASSED)


if __name__ == "__main__":
    main(sys.argv[1])
