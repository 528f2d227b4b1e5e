"""The numbers behind the page's explorer, as JSON, rounded here as in the tables."""

import os
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fairsure.decision.record import is_recommended
from fairsure.report import palette
from fairsure.report.review_levels import ReviewLevels
from fairsure.report.summary import Summary
from fairsure.report.views import ENSEMBLE, Legend, Panel, SetupScope
from fairsure.report.wording import DAGGER, MISSING, digits_for, method_titles, number, run_name
from fairsure.results.comparisons import has_many_groups, pareto_front, range_without_outliers
from fairsure.results.gather import Results, select
from fairsure.store.files import Json

MOST_SERIES = 12_000  # of one cell under one model and score; they make the page large
LEAST_CELLS = 20  # a model takes about as much room as so many cells
LABEL_LENGTH = 20
FAR = 2  # times the range of the others, beyond which a point is drawn at the edge


class Explorer:
    def __init__(
        self, results: Results, legend: Legend, scope: SetupScope, summary: Summary
    ) -> None:
        self.results, self.legend, self.scope, self.summary = results, legend, scope, summary
        self.decision, self.many_groups = summary.decision, has_many_groups(results, scope.setup)
        self.series = len(scope.methods) * max(len(summary.cells), LEAST_CELLS)

    def as_json(self) -> Json:
        scope, legend = self.scope, self.legend
        own = self.decision.policy.score
        first = own if own in scope.scores else scope.main_score
        panels, scores = [Panel(scope, split) for split in scope.eval_splits], scope.scores
        if is_cut := self.series * len(panels) * len(scores) > MOST_SERIES:
            panels, scores = panels[:1], [first]
        return {
            "title": legend.setups[scope.setup],
            "measure": "Largest gap, points" if self.many_groups else "Fairness",
            "lower_is_fairer": self.many_groups,
            "is_cut": is_cut,
            "scores": [legend.score(score) for score in scores],
            "score": scores.index(first),
            "colours": [palette.colour(palette.place_of(m, legend)) for m in scope.methods],
            "labels": short_names([legend.method(method) for method in scope.methods]),
            "policy": self._policy(panels[0]),
            "splits": [
                {"name": legend.test_set(panel.eval_split), "scores": self._scores(panel, scores)}
                for panel in panels
            ],
        }

    def _policy(self, panel: Panel) -> Json | None:
        counts = self.results.where("reviewed", **panel.where).dropna(subset="certified")
        if counts.empty or not self.summary.test:
            return None
        stands = is_recommended(self.results, self.scope.setup)
        return self._served(ReviewLevels(f"The policy on {self.summary.chosen}", counts)) | {
            "method": self.scope.methods.index(self.decision.debiasing),
            "role": "Chosen" if stands else "Not recommended",
            "certified": self.decision.policy.threshold is not None,
            "refuted": self.decision.is_refuted,
        }

    def _scores(self, panel: Panel, scores: list[str]) -> list[Json]:
        """For each score, a point for each method, and the ranges of the axes."""
        results, found = self.results, []
        measure = "tpr_gap" if self.many_groups else "fairness"
        metrics = results.where(
            "metrics", **panel.where, metric=[measure, "rc_auc"], attribute=None
        )
        counts = results.where("reviewed", **panel.where, certified=None)
        runs = dict(iter(counts.groupby(["score", "debiasing"], sort=False)))
        titles, flagged = method_titles(results, self.legend, panel), results.flagged(**panel.where)
        digits = digits_for(select(metrics, metric="rc_auc")["value"])
        for score in scores:
            whose = score if score == ENSEMBLE else None  # an ensemble has its own fairness
            x = select(metrics, metric="rc_auc", score=score).groupby("debiasing")["value"]
            y = select(metrics, metric=measure, score=whose).groupby("debiasing")["value"]
            means = pd.DataFrame({"x": x.mean(), "y": y.mean(), "seeds": x.size()}).reindex(titles)
            rivals = means.dropna().drop(flagged, errors="ignore")
            gains = rivals["y"].to_numpy() * (-1 if self.many_groups else 1)
            front, points = rivals.index[pareto_front(rivals["x"].to_numpy(), gains)], []
            for method, mean in means.iterrows():
                point: Json = {"name": titles[method], "front": method in front, "served": None}
                if mean.notna().all():
                    point |= {"x": mean.x, "y": mean.y, "seeds": int(mean.seeds)}
                    point |= {"shown": [number(mean.x, digits), number(mean.y)]}
                if (own := runs.get((score, method))) is not None and self.series <= MOST_SERIES:
                    mark = DAGGER * (method in flagged) + ", ensemble" * (score == ENSEMBLE)
                    point["served"] = self._one_seed(method, own, mark)
                points.append(point)
            ranges = [range_without_outliers(means.dropna()[axis].to_numpy(), FAR) for axis in "xy"]
            found.append({"points": points, "ranges": ranges})
        return found

    def _one_seed(self, method: str, runs: pd.DataFrame, mark: str) -> Json:
        """The incumbent's or the chosen seed where the method has it, and else the first."""
        seeds = runs["seed"].fillna(-1)
        others = self.decision.comparison
        wanted = others.incumbent_seed if method == others.incumbent else self.decision.seed
        seed = wanted if wanted is not None and wanted in set(seeds) else seeds.min()
        name = run_name(method, None if seed < 0 else int(seed), self.legend)
        return self._served(ReviewLevels(name + mark, runs[seeds == seed]))

    def _served(self, served: ReviewLevels) -> Json:
        order, names = served.worst_first(), self.summary.names
        fairness = served.gap if self.many_groups else served.fairness
        overall = np.column_stack([served.review, served.accuracy, fairness])
        by_cell = np.stack(
            [served.reviewed, served.missed.percent, *served.missed.interval()], axis=2
        )
        return {
            "name": served.name,
            "at": served.at,
            "rows": served.rows,
            "levels": [_texts(level) for level in overall],
            "cells": [
                {
                    "title": names.cell(cell.attribute, cell.group, cell.label),
                    "error": names.error(cell.label),
                    "rows": int(cell.rows),
                    "tiny": not cell.compared,
                }
                for cell in served.cells.iloc[order].itertuples()
            ],
            "by_cell": [_texts(level[order].ravel()) for level in by_cell],
        }


def _texts(values: Iterable[float]) -> str:
    return " ".join(f"{value:.1f}" for value in values).replace("nan", MISSING)


def short_names(names: list[str]) -> list[str]:
    """A long name keeps its start, and the part where it differs from the name most like it."""
    ordered, found = sorted(names), {}
    for place, name in enumerate(ordered):
        neighbours = [*ordered[max(place - 1, 0) : place], *ordered[place + 1 : place + 2]]
        shared = max((len(os.path.commonprefix([name, other])) for other in neighbours), default=0)
        start = min(max(shared - 3, 6), len(name) - LABEL_LENGTH + 7)
        short = f"{name[:6]}{'…' * (start > 6)}{name[start:][: LABEL_LENGTH - 7]}"
        is_cut = start + LABEL_LENGTH - 7 < len(name)
        found[name] = name if len(name) <= LABEL_LENGTH else short + "…" * is_cut
    return [found[name] for name in names]
