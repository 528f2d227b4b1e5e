"""`fairsure monitor`: whether a deployed policy still keeps its goals on later rows.

The tests are mixture martingales, so their error rates hold however often one looks at a file
that grows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import betainc, betaln, xlogy

from fairsure.data.groups import GROUP, GroupColumns
from fairsure.data.sheet import Sheet
from fairsure.decision.goals import Bound
from fairsure.decision.model import Model
from fairsure.decision.review import differs, review_line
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
    model: Model,
    path: Path,
    label: str | None,
    groups: GroupColumns | None,
    encoding: str,
    decimal: str,
) -> Checkup:
    decision = model.decision
    if decision.threshold is None:
        raise FairsureError("The model has no certified goal, so there is nothing to monitor.")
    sheet = Sheet.read(path, model._wanted, encoding, decimal)
    decided, notes = model._decide(sheet), list[str]()
    rows = _truth(sheet, model, label, groups, notes)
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
    # Reviewed rows are never misses, so labels that favour them make a policy look good.
    reviewed = abstained[known].sum(), known.sum(), abstained[~known].sum(), (~known).sum()
    if known.any() and (abstained[known].all() or differs(*reviewed)):
        notes.append("The labelled rows are no random sample: their share of reviewed rows is off.")
        findings = [
            replace(f, state="too few rows")
            if f.bound.goal == "max_miss" and f.state == "holds"
            else f
            for f in findings
        ]
    notes += [review_line(decision, decided), *[QUEUE] * decision.goals.bounds_errors]
    return Checkup(findings, notes)


def _truth(
    sheet: Sheet, model: Model, label: str | None, groups: GroupColumns | None, notes: list[str]
) -> pd.DataFrame:
    """The labels and groups that the file has. A column that the user named must be there."""
    about, rows = model._about, pd.DataFrame(index=range(len(sheet)))
    name, usual = label or about.label, about.groups or GroupColumns(["group"])
    rows["label"] = sheet.names(name, optional=True) if label or name in sheet else None
    new = rows["label"].notna() & ~rows["label"].isin(about.classes)
    sheet.refuse(
        name, new.to_numpy(), "a class that the model lacks", f"It has {listing(about.classes)}."
    )
    if rows["label"].isna().all():
        notes.append(
            f"No row has a label in a column {name!r}, so only a review budget can be tested."
        )
    found = (groups or usual).read(sheet, skip_absent=not groups)
    if groups and len(found) == len(usual.attributes):  # other names for the same attributes
        found = dict(zip((GROUP + a for a in usual.attributes), found.values(), strict=True))
    for attribute in usual.attributes:
        rows[GROUP + attribute] = found.get(GROUP + attribute)
        if GROUP + attribute not in found:
            notes.append(f"The file has no {attribute!r}, so its groups cannot be tested.")
    return rows


def _bounds(model: Model, rows: pd.DataFrame) -> list[Bound]:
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
