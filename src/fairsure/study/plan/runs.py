"""Plans all the jobs of one setup, from reading its rows to scoring its trained models.

A *setup* is one data set with one model, and the `Graph` collects its jobs. A *method* is a
debiasing method, and a *learner* is a classifier other than the neural network. A *run* is one
model trained with one method and seed. It serves one or both *evaluation splits*: "imbalanced" is
the held-out rows as they are, and "balanced" a subsample with equal groups in each class. A "score"
job computes a run's uncertainty scores and their metrics. A job's `Tags` name its setup, its method
(as `debiasing`) and its seed. OOD stands for out-of-distribution.

A `Job` is one step of the pipeline. `graph.add` takes its stage (its type), name and settings, and
returns the job, which is the existing one if it was added before. Its `inputs` are the earlier jobs
that it reads, by the name under which it reads them. `Setup` is a setup's config. A `Run` record
has a run's `tags`, the evaluation `splits` that it serves, its `train` job, and its evaluation
`jobs` by name. `TrainingPlanner` adds the jobs that train a run, and `EvaluationPlanner` those that
predict with it and score it. `Hyperparameters` looks up the config's hyperparameters, and says
which splits can share a run because theirs agree. A *group* is the rows that share a value of a
sensitive attribute, such as sex.
"""

from collections.abc import Iterator
from dataclasses import replace

from fairsure.common.notes import Tags
from fairsure.learners.base import FeatureLearner, run_name
from fairsure.report.views import SkewPoint
from fairsure.study.config.schema import Setup
from fairsure.study.plan.data import SetupRows, plan_resampling, plan_rows
from fairsure.study.plan.graph import Graph
from fairsure.study.plan.hyperparameters import Hyperparameters
from fairsure.study.plan.job import Job
from fairsure.study.plan.measuring import EvaluationPlanner, Run
from fairsure.study.plan.settings import (
    RUNS_FOLDER,
    CheckGoals,
    MeasureBaseline,
    RunFolders,
    Settings,
)
from fairsure.study.plan.training import TrainingPlanner, make_job_name


def plan_setup(graph: Graph, name: str, setup: Setup) -> list["SetupPlan"]:
    """Add the jobs of the setup called `name` to the graph, and return them as one or more plans.

    There is one plan, unless the setup lists skews. A skew is the share of each class that one
    group has. The setup is then repeated under a new name for each, on rows resampled to that skew.
    """
    rows = plan_rows(graph, name, setup)  # the jobs that read and encode the rows
    if not setup.skews:
        return [SetupPlan(graph, name, setup, rows)]
    plans = []
    # `setup.points` gives each skew by the name of the copy that is resampled to it.
    for copy_name, skew in setup.points(name).items():
        resampled = plan_resampling(graph, copy_name, setup, rows.labelled, skew)
        skew_point = SkewPoint(sweep=name, skew=skew)  # `sweep` names the original setup
        plans.append(
            SetupPlan(graph, copy_name, setup, replace(rows, labelled=resampled), skew_point)
        )
    return plans


class SetupPlan:
    """The jobs that train and evaluate one setup's models. Creating it adds them to the graph.

    Attributes:
        rows: The jobs that prepare and encode the labelled rows and the OOD rows.
        skew_point: If this is a resampled copy of a setup, the original's name and the skew.
        learner_runs: Each pair of a learner and a method to fit, by its name in the results.
        runs: The runs of the network, then those of the learners, then the ensembles of seeds.
        goal_check: The job that warns if there are too few rows to test the user's goals, such as a
            limit on the error rate. It is None if there are no goals.
        sweep: The job that gathers the test results of every point of the methods' hyperparameter
            grids, if the config asks for it.
        baseline: The job that fits a simple classifier to compare with, if the config asks for one
            and has no learner to serve as one.
    """

    def __init__(
        self,
        graph: Graph,
        name: str,
        setup: Setup,
        rows: SetupRows,
        skew_point: SkewPoint | None = None,
    ) -> None:
        self.graph = graph
        self.name = name
        self.setup = setup
        self.rows = rows
        self.skew_point = skew_point
        self.hyperparameters = Hyperparameters(setup)
        self.evaluation = EvaluationPlanner(graph, setup, rows)
        self.training = TrainingPlanner(name, self.hyperparameters, self.evaluation)
        # `learner_methods` are those of the methods that work without a neural network. `run_name`
        # gives "<learner>+<method>", or only "<learner>" with no debiasing.
        self.learner_runs = {
            run_name(learner, method): (learner, method)
            for learner in setup.learners
            for method in setup.learner_methods
        }
        self.goal_check = self._plan_goal_check() if setup.goals else None
        single_runs = [*self._plan_networks(), *self._plan_learners()]
        self.runs = [*single_runs, *self._plan_ensembles(single_runs)]
        self.sweep = self._plan_sweep() if setup.sweep else None
        self.baseline = self._plan_baseline() if setup.baseline and not setup.learners else None

    def score_jobs(self, eval_split: str | None = None, with_ood: bool = False) -> list[Job]:
        """Return the "score" jobs of the runs that serve an evaluation split, or of all runs.

        `with_ood` includes the jobs that score the OOD rows, beside those for the labelled rows.
        """
        job_names = ["score", "ood_score"] if with_ood and self.rows.ood else ["score"]
        runs = [run for run in self.runs if eval_split is None or eval_split in run.splits]
        return [run.jobs[name] for run in runs for name in job_names if name in run.jobs]

    def run_folders(self) -> Iterator[RunFolders]:
        """Yield the cache folders of each trained model, once for each of its evaluation splits."""
        for run in self.runs:
            if run.is_ensemble:
                continue
            folders = {name: job.folder for name, job in run.jobs.items()}
            path = f"{RUNS_FOLDER}/{self.name}/{run.tags.debiasing}/seed_{run.tags.seed}"
            for split in run.splits:
                yield RunFolders(
                    path=f"{path}/{split}",
                    eval_split=split,
                    outputs=[
                        folders[name] for name in ("predict", "ood_predict") if name in folders
                    ],
                    scores=[folders[name] for name in ("score", "ood_score") if name in folders],
                )

    def _plan_networks(self) -> list[Run]:
        """Add the jobs that train and evaluate the neural network, for each method and seed."""
        return [
            self.evaluation.evaluate(self.training.plan_network(method, seed, splits))
            for method in self.setup.methods
            for seed in self.setup.seeds
            for splits in self.hyperparameters.splits_per_run(method)
        ]

    def _plan_learners(self) -> list[Run]:
        """Add the jobs that fit and evaluate each pair of a learner and a method, for each seed."""
        for learner in self.setup.learners:
            FeatureLearner.named(learner).check_installed()
        return [
            self.evaluation.evaluate(self.training.plan_learner(learner, method, seed, splits))
            for learner, method in self.learner_runs.values()
            for seed in self.setup.seeds
            for splits in self.hyperparameters.splits_per_run(method)
        ]

    def _plan_ensembles(self, runs: list[Run]) -> list[Run]:
        """Add the "score" jobs of an ensemble for each set of runs that differ only in their seed.

        There are none unless the setup has several seeds, and an uncertainty score that combines
        the predictions of several seeds.
        """
        # This selects those of the setup's uncertainty scores that combine several seeds.
        if not self.evaluation.select_scores(across_seeds=True) or len(self.setup.seeds) < 2:
            return []
        members_by_ensemble: dict[tuple[str | None, tuple[str, ...]], list[Run]] = {}
        for run in runs:
            members_by_ensemble.setdefault((run.tags.debiasing, run.splits), []).append(run)
        ensembles = []
        for (method, splits), members in members_by_ensemble.items():
            tags = Tags(setup=self.name, debiasing=method)
            name = make_job_name(tags, splits)
            # An ensemble trains nothing, so its first member's training job fills that field.
            ensemble = Run(name=name, tags=tags, splits=splits, train=members[0].train)
            self.evaluation.add_scoring(ensemble, members)
            ensembles.append(ensemble)
        return ensembles

    def _plan_goal_check(self) -> Job:
        """Add the "vet" job, which warns before training if there are too few rows for a goal.

        A goal is a promise that is to be proved on held-out rows, such as a limit on the error
        rate. `CheckGoals` is the job's settings. It reads the output of "prepare", the job that
        checks and splits the labelled rows.
        """
        return self.graph.add(
            "vet",
            self.name,
            CheckGoals(goals=self.setup.goals),
            inputs={"prepare": self.rows.labelled.prepare},
            tags=Tags(setup=self.name),
        )

    def _plan_baseline(self) -> Job:
        """Add the job that fits and evaluates a simple classifier to compare the networks with.

        That is boosted trees or a logistic regression. `MeasureBaseline` is the job's settings. It
        reads the prepared and the encoded labelled rows.
        """
        return self.graph.add(
            "baseline",
            self.name,
            MeasureBaseline(eval_splits=tuple(self.setup.eval_splits)),
            inputs=self.rows.labelled.as_inputs(),
            tags=Tags(setup=self.name),
            size=self.evaluation.size,  # the size of the data, for estimating memory and time
        )

    def _plan_sweep(self) -> Job:
        """Add the sweep: the jobs that test every point of each method's hyperparameter grid.

        They use the first seed, and the main evaluation split, which is the one on which a model is
        chosen. A method with no grid contributes its usual run. Returns the job that gathers them.
        """
        split = self.setup.main_split
        runs = []
        for method in self.setup.methods:
            if grid_runs := self.training.plan_grid_points(split, method):
                runs += grid_runs
            else:
                # These are `split` and any other evaluation split that the usual run serves.
                splits = self.hyperparameters.splits_run_with(split, method)
                runs.append(self.training.plan_network(method, self.setup.seeds[0], splits))
        score_jobs = [self.evaluation.evaluate(run).jobs["score"] for run in runs]
        return self.graph.add(
            "sweep",
            self.name,
            Settings(),  # this stage has no settings
            inputs={"points": score_jobs},
            tags=Tags(setup=self.name, eval_split=split),
        )
