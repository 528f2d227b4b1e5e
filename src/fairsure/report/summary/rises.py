"""This module reads how far each cell's error rate has risen from the incumbent's, and judges it.

The *incumbent* is the model in use now, and a *cell* is the rows of one class in one group. An
audit measures these rises if it has the setting `fail_if_worse`, which is the rise that it allows.
"""

from dataclasses import dataclass

import pandas as pd

from fairsure.report.summary.names import DisplayNames
from fairsure.report.views import Legend, SetupScope
from fairsure.report.wording import number, run_name
from fairsure.results.gather import Results, select

CLASS_OF_RUN = ["debiasing", "seed", "label"]
UNKNOWN_GROUP = "unknown group"


@dataclass(frozen=True)
class ErrorRise:
    """One cell's error rate under the incumbent and under another model, in percent."""

    method: str  # the model's name
    model: str  # its display name, with any seed
    cell: str  # the display name of the class and group
    cases: str  # the class for a sentence, as in "“toxic” cases"
    error: str  # what befalls a wrongly decided one, as in "missed in the group “female”"
    label: str
    attribute: str | None
    group: str | None  # None for the whole class or, with an attribute, for unknown groups
    rows: int
    before: float
    after: float
    at_least: float  # the lower confidence limit of the rise, in points
    allowed: float  # the rise that is allowed, in points

    @property
    def rise(self) -> float:
        """The new error rate minus the incumbent's, in points."""
        return self.after - self.before

    @property
    def is_regression(self) -> bool:
        """Whether the rise is significantly above the allowed one."""
        return self.at_least > self.allowed

    @property
    def is_above_allowed(self) -> bool:
        """Whether the rise on these rows is above the allowed one, if only by chance."""
        return self.rise > self.allowed + 1e-9

    def __str__(self) -> str:
        """Describe the rise in a sentence."""
        return (
            f"With “{self.model}”, {number(self.after)}% of {self.cases} are "
            f"{self.error}, up from {number(self.before)}% (of {self.rows:,})."
        )


def read_rises(
    results: Results, legend: Legend, scope: SetupScope, names: DisplayNames
) -> list[ErrorRise]:
    """Return the rise of each cell under each model, the most certain regression first."""
    if scope.fail_if_worse is None:
        return []
    metrics = results.where("metrics", setup=scope.setup, eval_split="imbalanced", score=None)
    rises = select(metrics, metric="error_rate_rise")
    for metric, column in {"rows": "rows", "false_negatives": "errors"}.items():
        values = _with_unknown_groups(select(metrics, metric=metric).dropna(subset="label"))
        rises = rises.merge(values.rename(columns={"value": column}))
    lines = []
    for row in rises.sort_values("low", ascending=False, kind="stable").itertuples():
        attribute, group, seed = (
            None if pd.isna(value) else value for value in (row.attribute, row.group, row.seed)
        )
        is_unknown = attribute is not None and group is None
        in_group = (
            f" where {attribute} is unknown" if is_unknown else names.in_group(attribute, group)
        )
        error_rate = 100 * row.errors / row.rows
        lines.append(
            ErrorRise(
                method=row.debiasing,
                model=run_name(row.debiasing, seed, legend),
                cell=names.cell(attribute, UNKNOWN_GROUP if is_unknown else group, row.label),
                cases=names.cases(row.label),
                error=names.error_in_full(row.label) + in_group,
                label=row.label,
                attribute=attribute,
                group=group,
                rows=int(row.rows),
                before=error_rate - row.value,
                after=error_rate,
                at_least=row.low,
                allowed=100 * scope.fail_if_worse,
            )
        )
    return lines


def _with_unknown_groups(counts: pd.DataFrame) -> pd.DataFrame:
    """Add to counts by class and by cell what each attribute's groups leave over of each class."""
    counts = counts[[*CLASS_OF_RUN, "attribute", "group", "value"]]
    by_attribute = counts.dropna(subset="group").groupby([*CLASS_OF_RUN, "attribute"], dropna=False)
    known = by_attribute["value"].sum().rename("known").reset_index()
    by_class = select(counts, attribute=None, group=None).drop(columns="attribute")
    unknown = by_class.merge(known).eval("value = value - known").drop(columns="known")
    return pd.concat([counts, unknown])
