"""Which tables and figures a study has. A view names a drawing function and what it shows."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

from fairsure.common.registry import Registered
from fairsure.debiasing.base import Method
from fairsure.learners.base import Learner, run_name
from fairsure.metrics.selection import MIN_SKILL
from fairsure.paper.layouts import NOT_THE_PAPERS
from fairsure.results.by_cell import coverage_suffix
from fairsure.store.files import Json
from fairsure.training.settings import TrainingSettings

GENERATED = "Generated data: these numbers say nothing about real people or models."
ENSEMBLE = "ensemble"


@dataclass(frozen=True)
class LegendEntry:
    """A method or score."""

    title: str
    description: str = ""
    order: int = Registered.order


@dataclass(frozen=True)
class Legend:
    """How things are named and ordered, the same in every view."""

    methods: dict[str, LegendEntry]
    scores: dict[str, LegendEntry]
    setups: dict[str, str]
    stand_in: bool
    hub_bios: bool = False
    is_paper: bool = False
    sweeps: dict[str, str] = field(default_factory=dict)  # the titles of the setups with skews

    @property
    def has_own_rows(self) -> bool:
        """Whether the imbalanced sets are a user's rows as they were given."""
        return not (self.is_paper or self.sweeps)

    @property
    def notices(self) -> list[str]:
        """What every output must say about the data."""
        if self.stand_in:
            return [GENERATED]
        return [NOT_THE_PAPERS] if self.hub_bios else []

    @classmethod
    def of(
        cls,
        methods: Iterable[type[Registered]],
        scores: Iterable[type[Registered]],
        setups: dict[str, str],
        stand_in: bool,
        hub_bios: bool = False,
    ) -> "Legend":
        def entries(kinds: Iterable[type[Registered]]) -> dict[str, LegendEntry]:
            return {
                kind.name: LegendEntry(kind.title, kind.description, kind.order) for kind in kinds
            }

        return cls(entries(methods), entries(scores), setups, stand_in, hub_bios)

    def with_learners(self, runs: Iterable[tuple[str, str]]) -> "Legend":
        """With an entry for each learner under a method."""
        entries = {}
        for names in runs:
            learner, method = Learner.named(names[0]), Method.named(names[1])
            what = learner.description or learner.title
            entry = LegendEntry(f"{learner.title}+{method.title}", f"{what}, under {method.title}")
            if method.name == "standard":
                entry = LegendEntry(learner.title, f"{what}, with no debiasing")
            entries[run_name(*names)] = entry
        return replace(self, methods=self.methods | entries)

    def method(self, name: str) -> str:
        return self.methods.get(name, LegendEntry(name)).title

    def score(self, name: str) -> str:
        return self.scores.get(name, LegendEntry(name)).title

    def panel(self, panel: "Panel") -> str:
        return f"{self.setups[panel.scope.setup]}, {self.test_set(panel.eval_split)}"

    def test_set(self, eval_split: str) -> str:
        is_as_given = eval_split == "imbalanced" and self.has_own_rows
        return "your test rows" if is_as_given else f"{eval_split} test set"

    def reworded(self, text: str) -> str:
        """A stage's warning, in which the rows as given have the paper's name."""
        own = re.sub(r"the imbalanced (\w+) set", r"your \1 rows", text)
        return own if self.has_own_rows else text


@dataclass(frozen=True)
class SplitHyperparameters:
    """The hyperparameters of one evaluation split, before any search."""

    training: TrainingSettings
    method_training: dict[str, Json]
    options: dict[str, Json]


@dataclass(frozen=True)
class SkewPoint:
    sweep: str  # the name of the setup that has the skews
    skew: float


@dataclass(frozen=True)
class SetupScope:
    """What a setup is meant to have, whether or not its runs have finished."""

    setup: str
    source: str
    eval_splits: list[str]
    methods: list[str]
    scores: list[str]
    ood_scores: list[str]
    seeds: int
    extra_metrics: bool
    bootstrap: bool
    recommend: bool
    search: bool = False
    headline: str = "huq"  # the score to show where there is room for one, if the setup has it
    sweep: bool = False
    baseline: bool = False
    min_skill: float = MIN_SKILL
    coverages: list[float] = field(default_factory=list)
    settings: dict[str, SplitHyperparameters] = field(default_factory=dict)  # by evaluation split
    grids: dict[str, list[Json]] = field(default_factory=dict)  # by method
    learner_runs: list[str] = field(default_factory=list)  # those of `methods` with no network
    label: str = "label"  # the column
    positive: str | None = None  # of two classes, the one that the user has named as such
    reading: list[str] = field(default_factory=list)  # which column of an audit's files is what
    has_groups: bool = True
    auc: bool = False
    calibration: bool = False
    point: SkewPoint | None = None

    @property
    def network_methods(self) -> list[str]:
        """Only these differ from Standard by their debiasing alone."""
        return [method for method in self.methods if method not in self.learner_runs]

    @property
    def compares_with_standard(self) -> bool:
        return "standard" in self.methods and len(self.network_methods) > 1

    @property
    def main_ood_scores(self) -> list[str]:
        """Those of the paper's fourth finding, or else the first two."""
        return [name for name in ("sr", "ddu") if name in self.ood_scores] or self.ood_scores[:2]

    @property
    def main_score(self) -> str:
        """The score of figures that show only one. Bare predictions have none."""
        return next(
            (name for name in (self.headline, "sr", *self.scores) if name in self.scores), ""
        )


@dataclass(frozen=True)
class Panel:
    scope: SetupScope
    eval_split: str

    @property
    def where(self) -> Json:
        return {"setup": self.scope.setup, "eval_split": self.eval_split}


@dataclass(frozen=True)
class RequiredResults:
    """Results that a view reads, so that a single table runs only the jobs behind it."""

    what: str = "everything"
    setup: str = ""
    eval_split: str | None = None
    methods: list[str] | None = None


@dataclass(frozen=True)
class View:
    name: str
    kind: str  # "tables" or "figures"
    draw: str
    panels: list[Panel]
    options: Json = field(default_factory=dict)
    needs: list[RequiredResults] = field(default_factory=lambda: [RequiredResults()])

    def function_in(self, modules: Iterable[ModuleType]) -> Callable[..., Any]:
        (function,) = (vars(module)[self.draw] for module in modules if self.draw in vars(module))
        return function

    @property
    def files(self) -> list[str]:
        suffixes = ("csv", "md", "tex") if self.kind == "tables" else ("pdf", "png", "txt")
        return [f"{self.kind}/{self.name}.{suffix}" for suffix in suffixes]


def study_views(scopes: list[SetupScope]) -> list[View]:
    views = [
        v for scope in scopes for v in _setup_views(scope, f"{scope.setup}_" * (len(scopes) > 1))
    ]
    panels = [Panel(scope, split) for scope in scopes for split in scope.eval_splits]
    if len(scopes) > 1:
        across = View("tradeoff", "figures", "across_setups", panels)
        views = [View("setups", "tables", "setups", panels), across, *views]
    sweeps = sweeps_among(panels)
    for sweep, points in reversed(sweeps.items()):
        name = f"{sweep}_skew" if len(sweeps) > 1 else "skew"
        views[:0] = [
            View(name, "tables", "skew", points),
            View(name, "figures", "against_skew", points),
        ]
    is_study = all(scope.source != "audit" for scope in scopes)
    return views + [View("findings", "tables", "findings", panels)] * is_study


def sweeps_among(panels: list[Panel]) -> dict[str, list[Panel]]:
    """The panels of each sweep over skew."""
    sweeps: dict[str, list[Panel]] = {}
    for panel in panels:
        if point := panel.scope.point:
            sweeps.setdefault(point.sweep, []).append(panel)
    return sweeps


def _setup_views(scope: SetupScope, prefix: str) -> Iterator[View]:
    panels = [Panel(scope, split) for split in scope.eval_splits]

    def view(kind: str, draw: str, panel: Panel | None = None) -> View:
        name = prefix + draw + (f"_{panel.eval_split}" if panel else "")
        return View(name, kind, draw, [panel] if panel else panels)

    tables = {
        "selective": True,
        "differences": scope.bootstrap,
        "against_sr": scope.bootstrap and "sr" in scope.scores and len(scope.scores) > 1,
        "cells": True,
        "abstention": scope.scores,
        "ood": scope.ood_scores,
        "tpr": True,
        "more_metrics": scope.extra_metrics,
        "calibration": scope.calibration,
        "distribution": True,
    }
    yield from (
        view("tables", draw, p) for draw, wanted in tables.items() if wanted for p in panels
    )
    for coverage in scope.coverages if scope.scores else []:
        name = f"{prefix}cells{coverage_suffix(coverage)}".replace(".", "_")
        yield View(name, "tables", "cells_at", panels[:1], {"coverage": coverage})
    if scope.auc:
        yield view("tables", "auc")
    if scope.baseline:
        yield view("tables", "baseline")
    if scope.recommend:
        yield from (
            view("tables", draw) for draw in ("decision", "policy_cells", "budgets", "alternatives")
        )
    if scope.settings:
        yield view("tables", "hyperparameters")
    if scope.point:  # the sweep's own figures stand for those of its points
        return
    figures = {
        **dict.fromkeys(("tradeoff", "rejection"), scope.scores and scope.has_groups),
        "risk_coverage": scope.scores,
        "group_abstention": scope.scores and scope.has_groups,
        "ood_difference": scope.ood_scores and scope.compares_with_standard,
        "sweep": scope.sweep,
    }
    yield from (view("figures", draw) for draw, wanted in figures.items() if wanted)
    if "imbalanced" in scope.eval_splits and scope.scores and scope.has_groups:
        yield View(f"{prefix}balance", "figures", "balance", [Panel(scope, "imbalanced")])
    if scope.calibration:
        yield View(f"{prefix}calibration", "figures", "reliability_diagram", panels)
