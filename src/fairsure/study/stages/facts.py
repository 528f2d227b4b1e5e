"""What each stage tells later ones, in its `record.json`."""

from dataclasses import dataclass, field
from typing import Literal

from fairsure.data.inputs.base import Input
from fairsure.decision.record import Decision
from fairsure.metrics.selection import Performance
from fairsure.store.files import Json
from fairsure.study.plan.settings import Options


@dataclass(frozen=True)
class Downloaded:
    checksums: dict[str, str]  # by file


@dataclass(frozen=True)
class Prepared:
    classes: list[str]
    groups: list[str]
    repeated_calibration_rows: int
    input: Input
    objection: str | None = None  # why no new policy may be certified on these rows
    counted_by: str | None = None  # what the units are, if there are any


@dataclass(frozen=True)
class Encoded:
    kind: Literal["given", "features", "tokens"]  # "given": the rows came with features
    architecture: Json | None = None


@dataclass(frozen=True)
class ChosenWeights:
    """The weights that the evaluation splits chose, by a name such as "imbalanced+balanced"."""

    variants: dict[str, int]  # the epoch, or a post-hoc method's round
    diverged: bool

    def variant_for(self, eval_split: str) -> str | None:
        """None if training gave that split no weights."""
        return next((name for name in self.variants if eval_split in name.split("+")), None)


@dataclass(frozen=True)
class Trained(ChosenWeights):
    classes: list[str]
    groups: list[str]
    validation: dict[str, Performance]  # by evaluation split; all that a search reads
    used: Json = field(default_factory=dict)  # for people: the tuned settings and the losses


@dataclass(frozen=True)
class BestGridPoint:
    """The grid point that one step of a search chose."""

    training: Options = field(default_factory=dict)
    options: Options = field(default_factory=dict)


@dataclass(frozen=True)
class ScoredSplits:
    eval_splits: list[str]
    diverged: bool


@dataclass(frozen=True)
class Recommended:
    decision: Decision
