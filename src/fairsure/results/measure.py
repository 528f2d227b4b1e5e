"""Every metric of one model on one test set, as rows of the long table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fairsure.cells import Cells
from fairsure.data.splits import cells_of
from fairsure.metrics import calibration, gaps, generalised
from fairsure.metrics.abstention import abstention_curve
from fairsure.metrics.bootstrap import interval, resample
from fairsure.metrics.ood import fpr_at_95, roc_auc
from fairsure.metrics.parity import dto, fairness_of, true_positive_rates
from fairsure.metrics.selective import risks
from fairsure.results.scored import errors_of, score_columns

COVERAGE = 80  # where the single-number abstention metrics are read off
Row = dict[str, Any]


def measure(
    test: pd.DataFrame, extra: bool, draws: int, own_errors: bool = False
) -> dict[str, pd.DataFrame]:
    """The frames "metrics", "curves" and, with a bootstrap, "draws".

    `own_errors` marks an ensemble, whose accuracy and fairness carry its score's name.
    """
    cells, errors, scores = cells_of(test), errors_of(test), score_columns(test)
    groups = test["group"].cat.categories
    whose = next(iter(scores)) if own_errors else None
    rows = [{"score": whose, **row} for row in _of_predictions(test, cells, errors, extra)]
    curves = []
    for name, uncertainty in scores.items():
        curve = abstention_curve(cells, errors, uncertainty)
        curve["group"] = pd.Categorical.from_codes(curve["group"], groups).astype("str")
        curves.append(curve.assign(score=name))
        rows += [{"score": name, **row} for row in _of_score(errors, uncertainty, curve, extra)]
    frames = {"metrics": pd.DataFrame(rows), "curves": pd.concat(curves)}
    if draws:
        samples = resample(cells, errors, scores, draws)
        for row in rows:
            key = row["metric"], row["score"] if row["metric"] in ("rc_auc", "aurc") else None
            if key in samples:
                row["low"], row["high"] = interval(row["value"], samples[key])
                row["draws"] = samples[key]
        metrics = pd.DataFrame(rows)
        resampled = metrics.loc[metrics["draws"].notna(), ["metric", "score", "value", "draws"]]
        # Only draws of the same test rows can be paired.
        fingerprint = str(
            pd.util.hash_array(cells.index + cells.sizes.size * np.arange(len(cells))).sum()
        )
        frames |= {
            "metrics": metrics.drop(columns="draws"),
            "draws": resampled.assign(rows=fingerprint),
        }
    return frames


def _of_predictions(
    test: pd.DataFrame, cells: Cells, errors: np.ndarray, extra: bool
) -> Iterator[Row]:
    classes, groups = test["label"].cat.categories, test["group"].cat.categories
    rates = true_positive_rates(cells, ~errors)
    accuracy, fairness = 100 * float(np.mean(~errors)), fairness_of(rates)
    values = {"accuracy": accuracy, "fairness": fairness, "dto": dto(accuracy, fairness)}
    confidence = test["confidence"].to_numpy()
    if extra:
        predictions = test["prediction"].cat.codes.to_numpy(np.int64)
        values["equalised_odds_gap"] = gaps.equalised_odds_gap(cells, predictions)
        values["demographic_parity_gap"] = gaps.demographic_parity_gap(cells, predictions)
        values["ece"] = calibration.ece(errors, confidence)
    yield from ({"metric": metric, "value": value} for metric, value in values.items())
    for group in np.flatnonzero(cells.sizes.sum(axis=0)):
        name, own = groups[group], cells.groups == group
        yield {"metric": "tpr", "group": name, "value": 100 * np.nanmean(rates[:, group])}
        for label in np.flatnonzero(cells.sizes[:, group]):
            value = 100 * rates[label, group]
            yield {"metric": "tpr", "group": name, "label": classes[label], "value": value}
        if extra:
            yield {
                "metric": "ece",
                "group": name,
                "value": calibration.ece(errors[own], confidence[own]),
            }


def _of_score(
    errors: np.ndarray, uncertainty: np.ndarray, curve: pd.DataFrame, extra: bool
) -> Iterator[Row]:
    along = risks(errors, uncertainty)
    values = {"rc_auc": along.sum(), "aurc": along.mean()}
    if extra:
        values |= {"augrc": generalised.augrc(along), "excess_aurc": generalised.excess_aurc(along)}
        for point in curve[curve["coverage"] == COVERAGE].itertuples():
            group = {"group": point.group} if pd.notna(point.group) else {}
            yield {"metric": f"risk_at_{COVERAGE}", **group, "value": point.risk}
            if group:
                yield {"metric": f"accepted_at_{COVERAGE}", **group, "value": point.accepted}
            else:
                values[f"worst_risk_at_{COVERAGE}"] = point.worst_risk
                values[f"risk_gap_at_{COVERAGE}"] = point.risk_gap
    yield from ({"metric": metric, "value": float(value)} for metric, value in values.items())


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
