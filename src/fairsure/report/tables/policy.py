"""The chosen policy's tables."""

from fairsure.decision.record import decision_of
from fairsure.report.summary import Summary
from fairsure.report.table import Table
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import count, number, shortened
from fairsure.results.gather import Results


def decision(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    summary = Summary.of_policy(results, legend, panels[0].scope)
    rows = []
    if test := summary.decision.test:
        for group in test.groups:
            title = test.title(group) + (" (too few rows)" if group.tiny else "")
            rates = group.error_rate, group.coverage, group.risk
            rows.append([title, count(group.rows), *map(number, rates)])
    columns = ["Group", "Test rows", "Errors, %", "Accepted, %", "Errors among accepted, %"]
    keep = 5 if summary.decision.policy.threshold is not None else 3
    sentences = [summary.say("headline"), *summary.lines("rules"), "Errors are with no review."]
    caption = " ".join(shortened(sentence) for sentence in sentences)
    return Table(caption, columns[:keep], [row[:keep] for row in rows], rules={1})


def policy_cells(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    return Summary.of_policy(results, legend, panels[0].scope).cell_table()


def budgets(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    test = decision_of(results, panels[0].scope.setup).test
    rows = []
    for point in test.curve if test else ():
        verdict = "chosen" if point.is_chosen else "met" if point.meets_goals else "not met"
        before = "" if point.incumbent_missed is None else number(point.incumbent_missed)
        rows.append([verdict, number(point.review), number(point.missed), before])
    caption = (
        "The policy with its threshold moved, in percent of its test rows. Only the chosen one is "
        "certified. The incumbent has as many of its least confident rows reviewed."
    )
    return Table(caption, ["Goals", "To review", "Wrong decisions", "The incumbent's"], rows)


def alternatives(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    summary = Summary.of_policy(results, legend, panels[0].scope)
    caption = (
        "Forecasts from validation rows, made before any threshold was certified. Each is the "
        "difference from the chosen policy's own forecast, in points, after review."
    )
    columns = ["Role", "Policy", "To review", "Wrong automatic decisions", "Fairness"]
    table = Table(
        caption, columns + ["Wrong, weighed by cost"] * bool(summary.decision.goals.costs), [], 2
    )
    for estimate in summary.decision.comparison.estimates[1:]:
        own, chosen = (
            [100 * e.review, 100 * e.errors, e.fairness, 100 * (e.weighted_errors or 0)]
            for e in (estimate, summary.decision.comparison.estimates[0])
        )
        changes = [number(a - b, signed=True) for a, b in zip(own, chosen, strict=True)]
        name = summary.say("policy_name", estimate, estimate.dial)
        table.rows.append([estimate.kind.capitalize(), name, *changes][: len(table.columns)])
    return table
