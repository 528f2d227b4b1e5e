"""Builds the JSON behind the page's interactive section, which `templates/explorer.js` draws.

The explorer plots each model's fairness against its reliability. It also shows the errors in each
*cell*, which is the rows of one class in one group, as a slider sends more of the least certain
rows to a person for review. A *level* is one position of that slider. Numbers that the page prints
are rounded here, so that they agree with the tables.

A *setup* is one data set with one model, and its *scope* lists what was run on it. A `Panel` is one
setup on one test set (`eval_split`), and its `where` selects its results. A *method* is a debiasing
method, or an existing model that the user has had audited, stored under the name `debiasing`. A
*score* is an uncertainty score, and RC-AUC is the area under its risk-coverage curve, where lower
is more reliable. The *policy* is the model that was chosen for deployment, with its rule for
sending rows to review. The *incumbent* is the model that the user would otherwise run, usually one
with no debiasing.

`Results` holds the measured results as named data frames, and `results.where(name, column=value)`
selects rows of one, where None matches an empty value. `select` does the same on any data frame.
The `Legend` holds display names. A `Summary` has the record of one setup's policy (`decision`), a
list of its `cells`, and their display `names`. `ReviewLevels` has one model's test results at each
level. *Fairness* is 100 if all groups have the same true-positive rates, and the *gap* is the
largest difference between two groups' rates. `ENSEMBLE` is the name under which the ensemble of a
method's seeds is listed among the scores. `Json` is a dictionary with string keys.
"""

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

# A series is one cell's numbers at all levels, for one model and score. Many make the page large.
MAX_SERIES = 12_000
MIN_SERIES_PER_MODEL = 20  # a model with fewer cells still takes about the room of this many
# A point that lies this many times the other points' range away from them is drawn at the edge.
OUTLIER_RANGE_MULTIPLE = 2
NO_SEED = -1  # stands for the missing seed of an ensemble or an audited model
MAX_LABEL_LENGTH = 20  # characters; a longer name is shortened for the plot
LABEL_PREFIX_LENGTH = 6  # characters that a shortened name keeps from its start
LABEL_EXCERPT_LENGTH = MAX_LABEL_LENGTH - LABEL_PREFIX_LENGTH - 1  # 1 is for the ellipsis
LABEL_CONTEXT_LENGTH = 3  # characters shown before the first one in which two names differ


class Explorer:
    """Builds the explorer's data for one setup."""

    def __init__(
        self, results: Results, legend: Legend, scope: SetupScope, summary: Summary
    ) -> None:
        """Keep the setup's results, and estimate how many series each score adds to the page."""
        self.results = results
        self.legend = legend
        self.scope = scope
        self.summary = summary
        self.decision = summary.decision
        # `has_many_groups` is true for more than two groups. The fairness axis then shows the gap,
        # in percentage points, and otherwise the fairness.
        self.shows_gap = has_many_groups(results, scope.setup)
        self.fairness_metric = "tpr_gap" if self.shows_gap else "fairness"
        self.series_per_score = len(scope.methods) * max(len(summary.cells), MIN_SERIES_PER_MODEL)

    def as_json(self) -> Json:
        """Build the setup's data. The head of `templates/explorer.js` describes its keys.

        The page starts with the policy's score. A policy may use none of the setup's scores, and
        the page then starts with `main_score`, which the report shows where it has room for only
        one. If the data would be too large, it keeps only the starting score and the first test
        set, and sets "is_cut". `palette.place_of` is a method's index in the list of colours.
        """
        scope = self.scope
        legend = self.legend
        policy_score = self.decision.policy.score
        initial_score = policy_score if policy_score in scope.scores else scope.main_score
        panels = [Panel(scope, split) for split in scope.eval_splits]
        scores = scope.scores
        is_too_large = self.series_per_score * len(panels) * len(scores) > MAX_SERIES
        if is_too_large:
            panels = panels[:1]
            scores = [initial_score]
        return {
            "title": legend.setups[scope.setup],
            "measure": "Largest gap, points" if self.shows_gap else "Fairness",
            "lower_is_fairer": self.shows_gap,
            "is_cut": is_too_large,
            "scores": [legend.score(score) for score in scores],
            "score": scores.index(initial_score),
            "colours": [palette.colour(palette.place_of(name, legend)) for name in scope.methods],
            "labels": shorten_names([legend.method(method) for method in scope.methods]),
            "policy": self._describe_policy(panels[0]),
            "splits": [
                {
                    "name": legend.test_set(panel.eval_split),
                    "scores": self._build_plots(panel, scores),
                }
                for panel in panels
            ],
        }

    def _describe_policy(self, panel: Panel) -> Json | None:
        """Describe the policy at each level of review, or return None if it has no test results.

        "method" is the index of its method, "certified" says whether it has an uncertainty
        threshold that calibration rows showed to meet the user's goals, such as a limit on the
        error rate. "refuted" says whether held-out rows speak against the policy, as when the test
        rows break a goal significantly. The policy is recommended if it meets any goals, is not
        refuted, and ranks first on the validation rows among the setups with the same rows and
        goals. `chosen_name` is the display name of its method and seed. `summary.test_results` is
        None if the goals were not met, or if the policy has no counts of test rows by class.
        """
        # The frame "reviewed" counts each cell's reviews and errors by level. Only the policy's
        # rows have a value in its column "certified": the index of the policy's own level.
        counts = self.results.where("reviewed", **panel.where).dropna(subset="certified")
        if counts.empty or not self.summary.test_results:
            return None
        levels = ReviewLevels(f"The policy on {self.summary.chosen_name}", counts)
        is_chosen = is_recommended(self.results, self.scope.setup)
        return self._describe_levels(levels) | {
            "method": self.scope.methods.index(self.decision.debiasing),
            "role": "Chosen" if is_chosen else "Not recommended",
            "certified": self.decision.policy.threshold is not None,
            "refuted": self.decision.is_refuted,
        }

    def _build_plots(self, panel: Panel, scores: list[str]) -> list[Json]:
        """Build one scatter plot for each score: a point for each method, and the axes' ranges.

        A point's "front" says whether it is on the Pareto front, "shown" has its coordinates as
        text, and "served" has one seed's results by level of review, for the slider. A method with
        a run that diverged or predicts one class is *unsound*: `flagged` lists it, `method_titles`
        puts a dagger after its display name, and it is never on the front. `digits_for` chooses how
        many decimals to show. `attribute=None` selects the overall values, and not those of one way
        to group rows.
        """
        metrics = self.results.where(
            "metrics", **panel.where, metric=[self.fairness_metric, "rc_auc"], attribute=None
        )
        # The frame "reviewed" counts each cell's reviews and errors by level. Only the policy's
        # rows have a value in its column "certified": the index of the policy's own level.
        counts = self.results.where("reviewed", **panel.where, certified=None)
        counts_by_model = dict(iter(counts.groupby(["score", "debiasing"], sort=False)))
        titles = method_titles(self.results, self.legend, panel)
        unsound_methods = self.results.flagged(**panel.where)
        rc_auc_digits = digits_for(select(metrics, metric="rc_auc")["value"])
        plots = []
        for score in scores:
            means = self._average_over_seeds(metrics, score).reindex(titles)
            front = self._find_pareto_front(means.dropna().drop(unsound_methods, errors="ignore"))
            points = []
            for method, mean in means.iterrows():
                point: Json = {"name": titles[method], "front": method in front, "served": None}
                if mean.notna().all():
                    point |= {"x": mean.x, "y": mean.y, "seeds": int(mean.seeds)}
                    point["shown"] = [number(mean.x, rc_auc_digits), number(mean.y)]
                if (score, method) in counts_by_model and self.series_per_score <= MAX_SERIES:
                    suffix = DAGGER if method in unsound_methods else ""
                    if score == ENSEMBLE:
                        suffix += ", ensemble"
                    method_counts = counts_by_model[score, method]
                    point["served"] = self._describe_one_seed(method, method_counts, suffix)
                points.append(point)
            # Each pair of axis limits may leave out one outlier at either end.
            ranges = [
                range_without_outliers(means.dropna()[axis].to_numpy(), OUTLIER_RANGE_MULTIPLE)
                for axis in ("x", "y")
            ]
            plots.append({"points": points, "ranges": ranges})
        return plots

    def _average_over_seeds(self, metrics: pd.DataFrame, score: str) -> pd.DataFrame:
        """Compute each method's mean RC-AUC ("x"), mean fairness or gap ("y"), and seed count.

        Fairness does not depend on the score, and is stored with none. The exception is the
        ensemble of a method's seeds, which is listed as a score but makes its own predictions.
        """
        fairness_score = score if score == ENSEMBLE else None
        rc_auc_rows = select(metrics, metric="rc_auc", score=score)
        fairness_rows = select(metrics, metric=self.fairness_metric, score=fairness_score)
        rc_auc = rc_auc_rows.groupby("debiasing")["value"]
        fairness = fairness_rows.groupby("debiasing")["value"]
        return pd.DataFrame({"x": rc_auc.mean(), "y": fairness.mean(), "seeds": rc_auc.size()})

    def _find_pareto_front(self, means: pd.DataFrame) -> pd.Index:
        """Find the methods that no other dominates in RC-AUC ("x") and fairness or gap ("y").

        `pareto_front` takes a cost to minimise and a gain to maximise, and returns a mask.
        """
        y_values = means["y"].to_numpy()
        higher_is_fairer = -y_values if self.shows_gap else y_values
        return means.index[pareto_front(means["x"].to_numpy(), higher_is_fairer)]

    def _describe_one_seed(self, method: str, counts: pd.DataFrame, name_suffix: str) -> Json:
        """Pick one seed from a method's counts by level of review, and describe its results.

        The incumbent's method shows the incumbent's seed, and the others show the policy's seed. A
        method that lacks that seed shows its lowest. `decision.comparison` records the incumbent's
        method and seed. The display name is that of the method and seed, followed by `name_suffix`.
        """
        seeds = counts["seed"].fillna(NO_SEED)
        comparison = self.decision.comparison
        seed = comparison.incumbent_seed if method == comparison.incumbent else self.decision.seed
        if seed is None or seed not in set(seeds):
            seed = int(seeds.min())
        # `run_name` gives "<method> seed 1", or with no seed the method's display name alone.
        name = run_name(method, None if seed < 0 else seed, self.legend) + name_suffix
        return self._describe_levels(ReviewLevels(name, counts[seeds == seed]))

    def _describe_levels(self, levels: ReviewLevels) -> Json:
        """Turn one model's results by level of review into JSON, with the worst cells first.

        "levels" and "by_cell" have one string of numbers for each level. "levels" gives the percent
        reviewed, the accuracy of the rest, and the fairness or gap. "by_cell" gives four numbers
        for each cell: the percent reviewed, the percent with a wrong automatic decision, and the
        two ends of that rate's 95% interval. "at" is the policy's own level, or 0 for any other
        model. A *miss* is a wrong automatic decision, and the worst cell has the highest rate of
        them. `levels.cells` has a row for each cell. A cell's `attribute` is the way of grouping,
        such as sex, and its `label` is its class.
        """
        cell_order = levels.worst_cells_first()
        names = self.summary.names
        fairness = levels.largest_gap if self.shows_gap else levels.fairness
        overall = np.column_stack([levels.review_rate, levels.accuracy, fairness])
        low, high = levels.cell_misses.interval()
        by_cell = np.stack(
            [levels.cell_review_rates, levels.cell_misses.percent, low, high], axis=2
        )
        return {
            "name": levels.name,
            "at": levels.deployed_level,
            "rows": levels.test_rows,
            "levels": [_join_numbers(level) for level in overall],
            "gap_groups": self._name_gaps(levels) if self.shows_gap else [],
            "cells": [
                {
                    "title": names.cell(cell.attribute, cell.group, cell.label),
                    # "wrongly flagged" for the negative one of two classes, or else "missed"
                    "error": names.error(cell.label),
                    "rows": int(cell.rows),
                    "tiny": not cell.compared,  # it has too few rows to be compared
                }
                for cell in levels.cells.iloc[cell_order].itertuples()
            ],
            "by_cell": [_join_numbers(level[cell_order].ravel()) for level in by_cell],
        }

    def _name_gaps(self, levels: ReviewLevels) -> list[str]:
        """Name the two cells behind the largest gap at each level, or give "" if there is none."""
        names, cells = self.summary.names, list(levels.cells.itertuples())
        return [
            f"“{names.cell(cells[pair[0]].attribute, cells[pair[0]].group, cells[pair[0]].label)}” "
            f"and “{names.group(cells[pair[1]].attribute, cells[pair[1]].group)}”"
            if pair
            else ""
            for pair in levels.widest_pairs()
        ]


def _join_numbers(values: Iterable[float]) -> str:
    """Write numbers with one decimal and spaces between them, and a dash in place of NaN."""
    return " ".join(f"{value:.1f}" for value in values).replace("nan", MISSING)


def shorten_names(names: list[str]) -> list[str]:
    """Shorten long names for the plot's labels, in a way that keeps them apart.

    A long name keeps its start, and the part where it first differs from the name most like it,
    which is one of its neighbours in sorted order.
    """
    sorted_names = sorted(names)
    labels = {}
    for index, name in enumerate(sorted_names):
        neighbours = sorted_names[max(index - 1, 0) : index] + sorted_names[index + 1 : index + 2]
        shared_lengths = [len(os.path.commonprefix([name, other])) for other in neighbours]
        labels[name] = _shorten_name(name, max(shared_lengths, default=0))
    return [labels[name] for name in names]


def _shorten_name(name: str, shared_length: int) -> str:
    """Cut a long name to its start and an excerpt, with an ellipsis wherever text is left out.

    The name shares its first `shared_length` characters with another, so the excerpt begins just
    before the end of those.
    """
    if len(name) <= MAX_LABEL_LENGTH:
        return name
    excerpt_start = max(shared_length - LABEL_CONTEXT_LENGTH, LABEL_PREFIX_LENGTH)
    excerpt_start = min(excerpt_start, len(name) - LABEL_EXCERPT_LENGTH)
    excerpt_end = excerpt_start + LABEL_EXCERPT_LENGTH
    gap_before = "…" if excerpt_start > LABEL_PREFIX_LENGTH else ""
    gap_after = "…" if excerpt_end < len(name) else ""
    return name[:LABEL_PREFIX_LENGTH] + gap_before + name[excerpt_start:excerpt_end] + gap_after
