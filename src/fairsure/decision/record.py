"""What was decided: a model, its policy, and what the test rows then got."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fairsure.common.errors import in_full
from fairsure.data.groups import titles
from fairsure.decision.goals import Bound, Goals
from fairsure.records import Record, from_json, to_json
from fairsure.results.gather import Results
from fairsure.store.files import Json, digest, read_json, reading
from fairsure.store.migrations import upgrade_manifest
from fairsure.uncertainty.base import unit_of

STRAY_REPEATS = 0.001  # of the calibration rows; so few cannot move an error rate visibly


Weights = tuple[tuple[float, ...], ...]  # classes × the groups of all attributes
# What makes a policy the one it is. Stored decisions carry its id, so only add to this.
IDENTIFYING = (
    *("debiasing", "seed", "score", "offsets", "dial", "evidence", "threshold", "gate"),
    *("unreadable", "calibration_rows", "estimates"),
)


@dataclass(frozen=True)
class Dial:
    """Decide for the class with the largest weighted sum of its cells' probabilities."""

    value: float | None  # None where the weights were aimed at the cells
    weights: Weights


@dataclass(frozen=True)
class Evidence:
    """For each class, the log of a weighted sum of its cells' probabilities.

    With one weight for a class, its own probability stands for its cells'.
    """

    weights: Weights
    thresholds: tuple[
        float, ...
    ] = ()  # above its own, a class that was not decided asks for review
    overrule: tuple[float, ...] = ()  # above its own, such a class is decided instead

    @property
    def infers_groups(self) -> bool:
        return len(self.weights[0]) > 1


@dataclass(frozen=True)
class Cutoffs:
    """A two-class policy on the scale of the model's own score. None is no cut-off."""

    score: str
    low_class: str
    high_class: str
    low: float | None  # from it up, no row is left to the low class
    high: float | None  # from it down, no row is left to the high class
    decides: bool  # False where the decisions do not follow from that score


@dataclass(frozen=True)
class Payer:
    """A cell with more wrong automatic decisions than the incumbent gives it."""

    attribute: str
    group: str
    label: str
    rows: int
    missed: int
    incumbent_missed: int
    beyond_chance: bool


@dataclass(frozen=True)
class GroupOutcome:
    """Counts of test rows. The rates are in percent."""

    group: str | None  # None for all rows
    rows: int
    errors: int
    accepted: int
    accepted_errors: int
    attribute: str | None = None
    tiny: bool = False
    label: str | None = None  # for a cell, or a class
    incumbent_errors: int | None = None
    matched_errors: int | None = (
        None  # the incumbent's, with as many of its least sure rows reviewed
    )
    selected: int | None = None  # the group's automatic decisions for the class
    incumbent_selected: int | None = None
    # Of a cell whose rows are not independent.
    design_effect: float = 1.0
    units: int | None = None
    units_missed: float | None = None  # the sum of each unit's share of missed rows

    @property
    def error_rate(self) -> float:
        return 100 * self.errors / self.rows

    @property
    def coverage(self) -> float:
        return 100 * self.accepted / self.rows

    @property
    def missed(self) -> float:
        """The rows with a wrong automatic decision."""
        return 100 * self.accepted_errors / self.rows

    @property
    def risk(self) -> float:
        return 100 * self.accepted_errors / self.accepted if self.accepted else math.nan


@dataclass(frozen=True)
class Point:
    """The policy with its threshold moved, on the test rows. The shares are in percent."""

    review: float
    missed: float
    incumbent_missed: float | None  # at the same review
    meets_goals: bool  # but for a budget; or comes as near to them as the chosen one does
    is_chosen: bool


@dataclass(frozen=True)
class PassedOver:
    """Why a method or an audited model was not chosen."""

    debiasing: str
    reason: Literal["no score", "unsound", "harm", "review", "level", "unlikely", "balance"]


@dataclass(frozen=True)
class Outcome:
    groups: list[GroupOutcome]
    collapsed: bool
    contradicts: bool  # whether some rate is higher than the guarantee allows
    cells: list[GroupOutcome] = field(default_factory=list)
    fairness: float | None = None  # after review
    classes: tuple[GroupOutcome, ...] = ()
    curve: tuple[Point, ...] = ()

    @property
    def overall(self) -> GroupOutcome:
        return next(outcome for outcome in self.groups if outcome.group is None)

    @property
    def by_group(self) -> list[GroupOutcome]:
        """Of the groups that are large enough to count."""
        return [o for o in self.groups if o.group is not None and not o.tiny]

    def title(self, outcome: GroupOutcome) -> str:
        several = len({o.attribute for o in self.groups if o.group is not None}) > 1
        return (
            next(titles([outcome.attribute or ""], [outcome.group], several))
            if outcome.group
            else "All rows"
        )


@dataclass(frozen=True)
class Estimate:
    """What the validation rows expect of a policy. The shares are fractions."""

    kind: str  # "chosen", "fairest" or "least review"
    debiasing: str
    seed: int | None
    score: str
    offsets: list[float]
    review: float
    errors: float  # automatic and wrong, of all rows
    fairness: float  # after review
    weighted_errors: float | None = None  # with each row counted by the cost of its class
    dial: bool = False


@dataclass(frozen=True)
class Obstacle:
    """A bound that the rows could not show, only just show, or break."""

    bound: Bound
    events: int
    trials: int
    needed: int | None = None  # trials, even with no event, if there are fewer
    gap: float | None = None  # for `max_gap`: how much the best-served cell's misses are lower


@dataclass(frozen=True)
class Attainable:
    """Looser goals that the calibration rows suggest could be met. It is an estimate."""

    goals: Goals
    review: float


@dataclass(frozen=True)
class Decision:
    """The chosen model, its policy, and the evidence for it: an entry of `decision.json`."""

    state: Literal["none", "no_target", "met", "unmet"]
    target_risk: float | None
    confidence: float
    threshold: float | None
    reason: str = ""  # why there is no model
    debiasing: str = ""
    seed: int | None = None
    score: str = ""
    max_miss: dict[str, float] = field(default_factory=dict)
    review_budget: float | None = None
    costs: dict[str, float] = field(default_factory=dict)
    offsets: list[float] = field(default_factory=list)  # added to the logits
    gate: float | None = None  # the novelty above which a row is unfamiliar
    gate_noise: float = 0.0  # the error in a hidden state that the gate was made to bear
    unreadable: str | None = None  # its reason for a row that the model cannot read whole
    review: float | None = None  # the share of the calibration rows that it abstains on
    bounds: list[Bound] = field(default_factory=list)
    estimates: list[Estimate] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)
    attainable: list[Attainable] = field(default_factory=list)
    calibration_rows: int = 0
    thresholds_tested: int = 0
    p_value: float | None = None
    rows_needed: int | None = None  # to meet the target; None if no number would
    not_covered: list[str] = field(default_factory=list)  # groups that the guarantee leaves out
    refuted_by: list[Obstacle] = field(default_factory=list)  # among those, on all held-out rows
    repeated_rows: int | None = None  # calibration rows that repeat a training row
    test: Outcome | None = None
    max_gap: float | None = None
    dial: Dial | None = None
    evidence: Evidence | None = None  # in place of a score; `threshold` is then 1
    harmless: tuple[float, ...] = ()  # the highest thresholds at which it harms no cell
    cutoffs: Cutoffs | None = None
    incumbent: str | None = None
    incumbent_seed: int | None = None
    at_a_price: bool = False  # only harm could meet the goals
    payers: tuple[Payer, ...] = ()  # among the test rows, or with none the calibration rows
    passed_over: tuple[PassedOver, ...] = ()
    tightest: Obstacle | None = None  # the bound that the calibration rows only just show
    counted_by: str | None = None  # the units that the guarantee counts, if not rows
    calibration_units: int | None = None
    pooled: bool = False  # the validation rows chose nothing, and are among the calibration rows

    def as_json(self) -> Json:
        # These two keys are there even when they are null.
        nulls = ["seed"] * (self.state != "none") + ["rows_needed"] * (self.state == "unmet")
        unit = {} if self.threshold is None else {"unit": self.unit}
        named = {} if self.state == "none" else {"policy_id": self.policy_id}
        return dict.fromkeys(nulls) | to_json(self) | unit | named

    @property
    def policy_id(self) -> str:
        saved = to_json(self)
        return "p" + digest({name: saved[name] for name in IDENTIFYING if name in saved})

    @property
    def goals(self) -> Goals:
        return Goals.of(self)

    @property
    def unit(self) -> str:
        """Of the threshold."""
        return "times the class's threshold" if self.evidence else unit_of(self.score)

    @property
    def is_refuted(self) -> bool:
        """Whether held-out rows speak against it."""
        failed_test = self.test and (self.test.contradicts or self.test.collapsed)
        return bool(failed_test or self.refuted_by)

    @property
    def is_certified(self) -> bool:
        return self.state == "met" and not self.is_refuted

    @property
    def lacks_certificate(self) -> bool:
        """Whether a guarantee was asked for, and none stands."""
        return self.goals.promises and not self.is_certified

    def is_same_policy(self, other: "Decision") -> bool:
        parts = ("debiasing", "seed", "score", "offsets", "threshold", "calibration_rows")
        same = all(getattr(self, part) == getattr(other, part) for part in parts)
        return same and self.evidence == other.evidence

    def may_replace(self, earlier: "Decision") -> bool:
        """A certified policy gives way only to another, or to the news that it is refuted."""
        return self.is_certified or not earlier.is_certified or self.is_same_policy(earlier)

    @property
    def has_repeats(self) -> bool:
        repeated = self.repeated_rows or 0
        return self.state == "met" and repeated > STRAY_REPEATS * self.calibration_rows

    def doubts(self) -> list[str]:
        """Reasons not to act on it."""
        found = []
        if self.test and self.test.contradicts:
            found.append(
                "Do not rely on the guarantee: the test rows break it by more than chance, "
                "so they are not like the calibration rows."
            )
        if self.refuted_by:
            counts = (f"{o.bound.title} ({o.events:,} of {o.trials:,})" for o in self.refuted_by)
            found.append(
                "Do not rely on this policy: groups that are too small to certify break its limit "
                f"by more than chance, on all their held-out rows: {in_full(counts)}."
            )
        if self.test and self.test.collapsed:
            found.append(
                "Do not rely on this model: it predicts one class for nearly all test rows."
            )
        if self.has_repeats:
            found.append(
                f"{self.repeated_rows:,} of the calibration rows repeat a training row; if they "
                "are copies, as after oversampling, the guarantee is void."
            )
        return found


def read_manifest(path: Path, kind: type[Record]) -> Record:
    """A `model.json` or `policy.json` of any release."""
    with reading(path, TypeError):
        return from_json(kind, upgrade_manifest(read_json(path), path.parent))


def decision_of(results: Results, setup: str) -> Decision:
    saved = results.where("decisions", setup=setup)["decision"]
    if saved.empty:
        return Decision("none", None, 0.95, None, reason="runs are missing")
    return from_json(Decision, json.loads(saved.item()))


def is_recommended(results: Results, setup: str) -> bool:
    """Its choice met any goals, and neither held-out rows nor a rival setup speak against it."""
    decision = decision_of(results, setup)
    is_sound = decision.state in ("met", "no_target") and not decision.is_refuted
    return is_sound and setup not in results.outranked
