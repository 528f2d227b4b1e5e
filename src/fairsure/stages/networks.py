"""What the stages that load a network share."""

import torch

from fairsure.errors import FairsureError
from fairsure.gpus import NO_GPU
from fairsure.models.encoder import Architecture
from fairsure.models.inputs import Features, Inputs, Tokens
from fairsure.records import from_json
from fairsure.stages.cached import features
from fairsure.stages.facts import Encoded
from fairsure.stages.task import Task
from fairsure.storage import read_table


def device_of(task: Task) -> torch.device:
    if not task.gpu:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise FairsureError(NO_GPU.format(f"torch {torch.__version__} finds none"))
    task.provenance.device = torch.cuda.get_device_name()
    return torch.device("cuda")


def load_inputs(task: Task, device: torch.device, rows: int) -> tuple[Inputs, Architecture | None]:
    """The first `rows` inputs, and the encoder's architecture if it is part of the network."""
    encoded = task.facts("encode", Encoded)
    if encoded.kind != "tokens":
        return Features(features(task)[:rows], device), None
    tokens = read_table(task.input("encode") / "inputs.parquet")["tokens"][:rows].combine_chunks()
    ids, lengths = tokens.flatten().to_numpy(), tokens.value_lengths().to_numpy()
    return Tokens(ids, lengths, device), from_json(Architecture, encoded.architecture)
