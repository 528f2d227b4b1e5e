"""All the runs of one setup."""

from fairsure.common.notes import Tags
from fairsure.learners.base import run_name
from fairsure.report.views import SkewPoint
from fairsure.study.config.schema import Setup
from fairsure.study.plan.data import RowJobs, at_skew, plan_rows
from fairsure.study.plan.graph import Graph
from fairsure.study.plan.hyperparameters import Hyperparameters
from fairsure.study.plan.job import Job
from fairsure.study.plan.measuring import EvaluationPlanner, Run
from fairsure.study.plan.settings import CheckGoals, MeasureBaseline, Settings
from fairsure.study.plan.training import TrainingPlanner, label


def plan_setup(graph: Graph, name: str, setup: Setup) -> list["SetupPlan"]:
    """The setup as it is, or one for each of its skews."""
    rows, ood = plan_rows(graph, name, setup)
    plans = []
    for point, skew in setup.points(name).items():
        resampled = at_skew(graph, point, setup, rows, skew)
        plans.append(SetupPlan(graph, point, setup, resampled, ood, SkewPoint(name, skew)))
    return plans or [SetupPlan(graph, name, setup, rows, ood)]


class SetupPlan:
    def __init__(
        self,
        graph: Graph,
        name: str,
        setup: Setup,
        rows: RowJobs,
        ood: RowJobs | None,
        point: SkewPoint | None = None,
    ) -> None:
        self.graph, self.name, self.setup, self.point = graph, name, setup, point
        self.hyperparameters = Hyperparameters(setup)
        self.rows, self.ood = rows, ood
        self.vet = [self._vet()] if setup.goals else []
        self.measuring = EvaluationPlanner(graph, setup, self.rows, self.ood)
        self.training = TrainingPlanner(name, self.hyperparameters, self.measuring)
        self.runs = [
            self.measuring.measured(self.training.run(method, seed, splits))
            for method in setup.methods
            for seed in setup.seeds
            for splits in self.hyperparameters.sharing(method)
        ]
        self.learner_runs = {
            run_name(learner, method): (learner, method)
            for learner in setup.learners
            for method in setup.learner_methods
        }
        self.runs += [
            self.measuring.measured(self.training.fitted(learner, method, seed, splits))
            for learner, method in self.learner_runs.values()
            for seed in setup.seeds
            for splits in self.hyperparameters.sharing(method)
        ]
        self.runs += self._ensembles()
        self.sweep = self._sweep() if setup.sweep else []
        self.baseline = [self._baseline()] if setup.baseline and not setup.learners else []

    def evaluations(self, eval_split: str | None = None, ood: bool = False) -> list[Job]:
        keys = ["score", "ood_score"] if ood and self.ood else ["score"]
        runs = [run for run in self.runs if eval_split is None or eval_split in run.splits]
        return [run.jobs[key] for run in runs for key in keys if key in run.jobs]

    def _ensembles(self) -> list[Run]:
        if not self.measuring.scores(across_seeds=True) or len(self.setup.seeds) < 2:
            return []
        ensembles = []
        for method, splits in dict.fromkeys((r.tags.debiasing, r.splits) for r in self.runs):
            members = [r for r in self.runs if (r.tags.debiasing, r.splits) == (method, splits)]
            tags = Tags(setup=self.name, debiasing=method)
            run = Run(label(tags, splits), tags, splits, members[0].train)
            self.measuring.score(run, members)
            ensembles.append(run)
        return ensembles

    def _vet(self) -> Job:
        settings, tags = CheckGoals(self.setup.goals), Tags(setup=self.name)
        return self.graph.add("vet", self.name, settings, tags=tags, prepare=self.rows.prepare)

    def _baseline(self) -> Job:
        settings, tags = MeasureBaseline(tuple(self.setup.eval_splits)), Tags(setup=self.name)
        load = self.measuring.load
        return self.graph.add(
            "baseline", self.name, settings, tags=tags, load=load, **self.rows.inputs
        )

    def _sweep(self) -> list[Job]:
        """Every point of every method's grid, on the main split's test set, with one seed."""
        split, runs = self.setup.main_split, []
        for method in self.setup.methods:
            splits = next(group for group in self.hyperparameters.sharing(method) if split in group)
            points = self.training.points(split, method)
            runs += points or [self.training.run(method, self.setup.seeds[0], splits)]
        evaluations = [self.measuring.measured(run).jobs["score"] for run in runs]
        tags = Tags(setup=self.name, eval_split=split)
        return [self.graph.add("sweep", self.name, Settings(), tags=tags, points=evaluations)]
