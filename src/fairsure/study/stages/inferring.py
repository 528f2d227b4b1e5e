"""The models that infer a row's group, fitted from the cache."""

from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.data.coded import Coded
from fairsure.data.splits import in_split
from fairsure.decision.inferred_groups import GroupModel
from fairsure.study.stages.cached import cached_run, features
from fairsure.study.stages.facts import Encoded
from fairsure.study.stages.task import Task


class Inferring:
    """It is fitted when it is first asked."""

    def __init__(self, train: pd.DataFrame, inputs: Callable[[str], Coded]) -> None:
        self._train, self._inputs = train, inputs
        self.chances: Callable[[str], np.ndarray] = cache(
            lambda split: self.model.chances(inputs(split))
        )

    @cached_property
    def model(self) -> GroupModel:
        return GroupModel.fit(self._inputs("train"), self._train)


def inferring(task: Task, rows: pd.DataFrame) -> Callable[[Path], Inferring]:
    """By a run's folder. Fixed features serve every run; a fine-tuned one has its hidden states."""
    train = rows[rows["split"] == "train"]

    @cache
    def of_run(folder: Path) -> Inferring:
        run = cached_run(task.tags, rows, folder, {"hidden"})
        return Inferring(train, lambda split: Coded(run.outputs(split).hidden))

    if task.facts("encode", Encoded).kind == "tokens":
        return of_run
    coded = features(task)
    shared = Inferring(train, lambda split: coded[in_split(rows, split, task.eval_split)])
    return lambda folder: shared
