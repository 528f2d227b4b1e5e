"""Reads the results of a sweep over skew, for its table, its figure and the summary.

The *skew* is the share of each class's rows that come from its *usual group*, which is the group
most over-represented in that class. A *sweep* repeats one experiment at several skews, and each of
these *points* is stored as a *setup* of its own. A setup's *scope* (`SetupScope`) lists what was
run on it, and `scope.point` has its `skew` and the name of its `sweep`. A `Panel` is one point on
one test set (`eval_split`): "imbalanced" has that point's skew, and "balanced" has equal groups in
each class.

A *method* is a debiasing method, and *Standard* is no debiasing. A *score* is an uncertainty score.
AURC is the area under its risk-coverage curve, and lower is more reliable. OOD means out of
distribution. A run is *unsound* if it diverged or predicts one class for nearly all rows. The *main
score* is the one to show where there is room for only one. *Fairness* is 100 if all groups have the
same true-positive rates. A method has a *cost* where it is less reliable than Standard.

`Results` holds the measured results as named data frames, and `results.where(name, column=value)`
selects rows of one, where None matches an empty value. `panel.where` has the column values of one
panel, and `results.flagged` gives the methods with an unsound run. In the frame "metrics",
"attribute" names a way to group rows, such as sex, and "ood_set" an OOD data set. The `Legend`
holds display names, and a `Table` holds formatted text.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fairsure.common.errors import full_list
from fairsure.data.group_sizes import row_count
from fairsure.report.table import Table
from fairsure.report.views import Legend, Panel, SetupScope
from fairsure.report.wording import DAGGER, caveats_across, count, number
from fairsure.results.comparisons import interval_verdict, positive_from
from fairsure.results.gather import Results

# A method that is not worse than Standard at the highest skew is described by its verdict there.
PHRASE_BY_VERDICT = {
    "tie": "No difference beyond chance",
    "better": "More reliable than Standard",
}
NO_VERDICT = "No verdict"
NOTHING_TO_COMPARE = "The cost of debiasing is judged only beside Standard, and with a bootstrap."


@dataclass(frozen=True)
class SkewMetric:
    """One metric that is shown against the skew."""

    name: str  # for display
    metric: str  # its name in the table of metrics
    score: str = ""  # the score that it measures, if any
    scale: float = 1.0  # the factor that turns its stored value into percent
    digits: int = 1  # how many decimals to show
    of: str = ""  # the display name of `score`

    @property
    def title(self) -> str:
        """The metric's display name, followed by its score's if it has one."""
        return f"{self.name} of {self.of}" if self.of else self.name


@dataclass(frozen=True)
class AurcChange:
    """A method's AURC minus Standard's, in percent, with its paired 95% interval."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    verdict: str = ""  # `SkewResults.change` lists the verdicts


@dataclass(frozen=True)
class SkewResults:
    """The results of one sweep over skew."""

    results: Results
    legend: Legend  # holds the display names
    panels: list[Panel]  # in order of rising skew

    @property
    def scope(self) -> SetupScope:
        """The scope of the first point. All points have the same methods, scores and test sets."""
        return self.panels[0].scope

    @property
    def title(self) -> str:
        """The sweep's display name."""
        assert self.scope.point
        return self.legend.sweeps[self.scope.point.sweep]

    @cached_property
    def measures(self) -> list[SkewMetric]:
        """Accuracy, fairness, one score's AURC, any OOD detection, and the worst cell's accuracy.

        `main_ood_scores` are the scores, at most two, whose ROC-AUC for detecting OOD rows is
        shown.
        """
        main_score = self.scope.main_score
        measures = [
            SkewMetric(name="Accuracy", metric="accuracy"),
            SkewMetric(name="Fairness", metric="fairness"),
            SkewMetric(
                name="AURC",
                metric="aurc",
                score=main_score,
                scale=100,
                digits=2,
                of=self.legend.score(main_score),
            ),
        ]
        for score in self.scope.main_ood_scores:
            title = self.legend.score(score)
            measures.append(SkewMetric(name="OOD ROC-AUC", metric="roc_auc", score=score, of=title))
        return [*measures, SkewMetric(name="Worst-group accuracy", metric="worst_group_accuracy")]

    def _find_measure(self, metric: str) -> SkewMetric:
        """Find the first of `measures` that shows this stored metric."""
        return next(measure for measure in self.measures if measure.metric == metric)

    def points(self, eval_split: str) -> dict[float, Panel]:
        """Map each skew, in rising order, to its panel on this test set."""
        return {
            panel.scope.point.skew: panel
            for panel in self.panels
            if panel.eval_split == eval_split and panel.scope.point
        }

    def method_title(self, method: str) -> str:
        """Return a method's display name, with a dagger if it has an unsound run at any skew."""
        is_unsound = any(method in self.results.flagged(**panel.where) for panel in self.panels)
        return self.legend.method(method) + (DAGGER if is_unsound else "")

    @cached_property
    def _metric_rows(self) -> dict[tuple, pd.DataFrame]:
        """The stored rows of the metrics over all groups, indexed by seed.

        The keys are the setup, test set, method (the column "debiasing"), metric and score. The
        score is "" for a metric that has none. An OOD metric is its mean over the OOD data sets.
        The metric "aurc_vs_standard" is a method's mean AURC minus Standard's.
        """
        metrics = [*(measure.metric for measure in self.measures), "aurc_vs_standard"]
        rows = self.results.where("metrics", metric=metrics, attribute=None, ood_set=None)
        keys = ["setup", "eval_split", "debiasing", "metric", "score"]
        return dict(iter(rows.fillna({"score": ""}).set_index("seed").groupby(keys)))

    def values(self, panel: Panel, method: str, measure: SkewMetric) -> pd.Series:
        """Return a method's values of a metric in percent, by seed. With no results it is empty."""
        key = (panel.scope.setup, panel.eval_split, method, measure.metric, measure.score)
        rows = self._metric_rows.get(key)
        return pd.Series(dtype=float) if rows is None else measure.scale * rows["value"]

    def change(self, panel: Panel, method: str) -> AurcChange:
        """Compare a method's mean AURC with Standard's, at one skew on one test set.

        The verdict is "better", "worse" or "tie" by the paired interval over test rows and seeds,
        or "cannot tell" with no interval. It is "flagged" if either method has an unsound run. The
        numbers are NaN and the verdict is "" if no comparison is stored, or if the model is no
        neural network (`learner_runs`), such as boosted trees.
        """
        key = (
            panel.scope.setup,
            panel.eval_split,
            method,
            "aurc_vs_standard",
            self.scope.main_score,
        )
        if key not in self._metric_rows or method in self.scope.learner_runs:
            return AurcChange()
        stored = self._metric_rows[key]
        mean_change = 100 * stored["value"].item()
        low = 100 * stored["low"].item()
        high = 100 * stored["high"].item()
        verdict = interval_verdict("aurc", low, high)  # the name tells it that lower is better
        if self.results.flagged(**panel.where) & {method, "standard"}:
            verdict = "flagged"
        return AurcChange(value=mean_change, low=low, high=high, verdict=verdict)

    def costs_from(self, eval_split: str, method: str) -> float | None:
        """Find the lowest skew from which a method costs reliability at every higher skew too.

        That is, its verdict against Standard is "worse" from there on. It is None if the verdict at
        the highest skew is not "worse".
        """
        points = self.points(eval_split)
        is_worse = [self.change(panel, method).verdict == "worse" for panel in points.values()]
        first_index = positive_from(pd.Series(is_worse))  # all are true from this index on
        return None if first_index is None else list(points)[first_index]

    def table_of_means(self, metric: str) -> Table:
        """Tabulate a metric's means over seeds on the first test set, as methods × skews.

        It lists only the methods that train the neural network, and not other classifiers such as
        boosted trees.
        """
        measure = self._find_measure(metric)
        eval_split = self.scope.eval_splits[0]
        points = self.points(eval_split)
        rows = []
        for method in self.scope.network_methods:
            means = [self.values(panel, method, measure).mean() for panel in points.values()]
            formatted_means = [number(mean, measure.digits) for mean in means]
            rows.append([self.method_title(method), *formatted_means])
        columns = [f"{measure.title}, {eval_split}, at", *(f"{skew:g}" for skew in points)]
        return Table(caption="", columns=columns, rows=rows)

    @cached_property
    def caveats(self) -> list[str]:
        """The warnings about the results at all skews, each given once.

        They name unsound runs and numbers that rest on few rows, for example.
        """
        return caveats_across(self.results, self.legend, self.panels)

    def _count_rows(self, panel: Panel, split: str) -> int:
        """Count a panel's rows in the split "train" or "test"."""
        # The frame "cells" has the number of rows of each class in each group. Every attribute
        # counts each row once, so `row_count` divides the sum of its first argument by the number
        # of attributes in its second. One frame serves as both, since it has all the attributes.
        cell_sizes = self.results.where("cells", **panel.where, split=split)
        return row_count(cell_sizes, cell_sizes)

    @property
    def drawing(self) -> str:
        """The sentences that say how the rows were drawn, that is, sampled, at each skew.

        The frame "usual" has each class (`label`) with its usual group. `full_list` joins names
        with commas, and `count` formats a whole number.
        """
        usual_groups = self.results.where("usual", setup=self.scope.setup)  # a row for each class
        pairs = full_list(f"{row.group} in {row.label}" for row in usual_groups.itertuples())
        sentences = [
            f"The skew is the share of each class that its usual group has: {pairs}.",
            f"Every skew has {self._count_rows(self.panels[0], 'train'):,} training rows.",
        ]
        sizes = [self._count_rows(panel, "test") for panel in self.points("imbalanced").values()]
        if sizes:
            smallest = count(min(sizes))
            largest = count(max(sizes))
            size_range = smallest if smallest == largest else f"{smallest} to {largest}"
            sentences.append(
                f"The imbalanced test sets follow the skew, and have {size_range} rows. A cost can "
                "go unseen in a small one."
            )
        if "balanced" in self.scope.eval_splits:
            sentences.append("The balanced test set is the same throughout.")
        return " ".join(sentences)

    @cached_property
    def costs(self) -> list[str]:
        """A paragraph for each test set, on the skew from which debiasing costs reliability.

        That needs both Standard and another method on the same network (`compares_with_standard`),
        and bootstrap intervals.
        """
        if not (self.scope.compares_with_standard and self.scope.bootstrap):
            return [NOTHING_TO_COMPARE]
        return [self._describe_costs(eval_split) for eval_split in self.scope.eval_splits]

    def _describe_costs(self, eval_split: str) -> str:
        """Say from which skew each method is less reliable than Standard on this test set.

        Methods with the same outcome share a sentence, and the lowest skews come first. A method
        with no such skew comes last, and is described by its verdict at the highest skew.
        `network_methods` leaves out classifiers other than the neural network, such as boosted
        trees.
        """
        highest_skew, highest_panel = list(self.points(eval_split).items())[-1]
        methods = [method for method in self.scope.network_methods if method != "standard"]
        starts = {method: self.costs_from(eval_split, method) for method in methods}
        names_by_outcome: dict[str, list[str]] = {}
        # A method with no such skew sorts as if it were 1, the highest possible.
        for method in sorted(methods, key=lambda name: starts[name] or 1):
            if start := starts[method]:
                outcome = f"Less reliable than Standard from skew {start:g} on"
            else:
                verdict = self.change(highest_panel, method).verdict
                outcome = f"{PHRASE_BY_VERDICT.get(verdict, NO_VERDICT)} at {highest_skew:g}"
            names_by_outcome.setdefault(outcome, []).append(self.legend.method(method))
        sentences = [f"{eval_split.capitalize()} test set."]
        for outcome, names in names_by_outcome.items():
            sentences.append(f"{outcome}: {', '.join(names)}.")
        return " ".join(sentences)
