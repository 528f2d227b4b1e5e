"""This module sets up the loops of fairlib, a debiasing library, to be timed against fairsure's.

A `Workload` describes what to time: a debiasing method, a batch size, and generated rows. The rows
are texts, `mean_tokens` long on average, for the BERT with random weights that `workload.bert()`
builds. If `mean_tokens` is 0, they are vectors of FEATURES numbers. fairlib trains all of BERT's
layers in float32, on texts that are padded to 128 tokens.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import torch

from fairsure.gpu.workloads import FEATURES, Workload
from scripts.fairlib_train import build_fairlib_state, import_fairlib, translate_method


def build_fairlib_pass(
    workload: Workload, n_rows: int, device: torch.device, predicts: bool
) -> Callable[[], object]:
    """Build fairlib's model, and return a function that runs one pass over `n_rows` rows.

    The pass trains on the rows or, with `predicts`, predicts them.
    """
    fairlib = import_fairlib()  # This first stubs two modules that it imports and never needs.
    # The inputs are features, or token ids padded with 0. The texts' lengths are not needed.
    # `codes` has each row's class and demographic group as integers.
    inputs, _, codes = workload.rows(n_rows)
    # The keys stand for the inputs, the class and the group.
    rows = {"x": inputs, "y": codes.labels, "g": codes.groups}
    arguments = {
        "device_id": 0 if device.type == "cuda" else -1,
        "num_classes": workload.classes,
        "batch_size": workload.batch_size,
        # Small batches would leave a GPU idle in prediction. On a CPU the size does not matter.
        "test_batch_size": 256 if device.type == "cuda" else workload.batch_size,
        "dropout": 0.1,
        "lr": 1e-5,
        "emb_size": FEATURES,  # the length of the vector that fairlib's classifier reads
        # This gives fairlib's arguments for the method. Its debiasing loss ("strength"), and its
        # penalty on similar adversaries ("diversity"), get the weight 1 if it has them.
        **translate_method(workload.method, {"strength": 1.0, "diversity": 1.0}),
    }
    has_texts = workload.mean_tokens > 0
    if has_texts:
        rows["extra_inputs"] = {"attention_mask": (inputs > 0).astype(int).tolist()}
        arguments |= {"encoder_architecture": "BERT", "emb_size": 768}  # BERT's hidden size
    classifier = fairlib.networks.classifier
    # The patches stop fairlib from downloading a tokenizer (`text2id`) and weights, and from
    # freezing layers.
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(fairlib.dataloaders, "text2id"),
        mock.patch.object(classifier.BertModel, "from_pretrained", lambda name: workload.bert()),
        mock.patch.object(classifier.BERTClassifier, "n_freezed_layers", 0),
    ):
        # The state holds fairlib's options and data loaders. "dev" is its validation set.
        state = build_fairlib_state(arguments, {"train": rows, "dev": rows}, Path(folder))
        model = fairlib.networks.get_main_model(state)
    loops = fairlib.networks.utils
    if predicts:
        return lambda: loops.eval_epoch(model, state.dev_generator, state)
    return lambda: loops.train_epoch(model, state.train_generator, state, 0)  # epoch number 0
