"""The numbers behind the page's interactive trade-off, as plain JSON."""

import numpy as np
import pandas as pd

from fairsure.report import palette
from fairsure.report.views import ENSEMBLE, Legend, Panel, Scope
from fairsure.report.wording import group_titles, method_titles
from fairsure.results.comparisons import pareto
from fairsure.results.gather import Results, select
from fairsure.storage import Json

COVERAGES = list(range(5, 101, 5))
MOST_GROUPS = 30


def explorer(results: Results, legend: Legend, scope: Scope) -> Json:
    places = {method: palette.place_of(method, legend) for method in scope.methods}
    return {
        "coverages": COVERAGES,
        "score": scope.scores.index(scope.main_score),
        "scores": [legend.score(score) for score in scope.scores],
        "looks": [[palette.colour(place), palette.marker(place)[1]] for place in places.values()],
        "splits": [_split(results, legend, Panel(scope, split)) for split in scope.eval_splits],
    }


def _split(results: Results, legend: Legend, panel: Panel) -> Json:
    metrics = results.where(
        "metrics", **panel.where, metric=["fairness", "accuracy", "aurc"], attribute=None
    )
    curves = results.where("curves", **panel.where, coverage=COVERAGES)
    curves = curves.assign(group=group_titles(results, panel, curves).fillna(""))
    risks = select(curves, coverage=100).groupby("group")["risk"].mean().drop("", errors="ignore")
    groups = ["", *sorted(risks.nlargest(MOST_GROUPS).index)]
    titles, flagged = method_titles(results, legend, panel), results.flagged(**panel.where)
    sound = np.array([method not in flagged for method in titles])
    scores = []
    for score in panel.scope.scores:
        whose = score if score == ENSEMBLE else None
        points = {}
        for metric, of in (("fairness", whose), ("accuracy", whose), ("aurc", score)):
            values = select(metrics, metric=metric, score=of).groupby("debiasing")["value"]
            scale = 100 if metric == "aurc" else 1
            points[metric] = scale * values.mean().reindex(titles).to_numpy()
            points[f"{metric}_spread"] = scale * values.std().reindex(titles).to_numpy()
        rivals = sound & np.isfinite(points["aurc"] + points["fairness"])
        front = np.zeros(len(titles), bool)
        front[rivals] = pareto(points["aurc"][rivals], points["fairness"][rivals])
        columns = ["accepted", "risk", "risk_gap"]
        means = (
            select(curves, score=score).groupby(["debiasing", "group", "coverage"])[columns].mean()
        )
        means = means.reindex(pd.MultiIndex.from_product([list(titles), groups, COVERAGES]))
        along = {c: means[c].to_numpy().reshape(len(titles), len(groups), -1) for c in columns}
        along["risk_gap"] = along["risk_gap"][:, 0]
        scores.append(
            {name: _plain(v) for name, v in (points | along).items()} | {"front": front.tolist()}
        )
    return {
        "name": panel.eval_split,
        "methods": list(titles.values()),
        "groups": groups[1:],
        "hidden_groups": len(risks) - len(groups[1:]),
        "scores": scores,
    }


def _plain(values: np.ndarray) -> list:
    return np.where(np.isfinite(values), values.round(3).astype(object), None).tolist()  # type: ignore[call-overload]
