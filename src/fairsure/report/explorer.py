"""The numbers behind the page's explorer, as JSON, rounded here as in the tables."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from fairsure.decision.record import is_recommended
from fairsure.report import palette
from fairsure.report.card import Card
from fairsure.report.served import Served
from fairsure.report.views import ENSEMBLE, Panel
from fairsure.report.wording import digits_for, method_titles, number
from fairsure.results.comparisons import pareto
from fairsure.results.gather import select
from fairsure.store.files import Json

MOST_SERIES = 12_000  # of one cell under one model and score; they make the page large
LEAST_CELLS = 20  # a model takes about as much room as so many cells


def explorer(card: Card) -> Json:
    scope, legend, decision = card.scope, card.legend, card.decision
    first = decision.score if decision.score in scope.scores else scope.main_score
    panels, scores = [Panel(scope, split) for split in scope.eval_splits], scope.scores
    series = len(scope.methods) * max(len(card.lead.cells) if card.lead else 0, LEAST_CELLS)
    if is_cut := series * len(panels) * len(scores) > MOST_SERIES:
        panels, scores = panels[:1], [first]
    places = [palette.place_of(method, legend) for method in scope.methods]
    return {
        "title": legend.setups[scope.setup],
        "measure": "Largest gap, points" if card.many_groups else "Fairness",
        "lower_is_fairer": card.many_groups,
        "is_cut": is_cut,
        "scores": [legend.score(score) for score in scores],
        "score": scores.index(first),
        "colours": [palette.colour(place) for place in places],
        "policy": card.policy and _served(card.policy, card) | _policy(card),
        "splits": [
            {"name": panel.eval_split, "scores": _scores(card, panel, scores, series)}
            for panel in panels
        ],
    }


def _policy(card: Card) -> Json:
    method = card.scope.methods.index(card.decision.debiasing)
    return {
        "method": method,
        "role": "Recommended"
        if is_recommended(card.results, card.scope.setup)
        else "Not recommended",
        "certified": card.decision.threshold is not None,
        "refuted": card.decision.is_refuted,
    }


def _scores(card: Card, panel: Panel, scores: list[str], series: int) -> list[list[Json]]:
    """For each score, a point for each method."""
    results, found = card.results, []
    measure = "tpr_gap" if card.many_groups else "fairness"
    metrics = results.where("metrics", **panel.where, metric=[measure, "rc_auc"], attribute=None)
    counts = results.where("reviewed", **panel.where, certified=None)
    runs = dict(iter(counts.groupby(["score", "debiasing"], sort=False)))
    titles, flagged = method_titles(results, card.legend, panel), results.flagged(**panel.where)
    digits = digits_for(select(metrics, metric="rc_auc")["value"])
    for score in scores:
        x, y = (
            select(metrics, metric=metric, score=of).groupby("debiasing")["value"]
            for metric, of in (("rc_auc", score), (measure, score if score == ENSEMBLE else None))
        )
        means = pd.DataFrame({"x": x.mean(), "y": y.mean(), "seeds": x.size()}).reindex(titles)
        rivals = means.dropna().drop(flagged, errors="ignore")
        gains = rivals["y"].to_numpy() * (-1 if card.many_groups else 1)
        front, points = rivals.index[pareto(rivals["x"].to_numpy(), gains)], []
        for method, mean in means.iterrows():
            point: Json = {"name": titles[method], "front": method in front, "served": None}
            if mean.notna().all():
                point |= {"x": mean.x, "y": mean.y, "seeds": int(mean.seeds)}
                point |= {"shown": [number(mean.x, digits), number(mean.y)]}
            if (own := runs.get((score, method))) is not None and series <= MOST_SERIES:
                name = card.name_of(method, own) + ", ensemble" * (score == ENSEMBLE)
                point["served"] = _served(Served(name, card.one_seed(own)), card)
            points.append(point)
        found.append(points)
    return found


def _served(served: Served, card: Card) -> Json:
    order, fairness = served.worst_first, served.gap if card.many_groups else served.fairness
    by_cell = (served.reviewed, served.missed, *served.interval)
    return {
        "name": served.name,
        "at": served.at,
        "rows": served.rows,
        "levels": [
            _texts(values) for values in zip(served.review, served.accuracy, fairness, strict=True)
        ],
        "cells": [vars(served.cells[place]) for place in order],
        "by_cell": [
            _texts(np.stack(level, axis=1)[order].ravel()) for level in zip(*by_cell, strict=True)
        ],
    }


def _texts(values: Iterable[float]) -> str:
    return " ".join(map(number, values))
