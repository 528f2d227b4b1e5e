"""Plans the jobs that train one setup's models, and the grid search that tunes them.

A *setup* is one data set with one model, and the `Graph` collects its jobs. A *method* is a
debiasing method, and "standard" is no debiasing. A *post-hoc* method refits only the last layer of
a network that was trained with no debiasing. A *learner* is a classifier other than the neural
network. A *run* is one model trained with one method and seed. It serves one or both *evaluation
splits*: "imbalanced" is the held-out rows as they are, and "balanced" a subsample with equal
demographic groups in each class. A job's `Tags` name its setup, its method (as `debiasing`), its
seed and its grid point.

The search has two steps. The first tunes the *training settings*, such as the learning rate, and
the second each method's own hyperparameters, its *options*. Each step trains a model for every
*point* of a grid, and a "select" job then picks the best. The winner is not known while planning,
so later jobs get the "select" job as their input "tuned", and read the winning values from it.

`min_skill` is the share of the best candidate's balanced accuracy above chance that a model needs
in order to be chosen. The classes that a job `uses` are those whose version enters its cache key.

A `Job` is one step of the pipeline. `graph.add` takes its stage (its type), name and settings, and
returns the job, which is the existing one if it was added before. Its `inputs` are the earlier jobs
that it reads, by the name under which it reads them. `Train`, `Refit`, `Fit` and `Select` are the
settings of the stages here. A `Run` record holds a run's jobs, of which `train` trains the model
and `refit` replaces its last layer. `Hyperparameters` looks up the config's training settings,
options and grids. `Method`, `PostHoc` and `FeatureLearner` are the base classes of the methods, the
post-hoc methods and the learners, and their `named` looks up a subclass.
"""

from collections.abc import Sequence
from dataclasses import replace

from fairsure.common.errors import FairsureError
from fairsure.common.notes import Tags
from fairsure.debiasing.base import Method, PostHoc
from fairsure.learners.base import FeatureLearner, run_name
from fairsure.study.config.options import resolve_options
from fairsure.study.plan.hyperparameters import Hyperparameters
from fairsure.study.plan.job import Job
from fairsure.study.plan.measuring import EvaluationPlanner, Run
from fairsure.study.plan.settings import Fit, Options, Refit, Select, Train
from fairsure.training.settings import TrainingSettings

# With `engine: fairlib`, the library of that name trains the networks. It has only these methods.
# `docs/methods.md` describes each under its short name.
FAIRLIB_METHODS = {"standard", "bteo", "adv", "dadv", "fairbatch", "gddiff", "btj"}


def make_job_name(tags: Tags, splits: Sequence[str]) -> str:
    """Return a readable name for a run's jobs, in the form "<setup>-<method>-<seed>-<split>".

    The evaluation split is named only if the run serves just one. An ensemble of seeds has
    "ensemble" in place of a seed. The name of a run that tries a grid point ends in "-point".
    """
    words = [tags.setup, tags.debiasing, "ensemble" if tags.seed is None else tags.seed]
    if len(splits) == 1:
        words.append(splits[0])
    if tags.point is not None:
        words.append("point")
    return "-".join(map(str, words))


class TrainingPlanner:
    """Adds the training jobs of one setup to the graph.

    Attributes:
        setup_name: The name of the setup.
        evaluation: The planner of the same setup's evaluation jobs. It supplies the graph, the
            rows, and the sizes from which a job's memory and time are estimated.
        rows: The jobs that prepare and encode the labelled rows.
        selections: The search's "select" jobs, by evaluation split, step ("training" or "options")
            and method.
    """

    def __init__(
        self, setup_name: str, hyperparameters: Hyperparameters, evaluation: EvaluationPlanner
    ) -> None:
        self.setup_name = setup_name
        self.hyperparameters = hyperparameters
        self.evaluation = evaluation
        self.graph = evaluation.graph
        self.setup = evaluation.setup
        self.rows = evaluation.rows.labelled
        self.selections: dict[tuple[str, str, str], Job] = {}

    def plan_network(
        self, method: str, seed: int, splits: tuple[str, ...], point: Options | None = None
    ) -> Run:
        """Add the jobs that train the network with one method and seed, and any search before them.

        With a `point` of the method's grid, the run tries those options. Without one it is the
        method's final run, which takes the search's winners if the setup has a search.
        """
        split = splits[0]  # splits that share a run have the same hyperparameters
        training_search = []
        options_search = []
        if self.setup.search:
            training_search.append(self._search_training_settings(split))
            if point is None and self.hyperparameters.method_grid(method):
                options_search.append(self._search_options(split, method))
        tags = Tags(setup=self.setup_name, debiasing=method, seed=seed, point=point)
        training = self.hyperparameters.training(split, method)
        options = self.hyperparameters.options(split, method, point)
        method_class = Method.named(method)
        if not issubclass(method_class, PostHoc):
            selections = [*training_search, *options_search]
            return self._add_training_job(method, tags, splits, training, options, selections)
        base_run = self._plan_base_model(method_class, seed, split, training_search)
        refit = self.graph.add(
            "refit",
            make_job_name(tags, splits),
            Refit(
                options=options,
                eval_splits=splits,
                method=method,
                min_skill=training.min_skill,
                criterion=training.fairness_criterion,
            ),
            inputs={
                "prepare": self.rows.prepare,
                # This job stores the base model's hidden states, on which the new layer is fitted.
                "predict": self.evaluation.add_predictions(base_run),
                "tuned": options_search,
            },
            tags=tags,
            uses=[method_class],
            size=self.evaluation.size,
        )
        return Run(name=refit.name, tags=tags, splits=splits, train=base_run.train, refit=refit)

    def _plan_base_model(
        self, post_hoc: type[PostHoc], seed: int, split: str, selections: list[Job]
    ) -> Run:
        """Add the run with no debiasing whose last layer a post-hoc method will refit.

        That is the "standard" method's own run, unless the post-hoc method has other training
        settings or needs training rows to be left out. It then gets a separate run that is tagged
        with the post-hoc method's name, so that a failure is not blamed on "standard". `selections`
        are the "select" jobs whose winning values the run takes.
        """
        training = self.hyperparameters.training(split, post_hoc.name)
        # `holds_out` names the split from which the method takes rows for its own use, if any.
        leaves_out_rows = post_hoc.holds_out == "train"
        has_standard_training = training == self.hyperparameters.training(split, "standard")
        tagged_method = (
            "standard" if has_standard_training and not leaves_out_rows else post_hoc.name
        )
        return self._add_training_job(
            method="standard",
            tags=Tags(setup=self.setup_name, debiasing=tagged_method, seed=seed),
            # These are `split` and any other evaluation split that can share its training run.
            # `for_base_model` ignores any difference in the post-hoc method's own options.
            splits=self.hyperparameters.splits_run_with(split, post_hoc.name, for_base_model=True),
            training=training,
            options={},
            selections=selections,
            leaves_out_rows=leaves_out_rows,
        )

    def plan_learner(self, learner: str, method: str, seed: int, splits: tuple[str, ...]) -> Run:
        """Add the job that fits a learner with one method and seed. No search tunes a learner."""
        learner_class = FeatureLearner.named(learner)
        # Results list a learner among the methods. `run_name` gives "<learner>+<method>" for that,
        # or only "<learner>" with no debiasing.
        tags = Tags(setup=self.setup_name, debiasing=run_name(learner, method), seed=seed)
        settings = Fit(
            learner=learner,
            # These are the learner's default hyperparameters, overridden by the config's.
            learner_options=resolve_options(
                learner_class, self.setup.learner_options.get(learner, {})
            ),
            method=method,
            options=self.hyperparameters.options(splits[0], method),
            eval_splits=splits,
            min_skill=self.setup.training.min_skill,
            criterion=self.hyperparameters.training(splits[0], method).fairness_criterion,
        )
        job = self.graph.add(
            "fit",
            make_job_name(tags, splits),
            settings,
            # These are the jobs that prepare and encode the labelled rows.
            inputs=self.rows.as_inputs(),
            tags=tags,
            uses=[learner_class, Method.named(method)],
            size=self.evaluation.size,
        )
        return Run(name=job.name, tags=tags, splits=splits, train=job)

    def _add_training_job(
        self,
        method: str,
        tags: Tags,
        splits: tuple[str, ...],
        training: TrainingSettings,
        options: Options,
        selections: list[Job],
        leaves_out_rows: bool = False,
    ) -> Run:
        """Add the job that trains one network, with fairsure's own loop or with fairlib's.

        `selections` are the "select" jobs whose winning values override `training` and `options`.
        `leaves_out_rows` keeps some training rows unused, for a post-hoc method to refit on.
        fairlib is an external debiasing library, which `setup.engine` can ask for.
        """
        setup = self.setup
        uses_fairlib = setup.engine == "fairlib"
        if uses_fairlib and (method not in FAIRLIB_METHODS or leaves_out_rows):
            raise FairsureError(
                f"The fairlib engine has no method {tags.debiasing!r}. Leave that method out, or "
                "set `engine: fairsure`."
            )
        # A grid point normally needs only its validation results, and not its weights. But the
        # config key `sweep` asks for the test results of the points of each method's options, on
        # `main_split`, the split on which a model is chosen. The points of "standard" try training
        # settings, so they are not tested.
        is_tested = setup.sweep and splits == (setup.main_split,) and method != "standard"
        settings = Train(
            method=method,
            training=training,
            options=options,
            eval_splits=splits,
            fast=setup.fast,  # whether a GPU may use code that is faster than plain float32
            keep_weights=tags.point is None or is_tested,
            spares_rows=leaves_out_rows,
        )
        job_name = make_job_name(tags, splits)
        if method != tags.debiasing:  # it is the separate base model of a post-hoc method
            job_name += "-base"
        job = self.graph.add(
            "fairlib" if uses_fairlib else "train",
            job_name,
            settings,
            inputs={**self.rows.as_inputs(), "tuned": selections},
            tags=tags,
            uses=[] if uses_fairlib else [Method.named(method)],
            # fairlib trains on the CPU, so its job does not count as one that can use a GPU.
            size=self.evaluation.size if uses_fairlib else self.evaluation.network_size,
        )
        return Run(name=job.name, tags=tags, splits=splits, train=job)

    def _search_training_settings(self, split: str) -> Job:
        """Add step 1 of the search, if it is not there yet, and return its "select" job.

        It picks the training settings with which "standard" has the best validation accuracy. Each
        point is trained with the first seed.
        """
        if (split, "training", "standard") not in self.selections:
            tags = Tags(setup=self.setup_name, debiasing="standard", seed=self.setup.seeds[0])
            configured_training = self.hyperparameters.training(split, "standard")
            runs = [
                self._add_training_job(
                    method="standard",
                    tags=replace(tags, point=point),
                    splits=(split,),
                    training=replace(configured_training, **point),
                    options={},
                    selections=[],
                )
                for point in self.hyperparameters.training_grid()
            ]
            settings = Select(part="training", criterion="accuracy")
            self._add_select_job(split, "standard", settings, runs)
        return self.selections[split, "training", "standard"]

    def _search_options(self, split: str, method: str) -> Job:
        """Add step 2 of the search for a method, unless it exists, and return its "select" job.

        It picks the options with the least balanced DTO (distance to the optimum) on the validation
        rows. That is the distance from the best accuracy and fairness, and "balanced" means that
        each is divided by its best value among the points. Fairness is highest when all demographic
        groups have equal recalls. Under the criterion "worst_group", that picks instead.
        """
        if (split, "options", method) not in self.selections:
            min_skill = self.setup.training.min_skill
            settings = Select(
                part="options",
                criterion=self.hyperparameters.training(split, method).fairness_criterion,
                min_skill=min_skill,
            )
            self._add_select_job(split, method, settings, self.plan_grid_points(split, method))
        return self.selections[split, "options", method]

    def plan_grid_points(self, split: str, method: str) -> list[Run]:
        """Add a run with the first seed for each point of a method's grid, and return the runs."""
        runs = []
        for point in self.hyperparameters.method_grid(method):
            # Values take their declared types, so that 1 and 1.0 give the same job.
            options = self.hyperparameters.options(split, method, point)
            typed_point = {key: options[key] for key in point}
            runs.append(self.plan_network(method, self.setup.seeds[0], (split,), typed_point))
        return runs

    def _add_select_job(self, split: str, method: str, settings: Select, runs: list[Run]) -> None:
        """Add the job that picks the best of these grid points' runs, to `selections` too.

        `settings.part` names the step of the search. The job reads each run's `last_training_job`,
        which is its refit if it has one, and otherwise its training.
        """
        search_step = settings.part
        self.selections[split, search_step, method] = self.graph.add(
            "select",
            f"{self.setup_name}-{method}-{split}",
            settings,
            inputs={"points": [run.last_training_job for run in runs]},
            tags=Tags(setup=self.setup_name, debiasing=method, eval_split=split),
        )
