"""One small real encoder, fine-tuned on the plain path and on the fast one, to compare results."""

import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.emulation import emulated_fast_path
from fairsure.data import demo
from fairsure.data.groups import attribute_of
from fairsure.data.hub import fetch_model
from fairsure.debiasing import Method
from fairsure.metrics import fairness, rc_auc
from fairsure.models.head import Head
from fairsure.models.inference import logits_of
from fairsure.models.inputs import Tokens
from fairsure.models.network import Network
from fairsure.models.pretrained import load_pretrained
from fairsure.models.reading import read_texts
from fairsure.models.tokenizer import load_tokenizer
from fairsure.training.loop import Trainer, TrainingData
from fairsure.training.settings import TrainingSettings
from fairsure.uncertainty import softmax_response

ENCODER = "google/bert_uncased_L-2_H-128_A-2"
FOLDER = Path(__file__).with_name("encoder")
# By device: the share of the demo's rows, the epochs, and the seeds.
SIZES = {"cpu": (0.25, 2, (1, 2)), "cuda": (1.0, 4, (1, 2, 3))}
NO_ENCODER = (
    f"The two paths were not compared, since {FOLDER} is missing. Where there is a network, "
    f"`python -m benchmarks.paths` puts {ENCODER} there (18 MB)."
)


def compare_paths(device: torch.device, folder: Path = FOLDER) -> pd.DataFrame:
    """Accuracy, fairness and RC-AUC on generated biographies, as means and spreads over seeds."""
    share, epochs, seeds = SIZES[device.type]
    rows = demo.biographies(demo.EDITIONS["strong"], share)
    rows = rows.astype({"label": "category", "group": "category"})
    train, validation, test = (
        rows.iloc[p] for p in np.split(rows.index.to_numpy(), _cuts(len(rows)))
    )
    architecture, weights = load_pretrained(folder, "auto", 128)
    reading = read_texts(architecture, load_tokenizer(folder), list(rows["text"]))
    inputs, every = Tokens(reading.ids, reading.lengths, device), np.ones(len(validation), bool)
    data = TrainingData(
        inputs, attribute_of(train), [attribute_of(validation)], {"imbalanced": every}
    )
    recipe, labels = (
        TrainingSettings(32, 1e-4, 0.0, 0.1, epochs, epochs, "loss"),
        test["label"].cat.codes,
    )
    found = []
    for fast in (False, True):
        for seed in seeds:
            with emulated_fast_path() if fast and device.type == "cpu" else nullcontext():
                torch.manual_seed(seed)
                head = Head(architecture.width(weights), 2, recipe.dropout)
                network = Network(head, architecture.build(weights)).place(device, fast)
                Trainer(network, Method(), data, recipe, seed).fit()
                logits = logits_of(network, inputs, np.array(test.index)).numpy()
            errors = logits.argmax(axis=1) != labels
            found.append(
                {
                    "path": "fast" if network.flash else "plain",
                    "accuracy": 100 * (1 - errors.mean()),
                    "fairness": fairness(labels, logits.argmax(axis=1), groups=test["group"]),
                    "rc_auc": rc_auc(errors, softmax_response(logits)),
                }
            )
    return pd.DataFrame(found).groupby("path", sort=False).agg(["mean", "std"])


def _cuts(size: int) -> list[int]:
    return [round(0.6 * size), round(0.7 * size)]


def report(device: torch.device) -> str:
    if not FOLDER.is_dir():
        return NO_ENCODER
    emulated = ", with the fast path emulated" if device.type == "cpu" else ""
    table = compare_paths(device).round(1).to_string()
    return f"{ENCODER} on generated biographies{emulated}:\n{table}"


if __name__ == "__main__":
    if not FOLDER.is_dir():
        shutil.copytree(fetch_model(ENCODER, None), FOLDER)
    print(report(torch.device("cuda" if torch.cuda.is_available() else "cpu")))
