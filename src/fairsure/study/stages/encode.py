"""This module is the stage of the pipeline that turns texts or images into the network's input.

If the pretrained text encoder is to be fine-tuned, that input is token ids. If it is frozen, the
input is its feature vectors. Either way the work is done once, for all the models of a study.

A stage is given a `Task`: one job's settings, the folders of the earlier jobs that it reads, and a
folder to write to. In `Task[X]`, X is the dataclass of the job's settings. A job's *notes* are
warnings for the report, each with a category and a text. What a stage puts in `task.provenance` is
kept as a record of how the job ran. From an earlier job's folder, `record_of` reads that record,
and `task.returned_by` what the job returned. A *study* is one run of the pipeline. One job encodes
the labelled texts, and another any out-of-distribution texts. The second reads the first as its
input "labelled".

An `Architecture` describes the encoder. Its `overflow` says what becomes of a text that is too
long: it is "cut", or read in several "windows" whose features are averaged, or cut and marked for
"review" by a person. Torch is imported only inside functions, so that data with no texts does
without it.

`TextModel` holds the settings of the encoder. A *window* is a piece of a text that is short enough
for the encoder, and `TokenisedTexts` holds the token ids of all the windows. The stage returns
`Encoded`: the architecture, and whether the input is "tokens", "features" from the encoder, or
features that were "given" with the rows.
"""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.data.group_sizes import too_long_note
from fairsure.data.hub import fetch_model
from fairsure.data.unknown_tokens import check_unknown_shares
from fairsure.models.weights import read_weights, write_weights
from fairsure.records import from_json
from fairsure.results.lineage import record_of
from fairsure.store.files import checksum, read_table, to_vectors
from fairsure.study.plan.settings import Encode, TextModel
from fairsure.study.stages.encode_images import encode_images
from fairsure.study.stages.facts import ENCODER_FILE, Encoded
from fairsure.study.stages.task import Task

if TYPE_CHECKING:
    import torch

    from fairsure.models.encoder import Architecture
    from fairsure.models.reading import TokenisedTexts

log = logging.getLogger(__name__)
DISCARDED_HEAD_NOTE = (
    "The encoder's own classification head is discarded, and new ones are trained. To measure the "
    "classifier as it is, use `fairsure audit --model`."
)


def encode(task: Task[Encode]) -> Encoded:
    """Encode the rows' texts or images. Rows that were given with features need no encoder."""
    encoder_settings = task.settings.model
    if encoder_settings is None:
        return Encoded(kind="given")
    if task.settings.images:
        is_first = not task.has_input("labelled")
        return encode_images(
            task, _locate_pretrained_encoder(task, encoder_settings) if is_first else None
        )
    return _encode_texts(task, encoder_settings)


def _locate_pretrained_encoder(task: Task[Encode], encoder_settings: TextModel) -> Path:
    """Return the pretrained encoder's folder, and warn if it has a head, which will not be used."""
    from fairsure.models.pretrained import has_own_head

    folder = _find_encoder_folder(task, encoder_settings)
    if has_own_head(folder):
        task.add_note("data", DISCARDED_HEAD_NOTE)
        log.warning("Warning: %s", DISCARDED_HEAD_NOTE)
    return folder


def _find_encoder_folder(task: Task[Encode], encoder_settings: TextModel) -> Path:
    """Return the pretrained encoder's folder: a local one that the config names, or an input's."""
    if task.settings.folder:
        users_folder = Path(task.settings.folder)
        current_checksum = checksum(users_folder)  # one hash of its files' names and contents
        if current_checksum != encoder_settings.checksum:
            raise FairsureError(f"{users_folder} changed after the run began. Run it again.")
        task.provenance.checksums = {users_folder.name: current_checksum}
        return users_folder
    # The earlier job either generated tiny synthetic encoders, in subfolders with their names, or
    # downloaded a real one and linked to it as "files".
    job_folder = task.input_folder("encoder")
    synthetic_encoder_name = task.settings.made_up
    folder = job_folder / (synthetic_encoder_name or "files")
    if any(folder.glob("*.safetensors")) or any(folder.glob("*.bin")):
        return folder
    # The link is dead, since Hugging Face's cache was cleared or is on another machine. So the same
    # commit is fetched again. The job's lineage, its list of job summaries, has only the job
    # itself.
    (download_summary,) = record_of(job_folder).lineage.values()
    encoder_name, commit = next(iter((download_summary.revisions or {}).items()))
    return fetch_model(encoder_name, commit)  # downloads it, and returns its folder


def _copy_pretrained_encoder(task: Task[Encode], encoder_settings: TextModel) -> "Architecture":
    """Save the encoder's weights and tokenizer in the job's folder, and return its architecture."""
    from fairsure.models.network import to_arrays
    from fairsure.models.pretrained import load_pretrained
    from fairsure.models.tokenizer import copy_tokenizer, load_tokenizer

    folder = _locate_pretrained_encoder(task, encoder_settings)
    architecture, weights = load_pretrained(
        folder,
        encoder_settings.pooling,
        encoder_settings.max_tokens,
        encoder_settings.as_declared,  # whether to use the prompt and layers that its files name
        encoder_settings.prompt,  # what to put before every text, or None for the encoder's own
        encoder_settings.lora,
    )
    write_weights(task.output_folder / ENCODER_FILE, to_arrays(weights))
    copy_tokenizer(load_tokenizer(folder), folder, task.output_folder / "tokenizer")
    # With `max_tokens` the user wants long texts cut, and `load_pretrained` has set "cut" already.
    if encoder_settings.max_tokens:
        return architecture
    return replace(architecture, overflow="review" if encoder_settings.fine_tune else "windows")


def _encode_texts(task: Task[Encode], encoder_settings: TextModel) -> Encoded:
    """Write `inputs.parquet`, with each text's id and its "tokens" or its "features".

    Where overlong texts go to review, the labelled rows also get the true-or-false column
    "unreadable", which marks those texts. Their column "unknown_shares" has each text's share of
    tokens that the encoder does not know.
    """
    from fairsure.models.encoder import Architecture
    from fairsure.models.reading import read_texts
    from fairsure.models.tokenizer import load_tokenizer
    from fairsure.study.stages.networks import hardware_of

    device, _ = hardware_of(task)  # the CPU or a GPU
    is_out_of_distribution = task.has_input("labelled")
    if is_out_of_distribution:  # these texts must be encoded just as the labelled ones were
        encoder_folder = task.input_folder("labelled")
        architecture = from_json(Architecture, task.returned_by("labelled", Encoded).architecture)
    else:
        encoder_folder = task.output_folder
        architecture = _copy_pretrained_encoder(task, encoder_settings)
    texts = read_table(task.input_folder("prepare") / "inputs.parquet")
    tokenizer = load_tokenizer(encoder_folder / "tokenizer")
    # This tokenises the texts. The result has the windows' `ids` end to end, and their `lengths`.
    tokenised = read_texts(architecture, tokenizer, texts["text"].to_pylist())

    columns = {"id": texts["id"]}
    if not is_out_of_distribution:
        columns["unknown_shares"] = pa.array(tokenised.unknown_shares)
        # This raises an error if most texts are in a script that the encoder cannot read.
        for warning in check_unknown_shares(tokenised.unknown_shares):
            task.add_note("data", warning)
    if encoder_settings.fine_tune:
        offsets = np.r_[0, tokenised.lengths.cumsum()]
        columns["tokens"] = pa.LargeListArray.from_arrays(offsets, tokenised.ids)
    else:
        features = _run_frozen_encoder(task, encoder_folder, architecture, tokenised, device)
        columns["features"] = to_vectors(features)  # an Arrow column with a vector for each text
    if architecture.overflow == "review" and not is_out_of_distribution:
        is_too_long = tokenised.is_long
        columns["unreadable"] = pa.array(is_too_long)
        if is_too_long.any():
            task.add_note("data", too_long_note(is_too_long))
    task.write_parquet("inputs", pa.table(columns))
    return Encoded(
        kind="tokens" if encoder_settings.fine_tune else "features",
        architecture=asdict(architecture),
    )


def _run_frozen_encoder(
    task: Task[Encode],
    encoder_folder: Path,
    architecture: "Architecture",
    tokenised: "TokenisedTexts",
    device: "torch.device",
) -> np.ndarray:
    """Compute the features of the texts (texts × dimensions), each averaged over its windows.

    If the config or the environment names a cache folder for several studies to share, features are
    reused from there. Otherwise they are all computed anew.
    """
    from fairsure.models.frozen import frozen_features
    from fairsure.models.network import to_tensors

    weights = to_tensors(read_weights(encoder_folder / ENCODER_FILE))
    shared_cache = task.settings.shared
    # The shared cache keeps apart the features that other versions of this code computed.
    code_version_hash = task.job.code.digest()
    features_by_window = frozen_features(
        architecture, weights, tokenised.windows, device, shared_cache, code_version_hash
    )
    # If the architecture normalises its vectors, each average is rescaled to its windows' norm.
    return tokenised.average_by_text(features_by_window, architecture)
