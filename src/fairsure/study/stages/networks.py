"""This module chooses the device, and loads the inputs, for the stages that run a neural network.

A `Task` is one running job of the pipeline, with the folders of the earlier jobs that it reads. Its
*notes* are warnings for the report, each with a category, a text and `Tags` that say what it is
about. Its `provenance` is a record of how it ran. A *study* is one run of the pipeline.

On a GPU there are two ways to compute. The *plain path* is ordinary float32. The *fast path*
replays CUDA graphs, and runs a text encoder in bfloat16 with FlashAttention. Before either is
trusted, it is checked once on each model of GPU: the plain path against the CPU, and the fast
against the plain.
"""

import logging
from pathlib import Path

import torch

from fairsure.common.errors import FairsureError
from fairsure.common.notes import Tags
from fairsure.gpu.cards import NO_GPU
from fairsure.gpu.checks import cached_check
from fairsure.models.encoder import Architecture
from fairsure.models.inputs import Features, Inputs, Tokens
from fairsure.models.precision import switch_off_tf32
from fairsure.records import from_json
from fairsure.study.plan.settings import Fast
from fairsure.study.stages.cached import read_features, read_tokens
from fairsure.study.stages.facts import Encoded
from fairsure.study.stages.task import Task

log = logging.getLogger(__name__)
GPU_CHECKS_FOLDER = "cache/cards"  # within the study's folder; it keeps the results of the checks


def hardware_of(task: Task, fast: Fast = False) -> tuple[torch.device, bool]:
    """Choose the job's device, and return it with whether the fast path may be taken on it.

    `fast` is the user's setting: False for the plain path, True to insist on the fast one, or
    "auto" to take it if it passes its check. A GPU that fails the plain path's check is an error.
    This also switches off TensorFloat-32, so that products of float32 matrices keep their full
    precision.
    """
    switch_off_tf32()
    if not task.gpu:
        return torch.device("cpu"), False
    # Each check runs in a process of its own. They come before this process touches the GPU, since
    # a GPU may admit only one process at a time.
    checks_folder = task.study_folder / GPU_CHECKS_FOLDER
    # `load` describes how heavy the job is. A check's `fault` is why it failed, or else None.
    runs_text_encoder = task.job.load.encoder
    plain_failure = cached_check("plain", runs_text_encoder, checks_folder).fault
    if plain_failure:
        raise FairsureError(NO_GPU.format(plain_failure))  # the message says how to use the CPU
    fast_failure = cached_check("fast", runs_text_encoder, checks_folder).fault if fast else None
    gpu_name = torch.cuda.get_device_name()
    task.provenance.device = gpu_name
    if fast_failure:
        _report_failed_fast_path(task, gpu_name, fast_failure, is_required=fast is True)
    return torch.device("cuda"), bool(fast) and not fast_failure


def _report_failed_fast_path(task: Task, gpu_name: str, reason: str, is_required: bool) -> None:
    """Raise an error if the user insists on the fast path, and otherwise add a note to the report.

    Every job of a study would log the same warning, so only the first one does.
    """
    failure = f"The fast path failed its check on the {gpu_name} ({reason})."
    how_to_retry = f"To check again, delete {GPU_CHECKS_FOLDER}."
    if is_required:
        raise FairsureError(f"{failure} Set `fast: auto` to go on without it. {how_to_retry}")
    text = f"{failure} The plain path was used, which is slower. {how_to_retry}"
    # The note is tagged only with the setup (the data set and type of model), and not with this
    # job's method and seed, so that all the jobs give the same one.
    task.notes.append(Tags(setup=task.tags.setup).note("plain_path", text))
    if _create_marker(task.study_folder / GPU_CHECKS_FOLDER / "warned"):
        log.warning("Warning: %s", text)


def _create_marker(path: Path) -> bool:
    """Create an empty file as a sign for other jobs, and return whether it is new."""
    is_new = not path.exists()
    path.touch()
    return is_new


def load_inputs(
    task: Task, device: torch.device, n_rows: int
) -> tuple[Inputs, Architecture | None]:
    """Put the features or token ids of the job's first `n_rows` rows on the device.

    Token ids are for a text encoder that is trained as part of the network, and are returned with
    that encoder's architecture. Features are returned with None. `Inputs` is the base class of
    `Features` and `Tokens`, and an `Architecture` is the description from which an encoder is
    built.
    """
    # The earlier job "encode" says whether the input is "tokens", or features of some kind.
    encoded = task.returned_by("encode", Encoded)
    if encoded.kind != "tokens":
        return Features(read_features(task)[:n_rows], device), None
    tokens_by_text = read_tokens(task)[:n_rows].combine_chunks()  # an Arrow array of lists
    all_token_ids = tokens_by_text.flatten().to_numpy()
    text_lengths = tokens_by_text.value_lengths().to_numpy()
    architecture = from_json(Architecture, encoded.architecture)
    return Tokens(all_token_ids, text_lengths, device), architecture
