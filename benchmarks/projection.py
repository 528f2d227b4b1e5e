"""This module estimates the GPU hours and disk needed to repeat the paper that fairsure reproduces.

It times a few training steps on this GPU, and scales them up to the 240 final results of that paper
(Kuzmin et al., 2023): 8 debiasing methods × 5 seeds × 3 models × 2 *evaluation splits*. Those are
two versions of the held-out rows, "imbalanced" as given and "balanced" with equal demographic
groups in each class. Seven methods train a network. The eighth, iterative nullspace projection
(INLP), reuses one.

A `Workload` is a method and a batch size with generated rows, which are texts for BERT,
`mean_tokens` long on average, or, if that is 0, vectors of numbers for a multilayer perceptron
(MLP). Its *stepper* holds the network, the optimiser and the inputs, and its `run` is a generator
that takes one training step for each batch of row indices from `workload.batches`. A *setup* is one
of the paper's models with its data. `time_call` returns the seconds that a function takes. OOD
stands for out-of-distribution.
"""

import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.measuring import time_call
from fairsure.gpu.workloads import Workload
from fairsure.models.inference import predict_outputs
from fairsure.training.checkpoint import Checkpoint

SEEDS = 5
ALL_METHODS = 8
TRAINED_METHODS = 7
# This counts the trained methods whose step costs the same as that of no debiasing, of a penalty on
# the groups' difference in loss, of one adversary, and of three diverse adversaries.
METHOD_COUNTS = {"standard": 4, "gddiff": 1, "adv": 1, "dadv": 1}
DROPOUT_PASSES = 20  # of Monte Carlo dropout, over each validation and test row
OOD_ROWS = 37_000  # the out-of-distribution texts that each text model predicts
OOD_MEAN_TOKENS = 110
HIDDEN_UNITS = 300  # in the hidden state that is cached for each row
BYTES_PER_FLOAT = 4
TIMED_STEPS = 200
TIMED_PREDICTION_ROWS = 8000


@dataclass(frozen=True)
class Setup:
    """One of the paper's models, with the sizes of its data and the epochs that it may need."""

    workload: Workload  # with no debiasing
    train_rows: int
    validation_rows: int
    test_rows: int
    epochs: int  # an assumption, since training stops early


TWEET_ROWS = {"train_rows": 100_000, "validation_rows": 8000, "test_rows": 8000}
# A text model's training serves both evaluation splits. The MLP has a batch size for each.
SETUPS = {
    "bert": Setup(
        Workload("standard", batch_size=16, classes=9, mean_tokens=78, vocabulary=28996),
        train_rows=64_000,
        validation_rows=10_000,
        test_rows=25_000,
        epochs=12,
    ),
    "bertweet": Setup(
        Workload("standard", batch_size=32, classes=2, mean_tokens=32, vocabulary=64001),
        **TWEET_ROWS,
        epochs=15,
    ),
    "mlp, imbalanced": Setup(
        Workload("standard", batch_size=512, classes=2), **TWEET_ROWS, epochs=50
    ),
    "mlp, balanced": Setup(
        Workload("standard", batch_size=128, classes=2), **TWEET_ROWS, epochs=50
    ),
}


@dataclass(frozen=True)
class NetworkCosts:
    """What one network costs apart from its training steps."""

    seconds_per_prediction: float  # for one row
    seconds_per_checkpoint: float
    weight_bytes: int


def _time_training_step(workload: Workload, device: torch.device) -> float:
    """Return the mean seconds of a training step in the third epoch, after two for warming up."""
    n_rows = TIMED_STEPS * workload.batch_size
    stepper = workload.stepper(n_rows, device)
    epoch_seconds = [
        time_call(lambda: list(stepper.run(workload.batches(n_rows))), torch.cuda.synchronize)
        for _ in range(3)
    ]
    return epoch_seconds[-1] / TIMED_STEPS


def _measure_network(workload: Workload, device: torch.device) -> NetworkCosts:
    """Time a prediction and the writing of a checkpoint, and count the bytes of the weights."""
    stepper = workload.stepper(TIMED_PREDICTION_ROWS, device)
    row_numbers = np.arange(TIMED_PREDICTION_ROWS)
    # This computes logits and hidden states, and skips the adversarial attack that would find each
    # row's distance to the decision boundary.
    predict = partial(predict_outputs, stepper.network, stepper.inputs, row_numbers, attack=False)
    predict()  # The first call is a warm-up.
    weights = stepper.network.state_dict()
    # A real checkpoint also holds, as "kept", the best epoch's weights for each of the two
    # evaluation splits. The second argument of `Checkpoint`, a hash of the training settings, is
    # left empty here.
    best_weights = [{name: tensor.clone() for name, tensor in weights.items()} for _ in range(2)]
    state = {"network": weights, "optimiser": stepper.optimiser.state_dict(), "kept": best_weights}
    with tempfile.TemporaryDirectory() as folder:
        checkpoint_seconds = time_call(lambda: Checkpoint(Path(folder, "state"), "").save(state))
    return NetworkCosts(
        seconds_per_prediction=time_call(predict) / TIMED_PREDICTION_ROWS,
        seconds_per_checkpoint=checkpoint_seconds,
        weight_bytes=sum(tensor.nbytes for tensor in weights.values()),
    )


def _estimate_setup_cost(setup: Setup, device: torch.device) -> dict[str, float]:
    """Estimate the hours ("_h") and gigabytes ("_gb") of one setup, for all methods and seeds.

    The hours are for the training steps, the work between epochs, and the final predictions. The
    disk is for the weights, and for a cache of each row's hidden state and dropout logits.
    """
    workload = setup.workload
    # This is the time of one step of every trained method.
    step_seconds = sum(
        count * _time_training_step(replace(workload, method=method), device)
        for method, count in METHOD_COUNTS.items()
    )
    costs = _measure_network(workload, device)
    row_seconds = costs.seconds_per_prediction
    # After an epoch, each method predicts the validation rows and writes a checkpoint. One of them,
    # FairBatch, also predicts the training rows, to reweight the groups by their loss.
    seconds_between_epochs = (
        TRAINED_METHODS * (setup.validation_rows * row_seconds + costs.seconds_per_checkpoint)
        + setup.train_rows * row_seconds
    )
    n_models = SEEDS * ALL_METHODS
    ood_rows = 0
    held_out_rows = setup.validation_rows + setup.test_rows
    predicted_rows: float = setup.train_rows + held_out_rows * (1 + DROPOUT_PASSES)
    has_texts = workload.mean_tokens > 0
    if has_texts:
        # A text setup serves both evaluation splits, and each keeps a different epoch's weights.
        n_models *= 2
        ood_rows = OOD_ROWS
        # The OOD texts are longer, and so each counts as more than one row.
        predicted_rows += ood_rows * OOD_MEAN_TOKENS / workload.mean_tokens
    hidden_floats = HIDDEN_UNITS * (setup.train_rows + held_out_rows + ood_rows)
    dropout_logit_floats = DROPOUT_PASSES * workload.classes * held_out_rows
    total_epochs = SEEDS * setup.epochs
    return {
        "epochs": setup.epochs,
        "steps_h": total_epochs * step_seconds * setup.train_rows / workload.batch_size / 3600,
        "between_epochs_h": total_epochs * seconds_between_epochs / 3600,
        "predict_h": n_models * predicted_rows * row_seconds / 3600,
        # INLP stores no network of its own.
        "weights_gb": n_models * TRAINED_METHODS / ALL_METHODS * costs.weight_bytes / 1e9,
        "cache_gb": n_models * BYTES_PER_FLOAT * (hidden_floats + dropout_logit_floats) / 1e9,
    }


def estimate_paper_cost(device: torch.device) -> pd.DataFrame:
    """Return a table of hours ("_h") and gigabytes ("_gb"), for each setup and for all together.

    It assumes the worst case, in which the two evaluation splits never choose the same best epoch.
    """
    costs = {name: _estimate_setup_cost(setup, device) for name, setup in SETUPS.items()}
    table = pd.DataFrame(costs).T
    table.insert(4, "total_h", table.filter(like="_h").sum(axis=1))
    table.loc["all"] = table.drop(columns="epochs").sum()
    return table
