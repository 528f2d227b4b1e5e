"""This module reads each group's impact ratio from the metrics, for the summary and its table.

An *impact ratio* is the share of a group's rows that get the favourable outcome, divided by that of
a *reference* group. It is stored in percent. Under a *policy*, a person decides some of the rows.
"""

import math
from dataclasses import dataclass

import pandas as pd

from fairsure.metrics.impact import FOUR_FIFTHS_PERCENT
from fairsure.report.summary.names import DisplayNames
from fairsure.results.gather import select

NO_SEED = -1


@dataclass(frozen=True)
class ImpactLine:
    """One group's impact ratio under one model, or under the policy."""

    method: str  # the model's name
    seed: int | None
    favourable: str  # the class
    attribute: str
    group_name: str  # as the data has it
    group: str  # its display name
    reference: str  # the display name of the group that it is compared with
    is_tiny: bool  # whether the group, or its reference, has too few rows to be compared
    ratio: float  # Under the policy, this is for reviewers who are always right.
    low: float  # the two ends of its 95% interval
    high: float
    # Under the policy, these are the least and the greatest ratio that reviewers could lead to.
    least: float = math.nan
    greatest: float = math.nan

    @property
    def is_below_four_fifths(self) -> bool:
        """Whether the ratio is under 0.8."""
        return self.ratio < FOUR_FIFTHS_PERCENT

    @property
    def is_significantly_below(self) -> bool:
        """Whether its whole interval is under 0.8."""
        return self.high < FOUR_FIFTHS_PERCENT

    @property
    def could_fall_below(self) -> bool:
        """Whether reviewers' decisions could bring the ratio under 0.8."""
        return self.least < FOUR_FIFTHS_PERCENT


def read_impact(metrics: pd.DataFrame, names: DisplayNames, prefix: str = "") -> list[ImpactLine]:
    """Return a line for each model, seed and group, the lowest ratio first and tiny groups last.

    The `prefix` "policy_" reads the policy's ratios.
    """
    if not (metrics["metric"] == f"{prefix}impact_ratio").any():
        return []
    metrics = metrics.fillna({"seed": NO_SEED})

    def values_of(metric: str) -> dict[tuple[str, int, str, str], float]:
        """Return a metric's values by model, seed, attribute and group."""
        rows = select(metrics, metric=metric, score=None)
        return rows.set_index(["debiasing", "seed", "attribute", "group"])["value"].to_dict()

    references = {key[:3]: key[3] for key in values_of(f"{prefix}impact_reference")}
    is_large = values_of("counted")
    least, greatest = (values_of(f"{prefix}impact_ratio_{end}") for end in ("min", "max"))
    lines = []
    for row in select(metrics, metric=f"{prefix}impact_ratio").itertuples():
        key = row.debiasing, row.seed, row.attribute, row.group
        reference = references[key[:3]]
        lines.append(
            ImpactLine(
                method=row.debiasing,
                seed=None if row.seed == NO_SEED else int(row.seed),
                favourable=row.label,
                attribute=row.attribute,
                group_name=row.group,
                group=names.group(row.attribute, row.group),
                reference=names.group(row.attribute, reference),
                is_tiny=not (is_large.get(key) and is_large.get((*key[:3], reference))),
                ratio=row.value,
                low=row.low,
                high=row.high,
                least=least.get(key, math.nan),
                greatest=greatest.get(key, math.nan),
            )
        )
    return sorted(lines, key=lambda line: (line.is_tiny, line.ratio))
