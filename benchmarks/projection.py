"""Hours and disk for the paper's 240 final results, from steps measured here."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.measuring import seconds
from fairsure.gpu.workloads import Workload
from fairsure.models.inference import outputs_of
from fairsure.training.checkpoint import Checkpoint

SEEDS, PASSES, OOD_ROWS, OOD_TOKENS = 5, 20, 37_000, 110
# How many of the seven trained methods step like each of these.
METHODS = {"standard": 4, "gddiff": 1, "adv": 1, "dadv": 1}
# Batch, classes, mean tokens, vocabulary; training, validation and test rows; assumed epochs.
SETUPS = {
    "bert": ((16, 9, 78, 28996), (64_000, 10_000, 25_000), 12),
    "bertweet": ((32, 2, 32, 64001), (100_000, 8000, 8000), 15),
    "mlp, imbalanced": ((512, 2, 0), (100_000, 8000, 8000), 50),
    "mlp, balanced": ((128, 2, 0), (100_000, 8000, 8000), 50),
}


def _step_seconds(work: Workload, device: torch.device) -> float:
    size = 200 * work.batch_size
    stepper = work.stepper(size, device)
    times = [
        seconds(lambda: list(stepper.run(work.batches(size))), torch.cuda.synchronize)
        for _ in range(3)
    ]
    return times[-1] / 200


def _row_and_checkpoint(work: Workload, device: torch.device) -> tuple[float, float, int]:
    """Seconds to predict a row and to write a checkpoint, and the bytes of the weights."""
    stepper = work.stepper(8000, device)
    predict = partial(outputs_of, stepper.network, stepper.inputs, np.arange(8000), False)
    predict()
    weights = stepper.network.state_dict()
    kept = [{name: tensor.clone() for name, tensor in weights.items()} for _ in range(2)]
    state = {"network": weights, "optimiser": stepper.optimiser.state_dict(), "kept": kept}
    with tempfile.TemporaryDirectory() as folder:
        writing = seconds(lambda: Checkpoint(Path(folder, "state"), "").save(state))
    return seconds(predict) / 8000, writing, sum(tensor.nbytes for tensor in weights.values())


def project(device: torch.device) -> pd.DataFrame:
    """Assumes the worst case, in which the two evaluation splits never choose the same epoch."""
    rows = {}
    for name, (shape, (train, validation, test), epochs) in SETUPS.items():
        work = Workload("standard", *shape)
        steps = sum(n * _step_seconds(Workload(m, *shape), device) for m, n in METHODS.items())
        row, writing, weights = _row_and_checkpoint(work, device)
        text = bool(work.mean_tokens)
        models, ood = SEEDS * 8 * (1 + text), OOD_ROWS * text
        # FairBatch also reads the training set before each epoch.
        between = 7 * (validation * row + writing) + train * row
        predicted = (
            train + (validation + test) * (1 + PASSES) + ood * OOD_TOKENS / (work.mean_tokens or 1)
        )
        rows[name] = {
            "epochs": epochs,
            "steps_h": SEEDS * epochs * steps * train / work.batch_size / 3600,
            "between_epochs_h": SEEDS * epochs * between / 3600,
            "predict_h": models * predicted * row / 3600,
            "weights_gb": models * 7 / 8 * weights / 1e9,
            "cache_gb": models
            * 4
            * (
                300 * (train + validation + test + ood)
                + PASSES * work.classes * (validation + test)
            )
            / 1e9,
        }
    table = pd.DataFrame(rows).T
    table.insert(4, "total_h", table.filter(like="_h").sum(axis=1))
    table.loc["all"] = table.drop(columns="epochs").sum()
    return table
