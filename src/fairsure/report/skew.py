"""A sweep over skew, as its table, its figure and the summary all read it."""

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

SEEDS_DIFFER = "seeds differ"
AT_THE_END = {
    "tie": "No difference beyond chance",
    SEEDS_DIFFER: "No difference beyond chance",
    "better": "More reliable than Standard",
}
NO_VERDICT = "No verdict"
NOTHING_TO_COMPARE = "The cost of debiasing is judged only beside Standard, and with a bootstrap."


@dataclass(frozen=True)
class SkewMetric:
    name: str
    metric: str
    score: str = ""
    scale: float = 1.0
    digits: int = 1
    of: str = ""  # the score's title

    @property
    def title(self) -> str:
        return f"{self.name} of {self.of}" if self.of else self.name


@dataclass(frozen=True)
class AurcChange:
    """A method's AURC minus Standard's, in percent, with its paired interval."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    verdict: str = ""


@dataclass(frozen=True)
class SkewResults:
    results: Results
    legend: Legend
    panels: list[Panel]  # by rising skew

    @property
    def scope(self) -> SetupScope:
        """The points differ only in their rows."""
        return self.panels[0].scope

    @property
    def title(self) -> str:
        assert self.scope.point
        return self.legend.sweeps[self.scope.point.sweep]

    @cached_property
    def measures(self) -> list[SkewMetric]:
        score, name = self.scope.main_score, self.legend.score
        return [
            SkewMetric("Accuracy", "accuracy"),
            SkewMetric("Fairness", "fairness"),
            SkewMetric("AURC", "aurc", score, scale=100, digits=2, of=name(score)),
            *(
                SkewMetric("OOD ROC-AUC", "roc_auc", s, of=name(s))
                for s in self.scope.main_ood_scores
            ),
        ]

    def points(self, eval_split: str) -> dict[float, Panel]:
        panels = (panel for panel in self.panels if panel.eval_split == eval_split)
        return {panel.scope.point.skew: panel for panel in panels if panel.scope.point}

    def method_title(self, method: str) -> str:
        is_flagged = any(method in self.results.flagged(**panel.where) for panel in self.panels)
        return self.legend.method(method) + DAGGER * is_flagged

    @cached_property
    def _runs(self) -> dict[tuple, pd.DataFrame]:
        """By setup, test set, method, metric and score. Each has a row for each seed."""
        wanted = [*(measure.metric for measure in self.measures), "aurc_vs_standard"]
        rows = self.results.where("metrics", metric=wanted, attribute=None, ood_set=None)
        keys = ["setup", "eval_split", "debiasing", "metric", "score"]
        return dict(iter(rows.fillna({"score": ""}).set_index("seed").groupby(keys)))

    def values(self, panel: Panel, method: str, measure: SkewMetric) -> pd.Series:
        """By seed."""
        rows = self._runs.get((*panel.where.values(), method, measure.metric, measure.score))
        return pd.Series(dtype=float) if rows is None else measure.scale * rows["value"]

    def change(self, panel: Panel, method: str) -> AurcChange:
        key = (*panel.where.values(), method, "aurc_vs_standard", self.scope.main_score)
        if key not in self._runs or method in self.scope.learner_runs:
            return AurcChange()
        value, low, high = (100 * self._runs[key][part].item() for part in ("value", "low", "high"))
        area, standard = (
            self.values(panel, m, self._measure("aurc")) for m in (method, "standard")
        )
        found = interval_verdict("aurc", low, high)
        if self.results.flagged(**panel.where) & {method, "standard"}:
            found = "flagged"
        elif found != "tie" and ((area - standard) * value <= 0).any():
            found = SEEDS_DIFFER  # the interval takes the trained models as given
        return AurcChange(value, low, high, found)

    def _measure(self, metric: str) -> SkewMetric:
        return next(measure for measure in self.measures if measure.metric == metric)

    def costs_from(self, eval_split: str, method: str) -> float | None:
        """The least skew from which, up to the highest, it is less reliable than Standard."""
        points = self.points(eval_split)
        is_worse = [self.change(panel, method).verdict == "worse" for panel in points.values()]
        place = positive_from(pd.Series(is_worse))
        return None if place is None else list(points)[place]

    def means(self, metric: str) -> Table:
        """Methods by skews, on the first test set."""
        measure = self._measure(metric)
        points = self.points(split := self.scope.eval_splits[0])
        rows = []
        for method in self.scope.network_methods:
            means = (self.values(panel, method, measure).mean() for panel in points.values())
            rows.append([self.method_title(method), *(number(m, measure.digits) for m in means)])
        return Table("", [f"{measure.title}, {split}, at", *(f"{s:g}" for s in points)], rows)

    @cached_property
    def caveats(self) -> list[str]:
        return caveats_across(self.results, self.legend, self.panels)

    def size(self, panel: Panel, split: str) -> int:
        cells = self.results.where("cells", **panel.where, split=split)
        return row_count(cells, cells)

    @property
    def drawing(self) -> str:
        """How the rows were drawn."""
        usual = self.results.where("usual", setup=self.scope.setup)
        pairs = full_list(f"{row.group} in {row.label}" for row in usual.itertuples())
        sentences = [
            f"The skew is the share of each class that its usual group has: {pairs}.",
            f"Every skew has {self.size(self.panels[0], 'train'):,} training rows.",
        ]
        if sizes := [self.size(panel, "test") for panel in self.points("imbalanced").values()]:
            span = " to ".join(dict.fromkeys(map(count, (min(sizes), max(sizes)))))
            sentences.append(
                f"The imbalanced test sets follow the skew, and have {span} rows. A cost can go "
                "unseen in a small one."
            )
        if "balanced" in self.scope.eval_splits:
            sentences.append("The balanced test set is the same throughout.")
        return " ".join(sentences)

    @cached_property
    def costs(self) -> list[str]:
        """For each test set, where debiasing starts to cost reliability."""
        if not (self.scope.compares_with_standard and self.scope.bootstrap):
            return [NOTHING_TO_COMPARE]
        return [self._costs_on(split) for split in self.scope.eval_splits]

    def _costs_on(self, eval_split: str) -> str:
        highest, last = self.points(eval_split).popitem()
        methods = [name for name in self.scope.network_methods if name != "standard"]
        starts = {method: self.costs_from(eval_split, method) for method in methods}
        clauses: dict[str, list[str]] = {}
        for method in sorted(methods, key=lambda name: starts[name] or 1):
            if start := starts[method]:
                clause = f"Less reliable than Standard from skew {start:g} on"
            else:
                clause = AT_THE_END.get(self.change(last, method).verdict, NO_VERDICT)
                clause += f" at {highest:g}"
            clauses.setdefault(clause, []).append(self.legend.method(method))
        found = (f"{clause}: {', '.join(names)}." for clause, names in clauses.items())
        return " ".join([f"{eval_split.capitalize()} test set.", *found])
