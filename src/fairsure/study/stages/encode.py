"""Texts to tokens, or through a frozen encoder to features: once, for all methods and seeds."""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.data.group_sizes import too_long_note
from fairsure.data.hub import fetch_model
from fairsure.models.weights import read_weights, write_weights
from fairsure.records import from_json
from fairsure.results.lineage import record_of
from fairsure.store.files import checksum, read_table, to_vectors
from fairsure.study.plan.settings import Encode, TextModel
from fairsure.study.stages.facts import Encoded
from fairsure.study.stages.task import Task

if TYPE_CHECKING:
    from fairsure.models.encoder import Architecture

log = logging.getLogger(__name__)
DISCARDED = (
    "The encoder's own classification head is discarded, and new ones are trained. To measure the "
    "classifier as it is, use `fairsure audit --model`."
)


def encode(task: Task[Encode]) -> Encoded:
    model = task.settings.model
    return _encode_texts(task, model) if model else Encoded("given")


def _encoder_folder(task: Task[Encode], model: TextModel) -> Path:
    if not task.settings.folder:
        folder = task.input("encoder") / (task.settings.made_up or "files")
        if any(folder.glob("*.safetensors")) or any(folder.glob("*.bin")):
            return folder
        # The Hub's cache has been cleared, or is another machine's.
        (download,) = record_of(task.input("encoder")).lineage.values()
        return fetch_model(*next(iter((download.revisions or {}).items())))
    folder = Path(task.settings.folder)
    if (found := checksum(folder)) != model.checksum:
        raise FairsureError(f"{folder} changed after the run began. Run it again.")
    task.provenance.checksums = {folder.name: found}
    return folder


def _own_encoder(task: Task[Encode], model: TextModel) -> "Architecture":
    """Put the encoder and its tokenizer into the job's folder, in the form that later jobs read."""
    from fairsure.models.network import to_arrays
    from fairsure.models.pretrained import has_own_head, load_pretrained
    from fairsure.models.tokenizer import copy_tokenizer, load_tokenizer

    folder = _encoder_folder(task, model)
    architecture, weights = load_pretrained(
        folder, model.pooling, model.max_tokens, model.as_declared, model.prompt
    )
    write_weights(task.folder / "encoder.safetensors", to_arrays(weights))
    copy_tokenizer(load_tokenizer(folder), folder, task.folder / "tokenizer")
    if has_own_head(folder):
        task.note("data", DISCARDED)
        log.warning("Warning: %s", DISCARDED)
    if model.max_tokens:
        return architecture
    return replace(architecture, overflow="review" if model.fine_tune else "windows")


def _encode_texts(task: Task[Encode], model: TextModel) -> Encoded:
    from fairsure.models.encoder import Architecture
    from fairsure.models.frozen import frozen_features
    from fairsure.models.network import to_tensors
    from fairsure.models.reading import read_texts
    from fairsure.models.tokenizer import load_tokenizer
    from fairsure.study.stages.networks import hardware_of

    device, _ = hardware_of(task)
    if task.inputs("labelled"):  # OOD texts must be read just as those were
        folder = task.input("labelled")
        architecture = from_json(Architecture, task.facts("labelled", Encoded).architecture)
    else:
        folder, architecture = task.folder, _own_encoder(task, model)
    texts = read_table(task.input("prepare") / "inputs.parquet")
    reading = read_texts(
        architecture, load_tokenizer(folder / "tokenizer"), texts["text"].to_pylist()
    )
    if model.fine_tune:
        offsets = np.r_[0, reading.lengths.cumsum()]
        columns = {"tokens": pa.LargeListArray.from_arrays(offsets, reading.ids)}
    else:
        weights = to_tensors(read_weights(folder / "encoder.safetensors"))
        shared = task.settings.shared
        features = frozen_features(
            architecture, weights, reading.windows, device, shared, task.job.code.digest
        )
        columns = {"features": to_vectors(reading.by_text(features, architecture))}
    if architecture.overflow == "review" and not task.inputs("labelled"):
        columns["unreadable"] = pa.array(reading.is_long)
        if reading.is_long.any():
            task.note("data", too_long_note(reading.is_long))
    task.write("inputs", pa.table({"id": texts["id"], **columns}))
    return Encoded("tokens" if model.fine_tune else "features", asdict(architecture))
