"""One value that the card, the terminal, the notebook and the model card all show.

It holds the figures. The sentences are in `templates/sentences.jinja`.
"""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from fairsure.common.notes import UNSOUND, Note
from fairsure.decision.deployed.manifest import Manifest
from fairsure.decision.evaluation import Evaluation
from fairsure.decision.goals.base import GAP, PRECISION, REVIEW, Bound
from fairsure.decision.harm import HarmedCell
from fairsure.decision.record import Decision, decision_of
from fairsure.report.cells import shown_models
from fairsure.report.rendering import NEXT, THEN, templates
from fairsure.report.summary import cells, policy_tables
from fairsure.report.summary.cells import CellLine
from fairsure.report.summary.models import ModelLine, Models, class_sizes, models_of
from fairsure.report.summary.names import DisplayNames, is_complement
from fairsure.report.table import Table
from fairsure.report.views import Legend, Panel, SetupScope
from fairsure.report.wording import note_text, number, run_name
from fairsure.results.gather import Results
from fairsure.uncertainty.base import Score

BEARING = ("data", "few_rows", "baseline", "unchanged", "unfinished", *UNSOUND)  # kinds of notes
SPACES = re.compile(r"[ \n]+")
NO_MODELS = Models([], 0, [], [])


@dataclass(frozen=True)
class Summary:
    decision: Decision
    legend: Legend
    names: DisplayNames
    models: Models = NO_MODELS
    notes: list[str] = field(default_factory=list)
    scope: SetupScope | None = None

    @classmethod
    def of_decision(
        cls, decision: Decision, legend: Legend, label: str = "label", positive: str | None = None
    ) -> Self:
        """Of the policy alone."""
        test = decision.test
        sizes = {own.label or "": own.rows for own in test.classes} if test else {}
        parts = test.cells if test else decision.certificate.bounds
        several = len({part.attribute for part in parts} - {None}) > 1
        return cls(
            decision, legend, DisplayNames.of(label, positive, sizes, decision.goals, several)
        )

    @classmethod
    def of_manifest(cls, manifest: Manifest) -> Self:
        legend = Legend.of([], Score.known().values(), {}, manifest.generated_data)
        return cls.of_decision(manifest.decision, legend, manifest.roles.label)

    @classmethod
    def of_policy(cls, results: Results, legend: Legend, scope: SetupScope) -> Self:
        decision = decision_of(results, scope.setup)
        return cls.of_decision(decision, legend, scope.label, scope.positive)

    @classmethod
    def of(cls, results: Results, legend: Legend, scope: SetupScope) -> Self:
        """With the setup's models and warnings."""
        summary, panel = cls.of_policy(results, legend, scope), Panel(scope, scope.eval_splits[0])
        decision, lead = summary.decision, None
        if decision.comparison.incumbent:
            lead = decision.comparison.incumbent, decision.comparison.incumbent_seed
        shown, names = shown_models(results, legend, panel, lead), summary.names
        if not (decision.test and decision.test.classes):
            several, sizes = shown.metrics["attribute"].nunique() > 1, class_sizes(shown.metrics)
            names = DisplayNames.of(scope.label, scope.positive, sizes, decision.goals, several)
        shown_runs = shown.metrics[["debiasing", "seed"]].drop_duplicates().fillna({"seed": -1})
        runs = {*shown_runs.itertuples(index=False, name=None), (decision.debiasing, decision.seed)}
        if scope.source != "audit" and decision.state != "none":
            compared = decision.debiasing, decision.comparison.incumbent
            runs = {(method, seed) for method, seed in runs if method in compared}

        def bears(note: Note) -> bool:
            is_shown = any(note.debiasing == m and note.seed in (None, seed) for m, seed in runs)
            return (
                note.kind in BEARING
                and note.setup in (None, scope.setup)
                and note.eval_split in (None, panel.eval_split)
                and note.split in (None, "test")
                and (note.debiasing is None or is_shown)
            )

        notes = list(
            dict.fromkeys(note_text(note, legend) for note in results.notes if bears(note))
        )
        models = models_of(shown, names) if shown.names else NO_MODELS
        return replace(summary, names=names, models=models, notes=notes, scope=scope)

    def say(self, macro: str, *more: object) -> str:
        return " ".join(self.lines(macro, *more))

    def lines(self, macro: str, *more: object) -> list[str]:
        """Plain text, which each format then escapes in its own way."""
        sentences = templates().get_template("sentences.jinja")
        items = getattr(sentences.module, macro)(self, *more).split(NEXT)
        return [text for item in items if (text := SPACES.sub(" ", item).strip(" "))]

    @cached_property
    def points(self) -> list[tuple[str, str]]:
        """What is found, promised and paid, each under a heading."""
        return self.headed("points")

    def headed(self, macro: str, *more: object) -> list[tuple[str, str]]:
        parts = (line.partition(THEN) for line in self.lines(macro, *more))
        return [(heading.strip(), text.strip()) for heading, _, text in parts]

    @property
    def warnings(self) -> list[str]:
        return [*self.decision.reasons_for_distrust(), *self.notes]

    @property
    def is_audit(self) -> bool:
        return bool(self.scope and self.scope.source == "audit")

    @property
    def chosen(self) -> str:
        return run_name(self.decision.debiasing, self.decision.seed, self.legend)

    @property
    def incumbent(self) -> str:
        comparison = self.decision.comparison
        return run_name(comparison.incumbent, comparison.incumbent_seed, self.legend)

    @property
    def review(self) -> float | None:
        """The one figure for the policy's review: of its test rows, if it has any."""
        if test := self.decision.test:
            return 100 * (test.overall.rows - test.overall.accepted) / test.overall.rows
        share = self.decision.certificate.review
        return None if share is None else 100 * share

    @property
    def test(self) -> Evaluation | None:
        """Where there is a policy to set beside the incumbent."""
        test = self.decision.test
        return test if test and test.classes and self.decision.state != "unmet" else None

    @property
    def uses_likely_groups(self) -> bool:
        is_joint = self.decision.debiasing.rpartition("+")[2] == "joint" and not self.is_audit
        return is_joint or self.decision.policy.infers_groups

    @property
    def payers(self) -> list[HarmedCell]:
        """Those who lose most come first. Complements count only if nobody else loses."""
        harmed = self.decision.comparison.payers
        payers = sorted(harmed, key=lambda cell: (cell.incumbent_missed - cell.missed) / cell.rows)
        return [p for p in payers if not is_complement(p.attribute, p.group)] or payers

    @property
    def exceeded_bound(self) -> Bound | None:
        """A bound that the test rows, which are a sample, do not keep to."""
        return self.test.first_exceeded(self.decision.certificate.bounds) if self.test else None

    @property
    def promises(self) -> list[str]:
        goals = self.decision.goals.promises
        return [sentence for goal in goals for sentence in goal.sentences(self.names)]

    @property
    def unbounded_cells(self) -> list[CellLine]:
        """The cells whose misses no goal limits, the worst-served first."""
        return [c for c in self.leading_cells if not self.decision.goals.miss_limit(c.label)]

    @property
    def unbounded_topics(self) -> list[str]:
        topics = [PRECISION, GAP, REVIEW, "anything on rows unlike the calibration rows"]
        for goal in self.decision.goals.promises:
            topics = goal.leaves_unbounded(topics)
        return topics

    @cached_property
    def cells(self) -> list[CellLine]:
        """Under the policy, or else of the leading model."""
        if not self.test:
            return self.models.cells
        return cells.under_policy(self.test, self.names)

    @property
    def leading_cells(self) -> list[CellLine]:
        """The worst-served first."""
        ranked = sorted(self.cells, key=lambda line: line.rank)
        return [line for line in ranked if not (line.tiny or line.is_complement)]

    @property
    def bars(self) -> tuple[list[CellLine], list[CellLine], float]:
        """Those in view, those folded away, and where their axis ends."""
        shown, folded = cells.to_show(self.cells)
        counted = shown + [line for line in folded if not line.tiny]
        return shown, folded, max([1, *(max(line.high, line.before or 0) for line in counted)])

    @property
    def axes(self) -> tuple[policy_tables.Axis, policy_tables.Axis] | None:
        return (
            policy_tables.axes(self.test.curve) if self.test and len(self.test.curve) > 1 else None
        )

    def per_thousand(self, rows: int) -> str:
        assert self.test
        return policy_tables.per_thousand(rows, self.test.overall.rows)

    def ledger(self) -> Table:
        assert self.test
        return self._marked(policy_tables.ledger(self.test, self.incumbent, self.names))

    def selection(self) -> Table:
        incumbent = self.incumbent if self.test else None
        return self._marked(policy_tables.selection(self.cells, self.names, incumbent))

    def cell_table(self) -> Table:
        test = self.decision.test
        return policy_tables.cell_table(cells.under_policy(test, self.names) if test else [])

    def model_table(self) -> Table:
        columns = ["With no review", "Accuracy, %", "Largest gap, points", "Worst cell's errors, %"]
        rows = [
            [m.name, *map(number, (m.accuracy, m.gap, m.most_missed))] for m in self.models.lines
        ]
        caption = f"Each model on all {self.models.rows:,} test rows."
        return self._marked(Table(caption, columns, rows))

    def why_not(self, line: ModelLine) -> str | None:
        """Why a model that looks better than the chosen one was passed over."""
        chosen = next((m for m in self.models.lines if m.method == self.decision.debiasing), None)
        if not chosen or line is chosen or not line.looks_better_than(chosen):
            return None
        reasons = {other.debiasing: other.reason for other in self.decision.comparison.passed_over}
        return reasons.get(line.method, "no score" if reasons or self.is_audit else None)

    def _marked(self, table: Table) -> Table:
        """For a download, which must say if the data is generated."""
        return replace(table, warnings=self.legend.notices)
