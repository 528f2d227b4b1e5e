"""Numbers and caveats as every view writes them."""

import math

import numpy as np
import pandas as pd

from fairsure.common.errors import full_list
from fairsure.common.notes import UNSOUND, Note
from fairsure.data.group_sizes import with_titles
from fairsure.report.views import Legend, Panel
from fairsure.results.gather import Results

MISSING = "–"
DAGGER = "†"
MOST_CAVEATS = 8
PLAIN = str.maketrans("−", "-", "+," + MISSING)


class Quantity(str):
    """Numbers as a reader sees them. A CSV file gets each of `parts` in a column of its own."""

    parts: dict[str, str]  # by what follows the column's name, which for the main one is nothing


def quantity(text: str, parts: dict[str, str]) -> Quantity:
    """Each part is a `number` or a `count`."""
    made = Quantity(text)
    made.parts = {name: own.translate(PLAIN) for name, own in parts.items()}
    return made


def number(value: float, digits: int = 1, signed: bool = False) -> Quantity:
    text = MISSING if math.isnan(value) else f"{value:{'+' * signed}z.{digits}f}".replace("-", "−")
    return quantity(text, {"": text})


def count(value: float) -> Quantity:
    return quantity(text := f"{value:,.0f}", {"": text})


def digits_for(values: pd.Series) -> int:
    """More decimals for small values, so that they do not all round alike."""
    typical = values.abs().median()
    return 1 if not typical < 10 else 2 if typical >= 0.3 else 4


def mean_and_spread(values: np.ndarray, seeds: int, digits: int = 1) -> str:
    """Mean ± sample standard deviation, with the count where seeds are missing."""
    values = values[~np.isnan(values)]
    spread = values.std(ddof=1) if len(values) > 1 else math.nan
    shown = with_spread(values.mean() if len(values) else math.nan, spread, digits)
    if not 0 < len(values) < seeds:
        return shown
    return quantity(f"{shown} (n={len(values)})", shown.parts | {"seeds": str(len(values))})


def with_spread(value: float, spread: float, digits: int = 1) -> Quantity:
    if math.isnan(spread):
        return number(value, digits)
    parts: dict[str, str] = {"": number(value, digits), "spread": number(spread, digits)}
    return quantity(" ± ".join(parts.values()), parts)


def with_interval(
    value: float, low: float, high: float, digits: int = 1, signed: bool = False
) -> Quantity:
    own, start, end = (number(part, digits, signed) for part in (value, low, high))
    if math.isnan(low):
        return own
    return quantity(f"{own} [{start}, {end}]", {"": own, "low": start, "high": end})


def method_titles(results: Results, legend: Legend, panel: Panel) -> dict[str, str]:
    flagged = results.flagged(**panel.where)
    return {m: legend.method(m) + DAGGER * (m in flagged) for m in panel.scope.methods}


def group_titles(results: Results, panel: Panel, rows: pd.DataFrame) -> pd.Series:
    """What to call the group of each row. A tiny group's title says that it is."""
    groups = results.where("metrics", **panel.where, metric="counted")
    groups = with_titles(groups.drop_duplicates(["attribute", "group"]))
    groups.loc[groups["value"] == 0, "title"] += " (too few rows)"
    return rows[["attribute", "group"]].merge(groups, "left")["title"].set_axis(rows.index)


def caveats(results: Results, legend: Legend, panel: Panel) -> list[str]:
    """What a reader must know before trusting this panel's numbers."""
    found = []
    if bad := results.notes_on(**panel.where, kinds=UNSOUND):
        runs = dict.fromkeys(
            f"{run_name(note.debiasing, note.seed, legend)} {note.kind}" for note in bad
        )
        found.append(f"{DAGGER} Not to be trusted, and never marked best: {full_list(runs)}.")
    if same := results.notes_on(**panel.where, kinds=["unchanged"]):
        names = full_list(run_name(note.debiasing, note.seed, legend) for note in same)
        found.append(f"Not debiased, for lack of groups or of a usable layer: {names}.")
    few = results.notes_on(**panel.where, kinds=["few_rows"])
    found += [
        f"{legend.method(note.debiasing)}: {note.text}" if note.debiasing else note.text
        for note in few
        if note.split not in ("validation", "calibration")
    ]
    more = ["The report has more warnings."] * (len(found) > MOST_CAVEATS)
    return [shortened(legend.reworded(text)) for text in found[:MOST_CAVEATS]] + more


def caveats_across(results: Results, legend: Legend, panels: list[Panel]) -> list[str]:
    """Each once. One that holds for only some of the setups names them."""
    owners: dict[str, dict[str, None]] = {}
    for panel in panels:
        for text in caveats(results, legend, panel):
            owners.setdefault(text, {})[legend.setups[panel.scope.setup]] = None
    everyone = len({legend.setups[panel.scope.setup] for panel in panels})
    return [
        text if len(titles) == everyone else f"{full_list(titles)}: {text}"
        for text, titles in owners.items()
    ]


def run_name(method: str | None, seed: int | None, legend: Legend) -> str:
    return legend.method(method or "") + (f" seed {seed}" if seed is not None else "")


def shortened(text: str, width: int = 300) -> str:
    """For a caption or a terminal, where a long list has no room."""
    return text if len(text) <= width else f"{text[: width - 60]}… (the report has it in full)."


def note_text(note: Note, legend: Legend) -> str:
    """Prefix the setup and the run."""
    titles = legend.sweeps | legend.setups
    about = [titles.get(note.setup, note.setup)] if len(legend.setups) > 1 and note.setup else []
    if note.debiasing:
        about.append(run_name(note.debiasing, note.seed, legend))
        about += [legend.test_set(note.eval_split)] if note.eval_split else []
    text = legend.reworded(note.text)
    return f"{', '.join(about)}: {text}" if about else text


def warnings_of(results: Results, legend: Legend) -> list[str]:
    return list(dict.fromkeys(note_text(note, legend) for note in results.notes))


def ranking(results: Results, legend: Legend) -> str:
    if not (outranked := results.outranked):
        return ""
    winners = ", ".join(legend.setups[name] for name in dict.fromkeys(outranked.values()))
    return f"Of the setups with the same rows and goals, the validation rows favour {winners}."
