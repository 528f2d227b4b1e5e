"""What an audit is asked for."""

from dataclasses import dataclass, field
from pathlib import Path

from fairsure.common.errors import FairsureError
from fairsure.data.bands import Bands
from fairsure.data.formats import Layout
from fairsure.data.groups import MIN_GROUP, GroupColumns
from fairsure.data.rows import ColumnRoles
from fairsure.decision.goals import Goals

NONE = "none"  # in place of a column's name


@dataclass(frozen=True)
class AuditSettings:
    files: list[Path]
    label: str = "label"
    group: list[str] = field(default_factory=list)
    goals: Goals = Goals()
    plugins: list[Path] = field(default_factory=list)
    encoding: str = "utf-8"
    decimal: str = "."
    stand_in: bool = False
    by: list[str] = field(default_factory=list)
    identities: list[str] = field(default_factory=list)
    min_group: int = MIN_GROUP
    coverages: tuple[float, ...] = (0.8,)
    probability: str | None = None
    positive: str | None = None
    prediction: str | None = None
    confidence_column: str | None = None
    model: str | None = None
    text: str | None = None
    classes: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    cut: float | None = None
    bootstrap: int = 1000
    missing: list[str] | None = None
    max_tokens: int | None = None
    unit: str | None = None
    time: str | None = None
    incumbent: str | None = None
    infer_groups: bool = True
    model_column: str | None = None
    threshold: float | None = None
    renormalise: bool = False
    worse_than_chance: bool = False
    bands: Bands = field(default_factory=dict)
    output: str | None = None
    prompt: str | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        columns = self.probability, self.prediction, self.confidence_column, self.model_column
        if self.model and (any(columns) or self.threshold is not None or self.renormalise):
            raise FairsureError("--model makes the predictions, so it takes no column of them.")
        if (self.text or self.max_tokens or self.output or self.prompt) and not self.model:
            raise FairsureError("--text, --output, --prompt and --max-tokens go with --model.")
        if self.classes and not (self.model or self.probability):
            raise FairsureError("--classes and its names go with --model or --probability.")
        if self.prompt is not None and (self.prompt.count("{text}") != 1 or self.output):
            raise FairsureError("--prompt needs {text} once, where the text goes, and no --output.")
        has_decisions = self.prediction not in (None, NONE)
        if self.threshold is not None and (has_decisions or not self.probability):
            raise FairsureError(
                "--threshold decides by --probability COLUMN, with no --prediction."
            )
        if self.device not in ("auto", "cpu", "cuda"):
            raise FairsureError(f"--device is auto, cpu or cuda, but not {self.device!r}.")
        if self.probability and self.confidence_column:
            raise FairsureError("Give --probability or --confidence-column, not both.")
        if self.bootstrap < 0:
            raise FairsureError("--bootstrap is a number of draws, or 0 for no intervals.")
        for share in self.coverages:
            if not 0 < share <= 1:
                raise FairsureError(
                    f"--coverage must lie between 0 and 1, as in 0.8, but is {share:g}."
                )

    @property
    def groups(self) -> GroupColumns:
        usual = [] if self.by or self.identities else ["group"]
        crossed = [] if self.group == [NONE] else self.group or usual
        return GroupColumns(crossed, self.by, self.identities, self.bands)

    @property
    def roles(self) -> ColumnRoles:
        return ColumnRoles(self.label, self.groups, self.cut, unit=self.unit, time=self.time)

    @property
    def layout(self) -> Layout:
        return Layout(self.encoding, self.decimal, self.columns, self.missing)

    @property
    def setup(self) -> str:
        return "generated_audit" if self.stand_in else "audit"
