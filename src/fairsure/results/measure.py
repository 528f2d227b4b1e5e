"""Every metric of one model on one test set, as rows of the long table."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairsure.cells import Attribute, ratio
from fairsure.data.groups import attribute_of, attributes_of
from fairsure.metrics import calibration, gaps, generalised
from fairsure.metrics.abstention import COVERAGES, abstention_curve
from fairsure.metrics.bootstrap import Key, resample
from fairsure.metrics.confusion import Share
from fairsure.metrics.ood import fpr_at_95, roc_auc
from fairsure.metrics.parity import dto, fairness_of, largest_gap, true_positive_rates
from fairsure.metrics.selection import Candidate
from fairsure.metrics.selective import risks, weighted_aurc
from fairsure.results.by_cell import ByCell
from fairsure.results.reviewed import MOST_CELLS, review_counts, review_thresholds
from fairsure.results.scored import errors_of, predictions_of, score_columns
from fairsure.uncertainty.base import unit_of

COVERAGE = 80  # where the single-number abstention metrics are read off
BALANCES = np.arange(0, 101, 5)


@dataclass(frozen=True)
class Row:
    metric: str
    value: float
    score: str | None = None
    attribute: str | None = None
    group: str | None = None
    low: float = np.nan
    high: float = np.nan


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
    by_cell = ByCell(attributes, test["label"].cat.categories, predictions_of(test))
    own = pd.DataFrame(_of_predictions(test, attributes, wanted.extra_metrics))
    parts, curves = [own.assign(score=whose), by_cell.of_all_rows().assign(score=whose)], []
    for name, uncertainty in scores.items():
        curve = abstention_curve(attributes, errors, uncertainty)
        cuts = np.quantile(uncertainty, COVERAGES / 100, method="inverted_cdf")[
            curve["coverage"] - 1
        ]
        curves.append(curve.assign(score=name, threshold=cuts, unit=unit_of(name)))
        found = [pd.DataFrame(_of_score(errors, uncertainty, curve, wanted.extra_metrics))]
        found += [by_cell.at_coverage(uncertainty, coverage) for coverage in wanted.coverages]
        parts += [part.assign(score=name) for part in found]
    metrics = pd.concat(parts, ignore_index=True)
    frames = {"metrics": metrics, "reviewed": _reviewed(by_cell, errors, scores, own_errors)}
    if scores:
        frames |= {"curves": pd.concat(curves), "balance": _toward_balance(test)}
    if wanted.bootstrap:
        frames["draws"] = _add_intervals(metrics, test, wanted.bootstrap, model)
    return frames


def _reviewed(
    by_cell: ByCell, errors: np.ndarray, scores: dict[str, np.ndarray], own_errors: bool
) -> pd.DataFrame:
    """With no review, under no score's name; and unless there are too many cells, by each score."""
    rows = by_cell.attributes, by_cell.classes, errors
    parts = [review_counts(*rows, np.zeros(len(errors)), np.zeros(1))]
    for name, values in scores.items() if len(parts[0]) <= MOST_CELLS else []:
        parts.append(review_counts(*rows, values, review_thresholds(values)).assign(score=name))
    return pd.concat(parts[own_errors:] or [pd.DataFrame()], ignore_index=True)


def _add_intervals(
    metrics: pd.DataFrame, test: pd.DataFrame, draws: int, model: str
) -> pd.DataFrame:
    """Fill in `low` and `high`, and return the draws behind them."""
    attributes, drawn = attributes_of(test), []
    samples = resample(attributes, errors_of(test), score_columns(test), draws, model)
    for row in metrics[metrics["metric"].isin([key.metric for key in samples])].itertuples():
        score = row.score if row.metric in ("rc_auc", "aurc") else None
        sample = samples[Key(row.metric, score, row.attribute if pd.notna(row.attribute) else None)]
        if np.isnan(row.low):  # accuracy has an exact interval
            metrics.loc[row.Index, ["low", "high"]] = sample.interval()
        drawn.append((row.metric, row.score, row.attribute, row.value, sample.low, sample.high))
    # Only draws of the same test rows can be paired.
    fingerprint = pd.util.hash_pandas_object(pd.DataFrame([a.cells.index for a in attributes]).T)
    columns = ["metric", "score", "attribute", "value", "low_draws", "high_draws"]
    return pd.DataFrame(drawn, columns=columns).assign(rows=str(fingerprint.sum()))


def _of_predictions(test: pd.DataFrame, attributes: list[Attribute], extra: bool) -> Iterator[Row]:
    errors, predictions = errors_of(test), predictions_of(test)
    confidence, whole = test["confidence"].to_numpy(), Candidate.of(attributes, predictions)
    low, high = Share(np.sum(~errors), np.array(len(errors))).interval()
    yield Row("accuracy", whole.accuracy, low=float(low), high=float(high))
    yield Row("fairness", whole.fairness)
    yield Row("dto", dto(whole.accuracy, whole.fairness))
    yield Row("skill", whole.skill)
    disparities = {"tpr_gap": [float(100 * largest_gap(a.rates(~errors))) for a in attributes]}
    if extra:
        for gap in (gaps.equalised_odds_gap, gaps.demographic_parity_gap):
            disparities[gap.__name__] = [gap(attribute, predictions) for attribute in attributes]
        yield Row("ece", calibration.ece(errors, confidence))
    yield from (Row(metric, np.fmax.reduce(values)) for metric, values in disparities.items())
    for place, attribute in enumerate(attributes):
        if len(attributes) > 1:
            yield Row("fairness", fairness_of(attribute.rates(~errors)), attribute=attribute.name)
            for metric, values in disparities.items():
                yield Row(metric, values[place], attribute=attribute.name)
        rates = true_positive_rates(attribute.cells, ~errors)
        for code in attribute.present:
            own, group = attribute.cells.groups == code, attribute.groups[code]
            values_of = {
                "tpr": 100 * np.nanmean(rates[:, code]),
                "counted": attribute.counted[code],
            }
            if extra:
                values_of["ece"] = calibration.ece(errors[own], confidence[own])
            for metric, value in values_of.items():
                yield Row(metric, float(value), attribute=attribute.name, group=group)


def _of_score(
    errors: np.ndarray, uncertainty: np.ndarray, curve: pd.DataFrame, extra: bool
) -> Iterator[Row]:
    along = risks(errors, uncertainty)
    values = {"rc_auc": along.sum(), "aurc": along.mean()}
    if extra:
        values |= {"augrc": generalised.augrc(along), "excess_aurc": generalised.excess_aurc(along)}
        for point in curve[curve["coverage"] == COVERAGE].itertuples():
            if pd.isna(point.group):
                values[f"risk_at_{COVERAGE}"] = point.risk
                values[f"worst_risk_at_{COVERAGE}"] = point.worst_risk
                values[f"risk_gap_at_{COVERAGE}"] = point.risk_gap
            else:
                whose = {"attribute": point.attribute, "group": point.group}
                yield Row(f"risk_at_{COVERAGE}", point.risk, **whose)
                yield Row(f"accepted_at_{COVERAGE}", point.accepted, **whose)
    yield from (Row(metric, float(value)) for metric, value in values.items())


def _toward_balance(test: pd.DataFrame) -> pd.DataFrame:
    """Accuracy and AURC as the rows' weights go from equal to those that balance each class."""
    joint, errors = attribute_of(test), errors_of(test)
    cells, sizes = joint.cells, joint.compared_sizes
    if not sizes.any():
        return pd.DataFrame()
    even = ratio(cells.sizes.sum(axis=1), np.count_nonzero(sizes, axis=1))
    by_cell = ratio(even[:, None], sizes)
    # A class with no compared cell cannot be balanced, and stays as it is.
    balanced = np.where(np.isnan(even[:, None]), 1, np.nan_to_num(by_cell))[
        cells.labels, cells.groups
    ]
    weights = 1 + BALANCES[:, None] / 100 * (balanced - 1)
    along = pd.DataFrame({"balance": BALANCES, "accuracy": 100 * weights @ ~errors / len(errors)})
    return pd.concat(
        along.assign(score=name, aurc=weighted_aurc(errors, uncertainty, weights))
        for name, uncertainty in score_columns(test).items()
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
