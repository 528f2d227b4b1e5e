"""What an audit is asked for."""

from dataclasses import dataclass, field
from pathlib import Path

from fairsure.data.groups import MIN_GROUP, GroupColumns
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

    def __post_init__(self) -> None:
        shares = [("--target-risk", self.target_risk), ("--confidence", self.confidence)]
        shares += [("--coverage", share) for share in self.coverages if share != 1]
        for name, value in shares:
            if value is not None and not 0 < value < 1:
                raise FairsureError(
                    f"{name} must lie between 0 and 1, as in 0.05 for 5%, but is {value:g}."
                )

    @property
    def groups(self) -> GroupColumns:
        usual = [] if self.by or self.identities else ["group"]
        return GroupColumns(self.group or usual, self.by, self.identities)

    @property
    def setup(self) -> str:
        return "generated_audit" if self.stand_in else "audit"
