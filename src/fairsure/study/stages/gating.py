"""A run's gate, fitted from the cache. `recommend` sets its threshold, and `deploy` saves it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.data.splits import in_split
from fairsure.decision.gate import Gate, GateInput
from fairsure.study.stages.cached import cached_run, features
from fairsure.study.stages.facts import Encoded
from fairsure.study.stages.task import Task


class Gating:
    def __init__(self, task: Task, rows: pd.DataFrame, folder: Path, noise: float) -> None:
        self._rows, self._eval_split = rows, task.eval_split
        self._run = cached_run(task.tags, rows, folder, {"hidden"})
        is_frozen = task.facts("encode", Encoded).kind == "features"
        self._features = features(task).values if is_frozen else None
        self.gate = Gate.fit(self._seen("train"), self._seen("validation"), noise)

    def novelty(self, split: str) -> np.ndarray:
        return self.gate.novelty(self._seen(split))

    def _seen(self, split: str) -> GateInput:
        own = in_split(self._rows, split, self._eval_split)
        labels = self._rows["label"].cat.codes.to_numpy("int64")[own]
        outputs = replace(self._run.outputs(split), labels=labels)
        return GateInput(outputs, None if self._features is None else self._features[own])
