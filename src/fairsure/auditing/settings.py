"""The settings of an audit, which analyses an existing model by its predictions.

The fields are the options of `fairsure audit` and the keywords of `fairsure.audit`. An *attribute*
is one way to divide rows into demographic groups, such as sex. A *policy* is a decision rule that
sends uncertain rows to human review, and a *goal* is a guarantee that the user asks of it.

`setting(name, value)` writes an option for a message, as the user would type it. A `FairsureError`
is an error that the user can fix.
"""

from dataclasses import dataclass, field
from pathlib import Path

from fairsure.common.errors import FairsureError
from fairsure.common.options import setting
from fairsure.data.bands import Bands
from fairsure.data.formats import Layout
from fairsure.data.groups import MIN_GROUP, GroupColumns
from fairsure.data.rows import ColumnRoles
from fairsure.decision.goals import Goals

NO_COLUMN = "none"  # What a user gives in place of a column's name, so that none is read.
MIN_TOKENS = 4  # the lowest `max_tokens`, which leaves room for a text beside its special tokens


@dataclass(frozen=True)
class AuditSettings:
    """What to audit, which column holds what, and what to compute."""

    files: list[Path]
    label: str = "label"  # The column with the true class.
    group: list[str] = field(default_factory=list)  # Columns whose combinations are one attribute.
    goals: Goals = Goals()  # The goals, their confidence level, and the costs of errors by class.
    plugins: list[Path] = field(default_factory=list)  # Python files that add uncertainty scores.
    encoding: str = "utf-8"
    decimal: str = "."  # The files' decimal mark.
    stand_in: bool = False  # Whether to mark every output as made from generated data.
    by: list[str] = field(default_factory=list)  # Columns that are each an attribute.
    identities: list[str] = field(default_factory=list)  # Yes/no group columns, such as "muslim".
    min_group: int = MIN_GROUP  # A group with fewer rows in a split is shown, but not compared.
    coverages: tuple[float, ...] = (0.8,)  # Also report with these fractions of rows not reviewed.
    probability: str | None = None  # A column of probabilities, or a pattern such as "p_{class}".
    positive: str | None = None  # The class that a single probability column is for.
    prediction: str | None = None  # The column with the predicted class.
    confidence_column: str | None = None  # The column with the predicted class's probability.
    model: str | None = None  # A Hugging Face model to run, in place of reading outputs.
    text: str | None = None  # The column with the text that `model` reads.
    # The label of each of the model's outputs, in order. With `prompt`, LABEL=WORD for each class.
    classes: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)  # The column names, for files with no header.
    cut: float | None = None  # A numeric label becomes class 1 from this value up, and else 0.
    bootstrap: int = 1000  # The number of bootstrap draws for confidence intervals.
    missing: list[str] | None = None  # The words that stand for a missing label or group.
    max_tokens: int | None = None  # `model` reads only this many tokens of each text.
    unit: str | None = None  # The column that links dependent rows, such as a patient's id.
    time: str | None = None  # The column by which the latest rows are held out.
    incumbent: str | None = None  # The baseline model, which a policy is compared with.
    infer_groups: bool = False  # Whether a policy may use a prediction of each row's group.
    model_column: str | None = None  # The column that says which model a row's outputs are from.
    threshold: float | None = None  # `probability` is a score that predicts `positive` from here.
    renormalise: bool = False  # Whether to divide each row's probabilities by their sum.
    worse_than_chance: bool = False  # Whether to accept a model that does far worse than guessing.
    bands: Bands = field(default_factory=dict)  # By numeric group column, where its ranges start.
    output: str | None = None  # Which output of a multi-label `model` to audit.
    prompt: str | None = None  # The question for a language `model`, with "{text}" for the text.
    device: str = "auto"  # Where `model` runs.
    favourable: str | None = None  # The class that is the good outcome, for the impact ratios.
    # The groups to compare the others with, each as GROUP or ATTRIBUTE=GROUP.
    reference: list[str] = field(default_factory=list)
    # The rise in a cell's error rate over the incumbent's, as a fraction, that fails the audit.
    fail_if_worse: float | None = None
    outcomes: dict[str, str] = field(default_factory=dict)  # By class, a word such as "approved".
    conformal: float | None = None  # The share of the rows that prediction sets are to cover.
    image: str | None = None  # The column with the image that `model` reads, in place of a text.

    def __post_init__(self) -> None:
        """Refuse invalid values, and settings that contradict each other."""
        self._check_model_settings()
        has_prediction_column = self.prediction not in (None, NO_COLUMN)
        if self.threshold is not None and (has_prediction_column or not self.probability):
            raise FairsureError(
                f"{setting('threshold')} decides by {setting('probability', 'COLUMN')}, with no "
                f"{setting('prediction')}."
            )
        if self.device not in ("auto", "cpu", "cuda"):
            raise FairsureError(
                f"{setting('device')} is auto, cpu or cuda, but not {self.device!r}."
            )
        if self.probability and self.confidence_column:
            raise FairsureError(
                f"Give {setting('probability')} or {setting('confidence_column')}, not both."
            )
        if self.reference and self.favourable is None:
            raise FairsureError(
                f"{setting('reference')} needs {setting('favourable')}, which says which class is "
                "the good outcome."
            )
        if self.fail_if_worse is not None and not 0 <= self.fail_if_worse < 1:
            raise FairsureError(
                f"{setting('fail_if_worse')} is a share from 0 to under 1, as in 0.02 for 2 "
                f"points, but is {self.fail_if_worse:g}."
            )
        if self.conformal is not None and not 0 < self.conformal < 1:
            raise FairsureError(
                f"{setting('conformal')} must lie between 0 and 1, as in 0.9, but is "
                f"{self.conformal:g}."
            )
        if self.bootstrap < 0:
            raise FairsureError(
                f"{setting('bootstrap')} is a number of draws, or 0 for no intervals."
            )
        for coverage in self.coverages:
            if not 0 < coverage <= 1:
                raise FairsureError(
                    f"{setting('coverage')} must lie between 0 and 1, as in 0.8, but is "
                    f"{coverage:g}."
                )

    def _check_model_settings(self) -> None:
        """Refuse settings that cannot go with a Hugging Face model, or that need one."""
        column_settings = (
            self.probability,
            self.prediction,
            self.confidence_column,
            self.model_column,
        )
        reads_outputs = any(column_settings) or self.threshold is not None or self.renormalise
        if self.model and reads_outputs:
            raise FairsureError(
                f"{setting('model')} makes the predictions, so it takes no column of them."
            )
        if (self.text or self.max_tokens or self.output or self.prompt) and not self.model:
            raise FairsureError(
                f"{setting('text')}, {setting('output')}, {setting('prompt')} and "
                f"{setting('max_tokens')} go with {setting('model')}."
            )
        if self.image and (not self.model or self.text or self.prompt or self.max_tokens):
            raise FairsureError(
                f"{setting('image')} goes with a {setting('model')} that classifies images, and "
                f"with no {setting('text')}, {setting('prompt')} or {setting('max_tokens')}."
            )
        if self.max_tokens is not None and self.max_tokens < MIN_TOKENS:
            raise FairsureError(f"{setting('max_tokens')} must be at least {MIN_TOKENS}.")
        if self.classes and not (self.model or self.probability):
            raise FairsureError(
                f"{setting('classes')} and its names go with {setting('model')} or "
                f"{setting('probability')}."
            )
        if self.prompt is not None and (self.prompt.count("{text}") != 1 or self.output):
            raise FairsureError(
                f"{setting('prompt')} needs {{text}} once, where the text goes, and no "
                f"{setting('output')}."
            )

    @property
    def groups(self) -> GroupColumns:
        """The columns that define the groups. If the user named none, it is the column "group".

        In `GroupColumns`, the `crossed` columns together make one attribute, with a group for each
        combination of their values. Each column in `by` or `identities` makes an attribute of its
        own. `bands` gives the values at which a numeric column, such as age, is cut into ranges
        that serve as groups.
        """
        if self.group == [NO_COLUMN]:
            combined_columns = []
        elif self.group or self.by or self.identities:
            combined_columns = self.group
        else:
            combined_columns = ["group"]
        return GroupColumns(
            crossed=combined_columns, by=self.by, identities=self.identities, bands=self.bands
        )

    @property
    def roles(self) -> ColumnRoles:
        """The columns that describe a row apart from the model's outputs, such as its label.

        `ColumnRoles` collects their names, with the value at which a numeric label is `cut`.
        """
        return ColumnRoles(
            label=self.label, groups=self.groups, cut=self.cut, unit=self.unit, time=self.time
        )

    @property
    def layout(self) -> Layout:
        """The settings that are needed to parse the files.

        A `Layout` holds the encoding, the decimal mark, any column names and the missing-value
        words.
        """
        return Layout(
            encoding=self.encoding, decimal=self.decimal, columns=self.columns, missing=self.missing
        )

    @property
    def setup(self) -> str:
        """The name of the audited data set, which the result tables have in the column "setup".

        `stand_in` says that the data is generated, and the name then shows it.
        """
        return "generated_audit" if self.stand_in else "audit"
