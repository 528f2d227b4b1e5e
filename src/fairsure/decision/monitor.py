"""`fairsure monitor`: whether a deployed policy still keeps its goals on later rows.

The tests are mixture martingales, so their error rates hold however often one looks at a file
that grows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import betainc, betaln, xlogy

from fairsure.data.formats import USUAL, Layout
from fairsure.data.groups import GROUP, GroupColumns
from fairsure.data.labels import cut_labels
from fairsure.data.names import respelled
from fairsure.data.sheet import Sheet
from fairsure.decision.goals import Bound
from fairsure.decision.policy import Policy
from fairsure.decision.record import Decision, GroupOutcome
from fairsure.decision.review import differs, expected_reviews, review_line
from fairsure.decision.tally import Cohorts
from fairsure.errors import FairsureError, listing

State = Literal["holds", "broken", "too few rows"]
QUEUE = "Labels from the review queue alone cannot test a goal: label a random sample of all rows."


@dataclass(frozen=True)
class Finding:
    bound: Bound
    events: int
    trials: int
    state: State

    def __str__(self) -> str:
        share = f" ({100 * self.events / self.trials:.1f}%)" if self.trials else ""
        return f"{self.bound.title}: {self.events:,} of {self.trials:,}{share}"


@dataclass(frozen=True)
class Checkup:
    findings: list[Finding]
    notes: list[str]

    @property
    def broken(self) -> bool:
        return any(finding.state == "broken" for finding in self.findings)

    def lines(self) -> Iterator[str]:
        for goal in dict.fromkeys((f.bound.goal, f.bound.limit) for f in self.findings):
            own = [f for f in self.findings if (f.bound.goal, f.bound.limit) == goal]
            state = next(
                s for s in ("broken", "too few rows", "holds") if any(f.state == s for f in own)
            )
            deciding = sorted(
                (f for f in own if f.state == state), key=lambda f: -f.events / max(f.trials, 1)
            )
            yield f"--{goal[0].replace('_', '-')} {goal[1]:g}: {state}"
            yield from (f"  {finding}" for finding in deciding)
        yield from self.notes


def log_evidence_above(events: np.ndarray, trials: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Against "the rate is at most the limit": the likelihood ratio, averaged over higher rates."""
    others = trials - events
    with np.errstate(divide="ignore"):
        mass = betaln(events + 1, others + 1) + np.log(betainc(others + 1, events + 1, 1 - limits))
    return mass - np.log(1 - limits) - xlogy(events, limits) - xlogy(others, 1 - limits)


def states_of(
    events: np.ndarray, trials: np.ndarray, limits: np.ndarray, level: float
) -> np.ndarray:
    """The last axis runs over the bounds, which share the level for being called broken."""
    broken = log_evidence_above(events, trials, limits) >= np.log(events.shape[-1] / level)
    holds = log_evidence_above(trials - events, trials, 1 - limits) >= np.log(1 / level)
    return np.where(broken, "broken", np.where(holds, "holds", "too few rows"))


def monitor(
    model: Policy, path: Path, label: str | None, groups: list[str], layout: Layout = USUAL
) -> Checkup:
    decision = model.decision
    if decision.threshold is None:
        raise FairsureError("The model has no certified goal, so there is nothing to monitor.")
    sheet = Sheet.read(path, model.wanted, layout)
    decided, notes = model.decide(sheet), list[str]()
    rows = pd.DataFrame(
        {"label": _labels(sheet, model, label, notes), **_groups(sheet, model, groups, notes)}
    )
    abstained, known = decided["abstain"].to_numpy(bool), rows["label"].notna().to_numpy()
    errors = (decided["prediction"] != rows["label"].astype(object)).to_numpy()
    bounds, tallies = _bounds(model, rows), []
    for needs_labels in (True, False):
        own = [b for b in bounds if (b.goal != "review_budget") == needs_labels]
        keep = known if needs_labels else np.ones(len(rows), bool)
        if own:
            tallies.append(
                Cohorts(own, rows[keep]).tally(np.array([0.5]), abstained[keep], errors[keep])
            )
    events, trials = (
        np.hstack([getattr(t, name)[0] for t in tallies]) for name in ("events", "trials")
    )
    states = states_of(events, trials, np.array([b.limit for b in bounds]), 1 - decision.confidence)
    findings = [
        Finding(*parts)
        for parts in zip(bounds, events.tolist(), trials.tolist(), states.tolist(), strict=True)
    ]
    if known.any() and not _is_random_sample(known, abstained, decision):
        notes.append(
            "The labelled rows are no random sample, by their share of reviewed rows. Misses "
            "cannot be judged from them, however many there are."
        )
        findings = [
            replace(f, state="too few rows") if f.bound.goal == "max_miss" else f for f in findings
        ]
    notes += [review_line(decision, decided), *[QUEUE] * decision.goals.bounds_errors]
    return Checkup(findings, notes)


def _is_random_sample(known: np.ndarray, abstained: np.ndarray, decision: Decision) -> bool:
    """A reviewed row is never a miss, so too many or too few of them bias the share of misses."""
    own = int(abstained[known].sum()), int(known.sum())
    if own[0] in (0, own[1]) and differs(*own, *expected_reviews(decision)):
        return False
    return not differs(*own, int(abstained[~known].sum()), int((~known).sum()))


def _labels(sheet: Sheet, model: Policy, label: str | None, notes: list[str]) -> pd.Series:
    name, classes = label or model.label, model.classes
    labels = pd.Series([None] * len(sheet), dtype=object)
    if (label or name in sheet) and model.cut is not None:
        labels = pd.Series(cut_labels(sheet, name, model.cut), dtype=object)
    elif label or name in sheet:
        labels = pd.Series(sheet.names(name, optional=True, known=classes), dtype=object)
    new = (labels.notna() & ~labels.isin(classes)).to_numpy()
    sheet.refuse(name, new, "a class that the model lacks", f"It has {listing(classes)}.")
    if labels.isna().all():
        notes.append(f"No row has a label in {name!r}, so only a review budget can be tested.")
    return labels


def _groups(sheet: Sheet, model: Policy, names: list[str], notes: list[str]) -> dict[str, Any]:
    """The study's attributes, as far as the file has them. `names` are its columns for them."""
    study = model.groups or GroupColumns(names or ["group"])
    if names:
        if len(names) != len(study.columns):
            raise FairsureError(
                f"Give --group once for each of {listing(study.columns)}, in order."
            )
        sheet = replace(sheet, table=pa.table(list(map(sheet.column, names)), study.columns))
    found, test = study.read(sheet, skip_absent=True), model.decision.test
    for attribute in study.attributes:
        if (groups := found.get(GROUP + attribute)) is None:
            notes.append(f"The file has no {attribute!r}, so its groups cannot be tested.")
            continue
        seen: list[GroupOutcome | Bound] = [*(test.groups if test else []), *model.decision.bounds]
        known = {str(g.group) for g in seen if g.group and g.attribute in (attribute, None)}
        groups = groups.rename_categories(respelled(groups.categories, known))
        found[GROUP + attribute] = groups
        if new := sorted(set(groups.categories) - known):
            text = (
                f"The study has no {listing(new)} in {attribute!r}, but {listing(sorted(known))}."
            )
            if len(new) == len(groups.categories):
                raise FairsureError(f"{text} Spell the groups as it does.")
            notes.append(f"{text} No goal covers the new groups.")
    return {GROUP + attribute: found.get(GROUP + attribute) for attribute in study.attributes}


def _bounds(model: Policy, rows: pd.DataFrame) -> list[Bound]:
    """Those that were certified, the same over all rows, and last the review budget."""
    decision, attribute = model.decision, rows.columns[1].removeprefix(GROUP)
    bounds = decision.bounds
    if not bounds and decision.target_risk and decision.test:  # format 1 listed none
        groups = [outcome.group or "" for outcome in decision.test.by_group]
        bounds = [Bound("target_risk", decision.target_risk, attribute, g, title=g) for g in groups]
    # Where a rate is too high over all rows, it is in some group. That needs no groups to see.
    whole = (
        Bound(
            b.goal, b.limit, label=b.label, title=f"{b.label} / all rows" if b.label else "all rows"
        )
        for b in bounds
    )
    return sorted(dict.fromkeys([*bounds, *whole]), key=lambda bound: bound.goal == "review_budget")
