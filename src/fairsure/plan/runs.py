"""The jobs of one setup's models: train, predict, score, evaluate, and the search."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product

from fairsure.config.load import options_of, training_with
from fairsure.config.schema import Setup
from fairsure.debiasing.base import Method, PostHoc
from fairsure.errors import FairsureError
from fairsure.paths import PIPELINE
from fairsure.plan.data import plan_rows, size_of
from fairsure.plan.graph import Graph, source_of
from fairsure.plan.job import Job
from fairsure.storage import Json
from fairsure.uncertainty.base import Score

TRANSFORMER_GRID: Json = {
    "batch_size": [16, 32],
    "learning_rate": [1e-6, 5e-6, 1e-5, 3e-5, 5e-5],
    "weight_decay": [0, 1e-4],
}
MLP_GRID: Json = {
    "batch_size": [64, 128, 256, 512, 1024],
    "learning_rate": [1e-2, 5e-3, 3e-3, 1e-3, 5e-4, 1e-4],
    "dropout": [0, 0.1, 0.2, 0.3],
}
FAIRLIB_METHODS = {"standard", "bteo", "adv", "dadv", "fairbatch", "gddiff", "btj"}


@dataclass
class Run:
    """One trained model, serving one or both evaluation splits."""

    name: str
    tags: Json
    splits: tuple[str, ...]
    train: Job
    refit: Job | None = None  # a post-hoc method's new last layer
    jobs: dict[str, Job] = field(default_factory=dict)  # "predict", "score", "ood_score", …

    @property
    def final(self) -> Job:
        return self.refit or self.train


class SetupPlan:
    def __init__(self, graph: Graph, name: str, setup: Setup) -> None:
        self.graph, self.name, self.setup = graph, name, setup
        self.rows, self.ood = plan_rows(graph, name, setup)
        self.size = size_of(graph, setup)
        self.network = self.size | {"network": True, "encoder": setup.model.fine_tune}
        searched = set(self.training_grid()[0]) if setup.search else set()
        for method, fixed in setup.method_training.items():
            if both := searched & set(fixed):
                raise FairsureError(
                    f"method_training.{method} sets {min(both)}, which the search tunes."
                )
        self.choices: dict[tuple[str, str], Job] = {}  # the search's, by split and step
        self.runs = [
            self._measured(self._run(method, seed, splits))
            for method in setup.methods
            for seed in setup.seeds
            for splits in self._sharing(method)
        ]
        self.runs += self._ensembles()
        self.sweep = self._sweep() if setup.sweep else []

    def evaluations(self, eval_split: str | None = None, ood: bool = False) -> list[Job]:
        keys = ["evaluate", "ood_evaluate"] if ood and self.ood else ["evaluate"]
        runs = [run for run in self.runs if eval_split is None or eval_split in run.splits]
        return [run.jobs[key] for run in runs for key in keys if key in run.jobs]

    def training(self, split: str, method: str) -> Json:
        balanced = self.setup.balanced.training if split == "balanced" else {}
        own = self.setup.method_training.get(method, {})
        return training_with(self.setup.training, balanced, own)

    def options(self, split: str, method: str, point: Json | None = None) -> Json:
        balanced = self.setup.balanced.method_options if split == "balanced" else {}
        given = self.setup.method_options.get(method, {}), balanced.get(method, {})
        return options_of(Method.named(method), *given, point or {})

    def grid(self, method: str) -> list[Json]:
        return self.setup.grid.methods.get(method, list(Method.named(method).grid))

    def training_grid(self) -> list[Json]:
        usual = TRANSFORMER_GRID if self.setup.model.fine_tune else MLP_GRID
        values = self.setup.grid.training or usual
        points = (dict(zip(values, point, strict=True)) for point in product(*values.values()))
        typed = (training_with(self.setup.training, point) for point in points)
        return [{key: point[key] for key in values} for point in typed]

    def _sharing(self, method: str, base: bool = False) -> list[tuple[str, ...]]:
        """The evaluation splits, together where one run can serve them all."""
        setup, splits = self.setup, self.setup.eval_splits
        alike = all(
            self.training(split, method) == self.training(splits[0], method)
            and self.options(split, "standard" if base else method)
            == self.options(splits[0], "standard" if base else method)
            for split in splits
        )
        together = alike and setup.share_runs and not setup.search and setup.engine == "fairsure"
        return [tuple(splits)] if together else [(split,) for split in splits]

    def _run(
        self, method: str, seed: int, splits: tuple[str, ...], point: Json | None = None
    ) -> Run:
        """A method's final run, or its run at one `point` of its grid."""
        split, kind = splits[0], Method.named(method)
        tuned = [self._choose_training(split)] if self.setup.search else []
        own = []
        if self.setup.search and point is None and self.grid(method):
            own = [self._choose_options(split, method)]
        tags = {"setup": self.name, "debiasing": method, "seed": seed}
        tags |= {"point": point} if point is not None else {}
        options = self.options(split, method, point)
        if not issubclass(kind, PostHoc):
            training = self.training(split, method)
            return self._trained(tags, splits, training, options, [*tuned, *own])
        shared = next(group for group in self._sharing(method, base=True) if split in group)
        # Where its settings differ from Standard's, the model under it is its own, troubles too.
        alike = self.training(split, method) == self.training(split, "standard")
        base_tags = {"setup": self.name, "debiasing": "standard" if alike else method, "seed": seed}
        base = self._trained(base_tags, shared, self.training(split, method), {}, tuned)
        name = self._label(tags, splits)
        refit = self.graph.add(
            "refit",
            name,
            {"options": options, "eval_splits": splits},
            tags=tags,
            code=[source_of(kind)],
            context=self.size,
            prepare=self.rows.prepare,
            predict=self._predict(base),
            tuned=own,
        )
        return Run(name, tags, splits, base.train, refit)

    def _label(self, tags: Json, splits: Sequence[str]) -> str:
        parts = [self.name, tags["debiasing"], str(tags["seed"])]
        return "-".join(parts + list(splits) * (len(splits) == 1) + ["point"] * ("point" in tags))

    def _trained(
        self, tags: Json, splits: tuple[str, ...], training: Json, options: Json, tuned: list[Job]
    ) -> Run:
        setup, own = self.setup, tags["debiasing"]
        method = "standard" if issubclass(Method.named(own), PostHoc) else own
        # A grid point needs only its validation results, unless the sweep goes on to test it.
        swept = setup.sweep and splits == (setup.eval_splits[0],) and method != "standard"
        settings = {
            "method": method,
            "training": training,
            "options": options,
            "eval_splits": splits,
            "fast": setup.fast,
            "keep_weights": "point" not in tags or swept,
        }
        stage, code, context = "train", [source_of(Method.named(method))], self.network
        if setup.engine == "fairlib":
            if method not in FAIRLIB_METHODS:
                raise FairsureError(f"The fairlib engine has no method {method!r}.")
            stage, code, context = (
                "fairlib",
                [str(PIPELINE / "scripts/fairlib_train.py")],
                self.size,
            )
        name = self._label(tags, splits) + "-base" * (method != own)
        job = self.graph.add(
            stage,
            name,
            settings,
            tags=tags,
            code=code,
            context=context,
            prepare=self.rows.prepare,
            encode=self.rows.encode,
            tuned=tuned,
        )
        return Run(name, tags, splits, job)

    def _choose_training(self, split: str) -> Job:
        """Step 1 of the search: the Standard model with the best validation accuracy."""
        if (split, "training") not in self.choices:
            tags = {"setup": self.name, "debiasing": "standard", "seed": self.setup.seeds[0]}
            training = self.training(split, "standard")
            points = [
                self._trained(tags | {"point": point}, (split,), training | point, {}, [])
                for point in self.training_grid()
            ]
            self._select(split, "training", "standard", "accuracy", points)
        return self.choices[split, "training"]

    def _choose_options(self, split: str, method: str) -> Job:
        """Step 2: each method's options with the best balanced DTO on validation."""
        if (split, f"options of {method}") not in self.choices:
            self._select(split, "options", method, "balanced_dto", self._points(split, method))
        return self.choices[split, f"options of {method}"]

    def _points(self, split: str, method: str) -> list[Run]:
        typed = [
            {key: self.options(split, method, point)[key] for key in point}
            for point in self.grid(method)
        ]
        return [self._run(method, self.setup.seeds[0], (split,), point) for point in typed]

    def _select(self, split: str, part: str, method: str, criterion: str, runs: list[Run]) -> None:
        self.choices[split, part if part == "training" else f"options of {method}"] = (
            self.graph.add(
                "select",
                f"{self.name}-{method}-{split}",
                {"part": part, "criterion": criterion},
                tags={"setup": self.name, "debiasing": method, "eval_split": split},
                points=[run.final for run in runs],
            )
        )

    def _scores(self, ood: bool = False, across_seeds: bool = False) -> dict[str, Json]:
        setup = self.setup
        names = [s for s in setup.scores if not ood or s in (setup.ood_scores or setup.scores)]
        return {
            name: options_of(Score.named(name), setup.score_options.get(name, {}))
            for name in names
            if Score.named(name).across_seeds == across_seeds
        }

    def _predict(self, run: Run, ood: bool = False) -> Job:
        setup, rows = self.setup, self.ood if ood and self.ood else self.rows
        # The labelled rows always get everything, so that a new score needs no network.
        reads = {"mc_logits", "head_distance"}
        if ood:
            scores = self._scores(ood).items()
            reads &= {read for name, given in scores for read in Score.named(name)(**given).reads()}
        settings = {
            "reads": sorted(reads),
            "mc_passes": setup.mc_passes,
            "mc_dropout": setup.mc_dropout,
            "fast": setup.fast,
            # A deployed model runs in float32, so its threshold must be set in float32.
            "float32": setup.recommend,
        }
        return self.graph.add(
            "predict",
            run.name + "-ood" * ood,
            settings,
            tags=run.tags,
            context=self.network,
            prepare=rows.prepare,
            encode=rows.encode,
            train=run.train,
            refit=run.refit,
        )

    def _measured(self, run: Run) -> Run:
        run.jobs["predict"] = self._predict(run)
        ood = self.ood and "point" not in run.tags and self._scores(ood=True)
        if ood:
            run.jobs["ood_predict"] = self._predict(run, ood=True)
        self._score(run, [run])
        return run

    def _score(self, run: Run, members: list[Run]) -> None:
        """Score and evaluate the predictions of `members`: one run, or an ensemble's seeds."""
        setup, across = self.setup, run is not members[0]
        for prefix in ("", "ood_"):
            scores = self._scores(bool(prefix), across)
            if not scores or f"{prefix}predict" not in members[0].jobs:
                continue
            name = run.name + "-ood" * bool(prefix)
            run.jobs[f"{prefix}score"] = self.graph.add(
                "score",
                name,
                {"scores": scores, "eval_splits": run.splits},
                tags=run.tags,
                code=[source_of(Score.named(score)) for score in scores],
                context=self.size,
                prepare=self.rows.prepare,
                predict=[member.jobs["predict"] for member in members],
                ood=[member.jobs["ood_predict"] for member in members] if prefix else None,
            )
            run.jobs[f"{prefix}evaluate"] = self.graph.add(
                "evaluate",
                name,
                {"extra_metrics": setup.extra_metrics, "bootstrap": setup.bootstrap},
                tags=run.tags,
                context=self.size,
                score=run.jobs["score"],
                ood=run.jobs["ood_score"] if prefix else None,
            )

    def _ensembles(self) -> list[Run]:
        if not self._scores(across_seeds=True) or len(self.setup.seeds) < 2:
            return []
        ensembles = []
        for method in self.setup.methods:
            for splits in self._sharing(method):
                members = [
                    r for r in self.runs if (r.tags["debiasing"], r.splits) == (method, splits)
                ]
                name = self._label({"debiasing": method, "seed": "ensemble"}, splits)
                run = Run(name, {"setup": self.name, "debiasing": method}, splits, members[0].train)
                self._score(run, members)
                ensembles.append(run)
        return ensembles

    def _sweep(self) -> list[Job]:
        """Every point of every method's grid, on the first split's test set, with one seed."""
        split, seed = self.setup.eval_splits[0], self.setup.seeds[0]
        evaluations = []
        for method in self.setup.methods:
            if points := self._points(split, method):
                evaluations += [self._measured(run).jobs["evaluate"] for run in points]
            else:
                splits = next(group for group in self._sharing(method) if split in group)
                evaluations.append(self._measured(self._run(method, seed, splits)).jobs["evaluate"])
        tags = {"setup": self.name, "eval_split": split}
        return [self.graph.add("sweep", self.name, {}, tags=tags, points=evaluations)]
