"""Every run's results in one place, with the intervals over seeds and against Standard."""

from fairsure.plan.settings import Collect
from fairsure.results.comparisons import beaten_by_baseline
from fairsure.results.gather import Results
from fairsure.stages.task import Task


def run(task: Task[Collect]) -> None:
    results = Results.load(task.inputs("results")).summarised()
    task.notes += [*task.settings.notes, *beaten_by_baseline(results)]
    task.write_results(**results.frames)
