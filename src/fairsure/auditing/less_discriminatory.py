"""This module searches for less discriminatory alternatives to the incumbent, for two classes.

The *incumbent* is the model in use now. An *alternative* is an audited model with its own
decisions, or with another threshold on its score. It is judged by its accuracy, by the lowest
*impact ratio* of any group (`impact.py`), and by the largest *gap* between two groups' error rates
in one class. Alternatives are chosen on some rows and measured on others, since the best of many
always looks better on the rows that chose it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from fairsure.auditing.impact import Impact, selection_rates
from fairsure.auditing.predictions import Predictions
from fairsure.common.errors import FairsureError
from fairsure.data.groups import attributes_of
from fairsure.data.splitter import split_for_audit
from fairsure.metrics.cells import Attribute, divide_or_nan
from fairsure.metrics.counts import CellCounts, Outcomes, count_predictions
from fairsure.metrics.impact import FOUR_FIFTHS_PERCENT, impact_ratio
from fairsure.metrics.parity import largest_gap, worst_over_attributes
from fairsure.metrics.selection import COLLAPSE_SHARE
from fairsure.metrics.units import share_of_all
from fairsure.sources.base import Scale
from fairsure.store.files import Json

# The best alternative is chosen for each of these losses of accuracy against the incumbent.
ACCURACY_LOSS_POINTS = (0, 1, 2, 5)
# Every threshold is tried, unless thresholds × cells would pass this. They are then thinned evenly.
MAX_COUNTS = 2_000_000
N_CURVE_POINTS = 80
# A score is computed back from the logits, and rounded to the user's own number.
SCORE_DECIMALS = 9
OWN_DECISIONS = "As it decides now"


@dataclass(frozen=True)
class Part:
    """The rows that choose the alternatives, or those that measure them."""

    positions: np.ndarray  # among all of a model's rows
    attributes: list[Attribute]  # a group or cell is large if it is so among the audited rows

    @property
    def labels(self) -> np.ndarray:
        """Each row's class code."""
        return self.attributes[0].cells.labels


@dataclass(frozen=True)
class Search:
    """The two parts of the rows that all the models share, and the outcome to compare."""

    choosing: Part
    measuring: Part
    impact: Impact
    favourable: int  # the code of that class

    @classmethod
    def of(cls, rows: pd.DataFrame, impact: Impact) -> Self | None:
        """Divide the rows as for a policy, or return None if no two groups could be compared.

        The validation and calibration rows choose, and the test rows measure.
        """
        try:
            splits = pd.Series(split_for_audit(rows)).replace("calibration", "validation")
        except FairsureError:
            return None
        # The groups that count are those of the audit's other results, however few rows a part has.
        audited = attributes_of(rows[rows["split"] == "test"])
        positions = [np.flatnonzero(splits == split) for split in ("validation", "test")]
        choosing, measuring = (
            [
                replace(
                    part, is_large_group=whole.is_large_group, is_large_cell=whole.is_large_cell
                )
                for part, whole in zip(attributes_of(rows.iloc[in_part]), audited, strict=True)
            ]
            for in_part in positions
        )
        if not any(attribute.has_two_groups for attribute in measuring):
            return None
        favourable = list(rows["label"].cat.categories).index(impact.favourable)
        return cls(Part(positions[0], choosing), Part(positions[1], measuring), impact, favourable)

    def run(self, models: list[Predictions]) -> pd.DataFrame:
        """Return the frame "less_discriminatory" for these models, whose first is the incumbent.

        Its rows with a `purpose` are the models as they are, and the chosen alternatives. The
        others trace each model's curve over its thresholds. All figures are of the measuring rows.
        """
        own = [self._describe(model, OWN_DECISIONS, None) for model in models]
        candidates = pd.concat(
            [
                self._list_candidates(model).assign(model=index)
                for index, model in enumerate(models)
            ],
            ignore_index=True,
        )
        chosen = [
            self._describe(models[int(row["model"])], purpose, row["threshold"])
            for purpose, row in _choose(candidates)
        ]
        curves = [self._trace_curve(model) for model in models if model.has_logits]
        frame = pd.concat([pd.DataFrame(own + chosen), *curves], ignore_index=True)
        return frame.assign(
            rows=len(self.measuring.labels), choosing_rows=len(self.choosing.labels)
        )

    def _list_candidates(self, model: Predictions) -> pd.DataFrame:
        """Measure a model on the choosing rows, first as it is and then at each threshold."""
        predictions = model.outputs.predictions[self.choosing.positions]
        candidates = [self._measure_decisions(self.choosing, predictions).assign(threshold=np.nan)]
        if model.has_logits:
            n_cells = sum(attribute.cells.sizes.size for attribute in self.choosing.attributes)
            candidates.append(self._measure_thresholds(model, self.choosing, MAX_COUNTS // n_cells))
        return pd.concat(candidates)

    def _trace_curve(self, model: Predictions) -> pd.DataFrame:
        """Measure a model on the measuring rows, at thresholds that are spread over its scores."""
        curve = self._measure_thresholds(model, self.measuring, N_CURVE_POINTS)
        return curve.assign(debiasing=model.name, seed=model.seed)

    def _measure_thresholds(self, model: Predictions, part: Part, most: int) -> pd.DataFrame:
        """Measure at most so many thresholds, but none that gives nearly all rows one class.

        A threshold is one of the scores, from which up the rows get the class that it rises with.
        """
        scale, all_scores = _read_scores(model)
        scores = all_scores[part.positions]
        thresholds = np.unique(scores)
        if len(thresholds) > most:
            thresholds = np.unique(np.quantile(scores, np.linspace(0, 1, most), method="lower"))
        # The rows that count as "reviewed" at a step are here those below its threshold.
        outcomes = Outcomes.along(np.full(len(scores), scale.positive), -scores, -thresholds)
        is_rising_class = (np.arange(2) == scale.positive)[:, None]
        counts = []
        for attribute in part.attributes:
            below = CellCounts.of(attribute.cells, outcomes)
            missed = np.where(is_rising_class, below.reviewed, below.accepted)
            decided = below.rows - missed + missed[:, ::-1]
            counts.append(replace(below, reviewed=0 * missed, missed=missed, decided=decided))
        by_class = counts[0].sum(axis=-1)
        has_both_classes = (by_class.decided >= COLLAPSE_SHARE * by_class.rows).all(axis=-1)
        return self._measure(part, counts).assign(threshold=thresholds)[has_both_classes]

    def _measure_decisions(self, part: Part, predictions: np.ndarray) -> pd.DataFrame:
        """Measure one set of decisions, as a frame of one row."""
        counts = [count_predictions(attribute.cells, predictions) for attribute in part.attributes]
        return self._measure(part, [by_cell[np.newaxis] for by_cell in counts])

    def _measure(self, part: Part, counts: list[CellCounts]) -> pd.DataFrame:
        """Compute the figures, in percent, from each attribute's thresholds × classes × groups."""
        lowest_ratios, tprs = [], []
        for attribute, by_cell in zip(part.attributes, counts, strict=True):
            rates = divide_or_nan(by_cell.decided[:, self.favourable], by_cell.rows.sum(axis=1))
            large_rates = np.where(attribute.is_large_group, rates, np.nan)
            reference_rates = np.fmax.reduce(large_rates, axis=1)
            if named := self.impact.reference_by_attribute.get(attribute.name):
                reference_rates = rates[:, attribute.groups.index(named)]
            lowest_rates = np.fmin.reduce(large_rates, axis=1)
            lowest_ratios.append(divide_or_nan(lowest_rates, reference_rates))
            tprs.append(divide_or_nan(by_cell.right, attribute.large_cell_sizes))
        by_class = counts[0].sum(axis=-1)
        return pd.DataFrame(
            {
                "selection_rate": 100 * by_class.decided[:, self.favourable] / len(part.labels),
                "accuracy": 100 * by_class.right.sum(axis=-1) / len(part.labels),
                "impact_ratio": 100 * np.fmin.reduce(lowest_ratios),
                "tpr_gap": 100 * worst_over_attributes(largest_gap, tprs),
            }
        )

    def _describe(self, model: Predictions, purpose: str, threshold: float | None) -> Json:
        """Measure one alternative on the measuring rows, with intervals and its rule in words."""
        predictions, rule = model.outputs.predictions, "its own decisions"
        if threshold is not None and not np.isnan(threshold):
            scale, scores = _read_scores(model)
            choosing_scores = scores[self.choosing.positions]
            below = choosing_scores[choosing_scores < threshold].max(initial=-np.inf)
            threshold = _shortest_number(above=below, at_most=threshold)
            predictions = np.where(scores >= threshold, scale.positive, 1 - scale.positive)
            side = "at least" if scale.positive == self.favourable else "under"
            rule = f"{scale.name} {side} {np.format_float_positional(threshold, trim='-')}"
        predictions = predictions[self.measuring.positions]
        is_right = predictions == self.measuring.labels
        accuracy = share_of_all(is_right, self.measuring.attributes[0].units).estimate()
        return (
            {"debiasing": model.name, "seed": model.seed, "purpose": purpose, "rule": rule}
            | {"threshold": threshold}
            | self._measure_decisions(self.measuring, predictions).iloc[0].to_dict()
            | {"accuracy_low": float(accuracy.low), "accuracy_high": float(accuracy.high)}
            | self._find_lowest_group(predictions == self.favourable)
        )

    def _find_lowest_group(self, is_favoured: np.ndarray) -> Json:
        """Name the large group with the lowest impact ratio, and give that ratio's interval."""
        lowest_ratio, columns = np.inf, {}
        for attribute in self.measuring.attributes:
            rates = selection_rates(attribute, is_favoured)
            reference = self.impact.reference_code(attribute, rates.value)
            if reference is None:
                continue
            ratios = impact_ratio(rates, rates[reference])
            for code in np.flatnonzero(attribute.is_large_group):
                if ratios.value[code] < lowest_ratio:
                    lowest_ratio = ratios.value[code]
                    columns = {"attribute": attribute.name, "group": attribute.groups[code]}
                    if code != reference:
                        columns |= {"ratio_low": ratios.low[code], "ratio_high": ratios.high[code]}
        return columns


def _choose(candidates: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    """Yield the best candidate for each purpose. The first candidate is the incumbent as it is.

    Of equally good ones the most accurate wins, and then the first.
    """
    incumbent_accuracy = candidates["accuracy"].iloc[0]
    ranked = candidates.sort_values("accuracy", ascending=False, kind="stable")
    yield "Most accurate", ranked.iloc[0]
    passing = ranked[ranked["impact_ratio"] >= FOUR_FIFTHS_PERCENT]
    if len(passing):
        yield "Most accurate with no ratio under 0.8", passing.iloc[0]
    merits = {"Highest ratio": ranked["impact_ratio"], "Smallest gap": -ranked["tpr_gap"]}
    for title, merit in merits.items():
        for loss in ACCURACY_LOSS_POINTS:
            affordable = merit[ranked["accuracy"] >= incumbent_accuracy - loss].dropna()
            cost = f"for up to {loss} point{'s' if loss > 1 else ''}" if loss else "with no loss"
            if len(affordable):
                yield f"{title} {cost} of accuracy", ranked.loc[affordable.idxmax()]


def _read_scores(model: Predictions) -> tuple[Scale, np.ndarray]:
    """Return the scale of the one number that a model gives for a row, and each row's number."""
    logits = model.outputs.logits
    scale = Scale.for_logits(model.source.scale, model.source.classes, logits)
    return scale, scale.score_from(logits).round(SCORE_DECIMALS)


def _shortest_number(above: float, at_most: float) -> float:
    """Return a number between the two with as few decimals as possible."""
    middle = (above + at_most) / 2
    roundings = (round(middle, decimals) for decimals in range(SCORE_DECIMALS + 1))
    return next((number for number in roundings if above < number <= at_most), at_most)
