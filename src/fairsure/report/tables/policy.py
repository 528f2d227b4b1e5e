"""Build the tables about the policy that was chosen for deployment.

A *policy* is a model's decision rule together with the checks that send uncertain rows to a person
for *review*. The other rows are *accepted*, and a *miss* is an accepted row that is decided
wrongly. The user's *goals* are limits on the policy, such as on its error rate, and it is
*certified* when held-out calibration rows show that it meets them. The *incumbent* is the model
that the user would run without fairsure. A *cell* is the rows of one class in one group of people.

`panels[0].scope` names the *setup* (data set and model) that a table is for, and the `Legend` gives
display names. A setup's `Decision` records its policy, and in `test` the results on the test rows,
which are None if no policy was evaluated. `Summary.of_policy` reads that decision. Its `say` and
`lines` run the Jinja macro of a given name on it, and return one paragraph or a list of sentences.
`Table.stubs` is the number of leading columns that hold words.

`Results` holds the measurements, from which `decision_of` reads a setup's decision. A `Panel` is
one setup on one test set, and a `Table` holds formatted text. `number` and `count` format a decimal
and a whole number. "With no review" means that the model decides every row, and none is sent to a
person.
"""

from fairsure.decision.record import decision_of
from fairsure.decision.search import PolicyEstimate
from fairsure.report.summary import Summary
from fairsure.report.table import Table
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import count, number, shortened
from fairsure.results.gather import Results


def decision(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of the decision's test results: a row for all groups, then one for each.

    If the policy has an uncertainty threshold, the table also has the percent of rows accepted
    (`coverage`) and the error rate among them (`risk`). The caption has the "headline", which says
    what is certified, and the "rules", which say when the policy reviews a row, each `shortened` if
    it is long. `error_rate` is the percent of errors with no review.
    """
    summary = Summary.of_policy(results, legend, panels[0].scope)
    has_threshold = summary.decision.policy.threshold is not None
    columns = ["Group", "Test rows", "Errors, %"]
    if has_threshold:
        columns += ["Accepted, %", "Errors among accepted, %"]
    rows = []
    test_results = summary.decision.test
    if test_results:
        for group in test_results.groups:  # the first entry is for all rows together
            title = test_results.title(group)  # such as "All rows" or "sex: female"
            if group.tiny:  # too small to be compared
                title += " (too few rows)"
            row = [title, count(group.rows), number(group.error_rate)]
            if has_threshold:
                row += [number(group.coverage), number(group.risk)]
            rows.append(row)
    sentences = [summary.say("headline"), *summary.lines("rules"), "Errors are with no review."]
    caption = " ".join(shortened(sentence) for sentence in sentences)
    return Table(caption=caption, columns=columns, rows=rows, rules={1})  # a line above row 1


def policy_cells(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of each cell's reviews and misses, beside the incumbent's misses."""
    summary = Summary.of_policy(results, legend, panels[0].scope)
    table = summary.cell_table()
    if summary.decision.state == "unmet":
        table.caption = (
            "No policy met the goals. This is the best candidate's model with no review, on the "
            "rows that were held out to test one, in percent with exact 95% intervals."
        )
    return table


def budgets(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of the policy's misses at other budgets, that is, amounts of review.

    Each row is one uncertainty threshold, a point of `test.curve`, and `is_chosen` marks the
    policy's own. A point `meets_goals` if each rate that a goal limits is, on the test rows, within
    that limit or no worse than at the policy's own threshold. The table shows the percents of test
    rows reviewed and missed, and the percent that the incumbent misses with the same amount of
    review.
    """
    test_results = decision_of(results, panels[0].scope.setup).test
    rows = []
    if test_results:
        for point in test_results.curve:
            if point.is_chosen:
                verdict = "chosen"
            elif point.meets_goals:
                verdict = "met"
            else:
                verdict = "not met"
            incumbent = "" if point.incumbent_missed is None else number(point.incumbent_missed)
            rows.append([verdict, number(point.review), number(point.missed), incumbent])
    caption = (
        "The policy with its threshold moved, in percent of its test rows. A certificate is for "
        "the chosen threshold alone. The incumbent has as many of its least confident rows "
        "reviewed."
    )
    return Table(
        caption=caption if rows else "No threshold was certified, so there is none to move.",
        columns=["Goals", "To review", "Wrong decisions", "The incumbent's"],
        rows=rows,
    )


def alternatives(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of how other candidate policies were forecast to differ from the chosen one.

    The forecasts (`comparison.estimates`) are from the validation rows, and the first is the chosen
    policy's. Each other has a `kind`, which is why it is of interest: "fairest" or "least review".
    If the user gave each class's errors a cost, there is also a column of cost-weighted misses.
    """
    summary = Summary.of_policy(results, legend, panels[0].scope)
    has_costs = bool(summary.decision.goals.costs)
    table = Table(
        caption="Forecasts from validation rows, made before any threshold was certified. Each is "
        "the difference from the best candidate's own forecast, in points, after review.",
        columns=["Role", "Policy", "To review", "Wrong automatic decisions", "Fairness"],
        rows=[],
        stubs=2,
    )
    if has_costs:
        table.columns.append("Wrong, weighed by cost")
    forecasts = summary.decision.comparison.estimates
    for forecast in forecasts[1:]:
        percents = _list_percents(forecast, has_costs)
        chosen_percents = _list_percents(forecasts[0], has_costs)
        changes = [
            number(percent - chosen_percent, signed=True)
            for percent, chosen_percent in zip(percents, chosen_percents, strict=True)
        ]
        # `dial` says whether the policy reweights its decisions by each row's likely group.
        reweights_groups = forecast.dial
        # This names the candidate's model, and what it uses to pick the rows for review.
        policy_name = summary.say("policy_name", forecast, reweights_groups)
        table.rows.append([forecast.kind.capitalize(), policy_name, *changes])
    return table


def _list_percents(forecast: PolicyEstimate, has_costs: bool) -> list[float]:
    """List a forecast's review rate, miss rate, fairness and any cost-weighted miss rate.

    A `PolicyEstimate` is what the validation rows forecast for a candidate policy. `has_costs` says
    whether the user gave each class's errors a cost. All are returned in percent. Fairness, which
    is 100 when the groups have equal true-positive rates, is stored that way, and the others are
    stored as fractions.
    """
    percents = [100 * forecast.review, 100 * forecast.errors, forecast.fairness]
    if has_costs:
        percents.append(100 * (forecast.weighted_errors or 0))
    return percents
