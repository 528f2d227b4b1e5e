"""This module has `SelectiveClassifier`, which gives any scikit-learn classifier a guarantee.

It chooses a *policy*: a classifier's decision rule together with checks that *abstain* on some
rows, which then go to a person for *review*. A *goal*, or *promise*, is a limit on the policy's
errors or review. The policy is chosen on validation rows, and is *certified* if the calibration
rows then show that it keeps its goals. A `Decision` is the record of all that. `Goals` holds the
user's goals, and its `promises` is empty if none is set.

An *attribute*, such as sex, divides the rows into *groups*, and a *cell* is the rows of one class
in one group. A *unit* is a set of rows that are not independent, such as one patient's. `rows` is a
frame with the label, groups and split of each row of `X`, and `Rows` wraps such a frame. A `Sheet`
is a user's table.

`recommend` searches for a policy and tries to certify it. It takes each model as a
`CandidateModel`, which has its rows and outputs by split. A `Manifest` describes a policy and its
model, and a `Predictor` applies it to new rows. `GroupFits` are copies of the estimator that
predict a row's group.

Within `called_from_python()`, messages name Python keywords and not command-line options.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import _safe_indexing, check_random_state, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from fairsure.api.estimators import (
    FittedEstimator,
    GroupFits,
    clone_with_seeds,
    column_names_of,
    columns_of,
    compute_logits,
    departs_from_logits,
    fit_balanced,
    in_training_order,
    predict_codes,
)
from fairsure.api.seen_rows import refuse_training_rows
from fairsure.common.errors import FairsureError
from fairsure.common.options import called_from_python
from fairsure.data.copies import COPIES, find_copies
from fairsure.data.formats.arrow import as_pandas
from fairsure.data.groups import MIN_GROUP, attribute_of, joint_groups, mark_tiny
from fairsure.data.interpolated import refuse_interpolated_rows
from fairsure.data.rows import Rows
from fairsure.data.sheet import Sheet
from fairsure.data.splitter import split_for_estimator
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.choose import NO_GAP, recommend
from fairsure.decision.deployed.manifest import Manifest
from fairsure.decision.deployed.predictor import Predictor
from fairsure.decision.deployed.spot_checks import SPOT_CHECK, draw_spot_checks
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

SOFTMAX_RESPONSE = "sr"  # the uncertainty score that is 1 − the top class probability
# These are the names of the models that a policy can be chosen for.
PLAIN_FIT = "the plain fit"
BALANCED_FIT = "the cell-balanced fit"
PREFIT_MODEL = "the given model"
OVERSAMPLING_REMEDY = (
    "Give `fit` the original rows, and oversample inside the estimator, with imbalanced-learn's "
    "Pipeline. If the rows are all real, and none is a copy, give units='none'."
)


class _Candidate(NamedTuple):
    """A fitted model that a policy can be chosen for."""

    held_out: CandidateModel  # its outputs on the validation and calibration rows
    tie_order: list[int]  # the classes' indices, in the order in which they win a tie
    uses_predict: bool  # whether its own `predict` decides, and not its highest logit


class _InferredGroups(NamedTuple):
    """The classifiers that predict a row's group, and their results. Both are None if unused."""

    fits: GroupFits | None = None
    probabilities: np.ndarray | None = None  # rows × classes × groups


class SelectiveClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A classifier that abstains on enough rows to guarantee limits on its errors in every group.

    It fits `estimator` twice: plainly, and with equal weight for the groups within each class. It
    keeps the fit that is better for the goals, and certifies it on held-out rows. Each limit is a
    fraction, and a row that goes to review counts as right.

    Args:
        estimator: A scikit-learn classifier with `predict_proba` or `decision_function`.
        max_miss: The most of a class's rows in any group that may get a wrong decision. It is one
            number, or a mapping by class in which "*" stands for the other classes.
        target_risk: The highest error rate among the rows not sent to review, in any group.
        review_budget: The most of all rows that may go to review.
        costs: The cost of an error on a row of each class, which is 1 by default. Costs steer the
            choice of a policy, and are no guarantee.
        confidence: The probability with which all the goals are guaranteed to hold together.
        prefit: Use the estimator as it is, and hold out all rows, in the proportion of the two
            shares below. It must not have been trained on them. Its own `predict` decides.
        validation_share: The share of the rows that `fit` holds out to choose the policy.
        calibration_share: The share that it holds out to certify the policy, if there is a goal.
        min_group: A group with fewer rows is not compared with others, and is not certified.
        random_state: The seed for the split, for any resampling, and for an unseeded estimator.
        no_groups: Accept a goal with no groups, which then covers each class as a whole.
        missing: The words that stand for an unknown group or label.
        max_gap: The largest difference between two groups' true-positive rates in a class.
        infer_groups: Let the policy use a row's likely group, as copies of the estimator infer it.
        min_precision: The lowest precision among the rows not sent to review, in any group. Like
            `max_miss`, it is one number or a mapping by class.
        held_out: Say that a `prefit` estimator has not seen the rows, though it fits them as if it
            had. Such rows are otherwise refused.

    Attributes:
        decision_: The policy, with its goals and what is certified.
        estimator_: The chosen fit.
        classes_: The classes, sorted.
        summary_: The policy in words.

    Example:
        >>> from sklearn.linear_model import LogisticRegression
        >>> rng = np.random.default_rng(0)
        >>> y = rng.integers(2, size=2000)
        >>> X = rng.normal(2 * y - 1)[:, None]
        >>> sex = rng.choice(["female", "male"], 2000)
        >>> model = SelectiveClassifier(LogisticRegression(), max_miss=0.1, random_state=0)
        >>> model.fit(X, y, groups=sex).decision_.is_certified
        True
        >>> model.decide([[-3.0], [0.2], [3.0]])[["prediction", "abstain"]]
           prediction  abstain
        0           0    False
        1           1     True
        2           1    False
    """

    # With scikit-learn's metadata routing, this asks for these arguments to be passed on to `fit`.
    __metadata_request__fit = {"groups": True, "units": True, "times": True}
    # The classifiers that predict a row's group, if the policy uses them.
    group_fits_: GroupFits | None = None
    # Whether the policy keeps the classes that the estimator's `predict` gives, and not the
    # likeliest.
    uses_predict_: bool = False
    columns_: Sequence[Any] = ()  # the column names of the data frame that `fit` got, if it got one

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
        infer_groups: bool = False,
        min_precision: float | Mapping[Any, float] | None = None,
        held_out: bool = False,
    ) -> None:
        self.estimator = estimator
        self.max_miss = max_miss
        self.target_risk = target_risk
        self.review_budget = review_budget
        self.costs = costs
        self.confidence = confidence
        self.prefit = prefit
        self.validation_share = validation_share
        self.calibration_share = calibration_share
        self.min_group = min_group
        self.random_state = random_state
        self.no_groups = no_groups
        self.missing = missing
        self.max_gap = max_gap
        self.infer_groups = infer_groups
        self.min_precision = min_precision
        self.held_out = held_out

    def fit(self, X: Any, y: Any, groups: Any = None, units: Any = None, times: Any = None) -> Self:
        """Fit the estimator, choose a policy and certify it. Warn if that falls short in any way.

        Args:
            X: The features, as the estimator takes them.
            y: The labels. A row with no label is left out.
            groups: A value for each row, missing if unknown; or a column for each attribute.
            units: For each row an id, such as its person's; "none" if rows are independent.
            times: For each row a number or a date, by which the latest rows are held out.
        """
        with called_from_python():
            y = column_or_1d(y, warn=True)
            check_classification_targets(y)
            X, y, groups = indexable(X, y, groups)
            if self.prefit:
                check_is_fitted(self.estimator)
                X = in_training_order(X, self.estimator)
            goals = Goals.of(**vars(self))  # It ignores the parameters that are not about goals.
            rng = check_random_state(self.random_state)

            checked = self._check_rows(X, y, groups, units, times, goals)
            labelled_indices = checked.frame["id"].to_numpy()  # their positions in `X`
            if len(labelled_indices) < len(y):  # Some rows have no label.
                X = _safe_indexing(X, labelled_indices)
                y = y[labelled_indices]
                warnings.warn(checked.notes[0], stacklevel=2)  # Its first warning names those rows.
            self.classes_ = np.union1d(y, self.estimator.classes_ if self.prefit else y)
            class_names = [str(label) for label in self.classes_]
            goals = goals.for_classes(class_names)  # A goal for an unknown class is an error.
            labels = pd.Categorical.from_codes(np.searchsorted(self.classes_, y), class_names)
            if self.prefit and goals.promises and not self.held_out:
                refuse_training_rows(self.estimator, X, labels.codes, self.classes_)
            rows = self._split_rows(checked.frame.assign(label=labels), goals, rng)

            models = self._fit_models(X, y, rows, rng)
            inferred = self._infer_groups(X, rows, rng)
            # Copies of a row are also tested row by row, for which the training rows are needed.
            is_needed = (rows["split"] != "train") | (checked.counted_by == COPIES)
            candidates = {
                name: self._make_candidate(name, model, X, rows[is_needed], inferred.probabilities)
                for name, model in models.items()
            }
            # `counted_by` says what the units are, or is None if the rows are independent.
            decision = _choose_policy(
                candidates, rows, goals, unit_name=checked.counted_by, is_by_time=times is not None
            )

            chosen_name = decision.debiasing  # This field has the chosen model's name.
            self.decision_ = decision
            self.estimator_ = models[chosen_name]
            # The policy `infers_groups` if it uses each row's likely group.
            self.group_fits_ = inferred.fits if decision.policy.infers_groups else None
            self.uses_predict_ = candidates[chosen_name].uses_predict
            self.precedence_ = candidates[chosen_name].tie_order  # which class wins a tie
            # `roles` has the names of the columns of labels, groups and so on.
            manifest = Manifest(decision, roles=checked.roles)
            self.summary_ = in_sentences(Summary.of_manifest(manifest))  # one paragraph of text
            for name in ("n_features_in_", "feature_names_in_"):
                if hasattr(self.estimator_, name):
                    setattr(self, name, getattr(self.estimator_, name))
            self.columns_ = column_names_of(X)
            if _falls_short(decision):
                warnings.warn(self.summary_, stacklevel=2)
            return self

    def _check_rows(
        self, X: Any, y: Any, groups: Any, units: Any, times: Any, goals: Goals
    ) -> Rows:
        """Check the labels, groups, units and times, and leave out the rows that have no label.

        The result's column "id" has each row's position in `X`. If no units are given, the
        duplicates of a row form one (`with_units`). With a goal, a column of `X` that looks like a
        person's id is then an error (`refuse_unnamed_unit`), since a guarantee that counted
        dependent rows singly would be void. So are rows that were made up by oversampling.
        """
        if len(np.unique(y)) < 2:
            # scikit-learn's estimator checks look for the words "one class".
            raise FairsureError("y has one class, and two or more are needed.")
        if groups is None or pd.DataFrame(as_pandas(groups)).nunique().max() < 2:
            if goals.promises and not self.no_groups:
                raise FairsureError(
                    "A goal needs groups: call fit(X, y, groups=...). GridSearchCV and "
                    "cross_validate keep `groups` for their splitter, unless you call "
                    "sklearn.set_config(enable_metadata_routing=True). If there are no groups, set "
                    "no_groups=True."
                )
            groups = None
        # This checks the arrays, and puts the labelled rows' values in one frame.
        rows = Rows.of_arrays(y, groups, units, times, self.missing)
        features = as_pandas(X) if goals.promises else None
        if isinstance(features, pd.DataFrame):
            # The check for an id reads the user's tables (`sheets`), so it is given `X` as one.
            rows_with_features = replace(rows, sheets=[Sheet.of(features, "X")])
            remedy = "fit(..., units=X[{!r}]) or units='none'"
            rows_with_features.refuse_unnamed_unit(remedy=remedy)
        # If units were given, the user has said which rows belong together.
        columns = (
            columns_of(_safe_indexing(X, rows.frame["id"].to_numpy())) if units is None else []
        )
        # `find_copies` gives an integer for each row, which duplicates share, or None if hardly any
        # rows repeat.
        # The projections of a sparse matrix all say the same about that, so one is used.
        compared_columns = columns[:1] if issparse(X) else columns
        rows = rows.with_units(lambda _: find_copies(compared_columns, rows.frame))
        if goals.promises and units is None:
            # Any row may be held out.
            is_held_out = np.ones(len(rows.frame), bool)
            refuse_interpolated_rows(columns, rows.frame, is_held_out, OVERSAMPLING_REMEDY)
        return rows

    def _split_rows(
        self, rows: pd.DataFrame, goals: Goals, rng: np.random.RandomState
    ) -> pd.DataFrame:
        """Divide the rows into train, validation and, if there is a goal, calibration rows.

        The splits are random, or hold out the latest rows if there are times, and never divide a
        unit. This adds the column "split", and "group" (`joint_groups`) for the combination of a
        row's groups under all attributes, with the rare combinations merged into one. It also marks
        as *tiny* the groups and cells that have too few rows in a split to compare. The `shares`
        are the fractions of all rows that go to each held-out split.
        """
        shares = {"validation": self.validation_share, "calibration": self.calibration_share}
        if min(shares.values()) <= 0 or sum(shares.values()) >= 1:
            raise FairsureError(
                "validation_share and calibration_share must be above 0, and sum to under 1."
            )
        if not goals.promises:
            del shares["calibration"]
        if self.prefit:  # No rows are needed for training.
            total_share = sum(shares.values())
            shares = {split: share / total_share for split, share in shares.items()}
        rows = rows.assign(split=split_for_estimator(rows, shares, rng))
        return mark_tiny(rows.assign(group=joint_groups(rows, self.min_group)), self.min_group)

    def _fit_models(
        self, X: Any, y: np.ndarray, rows: pd.DataFrame, rng: np.random.RandomState
    ) -> dict[str, Any]:
        """Return the fitted models to choose from, by name. With `prefit` that is the estimator.

        Otherwise it is fitted on the training rows with no weights (the *plain fit*). If at least
        two groups have enough rows to be compared (`has_two_groups`), it is fitted again with equal
        weight for the groups within each class.
        """
        if self.prefit:
            return {PREFIT_MODEL: self.estimator}
        train = rows[rows["split"] == "train"]
        train_features = _safe_indexing(X, train.index)
        train_labels = y[train.index]
        # This holds, as integer arrays, each row's class and its "group", which combines its groups
        # under all attributes.
        attribute = attribute_of(train)
        estimator = self._seed_estimator(rng)
        models = {PLAIN_FIT: clone(estimator).fit(train_features, train_labels)}
        if attribute.has_two_groups:
            models[BALANCED_FIT] = fit_balanced(
                clone(estimator), train_features, train_labels, attribute, rng
            )
        return models

    def _seed_estimator(self, rng: np.random.RandomState) -> Any:
        """Return the estimator to clone for a fit.

        With a `random_state`, it is a copy in which each seed that was None is drawn from `rng`.
        """
        if self.random_state is None:
            return self.estimator
        return clone_with_seeds(self.estimator, rng)

    def _infer_groups(
        self, X: Any, rows: pd.DataFrame, rng: np.random.RandomState
    ) -> _InferredGroups:
        """Train copies of the estimator to predict groups, and apply them to all the rows.

        Nothing is inferred with `prefit` or without `infer_groups`, if the training rows have no
        two groups that are large enough to compare, or too many cells (`can_infer`), or, with a
        warning, if the estimator fails at it.
        """
        train = rows[rows["split"] == "train"]
        if self.prefit or not self.infer_groups or not can_infer(train):
            return _InferredGroups()
        try:
            fits = GroupFits.of(self._seed_estimator(rng), _safe_indexing(X, train.index), train)
            # They are applied to all rows, so that any failure shows now and not in production.
            probabilities = fits.group_probabilities(X, len(rows))  # p(group | row, class)
        except Exception as error:  # The estimator may raise anything, as on a third group.
            warnings.warn(
                f"No groups are inferred, since the estimator says: {error}", stacklevel=3
            )
            return _InferredGroups()
        return _InferredGroups(fits, probabilities=probabilities)

    def _make_candidate(
        self,
        name: str,
        model: Any,
        X: Any,
        rows: pd.DataFrame,
        group_probabilities: np.ndarray | None,
    ) -> _Candidate:
        """Compute a fitted model's logits and uncertainty on `rows`, whose index points into `X`.

        A given (`prefit`) model decides by its own `predict`, and so does one whose `predict` ever
        departs from its likeliest class, as with a tuned threshold. Otherwise a tie between classes
        goes to the one that is likelier on average over the validation rows: `tie_order` ranks the
        classes so, and `break_ties` raises the winner's logit slightly. `group_probabilities` has
        the likely groups of all the rows of `X`, if any were inferred.
        """
        features = _safe_indexing(X, rows.index)
        if group_probabilities is not None:
            group_probabilities = group_probabilities[rows.index]
        rows = rows.reset_index(drop=True)
        logits = compute_logits(model, features, self.classes_)
        validation = np.flatnonzero(rows["split"] == "validation")
        class_order = tie_order(logits[validation])
        outputs = Outputs(logits=break_ties(logits, class_order))
        predicted_codes = predict_codes(model, features, self.classes_)
        departs = departs_from_logits(predicted_codes[validation], logits[validation])
        uses_predict = self.prefit or departs
        if uses_predict:
            outputs = replace(outputs, decisions=predicted_codes)
        score = Score.named(SOFTMAX_RESPONSE)()  # the object that computes this uncertainty score
        uncertainty = apply_score(score, {}, outputs)  # This score has no fitted arrays.
        rows[PREFIX + SOFTMAX_RESPONSE] = uncertainty  # PREFIX is "uncertainty_".
        signals = Signals(outputs, groups=group_probabilities)  # all that a policy reads of a row
        training_seed = None
        # The plain fit, which has no weights, is the baseline. Other fits should give no cell more
        # errors than it does. `in_memory` divides the rows and signals by the column "split".
        candidate = CandidateModel.in_memory(
            name, training_seed, rows, signals, is_plain=name == PLAIN_FIT, precedence=class_order
        )
        return _Candidate(held_out=candidate, tie_order=class_order, uses_predict=uses_predict)

    def _apply_policy(self, X: Any, warns: bool = False) -> pd.DataFrame:
        """Apply the policy to `X`, and return the table that `decide` describes.

        The table keeps any index of `X`. With `warns`, there is a warning for each reason not to
        rely on the decisions, such as a policy that is not certified.
        """
        check_is_fitted(self)
        X = in_training_order(X, self.estimator_, self.columns_)
        # The source is the object that computes the model's outputs on new rows.
        source = FittedEstimator(
            estimator=self.estimator_,
            classes=self.classes_,
            group_fits=self.group_fits_,
            uses_predict=self.uses_predict_,
        )
        # `precedence_` has the classes in the order in which they win a tie between logits.
        manifest = Manifest(self.decision_, source=source, precedence=self.precedence_)
        predictor = Predictor(manifest, parts={})  # This policy has no fitted arrays of its own.
        signals = predictor.signals(X)  # the model's outputs and uncertainty
        decisions = predictor.decide(signals)
        if warns:
            predictor.warn_if_unreliable(signals, decisions)
        return decisions.set_axis(X.index) if isinstance(X, pd.DataFrame | pd.Series) else decisions

    def decide(self, X: Any, spot_check: float | None = None) -> pd.DataFrame:
        """Decide on new rows, with a warning for each reason not to rely on the decisions.

        Args:
            X: The features, as the estimator takes them.
            spot_check: The share of the rows to mark at random for labelling, in a last column.

        Returns:
            For each row: prediction, uncertainty, abstain, reason (for abstaining), policy_id (a
            hash of the policy), and last a column prob_<class> for each class.
        """
        with called_from_python():
            decisions = self._apply_policy(X, warns=True)
            if spot_check is not None:
                decisions[SPOT_CHECK] = draw_spot_checks(len(decisions), spot_check)
            return decisions

    def predict(self, X: Any) -> np.ndarray:
        """Return the policy's class for every row, including the rows that it abstains on.

        Args:
            X: The features, as the estimator takes them.
        """
        with called_from_python():
            return self._apply_policy(X)["prediction"].to_numpy(self.classes_.dtype)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the chosen fit's own probabilities, as rows × classes.

        The policy may weight the classes, so `predict` need not give the likeliest one.

        Args:
            X: The features, as the estimator takes them.
        """
        with called_from_python():
            decisions = self._apply_policy(X)
            return decisions.iloc[:, -len(self.classes_) :].to_numpy()  # the columns prob_<class>

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes to pickle, with the version of fairsure's storage format."""
        return dict(super().__getstate__(), format_version=FORMAT_VERSION)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        """Restore a pickle. Missing parameters get their defaults, and a newer format fails."""
        state = vars(SelectiveClassifier(estimator=None)) | saved
        format_version = state.pop("format_version", 1)
        # This raises an error if the format is newer. The path is only named in its message.
        check_version(Path("The pickle"), {"format_version": format_version})
        super().__setstate__(state)

    def __sklearn_clone__(self) -> Self:
        """Clone as scikit-learn does, but share a `prefit` estimator, so that it stays fitted."""
        cloned = super().__sklearn_clone__()
        return cloned.set_params(estimator=self.estimator) if self.prefit else cloned

    def __sklearn_tags__(self) -> Any:
        """Tell scikit-learn that this takes the same inputs as the wrapped estimator does."""
        return replace(super().__sklearn_tags__(), input_tags=get_tags(self.estimator).input_tags)


def _choose_policy(
    candidates: dict[str, _Candidate],
    rows: pd.DataFrame,
    goals: Goals,
    unit_name: str | None,
    is_by_time: bool,
) -> Decision:
    """Choose a model and a policy for the goals, and try to certify them. There are no test rows.

    `unit_name` says what the units are, if there are any. If the search has only one policy to try,
    it may certify it on the validation and calibration rows together, unless they were split by
    time and so are not one random sample. If no model will do, the decision has the state "none",
    and names the first model so that it can still predict.
    """
    scores = [SOFTMAX_RESPONSE]  # the names of the uncertainty scores to try
    # The search may shift the logits to favour a class. It does so only with these scores, which it
    # can compute anew from logits alone.
    recomputable_scores = [SOFTMAX_RESPONSE]
    n_calibration_rows = int((rows["split"] == "calibration").sum())
    can_pool_validation_rows = not is_by_time
    settings = SearchSettings(
        goals, scores, recomputable_scores, n_calibration_rows, unit_name, can_pool_validation_rows
    )
    models = [candidate.held_out for candidate in candidates.values()]
    decision = recommend(models, settings, tested=False)  # `tested` says if there are test rows.
    if decision.state != "none":
        return decision
    # NO_GAP says that no two groups have enough rows to certify a limit on the difference between
    # their error rates.
    if decision.reason == NO_GAP:
        reason = NO_GAP
    else:
        reason = "the estimator predicts one class for nearly all validation rows"
    first_model_name = next(iter(candidates))
    # The field `debiasing` holds the model's name.
    return Decision(state="none", goals=goals, reason=reason, debiasing=first_model_name)


def _falls_short(decision: Decision) -> bool:
    """Say whether a decision falls short of what the user asked for, and so needs a warning.

    That is so if no model was chosen (the state "none"), if there are goals and they were not
    certified (`lacks_certificate`), or if some groups or cells were too small to be certified
    (`not_covered`).
    """
    has_uncertified_cells = bool(decision.certificate.not_covered)
    return decision.state == "none" or decision.lacks_certificate or has_uncertified_cells
