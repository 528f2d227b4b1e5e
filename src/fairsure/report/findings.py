"""The paper's six findings as tests on any study. `docs/findings.md` states each rule."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairsure.report.views import Legend, SetupScope
from fairsure.report.wording import number, with_interval
from fairsure.results.gather import Results, select

HOLDS, FAILS, UNCLEAR = "holds", "does not hold", "cannot tell"
NEGLIGIBLE = 5.0  # percent of RC-AUC: what "vanishes" and "scarcely" allow
USELESS_WIDTH = 100  # points or percent: an interval so wide around 0 rules nothing out
COVERAGES = (90, 80, 70, 60, 50)
Verdict = tuple[str, str]


class UntestableError(Exception):
    """The study lacks something that the finding is about."""


@dataclass(frozen=True)
class SeedInterval:
    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, differences: pd.Series, comparisons: int = 1) -> "SeedInterval":
        """A t interval over seeds, at 95% for all `comparisons` together."""
        from scipy.special import stdtrit

        if len(differences) < 2:
            raise UntestableError("It needs two or more seeds.")
        if not np.isfinite(differences).all():
            raise UntestableError("A relative change is undefined: some model makes no errors.")
        half = stdtrit(len(differences) - 1, 1 - 0.025 / comparisons) * differences.sem()
        return cls(differences.mean(), differences.mean() - half, differences.mean() + half)

    def above(self, bound: float = 0.0) -> str:
        return HOLDS if self.low > bound else FAILS if self.high <= bound else UNCLEAR

    def below(self, bound: float) -> str:
        return HOLDS if self.high < bound else FAILS if self.low >= bound else UNCLEAR

    def __str__(self) -> str:
        if self.low < 0 < self.high and self.high - self.low > USELESS_WIDTH:
            return f"{number(self.mean, signed=True)} (too few seeds)"
        return with_interval(self.mean, self.low, self.high, signed=True)


class Findings:
    def __init__(self, results: Results, scope: SetupScope, legend: Legend) -> None:
        self.results, self.scope, self.legend = results, scope, legend
        self.score = scope.main_score

    def _by_seed(self, rows: pd.DataFrame, split: str, column: str = "value") -> pd.DataFrame:
        """Seeds × methods, with only the sound methods and the seeds that they all have."""
        if split not in self.scope.eval_splits:
            raise UntestableError(f"It needs the {split} test set.")
        rows = select(rows, setup=self.scope.setup, eval_split=split, group=None, attribute=None)
        left_out = [*self.results.flagged(self.scope.setup, split), *self.scope.learner_runs]
        rows = rows[~rows["debiasing"].isin(left_out)]
        table = rows.dropna(subset="seed").pivot(index="seed", columns="debiasing", values=column)
        if len(table.dropna()) < 2:
            raise UntestableError("It needs two or more seeds.")
        return table.dropna()

    def metric(self, split: str, metric: str, score: str | None = None) -> pd.DataFrame:
        return self._by_seed(
            self.results.where("metrics", metric=metric, score=score, ood_set=None), split
        )

    def change(
        self, split: str, metric: str, score: str | None = None, relative: bool = True
    ) -> pd.Series:
        """By seed, the debiased methods' mean against Standard."""
        table = self.metric(split, metric, score)
        if "standard" not in table or table.shape[1] < 2:
            raise UntestableError("It needs Standard and a debiased method.")
        change = table.drop(columns="standard").mean(axis=1) - table["standard"]
        return 100 * change / table["standard"] if relative else change

    def reliability_costs_more(self, split: str) -> Verdict:
        area = self.change(split, "rc_auc", self.score)
        accuracy = self.change(split, "accuracy")
        excess = SeedInterval.of(area + accuracy)
        evidence = (
            f"RC-AUC {area.mean():+.1f}%, accuracy {accuracy.mean():+.1f}%; extra cost "
            f"{excess} points."
        )
        # Two gains are no cost, whichever is larger.
        return _both(excess.above(), SeedInterval.of(area).above()), evidence

    def cost_vanishes(self, split: str) -> Verdict:
        area = SeedInterval.of(self.change(split, "rc_auc", self.score))
        return area.below(NEGLIGIBLE), f"RC-AUC changes by {area} percent."

    def fairest_changes(self, split: str) -> Verdict:
        curves = self.results.where("curves", score=self.score)
        at = {
            c: self._by_seed(select(curves, coverage=c), split, "fairness")
            for c in (100, *COVERAGES)
        }
        first = at[100].mean().idxmax()
        rivals = [method for method in at[100] if method != first]
        if not rivals:
            raise UntestableError("It needs two or more methods.")
        leads = {
            (rival, c): SeedInterval.of(at[c][first] - at[c][rival], len(rivals) * len(at))
            for rival in rivals
            for c in at
        }
        reversals = [(r, c) for r, c in leads if leads[r, 100].low > 0 and leads[r, c].high < 0]
        later = [key for key in leads if key[1] < 100]
        rival, coverage = min(reversals or later, key=lambda key: leads[key].mean)
        evidence = (
            f"{self.legend.method(first)} is the fairest with no rejection. Its lead over "
            f"{self.legend.method(rival)} goes from {leads[rival, 100]} to "
            f"{leads[rival, coverage]} at {100 - coverage}% rejected."
        )
        always_ahead = all(lead.low > 0 for lead in leads.values())
        return HOLDS if reversals else FAILS if always_ahead else UNCLEAR, evidence

    def ood_suffers(self, split: str) -> Verdict:
        if not {"sr", "ddu"} <= set(self.scope.ood_scores):
            raise UntestableError("It needs OOD sets, SR and DDU.")
        sr, ddu = (self.change(split, "roc_auc", score, relative=False) for score in ("sr", "ddu"))
        drop, excess = SeedInterval.of(-sr), SeedInterval.of(ddu - sr)
        evidence = f"SR loses {drop} points of ROC-AUC, which is {excess} more than DDU loses."
        return _both(drop.above(), excess.above()), evidence

    def balancing_wins(self, split: str) -> Verdict:
        fairness, area = self.metric(split, "fairness"), self.metric(split, "rc_auc", self.score)
        rivals = [method for method in fairness if method not in ("btj", "bteo")]
        if not rivals or not {"btj", "bteo"} <= set(fairness):
            raise UntestableError("It needs BTJ, BTEO and another method.")

        def shortfall(costs: pd.DataFrame) -> pd.DataFrame:
            means = costs.mean()
            return ((costs - means.min()) / ((means.max() - means.min()) or 1)).clip(lower=0)

        distance = 100 * np.hypot(shortfall(-fairness), shortfall(area))
        pair = distance[["btj", "bteo"]].mean(axis=1)
        leads = {rival: SeedInterval.of(distance[rival] - pair, len(rivals)) for rival in rivals}
        nearest = min(leads, key=lambda rival: leads[rival].mean)
        evidence = (
            f"Their lead over the best of the rest, {self.legend.method(nearest)}, is "
            f"{leads[nearest]}."
        )
        return _both(*(lead.above() for lead in leads.values())), evidence

    def huq_beats_sr(self, split: str) -> Verdict:
        if not {"sr", "huq"} <= set(self.scope.scores):
            raise UntestableError("It needs SR and HUQ.")
        sr, huq = (self.metric(split, "rc_auc", score) for score in ("sr", "huq"))
        gain = SeedInterval.of((100 * (sr - huq) / sr).mean(axis=1, skipna=False))
        small = _both(gain.below(NEGLIGIBLE), gain.above(-NEGLIGIBLE))
        return small if self.on_moji else gain.above(), f"HUQ lowers RC-AUC by {gain} percent."

    @property
    def on_moji(self) -> bool:
        return self.scope.source in ("moji", "deepmoji")


def _both(*verdicts: str) -> str:
    return FAILS if FAILS in verdicts else UNCLEAR if UNCLEAR in verdicts else HOLDS


def judge(results: Results, scope: SetupScope, legend: Legend) -> Iterator[tuple[str, str, str]]:
    """The claim, the verdict and the evidence of each finding."""
    study = Findings(results, scope, legend)
    sixth = "HUQ scarcely beats SR" if study.on_moji else "HUQ beats SR"
    first = "Debiasing costs more in RC-AUC than in accuracy"
    both = scope.eval_splits
    findings = [
        (first, study.reliability_costs_more, ["imbalanced"]),
        ("That cost vanishes or turns into a gain", study.cost_vanishes, ["balanced"]),
        ("Rejection changes which method is the fairest", study.fairest_changes, ["balanced"]),
        ("Debiasing hurts OOD detection by SR, and by DDU less", study.ood_suffers, both),
        ("BTJ and BTEO trade off best", study.balancing_wins, both),
        (sixth, study.huq_beats_sr, both),
    ]
    for place, (claim, test, splits) in enumerate(findings, 1):
        for split in splits:
            try:
                verdict = test(split)
            except UntestableError as reason:
                verdict = UNCLEAR, str(reason)
            yield f"{place}. {claim} ({split})", *verdict
