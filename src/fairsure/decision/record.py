"""What was decided: a model, its policy, the certificate, and what the test rows then got."""

import json
import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import pandas as pd

from fairsure.common.errors import full_list
from fairsure.decision.certificate import Certificate
from fairsure.decision.cutoffs import Cutoffs
from fairsure.decision.evaluation import Evaluation
from fairsure.decision.goals import Goal, Goals
from fairsure.decision.harm import HarmedCell
from fairsure.decision.policy import Policy
from fairsure.decision.search import PolicyEstimate, RejectedMethod
from fairsure.records import fields_from_json, fields_to_json, from_json
from fairsure.results.gather import Results
from fairsure.store.files import Json, digest
from fairsure.store.migrations.pickles import pickled_class, pickled_fields

# What makes a policy the one it is. Stored decisions carry its id, so only add to this.
IDENTIFYING = (
    *("debiasing", "seed", "score", "offsets", "dial", "evidence", "threshold", "gate"),
    *("unreadable", "calibration_rows", "estimates"),
)
State = Literal["none", "no_target", "met", "unmet"]
__getattr__ = pickled_class  # a pickled estimator may look for its records in this module


@dataclass(frozen=True)
class PolicyComparison:
    """The chosen policy beside the other candidates, and beside the incumbent."""

    estimates: list[PolicyEstimate] = field(default_factory=list)
    passed_over: tuple[RejectedMethod, ...] = ()
    incumbent: str | None = None
    incumbent_seed: int | None = None
    at_a_price: bool = False  # only harm could meet the goals
    payers: tuple[HarmedCell, ...] = ()  # among the test rows, or with none the calibration rows


PARTS = {
    "goals": Goals,
    "policy": Policy,
    "comparison": PolicyComparison,
    "certificate": Certificate,
}


@dataclass(frozen=True)
class Decision:
    """An entry of `decision.json`, which has the fields of its parts side by side."""

    state: State
    goals: Goals = Goals()
    reason: str = ""  # why there is no model
    debiasing: str = ""
    seed: int | None = None
    policy: Policy = Policy()
    cutoffs: Cutoffs | None = None
    comparison: PolicyComparison = PolicyComparison()
    certificate: Certificate = Certificate()
    test: Evaluation | None = None

    @classmethod
    def from_json(cls, saved: Json) -> Self:
        parts: Json = {name: from_json(kind, saved) for name, kind in PARTS.items()}
        return fields_from_json(cls, saved, **parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_json, (Decision, self.as_json())

    def __setstate__(self, state: Json) -> None:
        vars(self).update(vars(self.from_json(pickled_fields(state))))

    def _flat(self) -> Json:
        saved = fields_to_json(self)
        for name in PARTS:
            saved |= saved.pop(name, {})
        return {"threshold": None} | saved

    def as_json(self) -> Json:
        """The decision as `decision.json` has it. A few keys are there even when they are null."""
        saved: Json = {name: None for name, goal in Goal.known().items() if not goal.takes_classes}
        saved["confidence"] = self.goals.confidence
        if self.state != "none":
            saved |= {"seed": None, "policy_id": self.policy_id}
        if self.state == "unmet":
            saved["rows_needed"] = None
        if self.policy.threshold is not None:
            saved["unit"] = self.policy.unit
        return saved | self._flat()

    @property
    def policy_id(self) -> str:
        saved = self._flat()
        return "p" + digest({name: saved[name] for name in IDENTIFYING if name in saved})

    if not TYPE_CHECKING:  # our own code names the part, so that its types are checked

        def __getattr__(self, name: str) -> Any:
            """Users can read a part's field, such as `threshold`, as the JSON has it: directly."""
            for part in (self.policy, self.certificate, self.comparison, self.goals):
                if name in vars(part):
                    return getattr(part, name)
            if name in Goal.known():
                return self.goals.as_json().get(name)
            raise AttributeError(f"A decision has no attribute {name!r}.")

    @property
    def is_refuted(self) -> bool:
        """Whether held-out rows speak against it."""
        failed_test = self.test and (self.test.contradicts or self.test.collapsed)
        return bool(failed_test or self.certificate.refuted_by)

    @property
    def is_certified(self) -> bool:
        return self.state == "met" and not self.is_refuted

    @property
    def lacks_certificate(self) -> bool:
        """Whether a guarantee was asked for, and none stands."""
        return bool(self.goals.promises) and not self.is_certified

    def may_replace(self, earlier: "Decision") -> bool:
        """A certified policy is replaced only by another, or by the news that it is refuted."""

        def rule(decision: Decision) -> tuple[Any, ...]:
            policy = replace(decision.policy, gate=None, gate_noise=0, unreadable=None, harmless=())
            return decision.debiasing, decision.seed, decision.certificate.calibration_rows, policy

        return self.is_certified or not earlier.is_certified or rule(self) == rule(earlier)

    def reasons_for_distrust(self) -> list[str]:
        """Reasons not to act on it."""
        found = []
        if self.test and self.test.contradicts:
            found.append(
                "Do not rely on the guarantee: the test rows break it by more than chance, "
                "so they are not like the calibration rows."
            )
        if refuted_by := self.certificate.refuted_by:
            counts = (f"{o.bound.title} ({o.events:,} of {o.trials:,})" for o in refuted_by)
            found.append(
                "Do not rely on this policy: groups that are too small to certify break its limit "
                f"by more than chance, on all their held-out rows: {full_list(counts)}."
            )
        if self.test and self.test.collapsed:
            found.append(
                "Do not rely on this model: it predicts one class for nearly all test rows."
            )
        if self.certificate.has_repeats:
            found.append(
                f"{self.certificate.repeated_rows:,} of the calibration rows repeat a training "
                "row; if they are copies, as after oversampling, the guarantee is void."
            )
        return found


def decisions_frame(decisions: dict[Any, Decision]) -> pd.DataFrame:
    """The decisions, which are given by setup, as a frame of results."""
    rows = [(setup, json.dumps(decision.as_json())) for setup, decision in decisions.items()]
    return pd.DataFrame(rows, columns=["setup", "decision"])


def decision_of(results: Results, setup: str) -> Decision:
    saved = results.where("decisions", setup=setup)["decision"]
    if saved.empty:
        return Decision("none", reason="runs are missing")
    return Decision.from_json(json.loads(saved.item()))


def is_recommended(results: Results, setup: str) -> bool:
    """Its choice met any goals, and neither held-out rows nor a rival setup speak against it."""
    decision = decision_of(results, setup)
    is_sound = decision.state in ("met", "no_target") and not decision.is_refuted
    return is_sound and setup not in results.outranked


def best_setup(decisions: dict[str, Decision]) -> str | None:
    """The best of setups with the same rows and goals, by the validation rows' estimates alone."""
    merits = {}
    for setup, decision in decisions.items():
        for estimate in (e for e in decision.comparison.estimates if e.kind == "chosen"):
            unfairness = 0 if math.isnan(estimate.fairness) else 100 - estimate.fairness
            distance = math.hypot(100 * (estimate.weighted_errors or estimate.errors), unfairness)
            merits[setup] = (
                decision.comparison.at_a_price,
                round(estimate.review, 2) * decision.goals.seeks_least_review,
                distance,
            )
    return min(merits, key=merits.__getitem__, default=None)
