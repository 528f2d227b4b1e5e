"""This module saves the state of training after an epoch, so that an interrupted run can resume.

A *job* is one step of the pipeline, here the training of one network. A `Method` is a debiasing
method. The file holds FORMAT_VERSION, the version of fairsure's storage format, and `check_version`
raises an error if a newer one wrote it. `atomic` gives a temporary path, and renames it to the real
one once the writing has succeeded.
"""

import logging
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fairsure.debiasing.base import Method
from fairsure.store.files import FORMAT_VERSION, check_version
from fairsure.store.scratch import atomic

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """The file that holds the state of one training job, with what identifies that job."""

    path: Path
    key: str  # the hash of the job's settings, data and code
    # A hash of any settings that were not known when the key was made: those a grid search chose.
    details: str = ""

    def save(self, state: dict[str, Any]) -> None:
        """Write the state, replacing the earlier file only once the new one is complete."""
        header = {"format_version": FORMAT_VERSION, "key": self.key, "details": self.details}
        with atomic(self.path) as temporary_path, temporary_path.open("wb") as file:
            try:
                torch.save(header | state, file)
            except RuntimeError as error:  # this is how torch reports a full disk
                raise OSError(f"cannot write {self.path}: {error.__context__ or error}") from error

    def load(self) -> dict[str, Any] | None:
        """Read the saved state. Return None if the file is missing, damaged or another job's."""
        if not self.path.exists():
            return None
        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):
            log.warning("%s is damaged, so training starts again", self.path)
            return None
        check_version(self.path, state)
        if (state["key"], state["details"]) != (self.key, self.details):
            log.warning("%s has other settings, data or code, so training starts again", self.path)
            return None
        return state


def collect_method_state(method: Method) -> dict[str, dict[str, Any]]:
    """Collect the attributes of a debiasing method, such as its adversary or its sampling weights.

    They are sorted by type ("plain" is for Python's built-in types), and converted to types that
    torch can load without running pickled code. An attribute of any other type is left out.
    """
    state: dict[str, dict[str, Any]] = {"modules": {}, "tensors": {}, "arrays": {}, "plain": {}}
    for name, value in vars(method).items():
        if hasattr(value, "state_dict"):
            state["modules"][name] = value.state_dict()
        elif isinstance(value, torch.Tensor):
            state["tensors"][name] = value.detach()
        elif isinstance(value, np.ndarray | np.generic):
            state["arrays"][name] = torch.tensor(value)
        elif isinstance(value, int | float | str | list | tuple | dict | None):
            state["plain"][name] = value
    return state


def restore_method_state(method: Method, state: dict[str, dict[str, Any]]) -> None:
    """Give a debiasing method back the attributes that `collect_method_state` collected.

    The method must have made its modules and tensors already, since those are filled in place.
    """
    for name, state_dict in state["modules"].items():
        getattr(method, name).load_state_dict(state_dict)
    for name, tensor in state["tensors"].items():
        getattr(method, name).detach().copy_(tensor)
    vars(method).update({name: array.numpy() for name, array in state["arrays"].items()})
    vars(method).update(state["plain"])
