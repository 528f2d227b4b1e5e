"""Compute every metric of one model on one test set.

`test_rows` has each row's label, groups, prediction and confidence, and a column per score. A
`MetricRows` holds a metric's name and values, with the score, group and class that they are for.
This file uses these terms:

- A *score* is an uncertainty score: one number per row, higher when the model is less certain.
- An *attribute* is one way to divide the rows into groups, such as sex. `Attribute.groups` has the
  groups' names, and `Attribute.cells` has each row's class code (`labels`) and group code
  (`groups`). `groups_with_rows` has the codes of the groups that are not empty. `attributes_of`
  gives each `Attribute` of some rows.
- A *cell* is the rows of one class in one group. A *large* group or cell has enough rows for its
  rates to be compared with other groups'. `Attribute.rates` gives the share of each large cell's
  rows that a mask marks, as classes × groups, and NaN for other cells. A *unit* is a set of rows
  that are not independent, such as one patient's.
- *Fairness* is 100 when each class has the same true-positive rate (TPR) in all groups, and falls
  as they differ. *DTO* is the distance to the optimum of 100% accuracy and fairness. *Skill* is
  balanced accuracy above chance.
- The *coverage* is the share of rows that are *accepted*, that is, decided automatically. The least
  certain rows are *reviewed* by a person. The *risk* is the error rate among the accepted rows.
- *RC-AUC* is the area under the risk–coverage curve: the sum over k of the risk among the k most
  certain rows. *AURC* is that divided by the number of rows.
- `Draws` are a metric's bootstrap replicates over the test rows. Plain resampling gives too narrow
  an interval with few errors or small cells, so each replicate is a range from `low` to `high`.
  `Draws.interval` runs from the 2.5th percentile of the lows to the 97.5th of the highs. A
  `DrawKey` names the metric, and the score or attribute, that the replicates are for.

`read_scores` gives each score's values by name, `read_predictions` each row's predicted class code,
and `mark_errors` a mask of the wrong predictions. `frame_of` turns `MetricRows` into a data frame.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairsure.data.groups import attribute_of, attributes_of
from fairsure.metrics import parity
from fairsure.metrics.abstention import COVERAGES, Curve, abstention_curve
from fairsure.metrics.bootstrap import DrawKey, Draws, resample
from fairsure.metrics.cells import Attribute, divide_or_nan
from fairsure.metrics.counts import Outcomes
from fairsure.metrics.ood import fpr_at_95, roc_auc
from fairsure.metrics.parity import dto, fairness_from_rates, largest_gap, true_positive_rates
from fairsure.metrics.selection import Performance
from fairsure.metrics.selective import augrc, excess_aurc, risks, weighted_aurc
from fairsure.metrics.units import share_of_all
from fairsure.results.by_cell import CellMetrics
from fairsure.results.calibration import measure_calibration_errors
from fairsure.results.reviewed import review_counts, review_thresholds
from fairsure.results.rows import MetricRows, frame_of
from fairsure.results.scored import mark_errors, read_predictions, read_scores
from fairsure.uncertainty.base import score_unit

REPORTED_COVERAGE_PERCENT = 80  # the point of the curve at which single numbers are reported
BALANCE_PERCENTS = np.arange(0, 101, 5)  # 0 weights all rows alike, and 100 balances the groups
MAX_CELLS_FOR_REVIEW_COUNTS = 2000  # with more, the counts are not stored for every score


@dataclass(frozen=True)
class Measures:
    """The settings that say which optional results to compute."""

    extra_metrics: bool  # adds calibration error, more gaps between groups, and more on the risk
    bootstrap: int  # the number of bootstrap replicates, or 0 for no bootstrap
    coverages: tuple[float, ...] = ()  # the fractions at which to repeat the metrics by cell
    conformal: float | None = None  # the coverage that prediction sets are to have, if any


def measure(
    test_rows: pd.DataFrame, measures: Measures, model_name: str = "", is_ensemble: bool = False
) -> dict[str, pd.DataFrame]:
    """Compute all results of one model, and return them as data frames by name.

    Args:
        test_rows: The test set, with the model's predictions and scores.
        measures: Which optional results to compute.
        model_name: A random seed for the bootstrap. All models resample the same rows, but each
            replicate also adds a few imaginary rows of random weight, which this seeds.
        is_ensemble: Whether the model averages several that were trained with different seeds. Its
            accuracy and fairness are then stored with the name of its first score, which keeps them
            apart from those of the single models.

    Returns:
        "metrics", with a row per value, and "reviewed", with each cell's counts under review. With
        scores there are also "curves", the results at each coverage, and "balance", the results as
        the groups are reweighted. With a bootstrap there is "draws", which holds the replicates.
    """
    attributes = attributes_of(test_rows)
    classes = list(test_rows["label"].cat.categories)
    predictions = read_predictions(test_rows)
    is_error = mark_errors(test_rows)
    scores = read_scores(test_rows)
    # This computes the confusion counts and rates of each group and cell.
    cell_metrics = CellMetrics(attributes=attributes, classes=classes, predictions=predictions)

    metrics = list(_measure_predictions(test_rows, attributes, measures.extra_metrics))
    metrics += cell_metrics.measure_all_rows()
    if is_ensemble:
        ensemble_score = next(iter(scores))
        metrics = [replace(rows, score=ensemble_score) for rows in metrics]

    curve_frames = []
    for score, uncertainty in scores.items():
        curve = abstention_curve(attributes, predictions, uncertainty)  # results by coverage
        curve_frames.append(_build_curve_frame(curve, score, uncertainty))
        score_metrics = list(_measure_score(is_error, uncertainty, curve, measures.extra_metrics))
        for coverage in measures.coverages:
            score_metrics += cell_metrics.measure_at_coverage(uncertainty, coverage)
        metrics += [replace(rows, score=score) for rows in score_metrics]

    frames = {"reviewed": _count_reviews(attributes, classes, predictions, scores, is_ensemble)}
    if scores:
        frames["curves"] = pd.concat(curve_frames)
        # With several attributes, `attribute_of` groups the rows by their combinations.
        frames["balance"] = _measure_toward_balance(attribute_of(test_rows), is_error, scores)
    if measures.bootstrap:
        # `resample` runs the bootstrap.
        draws_by_key = resample(attributes, is_error, scores, measures.bootstrap, model_name)
        metrics = [_add_bootstrap_interval(rows, draws_by_key) for rows in metrics]
        frames["draws"] = _build_draws_frame(metrics, draws_by_key, attributes)
    return {"metrics": frame_of(metrics), **frames}


def _measure_predictions(
    test_rows: pd.DataFrame, attributes: list[Attribute], extra_metrics: bool
) -> Iterator[MetricRows]:
    """Yield the metrics that need no score, such as accuracy and fairness, in percent.

    The overall fairness is the lowest of any attribute, and each overall gap between groups is the
    widest. If there are several attributes, each also gets its own. The extra metrics are the gaps
    in equalised odds and demographic parity, and the expected calibration error ("ece").
    `Performance` holds the overall accuracy, fairness and skill.
    """
    is_error = mark_errors(test_rows)
    is_correct = ~is_error
    predictions = read_predictions(test_rows)
    overall = Performance.of(attributes, predictions)
    # This is the exact Clopper–Pearson interval of the share of correct rows. It is widened where
    # rows are in the same unit. `units` numbers each row's unit, and is alike in all attributes.
    low, high = share_of_all(is_correct, attributes[0].units).interval()
    yield MetricRows("accuracy", overall.accuracy, low=float(low), high=float(high))
    yield MetricRows("fairness", overall.fairness)
    yield MetricRows("dto", dto(overall.accuracy, overall.fairness))
    yield MetricRows("skill", overall.skill)
    yield MetricRows("worst_group_accuracy", overall.worst_group_accuracy)
    if extra_metrics:
        confidence = test_rows["confidence"].to_numpy()
        yield from measure_calibration_errors("ece", attributes, is_error, confidence)
    gaps_by_attribute = [
        _compute_gaps(attribute, predictions, is_correct, extra_metrics) for attribute in attributes
    ]
    for metric in gaps_by_attribute[0]:
        yield MetricRows(metric, np.fmax.reduce([gaps[metric] for gaps in gaps_by_attribute]))
    for attribute, gaps in zip(attributes, gaps_by_attribute, strict=True):
        if len(attributes) > 1:
            large_cell_tprs = attribute.rates(is_correct)
            yield MetricRows(
                "fairness", fairness_from_rates(large_cell_tprs), attribute=attribute.name
            )
            for metric, gap in gaps.items():
                yield MetricRows(metric, gap, attribute=attribute.name)
        yield from _measure_groups(attribute, is_correct)


def _compute_gaps(
    attribute: Attribute, predictions: np.ndarray, is_correct: np.ndarray, extra_metrics: bool
) -> dict[str, float]:
    """Return the largest gaps between an attribute's groups, in percentage points, by metric.

    A gap is the highest group's rate minus the lowest group's, in the class where that is widest.
    Only large groups count. "tpr_gap" compares the TPR, equalised odds the TPR and the
    false-positive rate, and demographic parity how often the class is predicted.
    """
    large_cell_tprs = attribute.rates(is_correct)
    gaps = {"tpr_gap": float(100 * largest_gap(large_cell_tprs))}
    if extra_metrics:
        gaps["equalised_odds_gap"] = parity.equalised_odds_gap(attribute, predictions)
        gaps["demographic_parity_gap"] = parity.demographic_parity_gap(attribute, predictions)
    return gaps


def _measure_groups(attribute: Attribute, is_correct: np.ndarray) -> Iterator[MetricRows]:
    """Yield each group's mean TPR over the classes, and "counted": 1 if it is large, or else 0."""
    tprs = true_positive_rates(attribute.cells, is_correct)  # classes × groups
    for code in attribute.groups_with_rows:
        group = attribute.groups[code]
        mean_tpr = float(100 * np.nanmean(tprs[:, code]))
        is_large = float(attribute.is_large_group[code])
        yield MetricRows("tpr", mean_tpr, attribute=attribute.name, group=group)
        yield MetricRows("counted", is_large, attribute=attribute.name, group=group)


def _measure_score(
    is_error: np.ndarray, uncertainty: np.ndarray, curve: Curve, extra_metrics: bool
) -> Iterator[MetricRows]:
    """Yield the metrics of how well one score puts the errors among the least certain rows.

    `curve` is a dict of columns. For each percent of coverage it has one entry for all rows and,
    further down, one for each group. The extra metrics are:

    - "augrc", which is like AURC, but counts the accepted errors as a share of all rows.
    - "excess_aurc", which is the AURC minus that of a perfect ranking.
    - The curve's values at the reported coverage: the risk overall, in the worst group and in each
      group, the gap between the worst and the best group, and each group's percent accepted.
    """
    risk_by_rank = risks(is_error, uncertainty)  # the error rate of the k most certain rows
    values = {"rc_auc": risk_by_rank.sum(), "aurc": risk_by_rank.mean()}
    if extra_metrics:
        values |= {"augrc": augrc(risk_by_rank), "excess_aurc": excess_aurc(risk_by_rank)}
        suffix = f"_at_{REPORTED_COVERAGE_PERCENT}"
        at_coverage = curve["coverage"] == REPORTED_COVERAGE_PERCENT
        overall_index, *group_indices = np.flatnonzero(at_coverage)
        for column in ("risk", "worst_risk", "risk_gap"):
            values[column + suffix] = curve[column][overall_index]
        for index in group_indices:
            for column in ("risk", "accepted"):
                yield MetricRows(
                    column + suffix,
                    curve[column][index],
                    attribute=curve["attribute"][index],
                    group=curve["group"][index],
                )
    for metric, value in values.items():
        yield MetricRows(metric, float(value))


def _build_curve_frame(curve: Curve, score: str, uncertainty: np.ndarray) -> pd.DataFrame:
    """Turn a score's results by coverage into a frame, adding its threshold at each coverage.

    A `Curve` is a dict of columns, whose "coverage" is in percent. The threshold is the highest
    uncertainty that is accepted. The column `unit`, from `score_unit`, is its unit of measurement
    in words, and has nothing to do with dependent rows.
    """
    thresholds = np.quantile(uncertainty, COVERAGES / 100, method="inverted_cdf")
    entry_thresholds = thresholds[curve["coverage"] - 1]  # COVERAGES are the percents 1 to 100
    return pd.DataFrame(
        {"score": score, "threshold": entry_thresholds, "unit": score_unit(score), **curve}
    )


def _count_reviews(
    attributes: list[Attribute],
    classes: list[str],
    predictions: np.ndarray,
    scores: dict[str, np.ndarray],
    is_ensemble: bool,
) -> pd.DataFrame:
    """Count each cell's reviewed rows and remaining errors, before and during review.

    The first counts are with *no review*, where the model decides every row, and their column
    `score` is empty. An ensemble of several seeds has none of those, since all its results carry
    its score's name. The counts under each score are at a series of thresholds, and are left out if
    there are more than about `MAX_CELLS_FOR_REVIEW_COUNTS` cells.

    `Outcomes` holds each row's prediction, and with `along` the first threshold at which it is
    reviewed. `review_thresholds` sends 0%, 5%, … 95% of the rows to review, and `review_counts`
    returns a frame with a row for each cell.
    """
    without_review = review_counts(attributes, classes, Outcomes.of(predictions))
    frames = [] if is_ensemble else [without_review]
    if len(without_review) <= MAX_CELLS_FOR_REVIEW_COUNTS:
        for score, uncertainty in scores.items():
            outcomes = Outcomes.along(predictions, uncertainty, review_thresholds(uncertainty))
            frames.append(review_counts(attributes, classes, outcomes).assign(score=score))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _measure_toward_balance(
    attribute: Attribute, is_error: np.ndarray, scores: dict[str, np.ndarray]
) -> pd.DataFrame:
    """Return the accuracy, in percent, and each score's AURC as the groups are reweighted.

    At each of `BALANCE_PERCENTS`, a row's weight lies that far between 1 and its balancing weight,
    under which a class's large cells weigh alike. `weighted_aurc` gives the AURC at each such step.
    The total weight is the same all the way, so the accuracy is linear between the two ends. The
    frame is empty if no cell is large.
    """
    if not attribute.large_cell_sizes.any():
        return pd.DataFrame()
    weights = _compute_balancing_weights(attribute)
    fractions = BALANCE_PERCENTS / 100
    unweighted_accuracy = np.mean(~is_error)
    weighted_accuracy = np.mean(weights * ~is_error)
    accuracies = 100 * (unweighted_accuracy + fractions * (weighted_accuracy - unweighted_accuracy))
    aurcs = [
        weighted_aurc(is_error, uncertainty, weights, fractions) for uncertainty in scores.values()
    ]
    return pd.DataFrame(
        {
            "balance": np.tile(BALANCE_PERCENTS, len(scores)),
            "accuracy": np.tile(accuracies, len(scores)),
            "score": np.repeat(list(scores), len(BALANCE_PERCENTS)),
            "aurc": np.concatenate(aurcs),
        }
    )


def _compute_balancing_weights(attribute: Attribute) -> np.ndarray:
    """Return a weight per row under which a class's large cells share its total weight equally.

    Rows in the class's other cells get 0. A class with no large cell cannot be balanced, so its
    rows keep the weight 1.
    """
    cells = attribute.cells
    large_cell_sizes = attribute.large_cell_sizes  # classes × groups, and 0 for the other cells
    class_sizes = cells.sizes.sum(axis=1)  # `sizes` counts the rows, as classes × groups
    # `divide_or_nan` divides, and gives NaN where the denominator is 0.
    target_sizes = divide_or_nan(class_sizes, np.count_nonzero(large_cell_sizes, axis=1))[:, None]
    cell_weights = np.nan_to_num(divide_or_nan(target_sizes, large_cell_sizes))
    cell_weights = np.where(np.isnan(target_sizes), 1, cell_weights)
    return cell_weights[cells.labels, cells.groups]


def _find_draws(rows: MetricRows, draws_by_key: dict[DrawKey, Draws]) -> Draws | None:
    """Return a metric's bootstrap replicates, or None if the bootstrap does not cover it.

    Only RC-AUC and AURC are looked up by score. The other metrics do not depend on one, although
    those of an ensemble of seeds are stored with a score's name.
    """
    score = rows.score if rows.metric in ("rc_auc", "aurc") else None
    return draws_by_key.get(DrawKey(metric=rows.metric, score=score, attribute=rows.attribute))


def _add_bootstrap_interval(rows: MetricRows, draws_by_key: dict[DrawKey, Draws]) -> MetricRows:
    """Add the 95% percentile interval to a metric that has bootstrap replicates.

    Accuracy keeps the exact binomial interval that it already has.
    """
    draws = _find_draws(rows, draws_by_key)
    if draws is None or rows.metric == "accuracy":
        return rows
    low, high = draws.interval()
    return replace(rows, low=low, high=high)


def _build_draws_frame(
    metrics: list[MetricRows], draws_by_key: dict[DrawKey, Draws], attributes: list[Attribute]
) -> pd.DataFrame:
    """Return a frame with the value and the replicates of each bootstrapped metric.

    The column `rows` identifies the test set by a hash of `cells.index`, which encodes each row's
    class and group as one integer. Two models' replicates can be paired only if they are from the
    same test rows, and the hash lets later code check that.
    """
    cell_numbers = np.array([attribute.cells.index for attribute in attributes])
    test_set_hash = hashlib.sha256(cell_numbers.tobytes()).hexdigest()[:16]
    records = []
    for rows in metrics:
        draws = _find_draws(rows, draws_by_key)
        if draws is not None:
            records.append(
                {
                    "metric": rows.metric,
                    "score": rows.score,
                    "attribute": rows.attribute,
                    "value": rows.value,
                    "low_draws": draws.low,
                    "high_draws": draws.high,
                    "rows": test_set_hash,
                }
            )
    return pd.DataFrame(records)


def measure_ood(
    test_rows: pd.DataFrame, ood_rows: pd.DataFrame, extra_metrics: bool
) -> pd.DataFrame:
    """Measure how well each score tells out-of-distribution (OOD) rows from test rows, in percent.

    Each OOD data set, named in the column `ood_set`, is compared with the whole test set. The
    results with no `ood_set` are the means over those sets. The metric is ROC-AUC, and the extra
    one is the false-positive rate at a TPR of 95%.
    """
    metric_functions: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {"roc_auc": roc_auc}
    if extra_metrics:
        metric_functions["fpr_at_95"] = fpr_at_95
    test_scores = read_scores(test_rows)
    records = []
    for ood_set, set_rows in ood_rows.groupby("ood_set", observed=True):
        for score, ood_uncertainty in read_scores(set_rows).items():
            for metric, compute in metric_functions.items():
                value = compute(test_scores[score], ood_uncertainty)
                records.append(
                    {"metric": metric, "score": score, "ood_set": ood_set, "value": value}
                )
    by_set = pd.DataFrame(records)
    means = by_set.groupby(["metric", "score"], sort=False)["value"].mean().reset_index()
    return pd.concat([means, by_set], ignore_index=True)
