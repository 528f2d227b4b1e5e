"""What an audit is asked for."""

from dataclasses import dataclass, field
from pathlib import Path

from fairsure.data.groups import MIN_GROUP, GroupColumns
from fairsure.decision.goals import Goals
from fairsure.errors import FairsureError


@dataclass(frozen=True)
class Audit:
    files: list[Path]
    label: str = "label"
    group: list[str] = field(default_factory=list)
    target_risk: float | None = None
    confidence: float = 0.95
    plugins: list[Path] = field(default_factory=list)
    encoding: str = "utf-8"
    decimal: str = "."
    stand_in: bool = False
    by: list[str] = field(default_factory=list)
    identities: list[str] = field(default_factory=list)
    min_group: int = MIN_GROUP
    coverages: tuple[float, ...] = (0.8,)
    max_miss: dict[str, float] = field(default_factory=dict)
    review_budget: float | None = None
    costs: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for share in self.coverages:
            if not 0 < share <= 1:
                raise FairsureError(
                    f"--coverage must lie between 0 and 1, as in 0.8, but is {share:g}."
                )

    @property
    def goals(self) -> Goals:
        return Goals(
            self.target_risk, self.max_miss, self.review_budget, self.costs, self.confidence
        )

    @property
    def groups(self) -> GroupColumns:
        usual = [] if self.by or self.identities else ["group"]
        return GroupColumns(self.group or usual, self.by, self.identities)

    @property
    def setup(self) -> str:
        return "generated_audit" if self.stand_in else "audit"
