"""Every metric of one model on one test set, as rows of the long table."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from fairsure.data.groups import attribute_of, attributes_of
from fairsure.metrics import parity
from fairsure.metrics.abstention import COVERAGES, Curve, abstention_curve
from fairsure.metrics.bootstrap import DrawKey, Draws, resample
from fairsure.metrics.cells import Attribute, ratio
from fairsure.metrics.counts import Outcomes
from fairsure.metrics.ood import fpr_at_95, roc_auc
from fairsure.metrics.parity import dto, fairness_of, largest_gap, true_positive_rates
from fairsure.metrics.selection import Performance
from fairsure.metrics.selective import augrc, excess_aurc, risks, weighted_aurc
from fairsure.metrics.units import share_of_all
from fairsure.results.by_cell import CellMetrics
from fairsure.results.calibration import calibration_errors
from fairsure.results.reviewed import MOST_CELLS, review_counts, review_thresholds
from fairsure.results.rows import MetricRows, frame_of
from fairsure.results.scored import errors_of, predictions_of, score_columns
from fairsure.uncertainty.base import unit_of

COVERAGE = 80  # where the single-number abstention metrics are read off
BALANCES = np.arange(0, 101, 5)


@dataclass(frozen=True)
class Measures:
    """Which of the optional results are wanted."""

    extra_metrics: bool
    bootstrap: int
    coverages: tuple[float, ...] = ()


def measure(
    test: pd.DataFrame, wanted: Measures, model: str = "", own_errors: bool = False
) -> dict[str, pd.DataFrame]:
    """The frames "metrics", "reviewed", "curves", "balance" and, with a bootstrap, "draws".

    `own_errors` marks an ensemble, whose accuracy and fairness carry its score's name.
    """
    attributes, errors, scores = attributes_of(test), errors_of(test), score_columns(test)
    whose = next(iter(scores)) if own_errors else None
    by_cell = CellMetrics(attributes, list(test["label"].cat.categories), predictions_of(test))
    own = [*_of_predictions(test, attributes, wanted.extra_metrics), *by_cell.of_all_rows()]
    parts, curves = [replace(part, score=whose) for part in own] if whose else own, []
    for name, uncertainty in scores.items():
        curve = abstention_curve(attributes, by_cell.predictions, uncertainty)
        cuts = np.quantile(uncertainty, COVERAGES / 100, method="inverted_cdf")
        named = {"score": name, "threshold": cuts[curve["coverage"] - 1], "unit": unit_of(name)}
        curves.append(named | curve)
        found = list(_of_score(errors, uncertainty, curve, wanted.extra_metrics))
        for coverage in wanted.coverages:
            found += by_cell.at_coverage(uncertainty, coverage)
        parts += [replace(part, score=name) for part in found]
    frames = {"reviewed": _reviewed(by_cell, scores, own_errors)}
    if scores:
        frames["curves"] = pd.concat(map(pd.DataFrame, curves))
        frames["balance"] = _toward_balance(attribute_of(test), errors, scores)
    if wanted.bootstrap:
        samples = resample(attributes, errors, scores, wanted.bootstrap, model)
        drawn = [(part, samples.get(_key(part))) for part in parts]
        parts = [_with_interval(*pair) for pair in drawn]
        frames["draws"] = _draws([(part, draws) for part, draws in drawn if draws], attributes)
    return {"metrics": frame_of(parts), **frames}


def _reviewed(
    by_cell: CellMetrics, scores: dict[str, np.ndarray], own_errors: bool
) -> pd.DataFrame:
    """With no review, under no score's name; and unless there are too many cells, by each score."""
    count = partial(review_counts, by_cell.attributes, by_cell.classes)
    parts = [count(Outcomes.of(by_cell.predictions))]
    for name, values in scores.items() if len(parts[0]) <= MOST_CELLS else []:
        outcomes = Outcomes.along(by_cell.predictions, values, review_thresholds(values))
        parts.append(count(outcomes).assign(score=name))
    return pd.concat(parts[own_errors:] or [pd.DataFrame()], ignore_index=True)


def _key(row: MetricRows) -> DrawKey:
    return DrawKey(
        row.metric, row.score if row.metric in ("rc_auc", "aurc") else None, row.attribute
    )


def _with_interval(row: MetricRows, draws: Draws | None) -> MetricRows:
    if not draws or row.metric == "accuracy":  # which has an exact one
        return row
    low, high = draws.interval()
    return replace(row, low=low, high=high)


def _draws(drawn: list[tuple[MetricRows, Draws]], attributes: list[Attribute]) -> pd.DataFrame:
    # Only draws of the same test rows can be paired.
    cells = np.array([attribute.cells.index for attribute in attributes])
    rows = hashlib.sha256(cells.tobytes()).hexdigest()[:16]
    return pd.DataFrame(
        [(r.metric, r.score, r.attribute, r.value, d.low, d.high, rows) for r, d in drawn],
        columns=["metric", "score", "attribute", "value", "low_draws", "high_draws", "rows"],
    )


def _of_predictions(
    test: pd.DataFrame, attributes: list[Attribute], extra: bool
) -> Iterator[MetricRows]:
    errors, predictions = errors_of(test), predictions_of(test)
    confidence, whole = test["confidence"].to_numpy(), Performance.of(attributes, predictions)
    low, high = share_of_all(~errors, attributes[0].units).interval()
    yield MetricRows("accuracy", whole.accuracy, low=float(low), high=float(high))
    yield MetricRows("fairness", whole.fairness)
    yield MetricRows("dto", dto(whole.accuracy, whole.fairness))
    yield MetricRows("skill", whole.skill)
    disparities = {"tpr_gap": [float(100 * largest_gap(a.rates(~errors))) for a in attributes]}
    if extra:
        for gap in (parity.equalised_odds_gap, parity.demographic_parity_gap):
            disparities[gap.__name__] = [gap(attribute, predictions) for attribute in attributes]
        yield from calibration_errors("ece", attributes, errors, confidence)
    yield from (
        MetricRows(metric, np.fmax.reduce(values)) for metric, values in disparities.items()
    )
    for place, attribute in enumerate(attributes):
        if len(attributes) > 1:
            yield MetricRows(
                "fairness", fairness_of(attribute.rates(~errors)), attribute=attribute.name
            )
            for metric, values in disparities.items():
                yield MetricRows(metric, values[place], attribute=attribute.name)
        rates = true_positive_rates(attribute.cells, ~errors)
        for code in attribute.groups_with_rows:
            name, group = attribute.name, attribute.groups[code]
            yield MetricRows(
                "tpr", float(100 * np.nanmean(rates[:, code])), attribute=name, group=group
            )
            yield MetricRows(
                "counted", float(attribute.is_large_group[code]), attribute=name, group=group
            )


def _of_score(
    errors: np.ndarray, uncertainty: np.ndarray, curve: Curve, extra: bool
) -> Iterator[MetricRows]:
    along = risks(errors, uncertainty)
    values = {"rc_auc": along.sum(), "aurc": along.mean()}
    if extra:
        values |= {"augrc": augrc(along), "excess_aurc": excess_aurc(along)}
        overall, *groups = np.flatnonzero(curve["coverage"] == COVERAGE)
        for column in ("risk", "worst_risk", "risk_gap"):
            values[f"{column}_at_{COVERAGE}"] = curve[column][overall]
        for place, column in product(groups, ("risk", "accepted")):
            whose = {name: curve[name][place] for name in ("attribute", "group")}
            yield MetricRows(f"{column}_at_{COVERAGE}", curve[column][place], **whose)
    yield from (MetricRows(metric, float(value)) for metric, value in values.items())


def _toward_balance(
    joint: Attribute, errors: np.ndarray, scores: dict[str, np.ndarray]
) -> pd.DataFrame:
    """Accuracy and AURC as the rows' weights go from equal to those that balance each class."""
    cells, sizes = joint.cells, joint.large_cell_sizes
    if not sizes.any():
        return pd.DataFrame()
    even = ratio(cells.sizes.sum(axis=1), np.count_nonzero(sizes, axis=1))
    by_cell = ratio(even[:, None], sizes)
    # A class with no compared cell cannot be balanced, and stays as it is.
    by_cell = np.where(np.isnan(even[:, None]), 1, np.nan_to_num(by_cell))
    balanced = by_cell[cells.labels, cells.groups]
    right = np.mean(~errors), np.mean(balanced * ~errors)
    accuracy = 100 * (right[0] + BALANCES / 100 * (right[1] - right[0]))
    areas = [weighted_aurc(errors, values, balanced, BALANCES / 100) for values in scores.values()]
    return pd.DataFrame(
        {
            "balance": np.tile(BALANCES, len(scores)),
            "accuracy": np.tile(accuracy, len(scores)),
            "score": np.repeat(list(scores), len(BALANCES)),
            "aurc": np.concatenate(areas),
        }
    )


def measure_ood(test: pd.DataFrame, ood: pd.DataFrame, extra: bool) -> pd.DataFrame:
    """Each OOD set against the whole test set; the row with no `ood_set` is their mean."""
    metrics = {"roc_auc": roc_auc, **({"fpr_at_95": fpr_at_95} if extra else {})}
    known = score_columns(test)
    each = pd.DataFrame(
        {"metric": metric, "score": score, "ood_set": name, "value": of(known[score], novel)}
        for name, part in ood.groupby("ood_set", observed=True)
        for score, novel in score_columns(part).items()
        for metric, of in metrics.items()
    )
    means = each.groupby(["metric", "score"], sort=False)["value"].mean().reset_index()
    return pd.concat([means, each], ignore_index=True)
