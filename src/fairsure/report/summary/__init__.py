"""The summary of one data set and model, which the report, terminal, notebook and model card show.

Start with `Summary` below, which holds the numbers. Its sentences are the macros in
`templates/sentences/`, and `texts.py` renders it in each format.

A *policy* is a model's rule for deciding each row's class, and for sending a row to a person for
*review*, as when its uncertainty is above a threshold. A *miss* is a row that gets a wrong
automatic decision. A *goal* is a guarantee that the user asked for, and a *bound* is its limit on
one rate. The *incumbent* is the model that the user would run without a policy, usually one with no
debiasing. A `Decision` records the chosen run (its debiasing method, `debiasing`, and its seed),
its policy, the user's `goals`, a *certificate*, and any results on the test rows (`test`, an
`Evaluation`). Its `comparison` names the incumbent's run and says how the policy compares with it
and with the other *candidates*, the models that could have been chosen. The certificate records
which bounds are proved, or *certified*, by statistical tests on held-out *calibration rows*. The
decision's `state` is "met" or "unmet" for the goals, "no_target" if there are none, and "none" if
no model was chosen.

An *attribute* is one way to group rows, such as sex, and a *cell* is the rows of one class in one
group. A *tiny* cell has too few rows to be compared. A *complement* is a group such as "not
muslim", which is there only for comparison. A *setup* is one data set with one model, and its
*scope* (`SetupScope`) lists what was run on it. The `Legend` holds display names. An *audit*
analyses an existing model's predictions, where a *study* trains its own models.

`Results` holds the measurements and the stored warnings, each a `Note`. A `Panel` is one setup on
one test set (`eval_split`). `ShownModels` holds one seed's metrics for each method. A `ModelLine`
has one model's test results, a `CellLine` one cell's, and a `Table` holds formatted text. "With no
review" and "unreviewed" mean that the model decides every row. A *gap* is a difference between
groups' miss rates in one class. *Standard* is no debiasing.
"""

import math
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from fairsure.decision.break_even import BreakEven
from fairsure.decision.coverage import CoveredGroups
from fairsure.decision.deployed.manifest import Manifest
from fairsure.decision.evaluation import Evaluation
from fairsure.decision.goals.base import EVERY_CLASS, GAP, PRECISION, REVIEW
from fairsure.decision.harm import HarmedCell
from fairsure.decision.record import Decision, decision_of
from fairsure.decision.tally import BoundCount
from fairsure.report.cells import shown_models
from fairsure.report.prediction_sets import list_subsets
from fairsure.report.rendering import END_HEADING, END_ITEM, END_LINE, jinja_environment
from fairsure.report.summary import policy_tables
from fairsure.report.summary.cells import BarChart, CellLine, lay_out_bars, lines_under_policy
from fairsure.report.summary.gaps import Gap, find_gaps
from fairsure.report.summary.impact import ImpactLine, read_impact
from fairsure.report.summary.models import ModelLine, Models, count_class_rows, summarise_models
from fairsure.report.summary.names import DisplayNames, Origin, describe_model, is_complement
from fairsure.report.summary.notes import notes_in_summary
from fairsure.report.summary.policy_tables import CurveAxes
from fairsure.report.summary.rises import ErrorRise, read_rises
from fairsure.report.summary.sets import SetCoverage, read_set_coverage
from fairsure.report.table import Table
from fairsure.report.views import Legend, Panel, SetupScope
from fairsure.report.wording import number, ratio, run_name
from fairsure.results.gather import Results
from fairsure.sources.trained import TrainedModel
from fairsure.uncertainty.base import Score

SPACES_AND_NEWLINES = re.compile(r"[ \n]+")
SENTENCE_FILES = ("answers", "details", "engineers", "comparison")
NO_MODELS = Models(lines=[], test_rows=0)


@dataclass(frozen=True)
class Summary:
    """All that the summary says about one setup."""

    decision: Decision
    legend: Legend
    names: DisplayNames  # what to call the classes, groups and errors
    models: Models = NO_MODELS  # each model's test results with no review
    notes: list[str] = field(default_factory=list)  # the stored warnings that bear on it
    scope: SetupScope | None = None
    origin: Origin = "study"
    # These are the titles of the setups with the same rows and goals that it beat, or lost to.
    beaten_setups: list[str] = field(default_factory=list)
    better_setup: str | None = None
    set_coverage: SetCoverage | None = None  # of one model's prediction sets, if there are any
    # The rest are set only in an audit that asks for them.
    impact: list[ImpactLine] = field(default_factory=list)  # of each model, with no review
    policy_impact: list[ImpactLine] = field(default_factory=list)
    rises: list[ErrorRise] = field(default_factory=list)  # of each cell's errors, by model

    @classmethod
    def of_decision(
        cls, decision: Decision, legend: Legend, label: str = "label", positive: str | None = None
    ) -> Self:
        """Summarise a policy alone, without the other models or the stored warnings.

        `label` names the column with the classes, and `positive` is the class that an audit takes
        as the positive one of two, if any. `test.classes` has the counts of test rows for each
        class, and `test.cells` for each cell. Those counts, and the certificate's bounds, name
        their attribute if they have one.
        """
        test = decision.test
        if test:
            class_sizes = {outcome.label or "": outcome.rows for outcome in test.classes}
            attributes = {cell.attribute for cell in test.cells}
        else:
            class_sizes = {bound.label: 0 for bound in decision.certificate.bounds if bound.label}
            if not decision.goals.miss_limit(EVERY_CLASS):  # Some class may then have no bound.
                class_sizes = {}
            attributes = {bound.attribute for bound in decision.certificate.bounds}
        has_several_attributes = len(attributes - {None}) > 1
        names = DisplayNames.of(
            label, positive, class_sizes, decision.goals, has_several_attributes, legend.outcomes
        )
        return cls(decision=decision, legend=legend, names=names)

    @classmethod
    def of_manifest(cls, manifest: Manifest) -> Self:
        """Summarise a saved policy alone, from its manifest, the record that is saved with it.

        `generated_data` and `stand_in` both say that the data is synthetic. `roles.label` names the
        column with the classes, and `Score.known()` has the class of every uncertainty score.
        """
        origin: Origin = "audit" if manifest.source else "estimator"
        legend = Legend.of([], Score.known().values(), setups={}, stand_in=manifest.generated_data)
        if isinstance(manifest.source, TrainedModel):
            origin = "study"
            legend = legend.with_all_methods()
        legend = replace(legend, outcomes=manifest.outcomes)
        summary = cls.of_decision(manifest.decision, legend, label=manifest.roles.label)
        return replace(summary, origin=origin)

    @classmethod
    def of_policy(cls, results: Results, legend: Legend, scope: SetupScope) -> Self:
        """Summarise a setup's policy alone, from the results of a study or an audit.

        `scope.label` names the column with the classes, and `scope.positive` the positive class.
        """
        decision = decision_of(results, scope.setup)
        summary = cls.of_decision(decision, legend, scope.label, scope.positive)
        winners = results.outranked
        return replace(
            summary,
            origin="audit" if scope.source == "audit" else "study",
            beaten_setups=[legend.setups[name] for name in winners if winners[name] == scope.setup],
            better_setup=legend.setups[winners[scope.setup]] if scope.setup in winners else None,
        )

    @classmethod
    def of(cls, results: Results, legend: Legend, scope: SetupScope) -> Self:
        """Summarise a setup in full: its policy, its models and the warnings that bear on them.

        It shows one seed of each method on the setup's first test set, with the incumbent first.
        `shown.names` has those models' display names, and `shown.metrics` a row for each of their
        measured values. `format_note` writes a warning as text.
        """
        summary = cls.of_policy(results, legend, scope)
        decision = summary.decision
        comparison = decision.comparison
        panel = Panel(scope, scope.eval_splits[0])
        first_run = None
        if comparison.incumbent:
            first_run = (comparison.incumbent, comparison.incumbent_seed)
        shown = shown_models(results, legend, panel, first_run)
        names = summary.names
        if not (decision.test and decision.test.classes):
            # The decision does not say how large the classes are, so the models' metrics must.
            class_sizes = count_class_rows(shown.metrics)
            has_several_attributes = shown.metrics["attribute"].nunique() > 1
            names = DisplayNames.of(
                scope.label,
                scope.positive,
                class_sizes,
                decision.goals,
                has_several_attributes,
                legend.outcomes,
            )
        names = replace(names, favourable=scope.favourable)
        all_metrics = results.where("metrics", **panel.where)
        set_coverage = None
        if scope.conformal:
            subsets = list_subsets(results, panel)
            set_coverage = read_set_coverage(shown, subsets, names, scope.conformal)
        return replace(
            summary,
            names=names,
            set_coverage=set_coverage,
            models=summarise_models(shown, names) if shown.names else NO_MODELS,
            notes=notes_in_summary(results.notes, shown, decision, panel, legend),
            scope=scope,
            impact=read_impact(all_metrics, names),
            policy_impact=read_impact(all_metrics, names, "policy_"),
            rises=read_rises(results, legend, scope, names),
        )

    def lines(self, macro: str, *arguments: object) -> list[str]:
        """Call a macro of `templates/sentences/`, and return the items that it wrote.

        A macro returns one string, with the character `END_ITEM` between its items. Each item is
        one line of plain text, which each format then escapes in its own way.
        """
        files = (
            jinja_environment().get_template(f"sentences/{name}.jinja") for name in SENTENCE_FILES
        )
        macros = next(file.module for file in files if hasattr(file.module, macro))
        items = getattr(macros, macro)(self, *arguments).split(END_ITEM)
        texts = [SPACES_AND_NEWLINES.sub(" ", item).strip(" ") for item in items]
        return [text for text in texts if text]

    def say(self, macro: str, *arguments: object) -> str:
        """Call a macro, and join the items that it wrote into one paragraph."""
        return " ".join(self.lines(macro, *arguments))

    def headed_paragraphs(self, macro: str, *arguments: object) -> list[tuple[str, str]]:
        """Call a macro, and split each item into its heading and its text.

        The macro ends a heading with the character `END_HEADING`.
        """
        paragraphs = []
        for line in self.lines(macro, *arguments):
            heading, _, text = line.partition(END_HEADING)
            paragraphs.append((heading.strip(), text.strip()))
        return paragraphs

    @cached_property
    def answers_in_lines(self) -> list[tuple[str, list[str]]]:
        """The five questions that a manager asks, each with the lines of its answer."""
        return [
            (question, [line.strip() for line in answer.split(END_LINE) if line.strip()])
            for question, answer in self.headed_paragraphs("answers")
        ]

    @property
    def answers(self) -> list[tuple[str, str]]:
        """The five questions, each with its answer as one paragraph."""
        return [(question, " ".join(lines)) for question, lines in self.answers_in_lines]

    @property
    def warnings(self) -> list[str]:
        """Any reasons not to rely on the policy, followed by the stored warnings.

        Such a reason is, for example, that the test rows contradict the certificate.
        """
        return [*self.decision.reasons_for_distrust(), *self.notes]

    @property
    def regressions(self) -> list[ErrorRise]:
        """The cells whose error rate has risen significantly by more than the audit allows."""
        return [rise for rise in self.rises if rise.is_regression]

    def impact_of(self, model: ModelLine) -> list[ImpactLine]:
        """Return one model's impact ratios in its worst seed, without the reference groups."""
        lines = [
            line
            for line in self.impact
            if line.method == model.method and line.group != line.reference
        ]
        return [line for line in lines if line.seed == lines[0].seed]

    @property
    def is_audit(self) -> bool:
        """Whether the results come from an audit."""
        return self.origin == "audit"

    def model_in_words(self, method: str) -> str:
        """Name a model for a reader who does not know the methods, in lower case."""
        return describe_model(method, self.origin, self.legend)

    @property
    def keeps_incumbent(self) -> bool:
        """Whether the chosen run is the incumbent."""
        decision, comparison = self.decision, self.decision.comparison
        chosen = decision.debiasing, decision.seed
        return comparison.incumbent is None or chosen == (
            comparison.incumbent,
            comparison.incumbent_seed,
        )

    @property
    def baseline(self) -> str:
        """What the reader knows the incumbent as, where the policy is compared with it."""
        if self.keeps_incumbent:
            return "the model alone"
        return f"“{self.incumbent_name}”" if self.is_audit else "the plain model"

    @property
    def has_all_test_rows(self) -> bool:
        """Whether the policy is measured on the same rows as the models. An audit's may not be."""
        return not self.decision.test or self.decision.test.overall.rows >= self.models.test_rows

    @property
    def chosen_name(self) -> str:
        """The display name of the chosen run, such as "Standard seed 1"."""
        return run_name(self.decision.debiasing, self.decision.seed, self.legend)

    @property
    def incumbent_name(self) -> str:
        """The display name of the incumbent's run."""
        comparison = self.decision.comparison
        return run_name(comparison.incumbent, comparison.incumbent_seed, self.legend)

    @property
    def review_percent(self) -> float | None:
        """The percent of rows that the policy sends to review, if that is known.

        It is of the test rows, or of the calibration rows if there are no test rows. Every output
        quotes this one number, so that they agree.
        """
        if test := self.decision.test:
            # `overall` counts all the test rows, and the accepted ones are those not reviewed.
            return 100 * (test.overall.rows - test.overall.accepted) / test.overall.rows
        calibration_share = self.decision.certificate.review
        return None if calibration_share is None else 100 * calibration_share

    @property
    def test_results(self) -> Evaluation | None:
        """The policy's results on the test rows, if they can be shown beside the incumbent's.

        They cannot if they have no counts by class, or if the goals were not met, since the policy
        then has no threshold.
        """
        test = self.decision.test
        return test if test and test.classes and self.decision.state != "unmet" else None

    @property
    def infers_groups(self) -> bool:
        """Whether the decisions use each row's likely group, as inferred from its features.

        Either the policy does that, or the debiasing method "joint" does, which predicts class and
        group together. That method's name may follow a classifier's, as in "trees+joint" for
        boosted trees. In an audit, "joint" would be only a model's name.
        """
        uses_joint = self.decision.debiasing.rpartition("+")[2] == "joint" and not self.is_audit
        return uses_joint or self.decision.policy.infers_groups

    @property
    def harmed_cells(self) -> list[HarmedCell]:
        """The cells with more misses than under the incumbent, the largest rise in rate first.

        Complements come last. A `HarmedCell` counts its `rows`, and those `missed` by the policy
        and by the incumbent.
        """
        return sorted(
            self.decision.comparison.payers,  # the stored name of the harmed cells
            key=lambda cell: (
                is_complement(cell.attribute, cell.group),
                (cell.incumbent_missed - cell.missed) / cell.rows,
            ),
        )

    @cached_property
    def exceeded_bounds(self) -> list[BoundCount]:
        """The certified bounds that the test rows exceed, which sampling error can cause."""
        test = self.test_results
        return test.exceeded(self.decision.certificate.bounds) if test else []

    @property
    def breach(self) -> BoundCount | None:
        """The clearest of the broken bounds that refute the certificate, if any does."""
        test = self.decision.test
        breaches = self.exceeded_bounds if test and test.contradicts else []
        return next(iter([*breaches, *self.decision.certificate.refuted_by]), None)

    def finding(self, counts: BoundCount) -> str:
        """Say what was measured for a bound. It gets more decimals if it would equal its limit."""
        digits, limit = 1, 100 * counts.bound.limit
        while (
            digits < 4
            and counts.percent != limit
            and round(counts.percent, digits) == round(limit, 6)
        ):
            digits += 1
        return counts.bound.kind.finding(counts.bound, number(counts.percent, digits), self.names)

    @cached_property
    def covered_groups(self) -> CoveredGroups:
        """The groups that the goals cover, and those that have too few rows for that."""
        certificate = self.decision.certificate
        return CoveredGroups.of(certificate.bounds, certificate.not_covered)

    @cached_property
    def break_even(self) -> BreakEven | None:
        """The rates of reviewers' errors that can be borne, if the policy has test results."""
        test = self.test_results
        return BreakEven.of(test, self.decision.certificate.bounds) if test else None

    @cached_property
    def main_gap(self) -> Gap | None:
        """The gap between groups to tell a reader about: under a usable policy, or with no review.

        A policy may have too few test rows to show a gap that is significant for the incumbent on
        all of them. Its gap between those same two cells then comes before a wider one.
        """
        incumbents_gaps = self.models.lines[0].gaps if self.models.lines else []
        if not self.test_results or self.decision.lacks_certificate:
            return incumbents_gaps[0] if incumbents_gaps else None
        gaps = find_gaps(self.cells)
        if not (gaps and gaps[0].is_significant):
            known_gaps = (gap for gap in incumbents_gaps if gap.is_significant)
            gaps = [*(now for gap in known_gaps for now in gap.among(self.cells)), *gaps]
        return gaps[0] if gaps else None

    @property
    def unbounded_cells(self) -> list[CellLine]:
        """Those of `main_cells` in whose class no goal limits the miss rate, the worst first.

        `miss_limit` gives a class's limit, or None.
        """
        return [cell for cell in self.main_cells if not self.decision.goals.miss_limit(cell.label)]

    @property
    def uncovered_excess(self) -> CellLine | None:
        """The worst cell that is too small to be certified, if it misses more than the limit."""
        certificate, goals = self.decision.certificate, self.decision.goals
        if not (self.test_results and certificate.not_covered):
            return None
        covered = {
            self.names.cell(bound.attribute, bound.group, bound.label)
            for bound in certificate.bounds
        }
        cells = (
            cell
            for cell in self.cells
            if cell.title not in covered
            and cell.miss_rate > 100 * (goals.miss_limit(cell.label) or 1)
        )
        return max(cells, key=lambda cell: cell.miss_rate, default=None)

    @property
    def changes_errors(self) -> bool:
        """Whether the policy's errors on the test rows differ from the incumbent's in any cell."""
        if not self.test_results:
            return False
        return not self.keeps_incumbent or any(cell.gain for cell in self.cells)

    @property
    def incumbent_breaks_limit(self) -> bool:
        """Whether the incumbent, with no review, misses more of a cell than a goal allows."""
        return any(
            (cell.incumbent_miss_rate or 0)
            > 100 * (self.decision.goals.miss_limit(cell.label) or 1)
            for cell in self.main_cells
        )

    @property
    def unbounded_topics(self) -> list[str]:
        """Phrases for what no goal limits, such as "precision" or "the gap between groups".

        `PRECISION`, `GAP` and `REVIEW` are such phrases, and `goals.promises` lists the goals.
        """
        topics = [PRECISION, GAP, REVIEW, "cases unlike those tested"]
        for goal in self.decision.goals.promises:
            topics = goal.leaves_unbounded(topics)  # each goal removes the topics that it limits
        return topics

    @cached_property
    def cells(self) -> list[CellLine]:
        """Each cell's test results under the policy, or else under the first model, unreviewed.

        The first model is the incumbent, if there is one.
        """
        if not self.test_results:
            return self.models.lines[0].cells if self.models.lines else []
        return lines_under_policy(self.test_results, self.names)

    @property
    def main_cells(self) -> list[CellLine]:
        """The cells that are neither tiny nor complements, the highest miss rate first."""
        worst_first = sorted(self.cells, key=lambda cell: cell.sort_key)
        return [cell for cell in worst_first if not (cell.is_tiny or cell.is_complement)]

    @property
    def bar_chart(self) -> BarChart:
        """The layout of the chart of each cell's miss rate.

        It says which bars are shown before the reader unfolds the rest, and where the axis ends.
        """
        return lay_out_bars(self.cells)

    @property
    def curve_axes(self) -> CurveAxes | None:
        """The axes of the plot of misses against review, or None if it has under two points.

        `curve` has the percents of test rows reviewed and missed at each of several uncertainty
        thresholds.
        """
        if not self.test_results or len(self.test_results.curve) < 2:
            return None
        return policy_tables.fit_curve_axes(self.test_results.curve)

    @property
    def worst_rates(self) -> tuple[float, float]:
        """The highest miss rate of any large cell: under the policy, and under simple review."""
        assert self.test_results
        rates = policy_tables.worst_rates(self.test_results)
        return rates[0], rates[-1]

    def comparison_table(self) -> Table:
        """Tabulate reviews and misses per 1,000 rows, under the policy and under the incumbent."""
        assert self.test_results
        table = policy_tables.comparison_table(
            self.test_results, self.baseline, self.names, self.has_all_test_rows
        )
        return self._with_data_notices(table)

    def selection_table(self) -> Table:
        """Tabulate each group's precision and selection rate for a class.

        The selection rate is the percent of the group's rows that are automatically decided to be
        of that class. If there are `test_results`, the incumbent's rates are shown too.
        """
        baseline = self.baseline if self.test_results and self.has_all_test_rows else None
        table = policy_tables.selection_table(self.cells, self.names, baseline)
        return self._with_data_notices(table)

    def cell_table(self) -> Table:
        """Tabulate each cell's reviews and misses under the policy, even if its goals are unmet."""
        test = self.decision.test
        return policy_tables.cell_table(lines_under_policy(test, self.names) if test else [])

    def model_table(self) -> Table:
        """Tabulate each model's accuracy and its main gap between two groups, with no review."""
        columns = ["With no review", "Its main gap is between", "Gap, points", "Accuracy, %"]
        rows = []
        for model in self.models.lines:
            between, points = "", math.nan
            for gap in model.gaps[:1]:
                between, points = f"{gap.worse.title} and {gap.better.group}", gap.points
                between += "" if gap.is_significant else " (could be chance)"
            rows.append([model.name, between, number(points), number(model.accuracy)])
        if self.impact:
            columns.append("Lowest impact ratio" + (" of any seed" if self.impact[0].seed else ""))
            for row, model in zip(rows, self.models.lines, strict=True):
                ratios = [line.ratio for line in self.impact_of(model) if not line.is_tiny]
                # The reference group's own ratio is 100, and is not among these.
                row.append(ratio(min(100, *ratios) if ratios else math.nan))
        caption = f"Each model on all {self.models.test_rows:,} test cases."
        return self._with_data_notices(Table(caption=caption, columns=columns, rows=rows, stubs=2))

    def rejection_reason(self, model: ModelLine) -> str | None:
        """Return why an audited model was not chosen, as a code that the sentences put into words.

        It is None for the chosen model, or if none was chosen. A model with no stored reason was
        never a candidate.
        """
        if self.decision.debiasing in ("", model.method):
            return None
        for rejected in self.decision.comparison.passed_over:
            if rejected.debiasing == model.method:
                return rejected.reason
        is_worse = any(rise.method == model.method for rise in self.regressions)
        return "worse" if is_worse else "no score"

    def _with_data_notices(self, table: Table) -> Table:
        """Attach any notices about the data, such as that it is synthetic, to a table.

        They become its warnings, so that the CSV file that the report offers has them too.
        """
        return replace(table, warnings=self.legend.notices)
