"""`fairsure.SelectiveClassifier`: a certified policy around any scikit-learn classifier."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import _safe_indexing, check_random_state, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from fairsure.api.estimators import (
    GroupFits,
    balanced_fit,
    check_own_predictions,
    logits_of,
    seeded,
)
from fairsure.api.rows import groups_of, times_of, units_of
from fairsure.auditing.ties import precedence, untied
from fairsure.common.errors import FairsureError
from fairsure.data.groups import (
    MIN_GROUP,
    UNIT,
    attribute_columns,
    attribute_of,
    joint_groups,
    mark_tiny,
)
from fairsure.data.splitter import split_for_estimator
from fairsure.data.times import TIME
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.choose import NO_GAP, recommend
from fairsure.decision.deployed.predictor import decisions_for, signals_of, warnings_about
from fairsure.decision.goals import Goals
from fairsure.decision.inferred_groups import can_infer
from fairsure.decision.policy import Policy
from fairsure.decision.search import SearchSettings
from fairsure.report.summary import Summary
from fairsure.report.summary.texts import in_sentences
from fairsure.report.views import Legend
from fairsure.results.scored import apply_scores
from fairsure.uncertainty.base import Outputs, Score

SCORE = "sr"
PLAIN = "the plain fit"
COLLAPSED = "the estimator predicts one class for nearly all validation rows"
HELD_OUT = ("validation", "calibration")
NO_GROUPS = (
    "A goal needs groups: call fit(X, y, groups=...). GridSearchCV and cross_validate keep "
    "`groups` for their splitter, unless you call sklearn.set_config(enable_metadata_routing=True)"
    ". If there are no groups, set no_groups=True."
)


class SelectiveClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Fits `estimator` plainly and with balanced cells, and certifies the better for the goals.

    Args:
        estimator: A scikit-learn classifier with `predict_proba` or `decision_function`.
        max_miss, max_gap, target_risk, review_budget, costs, confidence: The goals, as in the
            commands.
        validation_share, calibration_share: The shares of the rows that `fit` holds out.
        prefit: Use the estimator as it is, and hold out all rows, in the same proportion. It must
            not have been trained on them.
        min_group: A group with fewer rows is not compared.
        missing: The words that stand for an unknown group.
        no_groups: Accept a goal with no groups.
        infer_groups: Let the policy use a row's likely group, as copies of the estimator infer it.
        random_state: For the split, and for any resampling.

    Attributes:
        decision_, estimator_, classes_: The policy, the chosen fit and its classes.
        summary_: The policy in words.

    Example:
        >>> model = SelectiveClassifier(LogisticRegression(), max_miss=0.15)  # doctest: +SKIP
        >>> model.fit(X, y, groups=sex).decide(X_new)  # doctest: +SKIP
    """

    __metadata_request__fit = {"groups": True, "units": True, "times": True}
    # These also serve a pickled one that lacks them.
    no_groups: bool = False
    max_gap: float | None = None
    infer_groups: bool = True
    group_fits_: GroupFits | None = None
    missing: Sequence[str] | None = None

    def __init__(
        self,
        estimator: Any,
        *,
        max_miss: float | Mapping[Any, float] | None = None,
        target_risk: float | None = None,
        review_budget: float | None = None,
        costs: Mapping[Any, float] | None = None,
        confidence: float = 0.95,
        prefit: bool = False,
        validation_share: float = 0.15,
        calibration_share: float = 0.25,
        min_group: int = MIN_GROUP,
        random_state: Any = None,
        no_groups: bool = False,
        missing: Sequence[str] | None = None,
        max_gap: float | None = None,
        infer_groups: bool = True,
    ) -> None:
        self.estimator, self.prefit, self.random_state = estimator, prefit, random_state
        self.max_miss, self.target_risk, self.review_budget = max_miss, target_risk, review_budget
        self.costs, self.confidence, self.min_group = costs, confidence, min_group
        self.validation_share, self.calibration_share = validation_share, calibration_share
        self.no_groups, self.missing = no_groups, missing
        self.max_gap, self.infer_groups = max_gap, infer_groups

    def fit(self, X: Any, y: Any, groups: Any = None, units: Any = None, times: Any = None) -> Self:
        """Fit, choose a policy and certify it.

        Args:
            X, y: As the estimator takes them.
            groups: A value for each row, missing if unknown; or a column for each attribute.
            units: For each row its person, author or template; "none" if rows are independent.
            times: For each row a number or a date, by which the latest rows are held out.
        """
        check_classification_targets(y := column_or_1d(y, warn=True))
        X, y, groups = indexable(X, y, groups)
        if self.prefit:
            check_is_fitted(self.estimator)
        self.classes_ = np.union1d(y, self.estimator.classes_ if self.prefit else y)
        if len(self.classes_) < 2:
            raise FairsureError("y has one class, and two or more are needed.")
        names, rng = [str(label) for label in self.classes_], check_random_state(self.random_state)
        goals = Goals.of(self).for_classes(names)
        labels = pd.Categorical.from_codes(np.searchsorted(self.classes_, y), names)
        rows, counted_by = groups_of(groups, len(y), self.missing).assign(label=labels), None
        if found := units_of(units, X, rows, goals.promises):
            rows[UNIT], counted_by = found
        if times is not None:
            rows[TIME] = times_of(times, len(y))
        rows["split"] = self._splits(rows, goals, rng)
        if (
            goals.promises
            and not self.no_groups
            and rows[attribute_columns(rows)].nunique().min() < 2
        ):
            raise FairsureError(NO_GROUPS)
        rows = mark_tiny(rows.assign(group=joint_groups(rows, self.min_group)), self.min_group)
        models = {"the given model": self.estimator} if self.prefit else self._fits(X, y, rows, rng)
        held_out = {split: part for split, part in rows.groupby("split") if split in HELD_OUT}
        group_fits, likely_groups = self._infer_groups(X, rows, held_out, rng)
        entered = {name: self._entered(name, model, X, held_out) for name, model in models.items()}
        candidates = [replace(model, groups=likely_groups) for model, _ in entered.values()]
        size, are_alike = len(held_out.get("calibration", ())), times is None
        search = SearchSettings(
            goals, [SCORE], [SCORE], size, counted_by=counted_by, are_alike=are_alike
        )
        decision = recommend(candidates, search, tested=False)
        self.group_fits_ = group_fits if Policy.proposed(decision).infers_groups else None
        if decision.state == "none":
            reason = NO_GAP if decision.reason == NO_GAP else COLLAPSED
            decision = replace(decision, debiasing=next(iter(models)), reason=reason)
        self.decision_, self.estimator_ = decision, models[decision.debiasing]
        self.precedence_ = entered[decision.debiasing][1]
        legend = Legend.of([], [Score.named(SCORE)], {}, False)
        self.summary_ = in_sentences(Summary.of_decision(decision, legend, "y"))
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        if (
            decision.state == "none"
            or decision.lacks_certificate
            or decision.not_covered
            or decision.at_a_price
        ):
            warnings.warn(self.summary_, stacklevel=2)
        return self

    def _splits(self, rows: pd.DataFrame, goals: Goals, rng: np.random.RandomState) -> np.ndarray:
        shares = {"validation": self.validation_share, "calibration": self.calibration_share}
        if min(shares.values()) <= 0 or sum(shares.values()) >= 1:
            raise FairsureError("The two held-out shares must be above 0, and sum to under 1.")
        if not goals.promises:
            del shares["calibration"]
        whole = sum(shares.values()) if self.prefit else 1
        return split_for_estimator(rows, {name: s / whole for name, s in shares.items()}, rng)

    def _fits(
        self, X: Any, y: np.ndarray, rows: pd.DataFrame, rng: np.random.RandomState
    ) -> dict[str, Any]:
        train = rows[rows["split"] == "train"]
        X, y, joint = _safe_indexing(X, train.index), y[train.index], attribute_of(train)
        blank = self._blank(rng)
        fits = {PLAIN: clone(blank).fit(X, y)}
        if joint.has_two_groups:
            fits["the cell-balanced fit"] = balanced_fit(clone(blank), X, y, joint, rng)
        return fits

    def _blank(self, rng: np.random.RandomState) -> Any:
        return self.estimator if self.random_state is None else seeded(self.estimator, rng)

    def _infer_groups(
        self,
        X: Any,
        rows: pd.DataFrame,
        held_out: dict[str, pd.DataFrame],
        rng: np.random.RandomState,
    ) -> tuple[GroupFits | None, Callable[[str], np.ndarray] | None]:
        """Also what they find in each held-out split."""
        train = rows[rows["split"] == "train"]
        if self.prefit or not self.infer_groups or not can_infer(train):
            return None, None
        try:
            fits = GroupFits.of(self._blank(rng), _safe_indexing(X, train.index), train)
            chances = fits.chances(X, len(rows))  # on all rows, so that any fault shows now
        except Exception as fault:  # the estimator's own, as when it takes two classes only
            warnings.warn(
                f"No groups are inferred, since the estimator says: {fault}", stacklevel=3
            )
            return None, None
        return fits, lambda split: chances[held_out[split].index]

    def _entered(
        self, name: str, model: Any, X: Any, held_out: dict[str, pd.DataFrame]
    ) -> tuple[CandidateModel, list[int]]:
        """Also the order in which its classes win a tie."""
        logits = {
            split: logits_of(model, _safe_indexing(X, rows.index), self.classes_)
            for split, rows in held_out.items()
        }
        validation = _safe_indexing(X, held_out["validation"].index)
        check_own_predictions(model, validation, logits["validation"], self.classes_)
        order, scored, outputs = precedence(logits["validation"]), {}, {}
        for split, rows in held_out.items():
            outputs[split] = Outputs(logits=untied(logits[split], order))
            scores = apply_scores({SCORE: Score.named(SCORE)()}, {SCORE: {}}, outputs[split])
            scored[split] = rows.assign(**scores)
        found = CandidateModel(
            name, None, scored.__getitem__, outputs.__getitem__, is_plain=name == PLAIN
        )
        return found, order

    def _decided(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        logits = untied(logits_of(self.estimator_, X, self.classes_), self.precedence_)
        signals = signals_of(Outputs(logits=logits), Score.named(SCORE)())
        if self.group_fits_:
            signals = replace(signals, groups=self.group_fits_.chances(X, len(logits)))
        decided = decisions_for(self.decision_, signals, self.classes_)
        return decided.set_axis(X.index) if isinstance(X, pd.DataFrame | pd.Series) else decided

    def decide(self, X: Any) -> pd.DataFrame:
        """For each row: prediction, uncertainty, abstain, reason, policy_id and prob_<class>."""
        decided = self._decided(X)
        for text in warnings_about(self.decision_, decided):
            warnings.warn(text, stacklevel=2)
        return decided

    def predict(self, X: Any) -> np.ndarray:
        """The class of every row, those to abstain on too."""
        return self._decided(X)["prediction"].to_numpy(self.classes_.dtype)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The chosen fit's own. The policy need not decide for the likeliest class."""
        return self._decided(X).iloc[:, -len(self.classes_) :].to_numpy()

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        return twin.set_params(estimator=self.estimator) if self.prefit else twin

    def __sklearn_tags__(self) -> Any:
        return replace(super().__sklearn_tags__(), input_tags=get_tags(self.estimator).input_tags)
