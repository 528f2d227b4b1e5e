"""`fairsure.SelectiveClassifier`: a certified policy around any scikit-learn classifier."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import _safe_indexing, check_random_state, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from fairsure.api.estimators import (
    FittedEstimator,
    GroupFits,
    balanced_fit,
    check_own_predictions,
    copies_among,
    logits_of,
    seeded,
)
from fairsure.common.errors import FairsureError
from fairsure.data.formats.arrow import as_pandas
from fairsure.data.groups import MIN_GROUP, attribute_of, joint_groups, mark_tiny
from fairsure.data.rows import Rows
from fairsure.data.sheet import Sheet
from fairsure.data.splitter import split_for_estimator
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.choose import NO_GAP, recommend
from fairsure.decision.deployed.manifest import Manifest
from fairsure.decision.deployed.predictor import Predictor
from fairsure.decision.goals import Goals
from fairsure.decision.inferred_groups import can_infer
from fairsure.decision.record import Decision
from fairsure.decision.search import SearchSettings
from fairsure.report.summary import Summary
from fairsure.report.summary.texts import in_sentences
from fairsure.results.scored import PREFIX, apply_score
from fairsure.sources.base import Signals
from fairsure.sources.ties import break_ties, tie_order
from fairsure.store.files import FORMAT_VERSION, check_version
from fairsure.uncertainty.base import Outputs, Score

SCORE = "sr"
PLAIN = "the plain fit"
COLLAPSED = "the estimator predicts one class for nearly all validation rows"
NO_GROUPS = (
    "A goal needs groups: call fit(X, y, groups=...). GridSearchCV and cross_validate keep "
    "`groups` for their splitter, unless you call sklearn.set_config(enable_metadata_routing=True)"
    ". If there are no groups, set no_groups=True."
)


class SelectiveClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Fits `estimator` plainly and with balanced cells, and certifies the better for the goals.

    Args:
        estimator: A scikit-learn classifier with `predict_proba` or `decision_function`.
        costs, confidence: As in the commands. So is each goal, such as `max_miss`.
        validation_share, calibration_share: The shares of the rows that `fit` holds out.
        prefit: Use the estimator as it is, and hold out all rows, in the same proportion. It must
            not have been trained on them.
        min_group: A group with fewer rows is not compared.
        missing: The words that stand for an unknown group or label.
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
    group_fits_: GroupFits | None = None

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
        min_precision: float | Mapping[Any, float] | None = None,
    ) -> None:
        self.estimator, self.prefit, self.random_state = estimator, prefit, random_state
        self.max_miss, self.target_risk, self.review_budget = max_miss, target_risk, review_budget
        self.costs, self.confidence, self.min_group = costs, confidence, min_group
        self.validation_share, self.calibration_share = validation_share, calibration_share
        self.no_groups, self.missing = no_groups, missing
        self.max_gap, self.infer_groups = max_gap, infer_groups
        self.min_precision = min_precision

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
        goals, rng = Goals.of(**vars(self)), check_random_state(self.random_state)
        checked = self._rows(X, y, groups, units, times, goals)
        rows = checked.frame
        if len(rows) < len(y):  # some rows have no label
            X, y = _safe_indexing(X, rows["id"].to_numpy()), y[rows["id"]]
            warnings.warn(checked.notes[0], stacklevel=2)
        self.classes_ = np.union1d(y, self.estimator.classes_ if self.prefit else y)
        names = [str(label) for label in self.classes_]
        goals = goals.for_classes(names)
        rows["label"] = pd.Categorical.from_codes(np.searchsorted(self.classes_, y), names)
        rows["split"] = self._splits(rows, goals, rng)
        rows = mark_tiny(rows.assign(group=joint_groups(rows, self.min_group)), self.min_group)
        models = {"the given model": self.estimator} if self.prefit else self._fits(X, y, rows, rng)
        held_out = rows[rows["split"] != "train"]
        inputs, held_out = _safe_indexing(X, held_out.index), held_out.reset_index(drop=True)
        group_fits, likely_groups = self._infer_groups(X, rows, rng)
        entered = {
            name: self._entered(name, model, inputs, held_out, likely_groups)
            for name, model in models.items()
        }
        size, can_pool_validation_rows = int((rows["split"] == "calibration").sum()), times is None
        search = SearchSettings(
            goals, [SCORE], [SCORE], size, checked.counted_by, can_pool_validation_rows
        )
        decision = recommend([model for model, _ in entered.values()], search, tested=False)
        if decision.state == "none":
            reason = NO_GAP if decision.reason == NO_GAP else COLLAPSED
            decision = Decision("none", goals, reason, next(iter(models)))
        self.decision_, self.estimator_ = decision, models[decision.debiasing]
        self.group_fits_ = group_fits if decision.policy.infers_groups else None
        self.precedence_ = entered[decision.debiasing][1]
        self.summary_ = in_sentences(Summary.of_manifest(Manifest(decision, roles=checked.roles)))
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        has_limits = decision.certificate.not_covered or decision.comparison.at_a_price
        if decision.state == "none" or decision.lacks_certificate or has_limits:
            warnings.warn(self.summary_, stacklevel=2)
        return self

    def _rows(self, X: Any, y: Any, groups: Any, units: Any, times: Any, goals: Goals) -> Rows:
        if len(np.unique(y)) < 2:  # scikit-learn's own checks look for these words
            raise FairsureError("y has one class, and two or more are needed.")
        if groups is None or pd.DataFrame(as_pandas(groups)).nunique().max() < 2:
            if goals.promises and not self.no_groups:
                raise FairsureError(NO_GROUPS)
            groups = None
        rows = Rows.of_arrays(y, groups, units, times, self.missing)
        if goals.promises and isinstance(frame := as_pandas(X), pd.DataFrame):
            remedy = "fit(..., units=X[{!r}]) or units='none'"
            replace(rows, sheets=[Sheet.of(frame, "X")]).refuse_unnamed_unit(remedy=remedy)
        places = rows.frame["id"].to_numpy()
        return rows.with_units(lambda _: copies_among(_safe_indexing(X, places), rows.frame))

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
        self, X: Any, rows: pd.DataFrame, rng: np.random.RandomState
    ) -> tuple[GroupFits | None, np.ndarray | None]:
        """Also what they find in the held-out rows."""
        train = rows[rows["split"] == "train"]
        if self.prefit or not self.infer_groups or not can_infer(train):
            return None, None
        try:
            fits = GroupFits.of(self._blank(rng), _safe_indexing(X, train.index), train)
            chances = fits.group_probabilities(
                X, len(rows)
            )  # on all rows, so that any fault shows now
        except Exception as fault:  # the estimator's own, as when it takes two classes only
            warnings.warn(
                f"No groups are inferred, since the estimator says: {fault}", stacklevel=3
            )
            return None, None
        return fits, chances[rows["split"] != "train"]

    def _entered(
        self, name: str, model: Any, X: Any, rows: pd.DataFrame, groups: np.ndarray | None
    ) -> tuple[CandidateModel, list[int]]:
        """A fit as a candidate on the held-out rows, and the order in which classes win a tie."""
        logits = logits_of(model, X, self.classes_)
        validation = np.flatnonzero(rows["split"] == "validation")
        inputs = _safe_indexing(X, validation)
        check_own_predictions(model, inputs, logits[validation], self.classes_)
        outputs = Outputs(logits=break_ties(logits, order := tie_order(logits[validation])))
        rows = rows.assign(**{PREFIX + SCORE: apply_score(Score.named(SCORE)(), {}, outputs)})
        signals = Signals(outputs, groups=groups)
        return CandidateModel.in_memory(name, None, rows, signals, is_plain=name == PLAIN), order

    def _decided(self, X: Any, warns: bool = False) -> pd.DataFrame:
        check_is_fitted(self)
        source = FittedEstimator(self.estimator_, self.classes_, self.group_fits_)
        manifest = Manifest(self.decision_, source=source, precedence=self.precedence_)
        predictor = Predictor(manifest, {})
        decided = predictor.decide(predictor.signals(X))
        if warns:
            predictor.warned(decided)
        return decided.set_axis(X.index) if isinstance(X, pd.DataFrame | pd.Series) else decided

    def decide(self, X: Any) -> pd.DataFrame:
        """For each row: prediction, uncertainty, abstain, reason, policy_id and prob_<class>."""
        return self._decided(X, warns=True)

    def predict(self, X: Any) -> np.ndarray:
        """The class of every row, those to abstain on too."""
        return self._decided(X)["prediction"].to_numpy(self.classes_.dtype)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The chosen fit's own. The policy need not decide for the likeliest class."""
        return self._decided(X).iloc[:, -len(self.classes_) :].to_numpy()

    def __getstate__(self) -> dict[str, Any]:
        return dict(super().__getstate__(), format_version=FORMAT_VERSION)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        """A parameter that the pickle lacks gets its default."""
        state = vars(SelectiveClassifier(None)) | saved
        check_version(Path("The pickle"), {"format_version": state.pop("format_version", 1)})
        super().__setstate__(state)

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        return twin.set_params(estimator=self.estimator) if self.prefit else twin

    def __sklearn_tags__(self) -> Any:
        return replace(super().__sklearn_tags__(), input_tags=get_tags(self.estimator).input_tags)
