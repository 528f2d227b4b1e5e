"""fairlib's own loops: all layers unfrozen, padded to 128 tokens, float32."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import torch

from fairsure.gpu.workloads import FEATURES, Workload
from scripts.fairlib_train import fairlib_state, import_fairlib, method_arguments


def peer(work: Workload, size: int, device: torch.device, predict: bool) -> Callable[[], object]:
    """One pass over `size` rows."""
    fairlib = import_fairlib()
    values, lengths, cells = work.rows(size)
    rows = {"x": values, "y": cells.labels, "g": cells.groups}
    arguments = {
        "device_id": 0 if device.type == "cuda" else -1,
        "num_classes": work.classes,
        "batch_size": work.batch_size,
        # Small batches would starve a GPU; a CPU does not care.
        "test_batch_size": 256 if device.type == "cuda" else work.batch_size,
        "dropout": 0.1,
        "lr": 1e-5,
        "emb_size": FEATURES,
        **method_arguments(work.method, {"strength": 1.0, "diversity": 1.0}),
    }
    if work.mean_tokens:
        rows["more"] = {"attention_mask": (values > 0).astype(int).tolist()}
        arguments |= {"encoder_architecture": "BERT", "emb_size": 768}
    classifier = fairlib.networks.classifier
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(fairlib.dataloaders, "text2id"),
        mock.patch.object(classifier.BertModel, "from_pretrained", lambda name: work.bert()),
        mock.patch.object(classifier.BERTClassifier, "n_freezed_layers", 0),
    ):
        state = fairlib_state(arguments, {"train": rows, "dev": rows}, Path(folder))
        model = fairlib.networks.get_main_model(state)
    loops = fairlib.networks.utils
    if predict:
        return lambda: loops.eval_epoch(model, state.dev_generator, state)
    return lambda: loops.train_epoch(model, state.train_generator, state, 0)
