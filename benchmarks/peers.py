"""fairsure beside OxonFair, fairlearn and MAPIE, on one model and the same rows of Adult.

Boosted trees train on half of the rows. Each tool gets the same 30% to fit or certify on, and all
are measured on the last 20%. The figures are means over five such deals.
"""

import argparse
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from fairlearn.postprocessing import ThresholdOptimizer
from mapie.risk_control import BinaryClassificationController, BinaryRisk, abstention_rate
from oxonfair import DataDict, FairPredictor, group_metrics
from sklearn.ensemble import HistGradientBoostingClassifier

from fairsure.api.estimators import GroupFits
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.choose import recommend
from fairsure.decision.goals import Goals
from fairsure.decision.search import SearchSettings
from fairsure.metrics import fairness
from fairsure.uncertainty import Outputs, softmax_response

SHARES = {"train": 0.5, "validation": 0.15, "calibration": 0.15, "test": 0.2}
RISK = 0.05


def trees() -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(random_state=0)


@dataclass
class Deal:
    x: np.ndarray
    y: np.ndarray
    sex: np.ndarray
    split: np.ndarray

    def __post_init__(self) -> None:
        self.train, self.test = self.split == "train", self.split == "test"
        self.held = ~self.train & ~self.test
        self.model = trees().fit(self.x[self.train], self.y[self.train])
        self.rows = (
            pd.DataFrame({"label": self.y, "group": self.sex}).astype(str).astype("category")
        )
        fits = GroupFits.of(trees(), self.x[self.train], self.rows[self.train])
        self.likely_groups = fits.group_probabilities(self.x, len(self.x))

    def answers(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each tool's classes for the test rows, NaN where it abstains."""
        x, y, sex, held, test = self.x, self.y, self.sex, self.held, self.test
        yield "The model alone", self.model.predict(x[test])
        optimiser = ThresholdOptimizer(
            estimator=self.model, constraints="equalized_odds", prefit=True
        )
        optimiser.fit(x[held], y[held], sensitive_features=sex[held])
        yield (
            "fairlearn, equalised odds",
            optimiser.predict(x[test], sensitive_features=sex[test], random_state=0),
        )
        guesser = trees().fit(x[self.train], sex[self.train])
        for kind, inferred in {"given": False, "inferred": guesser}.items():
            oxon = FairPredictor(
                self.model, DataDict(y[held], x[held], sex[held]), inferred_groups=inferred
            )
            oxon.fit(group_metrics.accuracy, group_metrics.equalized_odds, 0.03)
            new = {"data": x[test]} if inferred else DataDict(y[test], x[test], sex[test])
            yield f"OxonFair, equalised odds 3%, {kind} groups", oxon.predict(new)
        yield "fairsure, no goal", self._fairsure(Goals())
        yield "fairsure, budget 5%", self._fairsure(Goals.of(review_budget=0.05))
        yield "fairsure, miss 15%", self._fairsure(Goals.of(max_miss={"*": 0.15}))
        yield (
            "fairsure, miss 15%, no inferred groups",
            self._fairsure(Goals.of(max_miss={"*": 0.15}), infers=False),
        )
        for gap in (0.1, 0.05):
            yield f"fairsure, gap {gap:.0%}", self._fairsure(Goals.of(max_gap=gap))
        yield "MAPIE, risk 5% overall", self._mapie()
        yield "fairsure, risk 5% overall", self._fairsure(Goals(RISK), by_group=False)
        yield "fairsure, risk 5% by sex", self._fairsure(Goals(RISK))

    def _mapie(self) -> np.ndarray:
        def selective(chances: np.ndarray, threshold: float) -> np.ndarray:
            return np.where(chances.min(axis=1) <= threshold, chances.argmax(axis=1), np.nan)

        risk = BinaryRisk(
            lambda y, said: said != y, lambda y, said: said == said, higher_is_better=False
        )
        thresholds = np.linspace(0.005, 0.5, 100)[:, None]
        controller = BinaryClassificationController(
            selective, risk, RISK, 0.95, abstention_rate, thresholds, "split_fixed_sequence"
        )
        chances = self.model.predict_proba(self.x)
        ordering, rows = self.split == "validation", self.split == "calibration"
        controller.learn_fixed_sequence_order(chances[ordering], self.y[ordering])
        controller.calibrate(chances[rows], self.y[rows])
        return selective(chances[self.test], *controller.best_predict_param)

    def _fairsure(self, goals: Goals, by_group: bool = True, infers: bool = True) -> np.ndarray:
        logits = np.log(self.model.predict_proba(self.x))
        rows = self.rows.assign(uncertainty_sr=softmax_response(logits))
        rows = rows if by_group else rows.assign(group=pd.Categorical(["all"] * len(rows)))
        # With nothing to certify, all the held-out rows can choose.
        splits = self.split if goals else np.where(self.held, "validation", self.split)
        model = CandidateModel(
            "trees",
            None,
            lambda split: rows[splits == split],
            lambda split: Outputs(logits[splits == split]),
            groups=(lambda split: self.likely_groups[splits == split])
            if by_group and infers
            else None,
        )
        size = int(np.sum(self.split == "calibration"))
        decision = recommend(
            [model], SearchSettings(goals, ["sr"], ["sr"], size, can_pool_validation_rows=True)
        )
        verdicts = model.apply_policy(decision.policy, "test").decisions
        return np.where(verdicts.abstains, np.nan, verdicts.predictions)

    def figures(self, said: np.ndarray) -> dict[str, float]:
        y, sex, taken = self.y[self.test], self.sex[self.test], ~np.isnan(said)
        wrong = pd.Series(taken & (said != y))
        alone = pd.Series(self.model.predict(self.x[self.test]) != y)
        approved = pd.Series(y[said == 1]).groupby(sex[said == 1]).mean()
        return {
            "review": 100 * np.mean(~taken),
            "wrong automatic": 100 * wrong.mean(),
            "harm": 100 * (wrong * 1 - alone).groupby([y, sex]).mean().max(),
            "precision, women": 100 * approved[0],
            "precision, men": 100 * approved[1],
            "fairness after review": fairness(y, np.where(taken, said, y).astype(int), groups=sex),
            "worst cell's misses": 100 * wrong.groupby([y, sex]).mean().max(),
            "worst group's risk": 100 * wrong[taken].groupby(sex[taken]).mean().max(),
        }


def main(file: Path, deals: int) -> None:
    adult = pd.read_parquet(file)
    x = pd.get_dummies(adult.drop(columns=["income", "sex", "split"], errors="ignore")).to_numpy(
        float
    )
    y, sex = (pd.factorize(adult[column], sort=True)[0] for column in ("income", "sex"))
    found = []
    for seed in range(deals):
        split = np.random.default_rng(seed).choice(list(SHARES), len(y), p=list(SHARES.values()))
        deal = Deal(x, y, sex, split)
        found += [
            {"tool": tool, **deal.figures(np.asarray(said, float))} for tool, said in deal.answers()
        ]
    print(pd.DataFrame(found).groupby("tool", sort=False).mean().round(1).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="Adult as parquet, with the columns income and sex")
    parser.add_argument("--deals", type=int, default=5)
    with warnings.catch_warnings(action="ignore"):
        main(**vars(parser.parse_args()))
