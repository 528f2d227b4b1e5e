"""Every run's results in one place, with the intervals over seeds and against Standard."""

import pandas as pd

from fairsure.decision.record import decision_of
from fairsure.decision.rivals import favourite
from fairsure.plan.settings import Collect
from fairsure.results.comparisons import beaten_by_baseline
from fairsure.results.gather import Results
from fairsure.stages.task import Task


def run(task: Task[Collect]) -> None:
    results = Results.load(task.inputs("results")).summarised()
    task.notes += [*task.settings.notes, *beaten_by_baseline(results)]
    outranked = []
    for rivals in task.settings.rivals:
        if best := favourite({setup: decision_of(results, setup) for setup in rivals}):
            outranked += [{"setup": setup, "by": best} for setup in rivals if setup != best]
    task.write_results(**results.frames, outranked=pd.DataFrame(outranked))
