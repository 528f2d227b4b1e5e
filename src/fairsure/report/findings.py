"""Tests the six findings of Kuzmin et al. (2023) on any study. `docs/findings.md` states each rule.

Each test takes one difference per seed, between runs with that seed, and puts a t interval around
their mean. Seeds are independent training runs, so the interval describes the spread over training
on one fixed test set.

A *setup* is one data set with one model, and its *scope* lists what was run on it. A *method* is a
debiasing method, and *Standard* is no debiasing. BTJ (balanced training with joint balance) and
BTEO (balanced training for equal opportunity) are methods that rebalance the training rows. A
*split* (`eval_split`) is a test set: "imbalanced" is the held-out rows as given, and "balanced" is
a subsample with equal groups in each class. *Fairness* is 100 if all groups have equal
true-positive rates.

A *score* measures uncertainty. SR (softmax response) uses the top probability, DDU (deep
deterministic uncertainty) the density of the hidden states, and HUQ (hybrid uncertainty
quantification) mixes a score of each sort. RC-AUC is the area under a score's risk-coverage curve,
and lower is more reliable. *Coverage* is the percent of rows that are not rejected as uncertain. In
the fairness at a coverage, the rejected rows count as right, as if a person corrected them. OOD
means out of distribution, and "roc_auc" is how well a score detects OOD rows.

`Results` holds the measured results as named data frames, and `results.where(name, column=value)`
selects rows of one, where None matches an empty value. `select` does the same on any data frame.
The frame "metrics" has a row for each measured value, and "curves" one for each coverage. In both,
"debiasing" names the method, and "group" and "attribute" (a way to group rows, such as sex) are
empty for a value over all groups. The `Legend` gives display names. *The paper* is Kuzmin et al.
(2023).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairsure.report.views import Legend, SetupScope
from fairsure.report.wording import number, with_interval
from fairsure.results.gather import Results, select

HOLDS = "holds"
FAILS = "does not hold"
UNCLEAR = "cannot tell"
NEGLIGIBLE_CHANGE_PERCENT = 5.0  # of RC-AUC: what a claim's "vanishes" or "scarcely" allows
MAX_INFORMATIVE_WIDTH = 100  # in points or percent: a wider interval around 0 rules nothing out
FULL_COVERAGE = 100
REDUCED_COVERAGES = (90, 80, 70, 60, 50)
BALANCING_METHODS = ["btj", "bteo"]


class Judgement(NamedTuple):
    """The result of testing one finding."""

    verdict: str  # HOLDS, FAILS or UNCLEAR
    evidence: str  # a sentence with the numbers behind the verdict


class UntestableError(Exception):
    """The study lacks something that the finding is about. The message is shown in the table."""


@dataclass(frozen=True)
class SeedInterval:
    """The mean of a difference over seeds, with the ends of its confidence interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def from_differences(cls, differences: pd.Series, comparisons: int = 1) -> "SeedInterval":
        """Compute Student's t interval from one difference per seed.

        With Bonferroni's correction, `comparisons` such intervals hold together at 95%.
        """
        from scipy.special import stdtrit  # the quantile function of the t distribution

        if len(differences) < 2:
            raise UntestableError("It needs two or more seeds.")
        if not np.isfinite(differences).all():
            raise UntestableError("A relative change is undefined: some model makes no errors.")
        half_width = stdtrit(len(differences) - 1, 1 - 0.025 / comparisons) * differences.sem()
        mean = differences.mean()
        return cls(mean=mean, low=mean - half_width, high=mean + half_width)

    def judge_above(self, bound: float = 0.0) -> str:
        """Give the verdict on the claim that the true mean is above `bound`."""
        if self.low > bound:
            return HOLDS
        return FAILS if self.high <= bound else UNCLEAR

    def judge_below(self, bound: float) -> str:
        """Give the verdict on the claim that the true mean is below `bound`."""
        if self.high < bound:
            return HOLDS
        return FAILS if self.low >= bound else UNCLEAR

    def __str__(self) -> str:
        """Format the mean with its interval, unless the interval is too wide to say anything.

        The text is "mean [low, high]", with a sign before each number.
        """
        if self.low < 0 < self.high and self.high - self.low > MAX_INFORMATIVE_WIDTH:
            return f"{number(self.mean, signed=True)} (too few seeds)"
        return with_interval(self.mean, self.low, self.high, signed=True)


class FindingTests:
    """The six tests on one setup's results. Each raises `UntestableError` if it cannot be made."""

    def __init__(self, results: Results, scope: SetupScope, legend: Legend) -> None:
        self.results = results
        self.scope = scope
        self.legend = legend  # gives the methods' display names
        self.score = scope.main_score  # the one score that the report features, by default HUQ

    @property
    def is_on_moji(self) -> bool:
        """Whether the data is the paper's Moji tweets, on which HUQ scarcely beat SR.

        `source` names the data: "moji" is the texts, and "deepmoji" is feature vectors made from
        them.
        """
        return self.scope.source in ("moji", "deepmoji")

    def _pivot_by_seed(self, rows: pd.DataFrame, split: str, column: str = "value") -> pd.DataFrame:
        """Arrange one column of results over all groups as a table of seeds × methods.

        It leaves out methods with a run that diverged or predicts one class (`flagged`), and models
        other than the neural network (`learner_runs`), such as boosted trees. It keeps the seeds
        that all the rest have, and drops results with no seed, such as an ensemble's.
        """
        if split not in self.scope.eval_splits:
            raise UntestableError(f"It needs the {split} test set.")
        rows = select(rows, setup=self.scope.setup, eval_split=split, group=None, attribute=None)
        unsound_methods = self.results.flagged(self.scope.setup, split)
        rows = rows[~rows["debiasing"].isin([*unsound_methods, *self.scope.learner_runs])]
        table = rows.dropna(subset="seed").pivot(index="seed", columns="debiasing", values=column)
        if len(table.dropna()) < 2:
            raise UntestableError("It needs two or more seeds.")
        return table.dropna()

    def _metric_by_seed(self, split: str, metric: str, score: str | None = None) -> pd.DataFrame:
        """Return a metric as seeds × methods. An OOD metric is its mean over the OOD data sets.

        That mean is stored with an empty "ood_set".
        """
        rows = self.results.where("metrics", metric=metric, score=score, ood_set=None)
        return self._pivot_by_seed(rows, split)

    def _change_from_standard(
        self, split: str, metric: str, score: str | None = None, relative: bool = True
    ) -> pd.Series:
        """Compute, for each seed, the debiased methods' mean of a metric minus Standard's value.

        A `relative` change is in percent of Standard's value.
        """
        table = self._metric_by_seed(split, metric, score)
        if "standard" not in table or table.shape[1] < 2:
            raise UntestableError("It needs Standard and a debiased method.")
        change = table.drop(columns="standard").mean(axis=1) - table["standard"]
        return 100 * change / table["standard"] if relative else change

    def judge_reliability_costs_more(self, split: str) -> Judgement:
        """Test finding 1: debiasing raises RC-AUC, by more percent than it lowers accuracy."""
        rc_auc_change = self._change_from_standard(split, "rc_auc", self.score)
        accuracy_change = self._change_from_standard(split, "accuracy")
        # A fall in accuracy is negative, so this sum is the rise in RC-AUC less that fall.
        extra_cost = SeedInterval.from_differences(rc_auc_change + accuracy_change)
        evidence = (
            f"RC-AUC {rc_auc_change.mean():+.1f}%, accuracy {accuracy_change.mean():+.1f}%; "
            f"extra cost {extra_cost} points."
        )
        # RC-AUC itself must rise too. If both metrics improve there is no cost, whatever their sum.
        rc_auc_rises = SeedInterval.from_differences(rc_auc_change).judge_above()
        return Judgement(_combine_verdicts(extra_cost.judge_above(), rc_auc_rises), evidence)

    def judge_cost_vanishes(self, split: str) -> Judgement:
        """Test finding 2: debiasing lowers RC-AUC, or raises it by a negligible amount.

        The *cost* is the rise in RC-AUC that finding 1 claims for the imbalanced test set. This
        finding claims that it vanishes on the balanced one.
        """
        changes = self._change_from_standard(split, "rc_auc", self.score)
        change = SeedInterval.from_differences(changes)
        verdict = change.judge_below(NEGLIGIBLE_CHANGE_PERCENT)
        return Judgement(verdict, f"RC-AUC changes by {change} percent.")

    def judge_fairest_changes(self, split: str) -> Judgement:
        """Test finding 3: rejecting uncertain rows changes which method is the fairest.

        It holds if the method that is fairest at full coverage leads another one there, and trails
        it at a lower coverage, both significantly. It fails if that method leads all the others
        at every coverage. The intervals are corrected for all these comparisons together.
        """
        curves = self.results.where("curves", score=self.score)
        fairness_at = {
            coverage: self._pivot_by_seed(select(curves, coverage=coverage), split, "fairness")
            for coverage in (FULL_COVERAGE, *REDUCED_COVERAGES)
        }
        fairest = fairness_at[FULL_COVERAGE].mean().idxmax()
        others = [method for method in fairness_at[FULL_COVERAGE] if method != fairest]
        if not others:
            raise UntestableError("It needs two or more methods.")
        comparisons = len(others) * len(fairness_at)
        leads = {}  # the fairest method's lead, by the other method and the coverage
        for other in others:
            for coverage, fairness in fairness_at.items():
                differences = fairness[fairest] - fairness[other]
                leads[other, coverage] = SeedInterval.from_differences(differences, comparisons)
        reversals = [
            (other, coverage)
            for other, coverage in leads
            if leads[other, FULL_COVERAGE].low > 0 and leads[other, coverage].high < 0
        ]
        if reversals:
            verdict = HOLDS
            evidence_candidates = reversals
        else:
            verdict = FAILS if all(lead.low > 0 for lead in leads.values()) else UNCLEAR
            evidence_candidates = [
                (other, coverage) for other, coverage in leads if coverage < FULL_COVERAGE
            ]
        other, coverage = min(evidence_candidates, key=lambda comparison: leads[comparison].mean)
        evidence = (
            f"{self.legend.method(fairest)} is the fairest with no rejection. Its lead over "
            f"{self.legend.method(other)} goes from {leads[other, FULL_COVERAGE]} to "
            f"{leads[other, coverage]} at {FULL_COVERAGE - coverage}% rejected."
        )
        return Judgement(verdict, evidence)

    def judge_ood_detection_suffers(self, split: str) -> Judgement:
        """Test finding 4: debiasing lowers SR's ROC-AUC for OOD rows, and by more than DDU's."""
        if not {"sr", "ddu"} <= set(self.scope.ood_scores):  # the scores measured on OOD data
            raise UntestableError("It needs OOD sets, SR and DDU.")
        sr_change = self._change_from_standard(split, "roc_auc", "sr", relative=False)
        ddu_change = self._change_from_standard(split, "roc_auc", "ddu", relative=False)
        sr_loss = SeedInterval.from_differences(-sr_change)
        extra_loss = SeedInterval.from_differences(ddu_change - sr_change)
        evidence = (
            f"SR loses {sr_loss} points of ROC-AUC, which is {extra_loss} more than DDU loses."
        )
        verdict = _combine_verdicts(sr_loss.judge_above(), extra_loss.judge_above())
        return Judgement(verdict, evidence)

    def judge_balancing_wins(self, split: str) -> Judgement:
        """Test finding 5: BTJ and BTEO give the best trade-off between fairness and RC-AUC.

        Each run gets its Euclidean distance from the best fairness and the best RC-AUC. The mean
        distance of those two methods must be less than that of each other method. The intervals
        are corrected for the number of other methods.
        """
        fairness = self._metric_by_seed(split, "fairness")
        rc_auc = self._metric_by_seed(split, "rc_auc", self.score)
        others = [method for method in fairness if method not in BALANCING_METHODS]
        if not others or not set(BALANCING_METHODS) <= set(fairness):
            raise UntestableError("It needs BTJ, BTEO and another method.")
        distance = 100 * np.hypot(_scaled_shortfall(-fairness), _scaled_shortfall(rc_auc))
        balancing_distance = distance[BALANCING_METHODS].mean(axis=1)
        leads = {
            other: SeedInterval.from_differences(distance[other] - balancing_distance, len(others))
            for other in others
        }
        best_other = min(leads, key=lambda other: leads[other].mean)
        evidence = (
            f"Their lead over the best of the rest, {self.legend.method(best_other)}, is "
            f"{leads[best_other]}."
        )
        verdicts = [lead.judge_above() for lead in leads.values()]
        return Judgement(_combine_verdicts(*verdicts), evidence)

    def judge_huq_beats_sr(self, split: str) -> Judgement:
        """Test finding 6: HUQ has a lower RC-AUC than SR, on average over the methods.

        On the Moji data the claim is instead that their difference is negligible.
        """
        if not {"sr", "huq"} <= set(self.scope.scores):
            raise UntestableError("It needs SR and HUQ.")
        sr = self._metric_by_seed(split, "rc_auc", "sr")
        huq = self._metric_by_seed(split, "rc_auc", "huq")
        gain = SeedInterval.from_differences((100 * (sr - huq) / sr).mean(axis=1, skipna=False))
        if self.is_on_moji:
            verdict = _combine_verdicts(
                gain.judge_below(NEGLIGIBLE_CHANGE_PERCENT),
                gain.judge_above(-NEGLIGIBLE_CHANGE_PERCENT),
            )
        else:
            verdict = gain.judge_above()
        return Judgement(verdict, f"HUQ lowers RC-AUC by {gain} percent.")


def _scaled_shortfall(costs: pd.DataFrame) -> pd.DataFrame:
    """Measure how far each run falls short of the best method, as a share of the methods' range.

    `costs` is seeds × methods of a metric for which lower is better. The best method's mean becomes
    0 and the worst method's mean 1. A run that beats the best mean gets 0.
    """
    means = costs.mean()
    span = means.max() - means.min()
    if span == 0:
        span = 1
    return ((costs - means.min()) / span).clip(lower=0)


def _combine_verdicts(*verdicts: str) -> str:
    """Give the verdict on a claim that needs all of its parts to hold."""
    if FAILS in verdicts:
        return FAILS
    return UNCLEAR if UNCLEAR in verdicts else HOLDS


def judge(results: Results, scope: SetupScope, legend: Legend) -> Iterator[tuple[str, str, str]]:
    """Yield a table row for each finding and test set: the claim, the verdict and the evidence."""
    tests = FindingTests(results, scope, legend)
    every_split = scope.eval_splits
    huq_claim = "HUQ scarcely beats SR" if tests.is_on_moji else "HUQ beats SR"
    # Each entry has the claim, its test, and the test sets that the claim is about.
    findings = [
        (
            "Debiasing costs more in RC-AUC than in accuracy",
            tests.judge_reliability_costs_more,
            ["imbalanced"],
        ),
        ("That cost vanishes or turns into a gain", tests.judge_cost_vanishes, ["balanced"]),
        (
            "Rejection changes which method is the fairest",
            tests.judge_fairest_changes,
            ["balanced"],
        ),
        (
            "Debiasing hurts OOD detection by SR, and by DDU less",
            tests.judge_ood_detection_suffers,
            every_split,
        ),
        ("BTJ and BTEO trade off best", tests.judge_balancing_wins, every_split),
        (huq_claim, tests.judge_huq_beats_sr, every_split),
    ]
    for finding_number, (claim, test, splits) in enumerate(findings, 1):
        for split in splits:
            try:
                judgement = test(split)
            except UntestableError as reason:
                judgement = Judgement(UNCLEAR, str(reason))
            yield f"{finding_number}. {claim} ({split})", judgement.verdict, judgement.evidence
