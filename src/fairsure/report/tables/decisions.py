"""Tables to act on: what differs, who is abstained on, which findings hold."""

from fairsure.report.findings import judge
from fairsure.report.table import Table
from fairsure.report.views import ENSEMBLE, Legend, Panel
from fairsure.report.wording import (
    caveats,
    digits_for,
    method_titles,
    number,
    quantity,
    with_interval,
)
from fairsure.results.comparisons import coverage_of_widest_gap, has_many_groups, interval_verdict
from fairsure.results.gather import Results, find_standard, select
from fairsure.results.measure import COVERAGE


def differences(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    panel = panels[0]
    metrics, score = results.where("metrics", **panel.where, attribute=None), panel.scope.main_score
    wanted: dict[str, tuple[str, str | None]] = {
        "Fairness": ("fairness", None),
        "Accuracy": ("accuracy", None),
        "DTO": ("dto", None),
    }
    if has_many_groups(results, panel.scope.setup):
        wanted = {"Largest TPR gap": ("tpr_gap", None), **wanted}
    if score:
        wanted[f"RC-AUC {legend.score(score)}"] = "rc_auc", score
    table = Table(
        f"{legend.panel(panel)}. Means over seeds, with 95% bootstrap intervals over test rows. "
        "RC-AUC is over every amount of review, and the others are with none. "
        "Differences are from a model named Standard; one whose interval holds 0 is a tie. The "
        "intervals leave out the spread over seeds. Noise in small cells counts as unfairness, and "
        "the intervals allow for it, so they can lie to the fairer side of the value.",
        ["Metric", "Method", "Verdict", "Value", "Minus Standard"],
        [],
        stubs=3,
        warnings=caveats(results, legend, panel),
    )
    if panel.scope.learner_runs:
        table.caption += (
            " Other learners differ from it by more than debiasing, and get no verdict."
        )
    flagged, titles = results.flagged(**panel.where), method_titles(results, legend, panel)
    standard = find_standard(panel.scope.methods, "")
    for title, (metric, its_score) in wanted.items():
        table.rules |= {len(table.rows)} - {0}
        means = select(metrics, metric=f"{metric}_mean", score=its_score)
        gaps = select(metrics, metric=f"{metric}_vs_standard", score=its_score)
        digits = digits_for(means["value"]) if metric == "rc_auc" else 1
        mean_of, gap_of = ({r.debiasing: r for r in rows.itertuples()} for rows in (means, gaps))
        for method in (method for method in titles if method in mean_of):
            mean, judged, change = mean_of[method], "", ""
            if method not in panel.scope.learner_runs and (gap := gap_of.get(method)):
                is_flagged = flagged & {method, standard}
                judged = "flagged" if is_flagged else interval_verdict(metric, gap.low, gap.high)
                change = with_interval(gap.value, gap.low, gap.high, digits, signed=True)
            value = with_interval(mean.value, mean.low, mean.high, digits)
            table.rows.append([title, titles[method], judged, value, change])
    return table


def against_sr(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    panel, titles = panels[0], method_titles(results, legend, panels[0])
    table = Table(
        f"{legend.panel(panel)}. Each score's RC-AUC minus that of SR on the same model and rows; "
        "below 0 is better. Means over seeds, with paired 95% intervals, each on its own.",
        ["Method", "Score", "Verdict", "RC-AUC minus SR's"],
        [],
        stubs=3,
        warnings=caveats(results, legend, panel),
    )
    changes = results.where("metrics", **panel.where, metric="rc_auc_vs_sr")
    found = {(row.debiasing, row.score): row for row in changes.itertuples()}
    digits = digits_for(results.where("metrics", **panel.where, metric="rc_auc")["value"])
    for method, name in titles.items():
        table.rules |= {len(table.rows)} - {0}
        for row in filter(None, (found.get((method, score)) for score in panel.scope.scores)):
            shown = with_interval(row.value, row.low, row.high, digits, signed=True)
            table.rows.append(
                [
                    name,
                    legend.score(row.score),
                    interval_verdict("rc_auc", row.low, row.high),
                    shown,
                ]
            )
    return table


def abstention(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    panel = panels[0]
    curves = results.where("curves", **panel.where, group=None)
    columns = ["risk", "worst_risk", "risk_gap", "worst_accepted"]
    means = curves.groupby(["debiasing", "score", "coverage"])[columns].mean()
    table = Table(
        f"{legend.panel(panel)}. Who is abstained on: percent errors among accepted rows, with all "
        f"rows accepted and then with the most certain {COVERAGE}%. The gap lies between the best "
        "and the worst group. The flag gives a coverage at which abstention lowers "
        "the overall error "
        "but widens the gap. Means over seeds.",
        ["Method", "Score", "Flag", "Errors", "Worst group", "Gap", "Least accepted group"],
        [],
        stubs=3,
        warnings=caveats(results, legend, panel),
    )
    for method, name in method_titles(results, legend, panel).items():
        table.rules |= {len(table.rows)} - {0}
        for score in panel.scope.scores:
            if (method, score, 100) not in means.index:
                continue
            curve = means.loc[method, score]
            full, cut = curve.loc[100], curve.loc[COVERAGE]
            at = coverage_of_widest_gap(curve)
            moves = [_move(full[c], cut[c]) for c in columns[:3]]
            flag = f"widens the gap at {at}%" if at else ""
            title = legend.score(score) + " (own errors)" * (score == ENSEMBLE)
            table.rows.append([name, title, flag, *moves, number(cut["worst_accepted"])])
    return table


def _move(start: float, end: float) -> str:
    parts: dict[str, str] = {"all rows": number(start), f"{COVERAGE}% accepted": number(end)}
    return quantity(" to ".join(parts.values()), parts)


def baseline(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    beaten = results.notes_on(panels[0].scope.setup, None, ["baseline"])
    table = Table(
        "A plain classifier on the same features, with no debiasing, beside the means "
        "of the study's models, with no review. AURC is that of the top probability, in percent.",
        ["Test set", "Model", "Accuracy", "Fairness", "AURC"],
        [],
        stubs=2,
        warnings=[note.text for note in beaten],
    )
    for panel in panels:
        table.rules |= {len(table.rows)} - {0}
        models = results.where("baseline", **panel.where).set_index("model")
        found = {name: [row.accuracy, row.fairness, row.aurc] for name, row in models.iterrows()}
        metrics = results.where("metrics", **panel.where, attribute=None)
        for method, title in method_titles(results, legend, panel).items():
            found[title] = [
                select(metrics, debiasing=method, metric=metric, score=score)["value"].mean()
                for metric, score in (("accuracy", None), ("fairness", None), ("aurc", "sr"))
            ]
        for name, (accuracy, fairness, area) in found.items():
            figures = number(accuracy), number(fairness), number(100 * area, 2)
            table.rows.append([legend.test_set(panel.eval_split), name, *figures])
    return table


def findings(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    scopes = {panel.scope.setup: panel.scope for panel in panels}
    table = Table(
        "The six findings of Kuzmin et al. (2023), tested on this study by differences paired over "
        "seeds, with 95% t intervals; those of findings 3 and 5 hold for all their comparisons "
        "together. Methods with a diverged or collapsed run are left out.",
        ["Setup", "Finding", "Verdict", "Evidence"],
        [],
        stubs=4,
    )
    for setup, scope in scopes.items():
        table.rules |= {len(table.rows)} - {0}
        table.rows += [[legend.setups[setup], *row] for row in judge(results, scope, legend)]
    if len(scopes) == 1:
        table.columns, table.rows = table.columns[1:], [row[1:] for row in table.rows]
    return table
