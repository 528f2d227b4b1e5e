"""Our code on the card, against a slower way to the same numbers.

`python -m fairsure.gpu.agreement plain|fast encoder|features` prints each comparison and a verdict.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairsure.common.errors import is_out_of_memory
from fairsure.debiasing.base import Method, PostHoc
from fairsure.gpu.checks import FAILED, NO_BFLOAT16, OUT_OF_MEMORY, PASSED
from fairsure.gpu.workloads import Workload
from fairsure.models.attention import has_flash
from fairsure.models.bert import NORMS, PRODUCTS, PackedBert
from fairsure.models.inference import outputs_of, sampled_logits
from fairsure.models.precision import switch_off_tf32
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
    """The relative error, worked out where `exact` is."""
    exact = torch.as_tensor(exact)
    return float((torch.as_tensor(found).to(exact.device) - exact).norm() / exact.norm())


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


def _gradients(stepper: Stepper, batch: np.ndarray) -> dict[str, Tensor]:
    """Up to a factor: Adam's running means after one step, which stay on the stepper's device.

    BERT's stacked tensors come apart by layer, and into queries, keys and values, so that no small
    gradient can hide beside a large one.
    """
    list(stepper.run([batch]))
    found = {}
    names = (name for name, _ in stepper.network.named_parameters())
    for name, mean in zip(names, stepper.optimiser.means, strict=True):
        kind, _, part = name.rpartition(".")[2].rpartition("_")
        if kind not in PRODUCTS | NORMS:
            found[name] = mean
            continue
        roles = ("query", "key", "value") if kind == "qkv" else (kind,)
        for layer, whole in enumerate(mean, 1):
            for role, piece in zip(roles, whole.chunk(len(roles)), strict=True):
                if (role, part) != ("key", "bias"):  # softmax ignores it, so it gets only noise
                    found[f"{role} {part} of layer {layer}"] = piece
    return found


def _require_gradients(
    kind: str, found: dict[str, Tensor], exact: dict[str, Tensor], limit: float
) -> str:
    gaps = {name: _gap(found[name], exact[name]) for name in exact}
    worst = max(gaps, key=lambda name: np.nan_to_num(gaps[name], nan=np.inf))
    return _require(f"worst gradient on {kind} ({worst}), relative error", gaps[worst], limit)


def plain_checks(device: torch.device, encoder: bool = True) -> Iterator[str]:
    """The plain path on the card against the CPU."""
    factor = torch.randn(512, 512, generator=torch.Generator().manual_seed(0))
    product = factor.to(device) @ factor.to(device)
    exact_product = factor.double() @ factor.double()
    # TF32 is off by 3e-4, and NVIDIA_TF32_OVERRIDE=1 forces it whatever torch asks for.
    yield _require("a float32 product, relative error", _gap(product, exact_product), 2e-5)
    every, devices = np.arange(ROWS), (device, torch.device("cpu"))
    for kind, tokens in _inputs(encoder).items():
        work = Workload("standard", 16, 3, tokens, vocabulary=500)
        both = [work.stepper(ROWS, on, fast=False, dropout=0.0, **SMALL) for on in devices]
        found, exact = (outputs_of(s.network, s.inputs, every, attack=True) for s in both)
        for name in exact:
            yield _require(
                f"{name} on {kind}, relative error", _gap(found[name], exact[name]), 0.01
            )
        ours, reference = (_gradients(stepper, every[:16]) for stepper in both)
        yield _require_gradients(kind, ours, reference, 0.01)
        if not tokens:  # Adam magnifies the rounding in attention's near-zero gradients
            moves = (_moved(stepper, work.batches(ROWS)) for stepper in both)
            yield _require("weights moved by training, relative error", _gap(*moves), 0.05)


def _inputs(encoder: bool) -> dict[str, int]:
    """The mean number of tokens in each kind."""
    return {"features": 0, "text": 40} if encoder else {"features": 0}


def fast_checks(device: torch.device, encoder: bool = True) -> Iterator[str]:
    """The fast path against the plain one."""
    if encoder and not has_flash(device, head_size=64):
        yield NO_BFLOAT16
        encoder = False
    if encoder:
        yield from bfloat16_checks(device, Workload("standard", 16, 9, 78), ROWS)
    yield from _replay_checks(device, encoder)
    if encoder:
        yield from _dropout_checks(device)


def bfloat16_checks(device: torch.device, work: Workload, rows: int, **bert: Any) -> Iterator[str]:
    """Of BERT-base, or of a BERT with these changes. Only one is held at a time."""

    def run(fast: bool) -> tuple[dict[str, np.ndarray], dict[str, Tensor]]:
        stepper, every = work.stepper(rows, device, fast, dropout=0.0, **bert), np.arange(rows)
        outputs = outputs_of(stepper.network, stepper.inputs, every, attack=False)
        return outputs, _gradients(stepper, every[:16])

    (found, gradients), (exact, exact_gradients) = run(fast=True), run(fast=False)
    for name in ("logits", "hidden"):
        yield _require(f"BERT's {name}, relative error", _gap(found[name], exact[name]), 0.03)
    coarse = torch.tensor(found["logits"]).bfloat16().float().numpy() == found["logits"]
    yield _require("share of logits that bfloat16 could hold", float(coarse.mean()), 0.01)
    yield _require_gradients("BERT", gradients, exact_gradients, 0.2)


def _replay_checks(device: torch.device, encoder: bool) -> Iterator[str]:
    for method, kind in Method.known().items():
        for tokens in () if issubclass(kind, PostHoc) else _inputs(encoder).values():
            work = Workload(method, 16, 3, tokens, vocabulary=500)
            replayed, eager = (work.stepper(ROWS, device, dropout=0.0, **SMALL) for _ in range(2))
            eager.replays = False
            gap = _gap(*(_moved(stepper, work.batches(ROWS)) for stepper in (replayed, eager)))
            if replayed.replays and not any(replayed.graphs.values()):
                raise AssertionError(f"{method}: no step was captured")
            name = f"{method} on {'text' if tokens else 'features'}, replayed against step by step"
            yield _require(name, gap, 0.05 if tokens else 1e-3)


def _dropout_checks(device: torch.device) -> Iterator[str]:
    """Attention dropout alone must be enough to make replays, and MC passes, differ."""
    every = np.arange(ROWS)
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


def main(check: str, inputs: str) -> None:
    switch_off_tf32()
    checks = {"plain": plain_checks, "fast": fast_checks}[check]
    try:
        for line in checks(usable_card(), inputs == "encoder"):
            print(line, flush=True)
    except Exception as fault:  # whatever it is, the path is not to be taken
        kind = "" if type(fault) is AssertionError else f"{type(fault).__name__}: "
        kind = f"{OUT_OF_MEMORY}: " if is_out_of_memory(fault) else kind
        sys.exit(FAILED + kind + " ".join(str(fault).split()).rstrip("."))
    print(PASSED)


if __name__ == "__main__":
    main(*sys.argv[1:])
