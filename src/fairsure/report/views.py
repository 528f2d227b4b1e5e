"""Lists the tables and figures that a study has, and holds the display names that they share.

A *study* is one run of the pipeline, and an *audit* is the analysis of an existing model's
predictions. A *setup* is one data set with one model. A *view* describes one table or figure, and
each of its *panels* is one setup on one *evaluation split*, or test set. The split "imbalanced" is
the held-out rows as given, and "balanced" is a subsample with equal groups in each class.

A *method* is a debiasing method, and *Standard* is no debiasing. *Reliability* is how well a
model's uncertainty picks out its errors. A *learner* is a model other than the neural network, such
as boosted trees. A *score* is an uncertainty score, such as "sr" (softmax response), "ddu" (deep
deterministic uncertainty) or "huq" (hybrid uncertainty quantification). A *sweep over skew* repeats
a setup at several strengths of the link between class and group. OOD means out of distribution, and
"the paper" is Kuzmin et al. (2023).

`Registered` is the base class of methods, scores and learners. Each subclass declares its `name`,
its display `title`, a `description` and its `order` in tables, and `named` looks one up by name.
*Bios* is the paper's data set of biographies. To *review* a row is to send it to a person. `Json`
is a dictionary with string keys. These records are stored in a study's plan of jobs, so their
fields must keep their names.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from types import ModuleType
from typing import Any

from fairsure.common.registry import Registered
from fairsure.debiasing.base import Method
from fairsure.learners.base import Learner, run_name
from fairsure.metrics.selection import MIN_SKILL_SHARE
from fairsure.paper.layouts import NOT_THE_PAPERS
from fairsure.results.by_cell import coverage_suffix
from fairsure.results.gather import find_standard
from fairsure.store.files import Json
from fairsure.training.settings import TrainingSettings

GENERATED_DATA_NOTICE = "Generated data: these numbers say nothing about real people or models."
# A figure may be asked for at these widths, in inches. The least is a column of a two-column page.
MIN_FIGURE_WIDTH = 3
MAX_FIGURE_WIDTH = 20
ENSEMBLE = "ensemble"  # the ensemble of a method's seeds is listed among the scores by this name


@dataclass(frozen=True)
class LegendEntry:
    """How one method or score is shown."""

    title: str
    description: str = ""
    order: int = Registered.order  # its position in tables, which also picks a method's colour


@dataclass(frozen=True)
class Legend:
    """The display names of methods, scores, setups and test sets, which every view shares."""

    methods: dict[str, LegendEntry]
    scores: dict[str, LegendEntry]
    setups: dict[str, str]  # each setup's title, by its name
    stand_in: bool  # whether the data is synthetic
    hub_bios: bool = False  # whether it is the Hugging Face Hub's Bios data, and not the paper's
    is_paper: bool = False  # whether the study reproduces the paper
    sweeps: dict[str, str] = field(default_factory=dict)  # each sweep's title, by its name
    figure_width: float | None = None  # in inches; with None, each figure has its natural width
    outcomes: dict[str, str] = field(default_factory=dict)  # the user's word for each class

    @property
    def has_own_rows(self) -> bool:
        """Whether the imbalanced split is the user's own held-out rows, as they were given.

        It is not if the study reproduces the paper or has a sweep over skew, since the rows are
        then sampled to give a chosen link between class and group.
        """
        return not (self.is_paper or self.sweeps)

    @property
    def notices(self) -> list[str]:
        """What every output must say about the data: that it is synthetic, or not the paper's.

        `NOT_THE_PAPERS` is the sentence which says that the Hub's Bios data has other rows.
        """
        if self.stand_in:
            return [GENERATED_DATA_NOTICE]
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
        """Build a legend from the classes that implement the methods and the scores."""
        return cls(
            methods=_legend_entries(methods),
            scores=_legend_entries(scores),
            setups=setups,
            stand_in=stand_in,
            hub_bios=hub_bios,
        )

    def with_learners(self, runs: Iterable[tuple[str, str]]) -> "Legend":
        """Return a copy that lists these pairs of learner and method names among its methods.

        Each pair's key is the name that its results are stored under, which `run_name` gives:
        "<learner>+<method>", or the learner's name alone with no debiasing.
        """
        entries = {}
        for learner_name, method_name in runs:
            learner = Learner.named(learner_name)
            method = Method.named(method_name)
            description = learner.description if learner.description else learner.title
            if method.name == "standard":
                entry = LegendEntry(learner.title, f"{description}, with no debiasing")
            else:
                title = f"{learner.title}+{method.title}"
                entry = LegendEntry(title, f"{description}, debiased by {method.title}")
            entries[run_name(learner_name, method_name)] = entry
        return replace(self, methods=self.methods | entries)

    def with_all_methods(self) -> "Legend":
        """Return a copy that lists every known method, and every learner under each of them."""
        legend = replace(self, methods=_legend_entries(Method.known().values()))
        return legend.with_learners(product(Learner.known(), Method.known()))

    def method(self, name: str) -> str:
        """Return a method's display name. One that is not listed keeps its own name."""
        return self.methods.get(name, LegendEntry(name)).title

    def score(self, name: str) -> str:
        """Return a score's display name. One that is not listed keeps its own name."""
        return self.scores.get(name, LegendEntry(name)).title

    def panel(self, panel: "Panel") -> str:
        """Return a panel's display name, which names its setup and its test set."""
        return f"{self.setups[panel.scope.setup]}, {self.test_set(panel.eval_split)}"

    def test_set(self, eval_split: str) -> str:
        """Return an evaluation split's display name, such as "balanced test set"."""
        is_as_given = eval_split == "imbalanced" and self.has_own_rows
        return "your test rows" if is_as_given else f"{eval_split} test set"

    def reworded(self, text: str) -> str:
        """Reword a stored warning if the rows are the user's own.

        The pipeline uses the paper's names, as in "the imbalanced test set" or "the imbalanced
        validation set". A user reads "your test rows" or "your validation rows" instead.
        """
        if not self.has_own_rows:
            return text
        return re.sub(r"the imbalanced (\w+) set", r"your \1 rows", text)


def _legend_entries(implementations: Iterable[type[Registered]]) -> dict[str, LegendEntry]:
    """Read, by name, the display details that classes of methods or scores declare."""
    return {
        implementation.name: LegendEntry(
            title=implementation.title,
            description=implementation.description,
            order=implementation.order,
        )
        for implementation in implementations
    }


@dataclass(frozen=True)
class SplitHyperparameters:
    """The hyperparameters of one evaluation split, before any search."""

    training: TrainingSettings  # those that all methods share, such as the learning rate
    method_training: dict[str, Json]  # by method, the training settings that it overrides
    options: dict[str, Json]  # by method, its own options


@dataclass(frozen=True)
class SkewPoint:
    """Marks a setup as one point of a sweep over skew."""

    sweep: str  # the name of the setup that the sweep repeats
    skew: float  # the share of each class's rows that come from the group most linked to it


@dataclass(frozen=True)
class SetupScope:
    """A setup's scope: what is planned for it, whether or not its runs have finished."""

    setup: str  # its name
    source: str  # where its data comes from, or "audit"
    eval_splits: list[str]  # the first is the main one
    methods: list[str]  # in an audit, the names of the audited models
    scores: list[str]
    ood_scores: list[str]  # the scores that are also measured on OOD data
    seeds: int  # how many each method is trained with
    extra_metrics: bool  # whether metrics that the paper lacks, such as equalised odds, are added
    bootstrap: bool  # whether bootstrap intervals are computed
    recommend: bool  # whether a model and a rule for human review are chosen for deployment
    search: bool = False  # whether hyperparameters are searched
    headline: str = "huq"  # the score to show where there is room for one, if the setup has it
    sweep: bool = False  # whether each point of the hyperparameter grids is measured on test rows
    baseline: bool = False  # whether a simple classifier with no debiasing is shown too
    # A method is compared with the others only if its balanced accuracy above chance is at least
    # this share of the best method's.
    min_skill: float = MIN_SKILL_SHARE
    # Results by group and class are also given for these shares of the most certain rows.
    coverages: list[float] = field(default_factory=list)
    settings: dict[str, SplitHyperparameters] = field(default_factory=dict)  # by evaluation split
    grids: dict[str, list[Json]] = field(default_factory=dict)  # hyperparameter grids, by method
    learner_runs: list[str] = field(default_factory=list)  # those of `methods` that use a learner
    label: str = "label"  # the name of the column with the classes
    positive: str | None = None  # of two classes, the one that an audit takes as positive
    # These sentences say which column of an audit's files was read as what.
    reading: list[str] = field(default_factory=list)
    has_groups: bool = True  # whether the rows are divided into groups of people, such as by sex
    auc: bool = False  # whether the classifier's own ROC-AUC is measured
    calibration: bool = False  # whether the calibration of its probabilities is measured
    point: SkewPoint | None = None  # set if the setup is one point of a sweep over skew
    conformal: float | None = None  # the coverage that prediction sets are to have, if any
    # The rest are set only in an audit.
    incumbent: str | None = None  # the model in use, which the others are compared with
    favourable: str | None = None  # the class that is the good outcome, if the user named it
    has_alternatives: bool = False  # whether less discriminatory alternatives are sought
    fail_if_worse: float | None = None  # the rise in a cell's error rate that fails the audit

    @property
    def standard(self) -> str:
        """The method that the others are compared with: an audit's incumbent, or else Standard.

        It is "" if there is none.
        """
        return self.incumbent or find_standard(self.methods, default="")

    @property
    def network_methods(self) -> list[str]:
        """The methods that train the neural network, as Standard does, and not a learner."""
        return [method for method in self.methods if method not in self.learner_runs]

    @property
    def compares_with_standard(self) -> bool:
        """Whether the setup has Standard, and another method on the same network."""
        return "standard" in self.methods and len(self.network_methods) > 1

    @property
    def main_ood_scores(self) -> list[str]:
        """The OOD scores to show where there is room for two.

        They are SR and DDU, which the paper compares: it finds that debiasing harms SR's OOD
        detection more than DDU's. A setup with neither shows its first two.
        """
        papers_scores: list[str] = [score for score in ("sr", "ddu") if score in self.ood_scores]
        return papers_scores if papers_scores else self.ood_scores[:2]

    @property
    def main_score(self) -> str:
        """The score to show where there is room for one: `headline`, or SR, or else the first.

        It is "" for an audit of predicted classes alone, which has no score.
        """
        for score in (self.headline, "sr", *self.scores):
            if score in self.scores:
                return score
        return ""


@dataclass(frozen=True)
class Panel:
    """One setup on one evaluation split."""

    scope: SetupScope
    eval_split: str

    @property
    def where(self) -> Json:
        """The column values that select this panel's rows from a table of results."""
        return {"setup": self.scope.setup, "eval_split": self.eval_split}


@dataclass(frozen=True)
class RequiredResults:
    """Names results that a view reads, so that asking for one table runs only the jobs behind it.

    Attributes:
        what: "everything", or one sort of result of the setup. "rows" and "ood_rows" are its
            prepared data, and "choices" the hyperparameters that its searches chose. "runs" are its
            models' test results, and "ood_runs" include those on OOD data. "sweep" is the test
            results of its hyperparameter grids.
        setup: The setup's name.
        eval_split: The evaluation split of the runs.
        methods: The methods that are needed, or None for all.
    """

    what: str = "everything"
    setup: str = ""
    eval_split: str | None = None
    methods: list[str] | None = None


@dataclass(frozen=True)
class View:
    """Describes one table or figure: which function makes it, and from which results."""

    name: str  # of its files, without the suffix
    kind: str  # "tables" or "figures", which is also its folder
    draw: str  # the name of the function that makes it; `captions.py` says what each one shows
    panels: list[Panel]
    options: Json = field(default_factory=dict)  # keyword arguments for that function
    needs: list[RequiredResults] = field(default_factory=lambda: [RequiredResults()])

    def function_in(self, modules: Iterable[ModuleType]) -> Callable[..., Any]:
        """Find the function that `draw` names. Exactly one of these modules must have it."""
        matches = [vars(module)[self.draw] for module in modules if self.draw in vars(module)]
        (function,) = matches
        return function

    @property
    def files(self) -> list[str]:
        """The paths of its files within the output folder. A figure's .txt file is its caption."""
        suffixes = ("csv", "md", "tex") if self.kind == "tables" else ("pdf", "png", "txt")
        return [f"{self.kind}/{self.name}.{suffix}" for suffix in suffixes]


def study_views(scopes: list[SetupScope]) -> list[View]:
    """List all the tables and figures of a study or an audit, in the order of the report.

    Those that span a sweep or several setups come first, and then each setup's own. With several
    setups, one table sets them side by side, and one figure plots fairness against reliability and
    accuracy for all of them. A study ends with the table that tests the paper's findings.
    """
    panels = [Panel(scope, split) for scope in scopes for split in scope.eval_splits]
    views = []
    sweeps = panels_by_sweep(panels)
    for sweep, sweep_panels in sweeps.items():
        name = f"{sweep}_skew" if len(sweeps) > 1 else "skew"
        views.append(View(name=name, kind="tables", draw="skew", panels=sweep_panels))
        views.append(View(name=name, kind="figures", draw="against_skew", panels=sweep_panels))
    if len(scopes) > 1:
        views.append(View(name="setups", kind="tables", draw="setups", panels=panels))
        views.append(View(name="tradeoff", kind="figures", draw="across_setups", panels=panels))
    for scope in scopes:
        name_prefix = f"{scope.setup}_" if len(scopes) > 1 else ""
        views.extend(_setup_tables(scope, name_prefix))
        if not scope.point:  # the setups of a sweep have only the sweep's figure
            views.extend(_setup_figures(scope, name_prefix))
    if all(scope.source != "audit" for scope in scopes):
        views.append(View(name="findings", kind="tables", draw="findings", panels=panels))
    return views


def panels_by_sweep(panels: list[Panel]) -> dict[str, list[Panel]]:
    """Group the panels that belong to a sweep over skew by its name, and leave out the others."""
    sweeps: dict[str, list[Panel]] = {}
    for panel in panels:
        if point := panel.scope.point:
            sweeps.setdefault(point.sweep, []).append(panel)
    return sweeps


def _setup_tables(scope: SetupScope, name_prefix: str) -> Iterator[View]:
    """Yield the tables that one setup has results for.

    The dictionaries' keys name the functions that make the tables, as `View.draw` does.
    `name_prefix` starts each file name. A *coverage* is the share of rows, the most certain, that
    the model decides itself, and `coverage_suffix` turns 0.8 into "_at_80".
    """
    panels = [Panel(scope, split) for split in scope.eval_splits]
    has_scores = bool(scope.scores)
    one_table_per_split = {
        "selective": True,  # selective classification: fairness, accuracy and reliability
        "differences": scope.bootstrap,  # each method's difference from Standard
        # This one compares each other score with the softmax response.
        "against_sr": scope.bootstrap and "sr" in scope.scores and len(scope.scores) > 1,
        "cells": True,  # results by group and class
        "abstention": has_scores,  # errors before and after abstaining on uncertain rows
        "ood": bool(scope.ood_scores),  # how well each score detects OOD rows
        "tpr": True,  # true-positive rates
        "more_metrics": scope.extra_metrics,  # such as the gap in equalised odds
        "calibration": scope.calibration,
        "distribution": True,  # of the classes and groups
    }
    for draw, is_wanted in one_table_per_split.items():
        if is_wanted:
            for panel in panels:
                name = f"{name_prefix}{draw}_{panel.eval_split}"
                yield View(name=name, kind="tables", draw=draw, panels=[panel])
    if has_scores:
        for coverage in scope.coverages:
            yield View(
                name=f"{name_prefix}cells{coverage_suffix(coverage)}".replace(".", "_"),
                kind="tables",
                draw="cells_at",  # results by group and class among the most certain rows
                panels=panels[:1],
                options={"coverage": coverage},
            )
    one_table_for_all_splits = {
        "auc": scope.auc,  # the classifier's own ROC-AUC
        "set_coverage": scope.conformal is not None,  # whom the prediction sets cover
        "set_size": scope.conformal is not None,
        "impact": scope.favourable is not None,  # how often each group gets the good outcome
        "less_discriminatory": scope.has_alternatives,  # other models and thresholds
        "regressions": scope.fail_if_worse is not None,  # each cell against the incumbent
        "baseline": scope.baseline,  # the methods beside a simple classifier with no debiasing
        # These four are about the model and the rule for review that were chosen for deployment.
        "decision": scope.recommend,  # their results by group
        "policy_cells": scope.recommend,  # their results by group and class
        "budgets": scope.recommend,  # their errors with more or less review
        "alternatives": scope.recommend,  # other models and rules that could have been chosen
        "hyperparameters": bool(scope.settings),
    }
    for draw, is_wanted in one_table_for_all_splits.items():
        if is_wanted:
            yield View(name=name_prefix + draw, kind="tables", draw=draw, panels=panels)


def _setup_figures(scope: SetupScope, name_prefix: str) -> Iterator[View]:
    """Yield the figures that one setup has results for.

    The dictionary's keys name the functions that make the figures, as `View.draw` does.
    `name_prefix` starts each file name.
    """
    panels = [Panel(scope, split) for split in scope.eval_splits]
    has_scores_and_groups = bool(scope.scores) and scope.has_groups
    figures = {
        "tradeoff": has_scores_and_groups,  # fairness against reliability and accuracy
        "rejection": has_scores_and_groups,  # fairness as a person corrects the uncertain rows
        "risk_coverage": bool(scope.scores),  # errors against the share of rows not reviewed
        "group_abstention": has_scores_and_groups,  # each group's errors and share not reviewed
        # This one shows each method's ROC-AUC for OOD detection minus Standard's.
        "ood_difference": bool(scope.ood_scores) and scope.compares_with_standard,
        "sweep": scope.sweep,  # the test results at the points of the hyperparameter grids
        "less_discriminatory": scope.has_alternatives,  # other models and thresholds
        "prediction_sets": scope.conformal is not None,  # their coverage and size by cell
    }
    for draw, is_wanted in figures.items():
        if is_wanted:
            yield View(name=name_prefix + draw, kind="figures", draw=draw, panels=panels)
    if "imbalanced" in scope.eval_splits and has_scores_and_groups:
        # This figure reweights the imbalanced test rows step by step toward equal groups.
        imbalanced = [Panel(scope, "imbalanced")]
        yield View(name=f"{name_prefix}balance", kind="figures", draw="balance", panels=imbalanced)
    if scope.calibration:  # this figure plots accuracy against confidence
        name = f"{name_prefix}calibration"
        yield View(name=name, kind="figures", draw="reliability_diagram", panels=panels)
