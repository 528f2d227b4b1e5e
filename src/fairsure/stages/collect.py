"""Every run's results in one place, with the intervals over seeds and against Standard."""

from fairsure.plan.settings import Collect
from fairsure.results.gather import Results
from fairsure.stages.task import Task


def run(task: Task[Collect]) -> None:
    task.notes += task.settings.notes
    task.write_results(**Results.load(task.inputs("results")).summarised().frames)
