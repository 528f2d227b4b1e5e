"""Every run's results in one place, with the intervals over seeds and against Standard."""

from fairsure.results.gather import Results
from fairsure.stages.task import Task


def run(task: Task) -> None:
    results = Results.load(task.inputs("results")).summarised()
    task.write_results(**results.frames)
