"""Texts to tokens, or through a frozen encoder to features: once, for all methods and seeds."""

import logging
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa

from fairsure.errors import FairsureError
from fairsure.plan.settings import Encode, TextModel
from fairsure.stages.facts import Encoded
from fairsure.stages.task import Task
from fairsure.storage import checksum, read_table, to_vectors

log = logging.getLogger(__name__)
DISCARDED = (
    "The encoder's own classification head is discarded, and new ones are trained. To measure the "
    "classifier as it is, use `fairsure audit --model`."
)


def run(task: Task[Encode]) -> Encoded:
    model = task.settings.model
    return _encode_texts(task, model) if model else Encoded("given")


def _encoder_folder(task: Task[Encode], model: TextModel) -> Path:
    if not task.settings.folder:
        return task.input("encoder") / (task.settings.made_up or "files")
    folder = Path(task.settings.folder)
    if (found := checksum(folder)) != model.checksum:
        raise FairsureError(f"{folder} changed after the run began. Run it again.")
    task.provenance.checksums = {folder.name: found}
    return folder


def _encode_texts(task: Task[Encode], model: TextModel) -> Encoded:
    from fairsure.models.frozen import frozen_features
    from fairsure.models.network import arrays
    from fairsure.models.pretrained import has_own_head, load_pretrained
    from fairsure.models.tokenizer import copy_tokenizer, load_tokenizer, tokens_for
    from fairsure.models.weights import write_weights
    from fairsure.stages.networks import hardware_of

    folder, (device, _) = _encoder_folder(task, model), hardware_of(task)
    architecture, weights = load_pretrained(
        folder, model.pooling, model.max_tokens, model.as_declared, model.prompt
    )
    tokenizer = load_tokenizer(folder)
    if task.settings.part == "labelled":
        write_weights(task.folder / "encoder.safetensors", arrays(weights))
        copy_tokenizer(tokenizer, folder, task.folder / "tokenizer")
        if has_own_head(folder):
            task.note("data", DISCARDED)
            log.warning("Warning: %s", DISCARDED)
    texts = read_table(task.input("prepare") / "inputs.parquet")
    ids, lengths = tokens_for(architecture, tokenizer, texts["text"].to_pylist())
    if model.fine_tune:
        column = {"tokens": pa.LargeListArray.from_arrays(np.r_[0, lengths.cumsum()], ids)}
    else:
        texts_ids, cap = np.split(ids, lengths.cumsum()[:-1]), task.settings.feature_cache_mb
        features = frozen_features(
            architecture, weights, texts_ids, device, cap, task.job.code.digest
        )
        column = {"features": to_vectors(features)}
    task.write("inputs", pa.table({"id": texts["id"], **column}))
    return Encoded("tokens" if model.fine_tune else "features", asdict(architecture))
