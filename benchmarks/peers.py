"""This benchmark compares fairsure with OxonFair, fairlearn and MAPIE on the Adult census data.

Gradient-boosted trees predict high income (class 1) from half of the rows. Each tool gets the same
30% to fit or certify its decision rule on, and all are measured by sex on the last 20%. The figures
are means over several *deals*, which are random assignments of the rows to those splits.

A tool may abstain, which sends a row to a person for *review*, and the row then counts as right. A
*miss* is a wrong automatic decision, and *risk* is the error rate of the automatic decisions. A
*cell* is the rows of one class and one sex. fairsure's *goals* are limits on such rates. It chooses
a *policy*, its decision rule, on the validation rows and *certifies* it on the calibration rows, by
a statistical test that it keeps the goals. `Goals.of` builds goals from keywords: `max_miss` limits
each cell's missed fraction, `max_gap` the sexes' difference in that, `target_risk` each sex's risk,
and `review_budget` the fraction of rows that is reviewed.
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

SPLIT_FRACTIONS = {"train": 0.5, "validation": 0.15, "calibration": 0.15, "test": 0.2}
MAX_RISK = 0.05
WOMEN = 0  # the codes of the sexes, which follow the alphabetical order of their names
MEN = 1


def make_trees() -> HistGradientBoostingClassifier:
    """Return an unfitted gradient-boosting classifier with a fixed seed."""
    return HistGradientBoostingClassifier(random_state=0)


@dataclass
class Deal:
    """One assignment of the rows to splits, with the models that are fitted on its training rows.

    The tools' *decisions* are a class for each test row, or NaN where the tool abstains.
    """

    features: np.ndarray  # rows × features, without sex
    labels: np.ndarray
    sex: np.ndarray
    splits: np.ndarray  # the name of each row's split

    def __post_init__(self) -> None:
        """Fit the income model that all tools share, and fairsure's models of a row's sex."""
        self.is_train = self.splits == "train"
        self.is_test = self.splits == "test"
        self.is_held_out = ~self.is_train & ~self.is_test  # the validation and calibration rows
        train_features = self.features[self.is_train]
        self.model = make_trees().fit(train_features, self.labels[self.is_train])
        rows = pd.DataFrame({"label": self.labels, "group": self.sex})
        self.rows = rows.astype(str).astype("category")
        # This fits, for each class, a copy of the trees that predicts sex from the features.
        sex_models = GroupFits.of(make_trees(), train_features, self.rows[self.is_train])
        # This is p(sex | features, class), as rows × classes × sexes.
        self.sex_probabilities = sex_models.group_probabilities(self.features, len(self.features))

    def run_tools(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the title and the decisions of each tool, in each of its configurations."""
        yield "The model alone", self.model.predict(self.features[self.is_test])
        yield "fairlearn, equalised odds", self._run_fairlearn()
        yield "OxonFair, equalised odds 3%, given groups", self._run_oxonfair(infers_sex=False)
        yield "OxonFair, equalised odds 3%, inferred groups", self._run_oxonfair(infers_sex=True)
        yield "fairsure, no goal", self._run_fairsure(Goals())
        yield "fairsure, budget 5%", self._run_fairsure(Goals.of(review_budget=0.05))
        miss_goal = Goals.of(max_miss={"*": 0.15})  # in each cell; "*" stands for every class
        yield "fairsure, miss 15%", self._run_fairsure(miss_goal)
        yield (
            "fairsure, miss 15%, no inferred groups",
            self._run_fairsure(miss_goal, infers_sex=False),
        )
        for gap in (0.1, 0.05):  # between the sexes' miss rates for a class
            yield f"fairsure, gap {gap:.0%}", self._run_fairsure(Goals.of(max_gap=gap))
        yield "MAPIE, risk 5% overall", self._run_mapie()
        risk_goal = Goals.of(target_risk=MAX_RISK)
        yield "fairsure, risk 5% overall", self._run_fairsure(risk_goal, by_sex=False)
        yield "fairsure, risk 5% by sex", self._run_fairsure(risk_goal)

    def _run_fairlearn(self) -> np.ndarray:
        """Return the decisions of fairlearn's thresholds by sex, fitted for equalised odds."""
        held_out, test = self.is_held_out, self.is_test
        optimiser = ThresholdOptimizer(
            estimator=self.model, constraints="equalized_odds", prefit=True
        )
        optimiser.fit(
            self.features[held_out], self.labels[held_out], sensitive_features=self.sex[held_out]
        )
        return optimiser.predict(
            self.features[test], sensitive_features=self.sex[test], random_state=0
        )

    def _run_oxonfair(self, infers_sex: bool) -> np.ndarray:
        """Return OxonFair's decisions, with the best accuracy at equalised odds within 3%.

        That limits the mean of the sexes' gaps in false-negative and false-positive rates.

        With `infers_sex` it is not given the test rows' sex, and uses a classifier's guess.
        """
        held_out, test = self.is_held_out, self.is_test
        if infers_sex:
            sex_model = make_trees().fit(self.features[self.is_train], self.sex[self.is_train])
            test_data = {"data": self.features[test]}  # the features alone, as OxonFair takes them
        else:
            sex_model = False  # This tells OxonFair to use the true groups.
            test_data = DataDict(self.labels[test], self.features[test], self.sex[test])
        # A `DataDict` is OxonFair's bundle of labels, features and groups.
        held_out_data = DataDict(self.labels[held_out], self.features[held_out], self.sex[held_out])
        predictor = FairPredictor(self.model, held_out_data, inferred_groups=sex_model)
        predictor.fit(group_metrics.accuracy, group_metrics.equalized_odds, 0.03)
        return predictor.predict(test_data)

    def _run_mapie(self) -> np.ndarray:
        """Return MAPIE's decisions, which abstain least while limiting risk at 95% confidence.

        It uses fixed-sequence testing of thresholds. The validation rows order the tests, so the
        calibration rows are a fresh sample for them.
        """

        def predict_or_abstain(probabilities: np.ndarray, threshold: float) -> np.ndarray:
            """Abstain with NaN where the less likely class's probability exceeds the threshold."""
            is_confident = probabilities.min(axis=1) <= threshold
            return np.where(is_confident, probabilities.argmax(axis=1), np.nan)

        # The first function marks the errors, and the second the rows to count them among.
        risk = BinaryRisk(
            lambda labels, decisions: decisions != labels,
            lambda labels, decisions: ~np.isnan(decisions),
            higher_is_better=False,
        )
        thresholds = np.linspace(0.005, 0.5, 100)[:, None]
        controller = BinaryClassificationController(
            predict_or_abstain,
            risk,
            MAX_RISK,
            0.95,  # the confidence
            abstention_rate,  # what to minimise among the thresholds that pass
            thresholds,
            "split_fixed_sequence",
        )
        probabilities = self.model.predict_proba(self.features)
        validation = self.splits == "validation"
        calibration = self.splits == "calibration"
        controller.learn_fixed_sequence_order(probabilities[validation], self.labels[validation])
        controller.calibrate(probabilities[calibration], self.labels[calibration])
        # `best_predict_param` holds the threshold that MAPIE chose.
        return predict_or_abstain(probabilities[self.is_test], *controller.best_predict_param)

    def _run_fairsure(
        self, goals: Goals, by_sex: bool = True, infers_sex: bool = True
    ) -> np.ndarray:
        """Return the decisions of the policy that fairsure recommends for these goals.

        With `by_sex` the goals apply to each sex, and otherwise to all rows as one group. If
        `infers_sex` is set too, the policy may use each row's estimated probability of each sex.
        """
        logits = np.log(self.model.predict_proba(self.features))
        # The uncertainty score "sr" is softmax response, 1 − the highest probability. fairsure
        # reads each score from a column "uncertainty_<name>".
        rows = self.rows.assign(uncertainty_sr=softmax_response(logits))
        if not by_sex:
            rows = rows.assign(group=pd.Categorical(["all"] * len(rows)))
        # `goals` is false if none is set. There is then nothing to certify, so all held-out rows
        # serve for validation.
        splits = self.splits if goals else np.where(self.is_held_out, "validation", self.splits)

        def read_sex_probabilities(split: str) -> np.ndarray:
            """Return p(sex | features, class) for a split's rows, as rows × classes × sexes."""
            return self.sex_probabilities[splits == split]

        # `recommend`, the search for a policy, takes a model as functions of a split's name. They
        # give its rows, the model's outputs on them, and their estimated group probabilities.
        model = CandidateModel(
            debiasing="trees",  # This field is only the model's name.
            seed=None,
            rows=lambda split: rows[splits == split],
            outputs=lambda split: Outputs(logits=logits[splits == split]),
            groups=read_sex_probabilities if by_sex and infers_sex else None,
        )
        settings = SearchSettings(
            goals=goals,
            scores=["sr"],
            # The search may shift the logits to favour a class, and then computes these scores
            # anew.
            of_logits=["sr"],
            calibration_rows=int(np.sum(self.splits == "calibration")),
            # If there was only one policy to choose from, the validation rows may help to certify
            # it, since they are from the same random sample.
            can_pool_validation_rows=True,
        )
        policy = recommend([model], settings).policy
        # For each test row, this has the policy's predicted class and whether it abstains.
        decisions = model.apply_policy(policy, "test").decisions
        return np.where(decisions.abstains, np.nan, decisions.predictions)

    def compute_metrics(self, decisions: np.ndarray) -> dict[str, float]:
        """Measure a tool's decisions on the test rows, in percent.

        *Harm* is the largest rise in any cell's miss rate over that of the model alone. Precision
        is that of the automatic decisions for class 1. *Fairness* is 100 less the root mean square
        over classes of the sexes' gap in true-positive rate.
        """
        labels = self.labels[self.is_test]
        sex = self.sex[self.is_test]
        is_automatic = ~np.isnan(decisions)
        is_missed = pd.Series(is_automatic & (decisions != labels))
        is_model_error = pd.Series(self.model.predict(self.features[self.is_test]) != labels)
        added_misses = is_missed.astype(int) - is_model_error
        is_positive = decisions == 1
        precision_by_sex = pd.Series(labels[is_positive]).groupby(sex[is_positive]).mean()
        risk_by_sex = is_missed[is_automatic].groupby(sex[is_automatic]).mean()
        decisions_after_review = np.where(is_automatic, decisions, labels).astype(int)
        return {
            "review": 100 * np.mean(~is_automatic),
            "wrong automatic": 100 * is_missed.mean(),
            "harm": 100 * added_misses.groupby([labels, sex]).mean().max(),
            "precision, women": 100 * precision_by_sex[WOMEN],
            "precision, men": 100 * precision_by_sex[MEN],
            "fairness after review": fairness(labels, decisions_after_review, groups=sex),
            "worst cell's misses": 100 * is_missed.groupby([labels, sex]).mean().max(),
            "worst group's risk": 100 * risk_by_sex.max(),
        }


def main(file: Path, deals: int) -> None:
    """Read Adult from a parquet file, and print each tool's mean metrics over this many deals."""
    adult = pd.read_parquet(file)
    # Any "split" column of the file is dropped, since each deal draws its own splits.
    feature_columns = adult.drop(columns=["income", "sex", "split"], errors="ignore")
    features = pd.get_dummies(feature_columns).to_numpy(float)
    labels, _ = pd.factorize(adult["income"], sort=True)
    sex, _ = pd.factorize(adult["sex"], sort=True)
    results = []
    for seed in range(deals):
        rng = np.random.default_rng(seed)
        splits = rng.choice(list(SPLIT_FRACTIONS), len(labels), p=list(SPLIT_FRACTIONS.values()))
        deal = Deal(features=features, labels=labels, sex=sex, splits=splits)
        for tool, decisions in deal.run_tools():
            results.append({"tool": tool, **deal.compute_metrics(np.asarray(decisions, float))})
    print(pd.DataFrame(results).groupby("tool", sort=False).mean().round(1).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description="fairsure beside OxonFair, fairlearn and MAPIE, on one model and the same rows "
        "of Adult. Boosted trees train on half of the rows. Each tool gets the same 30% to fit or "
        "certify on, and all are measured on the last 20%. The figures are means over five such "
        "deals."
    )
    parser.add_argument("file", type=Path, help="Adult as parquet, with the columns income and sex")
    parser.add_argument("--deals", type=int, default=5)
    with warnings.catch_warnings(action="ignore"):
        main(**vars(parser.parse_args()))
