"""The stored record of a decision: a model, its policy, its certificate and its test results.

A *policy* decides each row's class, and sends some rows to a person for *review*: those whose
uncertainty is above its threshold, those that its *gate* finds out of distribution, and those that
are `unreadable` to the model. A *goal* is a promise about the policy, such as a limit on the error
rate in each group, and `goals.promises` lists the user's. To *certify* them is to show by tests on
held-out calibration rows that they hold, and the *certificate* records the result. A model's
`debiasing` names the method that trained it. A model has *collapsed* if it predicts one class for
nearly all rows.

The *incumbent* is the baseline model that the user would otherwise run. A policy *harms* a *cell*,
the rows of one class in one group, if it gives it more wrong automatic decisions than the incumbent
does. A *setup* is one data set with one model architecture, and has one decision. `Results` holds
the data frames that the pipeline produced, by name, and its `where` selects a frame's rows by the
values of columns.

`Json` is a dictionary of JSON values. `fields_to_json` and `fields_from_json` convert a dataclass
field by field. The function `from_json` builds any type from its JSON, by the type's own method of
that name if it has one. `Goal.known()` gives the types of goal by name, such as `max_miss`, which
limits the share of wrong automatic decisions in each cell.

Pickled estimators name this module, so it cannot move.
"""

import json
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import pandas as pd

from fairsure.common.errors import full_list
from fairsure.decision.certificate import Certificate
from fairsure.decision.cutoffs import Cutoffs
from fairsure.decision.evaluation import Evaluation
from fairsure.decision.goals import Goal, Goals
from fairsure.decision.harm import HarmedCell
from fairsure.decision.policy import Policy
from fairsure.decision.ranking import PolicyEstimate, RejectedMethod
from fairsure.records import fields_from_json, fields_to_json, from_json
from fairsure.results.gather import Results
from fairsure.store.files import Json, digest
from fairsure.store.migrations.pickles import pickled_class, pickled_fields

# The keys of a decision's JSON that are hashed into its policy's id. Stored decisions carry that
# id, so keys may only be added. Those from "score" to "unreadable" are fields of the policy.
POLICY_ID_KEYS = (
    "debiasing",
    "seed",
    "score",
    "offsets",
    "dial",
    "evidence",
    "threshold",
    "gate",
    "unreadable",
    "ranges",
    "calibration_rows",
    "estimates",
)
State = Literal[
    "none",  # no model could be chosen
    "no_target",  # a model was chosen, and there was no goal to certify
    "met",  # the calibration rows certified the goals
    "unmet",  # they did not
]
# A pickle in an earlier format may look in this module for classes that are no longer here.
# `pickled_class` gives an empty class in place of each.
__getattr__ = pickled_class


@dataclass(frozen=True)
class PolicyComparison:
    """How the chosen policy compares with the other candidates, and with the incumbent."""

    # What the validation rows expected of it, of the fairest one, and of the one with least review.
    estimates: list[PolicyEstimate] = field(default_factory=list)
    passed_over: tuple[RejectedMethod, ...] = ()  # why each other training method lost
    incumbent: str | None = None  # the name of its training method, or of the user's own model
    incumbent_seed: int | None = None
    at_a_price: bool = False  # whether it is a stored policy that met its goals by harming a cell
    # The cells that are harmed among the test rows or, with none, among other held-out rows.
    payers: tuple[HarmedCell, ...] = ()
    # The share of rows to review for the incumbent to meet the same goals by its confidence alone.
    review_by_confidence: float | None = None


# These fields of a decision are records whose own fields its JSON has at the top level.
FLATTENED_FIELDS = {
    "goals": Goals,
    "policy": Policy,
    "comparison": PolicyComparison,
    "certificate": Certificate,
}


@dataclass(frozen=True)
class Decision:
    """The chosen model and its policy, with what was proved about them. It is in `decision.json`.

    The fields of `goals`, `policy`, `comparison` and `certificate` can also be read directly, as in
    `decision.threshold`.

    Attributes:
        state: "none" if no model could be chosen, "no_target" if there was no goal to certify, and
            otherwise "met" or "unmet". Use `is_certified` to learn whether a guarantee stands.
        goals: What the user asked for.
        reason: Why no model could be chosen, if none was.
        debiasing: The name of the method that trained the model, or of the user's own model.
        seed: The model's training seed, if it has one.
        policy: The decision rule, and the checks that send a row to review.
        cutoffs: The policy as two cut-offs on the model's own score, if it can be stated so.
        comparison: How the policy compares with the other candidates and the incumbent.
        certificate: What the calibration rows proved, or why they could not.
        test: The results on the test rows, if there were any.

    Example:
        >>> decision = Decision(state="met", policy=Policy(score="sr", threshold=0.2))
        >>> decision.is_certified, decision.threshold
        (True, 0.2)
        >>> Decision.from_json(decision.as_json()) == decision
        True
    """

    state: State
    goals: Goals = Goals()
    reason: str = ""
    debiasing: str = ""
    seed: int | None = None
    policy: Policy = Policy()
    cutoffs: Cutoffs | None = None
    comparison: PolicyComparison = PolicyComparison()
    certificate: Certificate = Certificate()
    test: Evaluation | None = None

    @classmethod
    def from_json(cls, saved: Json) -> Self:
        """Build a decision from the flat dictionary that `as_json` gives."""
        records: Json = {
            name: from_json(record_type, saved) for name, record_type in FLATTENED_FIELDS.items()
        }
        return fields_from_json(cls, saved, **records)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the decision as its JSON, so that the pickle outlives changes to its classes."""
        return from_json, (Decision, self.as_json())

    def __setstate__(self, state: Json) -> None:
        """Restore a decision from a pickle in an earlier format, which held objects, not JSON."""
        # `pickled_fields` turns the unpickled objects into plain lists and dictionaries.
        decision = self.from_json(pickled_fields(state))
        vars(self).update(vars(decision))  # assignment would fail, since the class is frozen

    def _flatten(self) -> Json:
        """Return the fields as JSON, with those of `FLATTENED_FIELDS` lifted to the top level.

        A field at its default is left out, except that "threshold" is always there.
        """
        saved = fields_to_json(self)
        for name in FLATTENED_FIELDS:
            saved.update(saved.pop(name, {}))
        return {"threshold": None} | saved

    def as_json(self) -> Json:
        """Return the decision as the flat dictionary that `decision.json` holds.

        Fields at their defaults are left out, but a few keys are there even when they are null.
        Among them is the name of each type of goal that takes one number, and not one per class
        (`takes_classes`). "confidence", the probability with which the goals are guaranteed to
        hold, is always there too.
        """
        saved: Json = {name: None for name, goal in Goal.known().items() if not goal.takes_classes}
        saved["confidence"] = self.goals.confidence
        if self.state != "none":
            saved |= {"seed": None, "policy_id": self.policy_id}
        if self.state == "unmet":
            saved["rows_needed"] = None  # the calibration rows that would meet the goals
        if self.policy.threshold is not None:
            saved["unit"] = self.policy.unit  # the threshold's unit of measurement
        return saved | self._flatten()

    @cached_property
    def policy_id(self) -> str:
        """A short hash that identifies the model and its policy. Every prediction carries it."""
        saved = self._flatten()
        # The id is "p", for policy, and 12 hexadecimal digits of a SHA-256 hash.
        return "p" + digest({key: saved[key] for key in POLICY_ID_KEYS if key in saved})

    # This is hidden from the type checker, so that the package's own code must name the record.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Let users read a nested field, such as `threshold`, directly, as the JSON has it.

            The name of a type of goal, such as `max_miss`, gives its limit, or None if it is unset.
            """
            for record in (self.policy, self.certificate, self.comparison, self.goals):
                if name in vars(record):
                    return getattr(record, name)
            if name in Goal.known():
                return self.goals.as_json().get(name)
            raise AttributeError(f"A decision has no attribute {name!r}.")

    @property
    def is_refuted(self) -> bool:
        """Whether held-out rows speak against the decision.

        They do if the test rows break a goal significantly (`contradicts`), if the model has
        collapsed on them, or if a group too small to certify breaks a goal (`refuted_by`).
        """
        fails_on_test = self.test is not None and (self.test.contradicts or self.test.collapsed)
        return bool(fails_on_test or self.certificate.refuted_by)

    @property
    def is_certified(self) -> bool:
        """Whether the calibration rows certified the goals, and no held-out rows refute that."""
        return self.state == "met" and not self.is_refuted

    @property
    def lacks_certificate(self) -> bool:
        """Whether a guarantee was asked for, and it was either not certified or then refuted."""
        return bool(self.goals.promises) and not self.is_certified

    def may_replace(self, earlier: "Decision") -> bool:
        """Say whether this decision may take the place of an earlier one that is deployed.

        An uncertified policy never replaces a certified one, unless it is that same policy, which
        has now been refuted.
        """
        if self.is_certified or not earlier.is_certified:
            return True
        return self._identity() == earlier._identity()

    def _identity(self) -> tuple[Any, ...]:
        """Return what two decisions must share to count as the same model and policy.

        That includes the number of calibration rows. The gate and the other checks of a row's input
        are ignored. So is `harmless`, which only records how high the thresholds could be without
        harm.
        """
        policy = replace(self.policy.without_checks(), gate_noise=0, harmless=())
        return self.debiasing, self.seed, self.certificate.calibration_rows, policy

    def reasons_for_distrust(self) -> list[str]:
        """Return a warning, in words for the user, for each reason not to act on this decision."""
        warnings = []
        if self.test and self.test.contradicts:
            warnings.append(
                "Do not rely on the guarantee: the test rows break it by more than chance, "
                "so they are not like the calibration rows."
            )
        if breaches := self.certificate.refuted_by:
            # Each breach has the name of its rows, and counts such as its errors out of its rows.
            # `full_list` joins the texts into one.
            listed = full_list(
                f"{breach.bound.title} ({breach.events:,} of {breach.trials:,})"
                for breach in breaches
            )
            warnings.append(
                "Do not rely on this policy: groups that are too small to certify break its limit "
                f"by more than chance, on all their held-out rows: {listed}."
            )
        if self.test and self.test.collapsed:
            warnings.append(
                "Do not rely on this model: it predicts one class for nearly all test rows."
            )
        # This is true if the goals were met, but too many calibration rows duplicate training rows.
        if self.certificate.has_repeats:
            warnings.append(
                f"{self.certificate.repeated_rows:,} of the calibration rows repeat a training "
                "row; if they are copies, as after oversampling, the guarantee is void."
            )
        return warnings


def decisions_frame(decisions: dict[Any, Decision]) -> pd.DataFrame:
    """Store decisions, keyed by the name of their setup, as a frame with their JSON as text."""
    rows = [(setup, json.dumps(decision.as_json())) for setup, decision in decisions.items()]
    return pd.DataFrame(rows, columns=["setup", "decision"])


def decision_of(results: Results, setup: str) -> Decision:
    """Read a setup's decision from the results' frame "decisions", as `decisions_frame` made it.

    If it has none yet, the decision names no model.
    """
    saved = results.where("decisions", setup=setup)["decision"]
    if saved.empty:
        return Decision(state="none", reason="runs are missing")
    return Decision.from_json(json.loads(saved.item()))


def is_recommended(results: Results, setup: str) -> bool:
    """Say whether a setup's policy is one to deploy.

    It must have met any goals and not be refuted. Nor may it be `outranked`, which is to have lost
    to another setup with the same rows and goals.
    """
    decision = decision_of(results, setup)
    is_usable = decision.state in ("met", "no_target") and not decision.is_refuted
    return is_usable and setup not in results.outranked


class _SetupRank(NamedTuple):
    """What setups are compared by, in order of importance. Lower is better."""

    needs_harm: bool
    review_share: float  # to two decimals; 0 unless the goals call for the least review
    distance_to_optimum: float  # from no errors and full fairness, in percentage points


def best_setup(decisions: dict[str, Decision]) -> str | None:
    """Name the best of some setups with the same rows and goals, or None if none has a model.

    Only the validation rows' estimates are used, so that the calibration and test rows choose
    nothing. A decision has estimates for a few policies, and the `kind` "chosen" marks its own.
    """
    ranks = {
        setup: _rank_setup(decision, estimate)
        for setup, decision in decisions.items()
        for estimate in decision.comparison.estimates
        if estimate.kind == "chosen"
    }
    return min(ranks, key=lambda setup: ranks[setup], default=None)


def _rank_setup(decision: Decision, estimate: PolicyEstimate) -> _SetupRank:
    """Compute a setup's sort key from what the validation rows expect of its chosen policy.

    The estimate's errors are the wrong automatic decisions as a fraction of all rows, and its
    `review` is the fraction that is reviewed. The errors are weighted by their classes' costs if
    that was stored. Its fairness is 100 if the groups' true-positive rates are equal, is lower as
    they differ, and is NaN if there are no groups to compare. The goals seek the least review if
    they limit errors and do not limit review.
    """
    errors = estimate.weighted_errors if estimate.weighted_errors else estimate.errors
    unfairness = 0 if math.isnan(estimate.fairness) else 100 - estimate.fairness
    return _SetupRank(
        needs_harm=decision.comparison.at_a_price,
        review_share=round(estimate.review, 2) if decision.goals.seeks_least_review else 0.0,
        distance_to_optimum=math.hypot(100 * errors, unfairness),
    )
