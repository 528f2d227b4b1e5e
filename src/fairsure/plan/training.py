"""The jobs that train one setup's models, and the search that tunes them."""

from collections.abc import Sequence

from fairsure.debiasing.base import Method, PostHoc
from fairsure.errors import FairsureError
from fairsure.paths import PIPELINE
from fairsure.plan.graph import source_of
from fairsure.plan.job import Job
from fairsure.plan.measuring import Measuring, Run
from fairsure.plan.settings import Settings
from fairsure.storage import Json

FAIRLIB_METHODS = {"standard", "bteo", "adv", "dadv", "fairbatch", "gddiff", "btj"}


class Training:
    def __init__(self, name: str, settings: Settings, measuring: Measuring) -> None:
        self.name, self.settings, self.measuring = name, settings, measuring
        self.graph, self.setup, self.rows = measuring.graph, measuring.setup, measuring.rows
        self.choices: dict[tuple[str, str], Job] = {}  # the search's, by split and step

    def run(
        self, method: str, seed: int, splits: tuple[str, ...], point: Json | None = None
    ) -> Run:
        """A method's final run, or its run at one `point` of its grid."""
        split, kind = splits[0], Method.named(method)
        tuned = [self._choose_training(split)] if self.setup.search else []
        own = []
        if self.setup.search and point is None and self.settings.grid(method):
            own = [self._choose_options(split, method)]
        tags = {"setup": self.name, "debiasing": method, "seed": seed}
        tags |= {"point": point} if point is not None else {}
        options = self.settings.options(split, method, point)
        if not issubclass(kind, PostHoc):
            training = self.settings.training(split, method)
            return self._trained(tags, splits, training, options, [*tuned, *own])
        shared = next(group for group in self.settings.sharing(method, base=True) if split in group)
        # Where its settings differ from Standard's, the model under it is its own, troubles too.
        alike = self.settings.training(split, method) == self.settings.training(split, "standard")
        base_tags = {"setup": self.name, "debiasing": "standard" if alike else method, "seed": seed}
        base = self._trained(base_tags, shared, self.settings.training(split, method), {}, tuned)
        name = self.label(tags, splits)
        refit = self.graph.add(
            "refit",
            name,
            {"options": options, "eval_splits": splits},
            tags=tags,
            code=[source_of(kind)],
            context=self.measuring.size,
            prepare=self.rows.prepare,
            predict=self.measuring.predict(base),
            tuned=own,
        )
        return Run(name, tags, splits, base.train, refit)

    def label(self, tags: Json, splits: Sequence[str]) -> str:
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
        stage, code, context = "train", [source_of(Method.named(method))], self.measuring.network
        if setup.engine == "fairlib":
            if method not in FAIRLIB_METHODS:
                raise FairsureError(f"The fairlib engine has no method {method!r}.")
            stage, code, context = (
                "fairlib",
                [str(PIPELINE / "scripts/fairlib_train.py")],
                self.measuring.size,
            )
        name = self.label(tags, splits) + "-base" * (method != own)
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
            training = self.settings.training(split, "standard")
            points = [
                self._trained(tags | {"point": point}, (split,), training | point, {}, [])
                for point in self.settings.training_grid()
            ]
            self._select(split, "training", "standard", "accuracy", points)
        return self.choices[split, "training"]

    def _choose_options(self, split: str, method: str) -> Job:
        """Step 2: each method's options with the best balanced DTO on validation."""
        if (split, f"options of {method}") not in self.choices:
            self._select(split, "options", method, "balanced_dto", self.points(split, method))
        return self.choices[split, f"options of {method}"]

    def points(self, split: str, method: str) -> list[Run]:
        typed = [
            {key: self.settings.options(split, method, point)[key] for key in point}
            for point in self.settings.grid(method)
        ]
        return [self.run(method, self.setup.seeds[0], (split,), point) for point in typed]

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
