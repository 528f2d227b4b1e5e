"""What the stages that load a network share."""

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
from fairsure.study.stages.cached import features, tokens
from fairsure.study.stages.facts import Encoded
from fairsure.study.stages.task import Task

log = logging.getLogger(__name__)


def hardware_of(task: Task, fast: Fast = False) -> tuple[torch.device, bool]:
    """The job's device, and whether the fast path may be taken on it."""
    switch_off_tf32()
    if not task.gpu:
        return torch.device("cpu"), False
    # The checks come first, since a card may admit only one process at a time.
    verdicts, encoder = task.root / "cache" / "cards", task.job.load.encoder
    if fault := cached_check("plain", encoder, verdicts).fault:
        raise FairsureError(NO_GPU.format(fault))
    fault = cached_check("fast", encoder, verdicts).fault if fast else None
    card = task.provenance.device = torch.cuda.get_device_name()
    if fault:
        failed = f"The fast path failed its check on the {card} ({fault})."
        again = "To check again, delete cache/cards."
        if fast is True:
            raise FairsureError(f"{failed} Set `fast: auto` to go on without it. {again}")
        text = f"{failed} The plain path was used, which is slower. {again}"
        task.notes.append(Tags(setup=task.tags.setup).note("plain_path", text))
        if _is_first(verdicts / "warned"):
            log.warning("Warning: %s", text)
    return torch.device("cuda"), bool(fast) and not fault


def _is_first(mark: Path) -> bool:
    """Every job of a study would give the same warning."""
    is_first = not mark.exists()
    mark.touch()
    return is_first


def load_inputs(task: Task, device: torch.device, rows: int) -> tuple[Inputs, Architecture | None]:
    """The first `rows` inputs, and the encoder's architecture if it is part of the network."""
    encoded = task.facts("encode", Encoded)
    if encoded.kind != "tokens":
        return Features(features(task)[:rows], device), None
    texts = tokens(task)[:rows].combine_chunks()
    ids, lengths = texts.flatten().to_numpy(), texts.value_lengths().to_numpy()
    return Tokens(ids, lengths, device), from_json(Architecture, encoded.architecture)
