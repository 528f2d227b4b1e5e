"""This module measures adverse impact: how often each group gets the favourable outcome.

A group's *impact ratio* is the share of its rows that get that outcome, such as a loan, divided by
the share in a *reference* group of the same attribute. An *attribute* is one way to divide the rows
into groups, such as race. A *large* group has enough rows to be compared. A *policy* sends some
rows to a person for review, whose decisions are not known.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError, short_list, unknown_name_message
from fairsure.common.options import setting
from fairsure.data.groups import attributes_of
from fairsure.data.names import match_spelling
from fairsure.decision.candidates import PolicyResult
from fairsure.metrics.cells import Attribute, Cells
from fairsure.metrics.impact import impact_ratio
from fairsure.metrics.shares import Estimate, Share
from fairsure.metrics.units import shares_over_units
from fairsure.results.rows import MetricRows


@dataclass(frozen=True)
class Impact:
    """Which outcome is favourable, and which groups the user named to compare the others with."""

    favourable: str
    reference_by_attribute: dict[str, str]

    @classmethod
    def of(cls, favourable: str, references: list[str], test_rows: pd.DataFrame) -> Self:
        """Find the class and the groups that the user named, or raise an error that names them.

        A reference is a group's name, or "ATTRIBUTE=GROUP" if several attributes have that group.
        """
        classes = list(test_rows["label"].cat.categories)
        (favourable,) = match_spelling([favourable.strip()], classes)
        if favourable not in classes:
            problem = unknown_name_message("class", favourable, classes)
            raise FairsureError(f"{setting('favourable')}: {problem}")
        groups_by_attribute = {
            attribute.name: [attribute.groups[code] for code in attribute.groups_with_rows]
            for attribute in attributes_of(test_rows)
        }
        reference_by_attribute: dict[str, str] = {}
        for reference in references:
            attribute, group = _find_group(reference, groups_by_attribute)
            if reference_by_attribute.setdefault(attribute, group) != group:
                raise FairsureError(f"{setting('reference')} names two groups of {attribute!r}.")
        return cls(favourable, reference_by_attribute)

    def reference_code(self, attribute: Attribute, rates: np.ndarray) -> int | None:
        """Return the code of the named reference, or else of the large group with the highest rate.

        It is None if the attribute has no such group.
        """
        if attribute.name in self.reference_by_attribute:
            return attribute.groups.index(self.reference_by_attribute[attribute.name])
        large_rates = np.where(attribute.is_large_group, rates, np.nan)
        return None if np.isnan(large_rates).all() else int(np.nanargmax(large_rates))

    def measure(self, test_rows: pd.DataFrame) -> Iterator[MetricRows]:
        """Yield a model's "impact_ratio" of each group, and "impact_reference" for the reference.

        `test_rows` has the model's predictions. The reference's own ratio has no interval.
        """
        is_favoured = (test_rows["prediction"] == self.favourable).to_numpy()
        for attribute in attributes_of(test_rows):
            rates = selection_rates(attribute, is_favoured)
            reference = self.reference_code(attribute, rates.value)
            if reference is None or not np.nanmax(rates.value) > 0:
                continue
            if not rates.value[reference] > 0 and attribute.name in self.reference_by_attribute:
                raise FairsureError(
                    f"A model never gives {self.favourable!r} to the reference group "
                    f"{attribute.groups[reference]!r}, so no ratio to it exists. Name another with "
                    f"{setting('reference')}, or leave that out."
                )
            yield self._by_group("impact_ratio", attribute, _ratios_to(reference, rates))
            yield self._mark_reference("impact_reference", attribute, reference)

    def measure_policy(self, test: PolicyResult) -> Iterator[MetricRows]:
        """Yield each group's ratio under a policy, and the range that its reviewers could lead to.

        "policy_impact_ratio" is for reviewers who are always right. The least ratio comes about if
        they refuse all of the group's rows and favour all of the others', and the greatest if
        they do the opposite. Unless the user named the reference, that can change which it is.
        """
        favourable = list(test.classes).index(self.favourable)
        is_reviewed = test.decisions.abstains
        is_automatic = ~is_reviewed & (test.decisions.predictions == favourable)
        is_favoured = is_automatic | (is_reviewed & (test.labels == favourable))
        for attribute in attributes_of(test.rows):
            rates = selection_rates(attribute, is_favoured)
            reference = self.reference_code(attribute, rates.value)
            if reference is None or not rates.value[reference] > 0:
                continue
            least = selection_rates(attribute, is_automatic).value
            most = selection_rates(attribute, is_automatic | is_reviewed).value
            yield self._by_group("policy_impact_ratio", attribute, _ratios_to(reference, rates))
            lowest = self._extreme_ratios(attribute, own_rates=least, other_rates=most)
            highest = self._extreme_ratios(attribute, own_rates=most, other_rates=least)
            for name, limits in {"min": lowest, "max": highest}.items():
                no_interval = np.full(len(limits), np.nan)
                limit = Estimate(value=100 * limits, low=no_interval, high=no_interval)
                yield self._by_group(f"policy_impact_ratio_{name}", attribute, limit)
            yield self._mark_reference("policy_impact_reference", attribute, reference)

    def _extreme_ratios(
        self, attribute: Attribute, own_rates: np.ndarray, other_rates: np.ndarray
    ) -> np.ndarray:
        """Return each group's ratio at its `own_rates`, with all others at their `other_rates`."""
        ratios = np.full(len(own_rates), np.nan)
        for code in attribute.groups_with_rows:
            rates = np.where(np.arange(len(own_rates)) == code, own_rates, other_rates)
            reference_rate = rates[self.reference_code(attribute, rates)]
            if reference_rate > 0:
                ratios[code] = rates[code] / reference_rate
            else:
                ratios[code] = np.inf if rates[code] > 0 else 1
        return ratios

    def _by_group(self, metric: str, attribute: Attribute, values: Estimate) -> MetricRows:
        """Name values that are indexed by group code, and leave out the groups with no rows."""
        codes = attribute.groups_with_rows
        groups = np.array(attribute.groups, object)[codes]
        return MetricRows.of(metric, values[codes], attribute.name, groups, self.favourable)

    def _mark_reference(self, metric: str, attribute: Attribute, code: int) -> MetricRows:
        """Return the row of metrics, with the value 1, that says which group is the reference."""
        group = attribute.groups[code]
        return MetricRows(metric, 1, attribute=attribute.name, group=group, label=self.favourable)


def selection_rates(attribute: Attribute, is_favoured: np.ndarray) -> Estimate:
    """Return the percent of each group's rows that the mask marks, by group code."""

    def count(cells: Cells, row_indices: np.ndarray) -> dict[str, Share]:
        """Count the favoured rows among the indexed ones, whose groups `cells` holds."""
        favoured = cells.totals(is_favoured[row_indices]).sum(axis=0)
        return {"favoured": Share(favoured, cells.sizes.sum(axis=0))}

    all_rows = np.ones(len(is_favoured), bool)
    return shares_over_units(count, attribute, all_rows)["favoured"].estimate()


def _ratios_to(reference: int, rates: Estimate) -> Estimate:
    """Divide each group's rate by that of the group with this code, which gets no interval."""
    ratios = impact_ratio(rates, rates[reference])
    ratios.low[reference] = ratios.high[reference] = np.nan
    return ratios


def _find_group(reference: str, groups_by_attribute: dict[str, list[str]]) -> tuple[str, str]:
    """Return the attribute and the group that a reference names, as the data spells them."""
    matches = []
    for attribute, groups in groups_by_attribute.items():
        names = [reference, reference.removeprefix(f"{attribute}=").strip()]
        matches += [(attribute, name) for name in set(match_spelling(names, groups)) & set(groups)]
    if not matches:
        all_groups = [group for groups in groups_by_attribute.values() for group in groups]
        problem = unknown_name_message("group", reference, all_groups)
        raise FairsureError(f"{setting('reference')}: {problem}")
    if len(matches) > 1:
        attribute, group = matches[0]
        raise FairsureError(
            f"The attributes {short_list(name for name, _ in matches)} each have a group "
            f"{reference!r}. Say which, as in {setting('reference', {attribute: group})}."
        )
    return matches[0]
