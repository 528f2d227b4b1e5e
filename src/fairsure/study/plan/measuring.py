"""The jobs that follow a trained model: predict, sample and score."""

from dataclasses import dataclass, field, replace

from fairsure.common.notes import Tags
from fairsure.debiasing.base import Method
from fairsure.learners.base import FeatureLearner
from fairsure.results.measure import Measures
from fairsure.study.config.load import options_by_score
from fairsure.study.config.schema import Setup
from fairsure.study.plan.data import RowJobs, load_of
from fairsure.study.plan.graph import Graph
from fairsure.study.plan.job import Job
from fairsure.study.plan.settings import Fit, Options, Predict, Refit, Scoring
from fairsure.uncertainty.base import Score


@dataclass
class Run:
    """One trained model, serving one or both evaluation splits."""

    name: str
    tags: Tags
    splits: tuple[str, ...]
    train: Job
    refit: Job | None = None  # a post-hoc method's new last layer
    jobs: dict[str, Job] = field(default_factory=dict)  # "predict", "score", "ood_score", …

    @property
    def is_network(self) -> bool:
        return self.train.stage != "fit"

    @property
    def infers_groups(self) -> bool:
        """As Joint does, whose dial weighs a row by its likely group."""
        method = getattr(self.train.settings, "method", "standard")
        return Method.named(method).overrides("cell_weights")

    @property
    def final(self) -> Job:
        return self.refit or self.train

    @property
    def refit_options(self) -> Options | None:
        settings = self.refit and self.refit.settings
        return settings.options if isinstance(settings, Refit) else None


class EvaluationPlanner:
    def __init__(self, graph: Graph, setup: Setup, rows: RowJobs, ood: RowJobs | None) -> None:
        self.graph, self.setup, self.rows, self.ood = graph, setup, rows, ood
        self.load = load_of(graph, setup)
        self.network = replace(self.load, network=True, encoder=setup.model.fine_tune)
        self.is_tuned = setup.model.fine_tune  # its dropout passes are dear, and a job of their own

    def scores(self, ood: bool = False, across_seeds: bool = False) -> dict[str, Options]:
        wanted = (ood and self.setup.ood_scores) or self.setup.scores
        return {
            name: given
            for name, given in options_by_score(self.setup).items()
            if name in wanted and Score.named(name).across_seeds == across_seeds
        }

    def scores_for(self, run: Run, ood: bool) -> dict[str, Options]:
        scores = self.scores(ood, across_seeds=run.tags.seed is None)
        if run.is_network or run.tags.seed is None:
            return scores
        return {
            name: given
            for name, given in scores.items()
            if FeatureLearner.feeds(Score.named(name)(**given))
        }

    def predict(self, run: Run, ood: bool = False) -> Job:
        if not run.is_network:
            return self._applied_to_ood(run) if ood else run.train
        optional = {"head_distance"} if self.is_tuned else {"head_distance", "mc_logits"}
        # So that a new score need not run the network over the labelled rows again.
        anyway = set() if ood else {"head_distance" if self.is_tuned else "mc_logits"}
        return self._outputs("predict", run, ood, anyway | (optional & self._reads(ood)))

    def _applied_to_ood(self, run: Run) -> Job:
        fit = run.train.settings
        assert self.ood and isinstance(fit, Fit)
        return self.graph.add(
            "apply",
            f"{run.name}-ood",
            fit,
            tags=run.tags,
            uses=[FeatureLearner.named(fit.learner)],
            load=self.load,
            **self.ood.inputs,
            fit=run.train,
        )

    def _reads(self, ood: bool) -> set[str]:
        scores = self.scores(ood).items()
        return {read for name, given in scores for read in Score.named(name)(**given).reads()}

    def _outputs(self, stage: str, run: Run, ood: bool, reads: set[str]) -> Job:
        setup, rows = self.setup, self.ood if ood and self.ood else self.rows
        # A deployed model runs in float32, so its threshold must be set in float32.
        float32 = setup.recommend and stage == "predict"
        passes = (setup.mc_passes, setup.mc_dropout)
        if self.is_tuned and stage == "predict":
            passes = (0, 0.0)
        return self.graph.add(
            stage,
            run.name + "-ood" * ood,
            Predict(sorted(reads), *passes, setup.fast, float32),
            tags=run.tags,
            load=self.network,
            **rows.inputs,
            train=run.train,
            refit=run.refit,
        )

    def measured(self, run: Run) -> Run:
        run.jobs["predict"] = self.predict(run)
        ood = bool(self.ood and run.tags.point is None and self.scores_for(run, ood=True))
        if ood:
            run.jobs["ood_predict"] = self.predict(run, ood=True)
        if self.is_tuned and "mc_logits" in self._reads(ood=False):
            run.jobs["sample"] = self._outputs("sample", run, False, {"mc_logits"})
        if self.is_tuned and ood and "mc_logits" in self._reads(ood=True):
            run.jobs["ood_sample"] = self._outputs("sample", run, True, {"mc_logits"})
        self.score(run, [run])
        return run

    def score(self, run: Run, members: list[Run]) -> None:
        """Score and evaluate the predictions of `members`: one run, or an ensemble's seeds."""
        setup = self.setup
        measures = Measures(setup.extra_metrics, setup.bootstrap, tuple(setup.coverages))
        for prefix in ("", "ood_"):
            scores = self.scores_for(run, ood=bool(prefix))
            if not scores or f"{prefix}predict" not in members[0].jobs:
                continue
            name = run.name + "-ood" * bool(prefix)
            sampled = {"sample", f"{prefix}sample"} if f"{prefix}sample" in run.jobs else set()
            run.jobs[f"{prefix}score"] = self.graph.add(
                "score",
                name,
                Scoring(scores, run.splits, measures),
                tags=run.tags,
                uses=[Score.named(score) for score in scores],
                load=self.load,
                prepare=self.rows.prepare,
                predict=[member.jobs["predict"] for member in members],
                sample=[run.jobs[key] for key in ("sample", "ood_sample") if key in sampled],
                ood=[member.jobs["ood_predict"] for member in members] if prefix else None,
                labelled=run.jobs["score"] if prefix else None,
            )
