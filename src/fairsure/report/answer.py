"""The few plain sentences that a report opens with."""

from fairsure.decision.record import Decision, decision_of
from fairsure.errors import listing
from fairsure.report.explain import explain, who_pays
from fairsure.report.views import Legend, Panel, Scope
from fairsure.report.wording import number
from fairsure.results.comparisons import verdict, widening
from fairsure.results.gather import Results, baseline_of, select

RELIABILITY = {
    "worse": "Yes: here the fairer model is less reliable.",
    "better": "No: here the fairer model is also more reliable.",
    "tie": "Not measurably: the fairer model's reliability ties with Standard's.",
}


def answer(results: Results, legend: Legend, scope: Scope) -> list[list[str]]:
    """Paragraphs, each a list of sentences of which the first is the point."""
    panels = [Panel(scope, split) for split in scope.eval_splits]
    paragraphs = [_comparison(results, legend, panels)]
    if scope.recommend:
        chosen = decision_of(results, scope.setup)
        paragraphs.append(explain(chosen, legend))
        paragraphs.append(who_pays(chosen) + _widening(results, panels[0], chosen))
    return [paragraph for paragraph in paragraphs if paragraph]


def _comparison(results: Results, legend: Legend, panels: list[Panel]) -> list[str]:
    panel, score = panels[0], panels[0].scope.main_score

    def mean(metric: str, method: str, of: str | None = None) -> float:
        where = {"metric": metric, "debiasing": method, "score": of}
        return results.where("metrics", **panel.where, **where)["value"].mean()

    def against_standard(at: Panel, metric: str, method: str, of: str | None = None) -> str:
        rows = results.where("metrics", **at.where, metric=f"{metric}_vs_standard")
        found = select(rows, debiasing=method, score=of)
        return next((verdict(metric, row.low, row.high) for row in found.itertuples()), "")

    rows = results.where("metrics", **panel.where, metric="fairness", score=None)
    sound = rows[~rows["debiasing"].isin(results.flagged(**panel.where))].dropna(subset="value")
    if sound.empty:
        return ["There is no sound result to report.", "See the warnings."]
    fairness = sound.groupby("debiasing")["value"].mean()
    base = baseline_of(list(fairness.index), "")
    others = fairness.drop(base, errors="ignore")
    best = others.idxmax() if len(others) else base
    name = legend.method(best)
    if not base or best == base:
        opening = (
            f"{name} is the fairest sound model here."
            if len(fairness) > 1
            else f"One sound model: {name}."
        )
        return [
            opening,
            f"Its accuracy is {number(mean('accuracy', best))}% and its fairness "
            f"{number(fairness[best])}, where 100 means that each class is recognised "
            "equally often "
            "in every group.",
        ]
    fairer, reliability = against_standard(panel, "fairness", best), ""
    if fairness[best] <= fairness[base] or fairer == "tie":
        point = "The fairest debiased model is not clearly fairer than Standard, the plain model."
    else:
        reliability = against_standard(panel, "rc_auc", best, score)
        point = RELIABILITY.get(reliability, f"{name} is the fairest.")
    sentences = [
        point,
        f"On the {panel.eval_split} test set, {name}, the fairest debiased model, takes fairness "
        f"from Standard's {number(fairness[base])} to {number(fairness[best])} out of 100, and "
        f"accuracy from {number(mean('accuracy', base))}% to {number(mean('accuracy', best))}%.",
        "When a model may skip the rows it is least sure of, its error rate, averaged over every "
        f"amount of skipping, goes from {number(100 * mean('aurc', base, score), 2)}% to "
        f"{number(100 * mean('aurc', best, score), 2)}%.",
    ]
    free = [
        legend.method(method)
        for method in others.sort_values(ascending=False).index
        if method != best and against_standard(panel, "fairness", method) == "better"
        if against_standard(panel, "rc_auc", method, score) in ("tie", "better")
    ]
    if free and reliability == "worse":
        sentences[0] = "Yes for the fairest model, but not for all."
        sentences.append(
            f"Fairer than Standard with no measurable loss of reliability: {listing(free)}."
        )
    words = {"worse": "less reliable than", "better": "more reliable than", "tie": "tied with"}
    for other in panels[1:]:
        if (found := against_standard(other, "rc_auc", best, score)) in words:
            sentences.append(f"On the {other.eval_split} test set it is {words[found]} Standard.")
    return sentences


def _widening(results: Results, panel: Panel, chosen: Decision) -> list[str]:
    if chosen.state == "none":
        return []
    run = {"debiasing": chosen.debiasing, "seed": chosen.seed, "score": chosen.score}
    curve = results.where("curves", **panel.where, **run, group=None).set_index("coverage")
    if curve.empty or not (at := widening(curve)):
        return []
    return [
        f"Take care: accepting {at}% of rows lowers this model's overall error but widens the gap "
        f"between groups, from {number(curve.loc[100, 'risk_gap'])} to "
        f"{number(curve.loc[at, 'risk_gap'])} points."
    ]
