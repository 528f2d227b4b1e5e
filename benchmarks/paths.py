"""This benchmark fine-tunes a small BERT on both of fairsure's code paths, and compares results.

The *plain path* computes in float32. The *fast path* uses bfloat16 and FlashAttention on a GPU,
and is emulated on a CPU. The task is to tell the profession ("label") from a generated biography,
and the "group" is the person's gender. The *encoder* is the pretrained BERT, whose files are kept
in ENCODER_FOLDER.

*Fairness* is 100 less the root mean square over classes of the groups' gap in true-positive rate,
in percent. RC-AUC is the area under the risk-coverage curve, with rows ranked by softmax response,
which is 1 − the highest probability.
"""

import shutil
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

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
from fairsure.models.inference import predict_logits
from fairsure.models.inputs import Tokens
from fairsure.models.network import Network
from fairsure.models.pretrained import load_pretrained
from fairsure.models.reading import read_texts
from fairsure.models.tokenizer import load_tokenizer
from fairsure.training.loop import Trainer, TrainingData
from fairsure.training.settings import TrainingSettings
from fairsure.uncertainty import softmax_response

ENCODER = "google/bert_uncased_L-2_H-128_A-2"
ENCODER_FOLDER = Path(__file__).with_name("encoder")
NO_ENCODER_MESSAGE = (
    f"The two paths were not compared, since {ENCODER_FOLDER} is missing. Where there is a "
    f"network, `python -m benchmarks.paths` puts {ENCODER} there (18 MB)."
)


class ExperimentSize(NamedTuple):
    """How much training the comparison does."""

    row_fraction: float  # of the biographies in fairsure's demo data
    epochs: int
    seeds: tuple[int, ...]


SIZE_BY_DEVICE = {
    "cpu": ExperimentSize(row_fraction=0.25, epochs=2, seeds=(1, 2)),
    "cuda": ExperimentSize(row_fraction=1.0, epochs=4, seeds=(1, 2, 3)),
}


def compare_paths(device: torch.device, encoder_folder: Path = ENCODER_FOLDER) -> pd.DataFrame:
    """Return the mean and standard deviation over seeds of each path's test metrics."""
    size = SIZE_BY_DEVICE[device.type]
    # The "strong" settings generate nurses, 86% of them women, and surgeons, 14% of them women.
    rows = demo.biographies(demo.EDITIONS["strong"], size.row_fraction)
    rows = rows.astype({"label": "category", "group": "category"})
    train, validation, test = _split_rows(rows)
    # The architecture is the encoder's configuration, and its `build` makes the torch module.
    # "auto" pools the tokens as the model's own files say, or else by BERT's pooler.
    architecture, weights = load_pretrained(encoder_folder, pooling="auto", max_tokens=128)
    tokenised = read_texts(architecture, load_tokenizer(encoder_folder), list(rows["text"]))
    inputs = Tokens(tokenised.ids, tokenised.lengths, device)  # the token ids, on the device
    # `attribute_of` gives the rows' classes and groups as arrays. `validation` takes one such
    # record for each way to group the rows, which here is only by gender. The trainer chooses a
    # best epoch for each named mask of the validation rows in `eval_splits`, and here one mask
    # keeps them all.
    data = TrainingData(
        inputs=inputs,
        train=attribute_of(train),
        validation=[attribute_of(validation)],
        eval_splits={"imbalanced": np.ones(len(validation), bool)},
    )
    settings = TrainingSettings(
        batch_size=32,
        learning_rate=1e-4,
        weight_decay=0.0,
        dropout=0.1,
        max_epochs=size.epochs,
        patience=size.epochs,
        criterion="loss",  # The best epoch is the one with the least validation loss.
    )
    results = []
    for fast_path in (False, True):
        for seed in size.seeds:
            with emulated_fast_path() if fast_path and device.type == "cpu" else nullcontext():
                torch.manual_seed(seed)
                # The head is a perceptron from the encoder's `width` features to two classes.
                head = Head(architecture.width(weights), 2, settings.dropout)
                # `place` moves the network to the device, and can switch on the fast path.
                network = Network(head, architecture.build(weights)).place(device, fast_path)
                no_debiasing = Method()  # the base class of debiasing methods, which does nothing
                Trainer(network, no_debiasing, data, settings, seed).fit()
                logits = predict_logits(network, inputs, np.array(test.index)).numpy()
            # A GPU without FlashAttention takes the plain path even if asked for the fast one.
            # `flash` says whether the network uses it.
            path_taken = "fast" if network.flash else "plain"
            results.append({"path": path_taken, **_compute_metrics(test, logits)})
    return pd.DataFrame(results).groupby("path", sort=False).agg(["mean", "std"])


def _split_rows(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Split the rows, in order, into 60% for training, 10% for validation and 30% for testing."""
    validation_start = round(0.6 * len(rows))
    test_start = round(0.7 * len(rows))
    return rows[:validation_start], rows[validation_start:test_start], rows[test_start:]


def _compute_metrics(rows: pd.DataFrame, logits: np.ndarray) -> dict[str, float]:
    """Compute accuracy in percent, fairness and RC-AUC from logits, which are rows × classes."""
    labels = rows["label"].cat.codes
    predictions = logits.argmax(axis=1)
    errors = predictions != labels
    return {
        "accuracy": 100 * (1 - errors.mean()),
        "fairness": fairness(labels, predictions, groups=rows["group"]),
        "rc_auc": rc_auc(errors, softmax_response(logits)),
    }


def format_comparison(device: torch.device) -> str:
    """Compare the two paths and return the table as text, or say that the encoder is missing."""
    if not ENCODER_FOLDER.is_dir():
        return NO_ENCODER_MESSAGE
    emulation_note = ", with the fast path emulated" if device.type == "cpu" else ""
    table = compare_paths(device).round(1).to_string()
    return f"{ENCODER} on generated biographies{emulation_note}:\n{table}"


if __name__ == "__main__":
    if not ENCODER_FOLDER.is_dir():
        # This downloads it from the Hugging Face Hub, at no pinned revision.
        shutil.copytree(fetch_model(ENCODER, None), ENCODER_FOLDER)
    print(format_comparison(torch.device("cuda" if torch.cuda.is_available() else "cpu")))
