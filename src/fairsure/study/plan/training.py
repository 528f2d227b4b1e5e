"""The jobs that train one setup's models, and the search that tunes them."""

from collections.abc import Sequence
from dataclasses import replace

from fairsure.common.errors import FairsureError
from fairsure.common.notes import Tags
from fairsure.debiasing.base import Method, PostHoc
from fairsure.learners.base import FeatureLearner, run_name
from fairsure.study.config.load import options_of
from fairsure.study.plan.hyperparameters import Hyperparameters
from fairsure.study.plan.job import Job
from fairsure.study.plan.measuring import EvaluationPlanner, Run
from fairsure.study.plan.settings import Fit, Options, Refit, Select, Train
from fairsure.training.settings import TrainingSettings

FAIRLIB_METHODS = {"standard", "bteo", "adv", "dadv", "fairbatch", "gddiff", "btj"}


def label(tags: Tags, splits: Sequence[str]) -> str:
    parts = [tags.setup, tags.debiasing, "ensemble" if tags.seed is None else tags.seed]
    parts += list(splits) * (len(splits) == 1) + ["point"] * (tags.point is not None)
    return "-".join(map(str, parts))


class TrainingPlanner:
    def __init__(
        self, name: str, hyperparameters: Hyperparameters, measuring: EvaluationPlanner
    ) -> None:
        self.name, self.hyperparameters, self.measuring = name, hyperparameters, measuring
        self.graph, self.setup, self.rows = measuring.graph, measuring.setup, measuring.rows
        self.choices: dict[tuple[str, str, str], Job] = {}  # the search's, by split, part, method

    def run(
        self, method: str, seed: int, splits: tuple[str, ...], point: Options | None = None
    ) -> Run:
        """A method's final run, or its run at one `point` of its grid."""
        given, kind = self.hyperparameters, Method.named(method)
        split = splits[0]  # splits that share a run have the same settings
        tuned = [self._choose_training(split)] if self.setup.search else []
        own = []
        if self.setup.search and point is None and given.grid(method):
            own = [self._choose_options(split, method)]
        tags = Tags(setup=self.name, debiasing=method, seed=seed, point=point)
        training, options = given.training(split, method), given.options(split, method, point)
        if not issubclass(kind, PostHoc):
            return self._trained(method, tags, splits, training, options, [*tuned, *own])
        # A post-hoc method starts from Standard's model. With other settings or fewer rows it needs
        # its own copy, tagged with its name, so that a collapse there counts against it.
        spares_rows = kind.holds_out == "train"
        is_shared = training == given.training(split, "standard") and not spares_rows
        owner = "standard" if is_shared else method
        shared = next(group for group in given.sharing(method, base=True) if split in group)
        base_tags = Tags(setup=self.name, debiasing=owner, seed=seed)
        base = self._trained("standard", base_tags, shared, training, {}, tuned, spares_rows)
        refit = self.graph.add(
            "refit",
            label(tags, splits),
            Refit(options, splits, method, training.min_skill),
            tags=tags,
            uses=[kind],
            load=self.measuring.load,
            prepare=self.rows.prepare,
            predict=self.measuring.predict(base),
            tuned=own,
        )
        return Run(refit.name, tags, splits, base.train, refit)

    def fitted(self, learner: str, method: str, seed: int, splits: tuple[str, ...]) -> Run:
        """The run of a learner other than the network. No search tunes it."""
        kind, setup = FeatureLearner.named(learner), self.setup
        tags = Tags(setup=self.name, debiasing=run_name(learner, method), seed=seed)
        own = options_of(kind, setup.learner_options.get(learner, {}))
        options = self.hyperparameters.options(splits[0], method)
        job = self.graph.add(
            "fit",
            label(tags, splits),
            Fit(learner, own, method, options, splits, setup.training.min_skill),
            tags=tags,
            uses=[kind, Method.named(method)],
            load=self.measuring.load,
            **self.rows.inputs,
        )
        return Run(job.name, tags, splits, job)

    def _trained(
        self,
        method: str,
        tags: Tags,
        splits: tuple[str, ...],
        training: TrainingSettings,
        options: Options,
        tuned: list[Job],
        spares_rows: bool = False,
    ) -> Run:
        setup, ours = self.setup, self.setup.engine == "fairsure"
        if not ours and (method not in FAIRLIB_METHODS or spares_rows):
            raise FairsureError(f"The fairlib engine has no method {tags.debiasing!r}.")
        # A grid point needs only its validation results, unless the sweep goes on to test it.
        swept = setup.sweep and splits == (setup.main_split,) and method != "standard"
        keeps_weights = tags.point is None or swept
        job = self.graph.add(
            "train" if ours else "fairlib",
            label(tags, splits) + "-base" * (method != tags.debiasing),
            Train(method, training, options, splits, setup.fast, keeps_weights, spares_rows),
            tags=tags,
            uses=[Method.named(method)] if ours else [],
            load=self.measuring.network if ours else self.measuring.load,
            **self.rows.inputs,
            tuned=tuned,
        )
        return Run(job.name, tags, splits, job)

    def _choose_training(self, split: str) -> Job:
        """Step 1 of the search: the Standard model with the best validation accuracy."""
        if (split, "training", "standard") not in self.choices:
            tags = Tags(setup=self.name, debiasing="standard", seed=self.setup.seeds[0])
            usual = self.hyperparameters.training(split, "standard")
            points = []
            for point in self.hyperparameters.training_grid():
                at_point, recipe = replace(tags, point=point), replace(usual, **point)
                points.append(self._trained("standard", at_point, (split,), recipe, {}, []))
            self._select(split, "standard", Select("training", "accuracy"), points)
        return self.choices[split, "training", "standard"]

    def _choose_options(self, split: str, method: str) -> Job:
        """Step 2: each method's options with the best balanced DTO on validation."""
        if (split, "options", method) not in self.choices:
            settings = Select("options", "balanced_dto", self.setup.training.min_skill)
            self._select(split, method, settings, self.points(split, method))
        return self.choices[split, "options", method]

    def points(self, split: str, method: str) -> list[Run]:
        typed = [
            {key: self.hyperparameters.options(split, method, point)[key] for key in point}
            for point in self.hyperparameters.grid(method)
        ]
        return [self.run(method, self.setup.seeds[0], (split,), point) for point in typed]

    def _select(self, split: str, method: str, settings: Select, runs: list[Run]) -> None:
        self.choices[split, settings.part, method] = self.graph.add(
            "select",
            f"{self.name}-{method}-{split}",
            settings,
            tags=Tags(setup=self.name, debiasing=method, eval_split=split),
            points=[run.final for run in runs],
        )
