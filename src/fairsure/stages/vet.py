"""Say, before any training, which goals the sizes of the cells already rule out."""

import logging

from fairsure.decision.unmet import ruled_out
from fairsure.plan.settings import Vet
from fairsure.results.gather import Results
from fairsure.stages.task import Task

log = logging.getLogger(__name__)


def run(task: Task[Vet]) -> None:
    for text in ruled_out(task.settings.goals, Results.load(task.inputs("prepare"))["cells"]):
        log.warning("Warning: %s", text)
        task.note("goals", text)
