"""The summary card: what to deploy, what it gives, what is guaranteed, and what to beware of."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fairsure.common.notes import UNSOUND, Note
from fairsure.decision.record import decision_of
from fairsure.report.explain import alternatives, deployment, guarantee, price, unmet
from fairsure.report.served import Cell, Served
from fairsure.report.tables.formats import Table
from fairsure.report.views import Legend, Panel, Scope
from fairsure.report.wording import DAGGER, number, run_name, worded
from fairsure.results.comparisons import has_many_groups
from fairsure.results.gather import Results, select, standard_of

MISS = "Missed means given a wrong automatic decision; a reviewed row counts as right."
FAIRNESS = "Fairness is 100 when every group is missed equally often within each class."
GAP = "The largest gap is the widest difference between two groups' misses within a class."
BARS_SHOWN = 6  # the rest are folded away


@dataclass(frozen=True)
class Bar:
    """One cell in the picture. The shares are in percent."""

    cell: Cell
    missed: float
    low: float
    high: float
    plain: float | None


def _worst_for_plain(bars: list[Bar]) -> Bar:
    return max(bars, key=lambda bar: (not bar.cell.tiny, bar.plain or 0))


class Card:
    def __init__(self, results: Results, legend: Legend, scope: Scope) -> None:
        self.results, self.legend, self.scope = results, legend, scope
        self.panel = Panel(scope, scope.eval_splits[0])
        self.decision = decision_of(results, scope.setup)
        self.many_groups = has_many_groups(results, scope.setup)
        counts = results.where("reviewed", **self.panel.where)
        self._flagged = results.flagged(**self.panel.where)
        unreviewed = select(counts, score=None)
        self.models = {
            method: Served(self.name_of(method, runs), self.one_seed(runs))
            for method, runs in unreviewed.groupby("debiasing", sort=False)
        }
        chosen = counts.dropna(subset="certified")
        self.policy = Served(self._policy_name(), chosen) if len(chosen) else None

    def one_seed(self, runs: pd.DataFrame) -> pd.DataFrame:
        """The chosen seed where the method has it, and else the first."""
        seeds = runs["seed"].fillna(-1)
        return runs[
            seeds == (self.decision.seed if self.decision.seed in set(seeds) else seeds.min())
        ]

    def seed_of(self, runs: pd.DataFrame) -> int | None:
        seed = self.one_seed(runs)["seed"].iloc[0]
        return None if pd.isna(seed) else int(seed)

    def name_of(self, method: str, runs: pd.DataFrame) -> str:
        return run_name(method, self.seed_of(runs), self.legend) + DAGGER * (
            method in self._flagged
        )

    @property
    def _chosen(self) -> str:
        return run_name(self.decision.debiasing, self.decision.seed, self.legend)

    def _policy_name(self) -> str:
        decision = self.decision
        is_changed = (
            decision.threshold is not None
            or bool(decision.offsets or decision.dial)
            or self._only_gates
        )
        return self._chosen + " under the policy" * is_changed

    @property
    def _only_gates(self) -> bool:
        decision = self.decision
        return decision.state == "no_target" and bool(
            decision.gate is not None or decision.unreadable
        )

    @property
    def is_audit(self) -> bool:
        return self.scope.source == "audit"

    @cached_property
    def plain(self) -> Served | None:
        """What the policy is set beside: Standard, or else its own model with no review."""
        found = self.models.get(
            self.decision.incumbent or standard_of(list(self.models), self.decision.debiasing)
        )
        return found if found and self.lead and found.name != self.lead.name else None

    @cached_property
    def lead(self) -> Served | None:
        """The model that the picture and the worst-served cell are of."""
        ordered = (self.models[m] for m in self.scope.methods if m in self.models)
        return self.policy or next(ordered, None)

    @property
    def is_approval(self) -> bool:
        return self.decision.is_certified

    @property
    def headline(self) -> str:
        if self.decision.state == "met":
            text = deployment(self.decision, self._chosen)
            if self.is_approval and self.policy:
                share = number(self.policy.review[self.policy.at])
                text += f" It sends {share}% of the test rows to review."
            return text
        if self.decision.state == "unmet":
            return "Do not deploy yet: the goals cannot be guaranteed."
        if self.decision.state == "no_target":
            return f"Nothing is guaranteed. The best balance on validation rows is {self._chosen}."
        return "Nothing is guaranteed, and no model is recommended."

    @property
    def about(self) -> str:
        """What the policy does, and what the names on the card stand for."""
        if not self.policy:
            return ""
        decision, sentences = self.decision, []
        deeds = ["shifts the model's scores between the classes"] * bool(
            decision.offsets or decision.dial
        )
        if decision.threshold is not None:
            deeds.append(
                f"sends uncertain {'or unfamiliar ' * (decision.gate is not None)}rows to a person"
            )
        if self._only_gates:
            deeds.append("sends rows that are unfamiliar, or too long to read, to a person")
        if deeds:
            sentences.append(f"The policy {' and '.join(deeds)}; fairsure predict applies it.")
        if decision.costs:
            costs = ", ".join(f"“{name}” {cost:g} times" for name, cost in decision.costs.items())
            sentences.append(f"It was chosen for your costs, which count an error on {costs}.")
        for method in dict.fromkeys([decision.debiasing, "standard"]):
            if (entry := self.legend.methods.get(method)) and entry.description:
                meaning = entry.description[0].lower() + entry.description[1:]
                plain = "the plain model, with " * (method == "standard")
                sentences.append(f"{entry.title} is {plain}{meaning}.")
        return " ".join(sentences + ["A seed is one training run."] * (decision.seed is not None))

    @property
    def lines(self) -> list[Served]:
        if self.policy and not self.is_audit:
            return [self.policy, *filter(None, [self.plain])]
        others = [self.models[method] for method in self.scope.methods if method in self.models]
        first = [self.policy] if self.policy else []
        return first + [model for model in others if not first or model.name != first[0].name]

    def table(self, marked: bool = False) -> Table:
        """`marked` repeats the notices about the data, for a download."""
        measure = "Largest gap, points" if self.many_groups else "Fairness"
        columns = ["Model", "To review, %", "Accuracy, %", measure, "Worst cell missed, %"]
        rows = []
        for line in self.lines:
            at, worst = line.at, line.worst_first[0]
            fairness = line.gap if self.many_groups else line.fairness
            missed = float("nan") if line.cells[worst].tiny else line.missed[at, worst]
            figures = line.review[at], line.accuracy[at], fairness[at], missed
            rows.append([line.name, *map(number, figures)])
        caption = (
            f"On the test rows. Accuracy is that of the automatic decisions. A cell is one class "
            f"in one group. {MISS} {GAP if self.many_groups else FAIRNESS}"
        )
        return Table(caption, columns, rows, warnings=self.legend.notices if marked else [])

    @cached_property
    def bars(self) -> list[Bar]:
        """The worst-served first. The plain model's worst is among those that show."""
        if not (lead := self.lead):
            return []
        (low, high), plain = lead.interval, self.plain
        before = dict(zip(plain.cells, plain.missed[0], strict=True)) if plain else {}
        bars = [
            Bar(cell, lead.missed[lead.at, c], low[lead.at, c], high[lead.at, c], before.get(cell))
            for c in lead.worst_first
            for cell in [lead.cells[c]]
        ]
        place = bars.index(_worst_for_plain(bars))
        bars.insert(min(place, BARS_SHOWN - 1), bars.pop(place))
        return bars

    @property
    def reach(self) -> float:
        """Where the picture's axis ends."""
        counted = self.bars[:BARS_SHOWN] + [bar for bar in self.bars if not bar.cell.tiny]
        return max(1, *(max(bar.high, bar.plain or 0) for bar in counted))

    @property
    def worst_cell(self) -> str:
        if not self.lead or (bar := self.bars[0]).cell.tiny:
            return "No cell has enough test rows to be compared; --min-group sets how many."
        text = (
            f"The worst-served cell of {self.lead.name} is “{bar.cell.title}”: "
            f"{number(bar.missed)}% of its {bar.cell.rows:,} test rows are missed (95% interval "
            f"{number(bar.low)} to {number(bar.high)})."
        )
        if self.plain and bar.plain is not None:
            text += f" {self.plain.name} misses {number(bar.plain)}% of them"
            if (its := _worst_for_plain(self.bars)) is not bar and its.plain:
                text += f", and {number(its.plain)}% of its own worst cell, “{its.cell.title}”"
            text += "."
        return text

    @property
    def promise(self) -> list[str]:
        decision = self.decision
        if decision.state == "met":
            return [
                *guarantee(decision),
                *price(decision, self.legend),
            ]
        if decision.state == "unmet":
            return unmet(decision, self._chosen)
        if decision.state == "no_target":
            return [
                "No row goes to review for being uncertain.",
                "A goal such as --max-miss 0.15 asks for a guarantee.",
            ]
        if self.scope.recommend:
            return [f"The reason: {decision.reason}."]
        if not self.scope.scores:
            return ["Bare predictions give no way to tell which rows to send to review."]
        return ["A goal such as --max-miss 0.15 asks for a recommendation and a guarantee."]

    @property
    def alternatives(self) -> str:
        return " ".join(alternatives(self.decision, self.legend))

    @property
    def warnings(self) -> list[str]:
        """Those that bear on the card's figures."""
        shown = {None, *self.scope.methods} if self.is_audit or not self.policy else None
        shown = shown or {None, "standard", self.decision.debiasing}

        def bears(note: Note) -> bool:
            is_about_it = note.setup in (None, self.scope.setup) and note.debiasing in shown
            of_these_rows = note.eval_split in (None, self.panel.eval_split)
            kinds = ("data", "few_rows", "baseline", "unchanged", "unfinished", *UNSOUND)
            return (
                is_about_it
                and of_these_rows
                and note.kind in kinds
                and note.split in (None, "test")
            )

        notes = (worded(note, self.legend) for note in self.results.notes if bears(note))
        return [*self.decision.doubts(), *dict.fromkeys(notes)]
