"""Numbers and caveats as every view writes them."""

import math

import pandas as pd

from fairsure.errors import listing
from fairsure.report.views import Legend, Panel
from fairsure.results.gather import BAD, Results

MISSING = "–"
DAGGER = "†"


def number(value: float, digits: int = 1, signed: bool = False) -> str:
    if math.isnan(value):
        return MISSING
    return f"{value:{'+' * signed}z.{digits}f}".replace("-", "−")


def digits_for(values: pd.Series) -> int:
    """More decimals for small values, so that they do not all round alike."""
    typical = values.abs().median()
    return 1 if not typical < 10 else 2 if typical >= 0.3 else 4


def mean_and_spread(values: pd.Series, seeds: int, digits: int = 1) -> str:
    """Mean ± sample standard deviation, with the count where seeds are missing."""
    values = values.dropna()
    if values.empty:
        return MISSING
    spread = f" ± {number(values.std(), digits)}" if len(values) > 1 else ""
    return number(values.mean(), digits) + spread + f" (n={len(values)})" * (len(values) < seeds)


def with_interval(
    value: float, low: float, high: float, digits: int = 1, signed: bool = False
) -> str:
    bounds = f" [{number(low, digits, signed)}, {number(high, digits, signed)}]"
    return number(value, digits, signed) + bounds * (not math.isnan(low))


def method_titles(results: Results, legend: Legend, panel: Panel) -> dict[str, str]:
    flagged = results.flagged(**panel.where)
    return {m: legend.method(m) + DAGGER * (m in flagged) for m in panel.scope.methods}


def caveats(results: Results, legend: Legend, panel: Panel) -> list[str]:
    """What a reader must know before trusting this panel's numbers."""
    found = []
    if bad := results.notes_on(**panel.where, kinds=BAD):
        runs = dict.fromkeys(f"{run_name(note, legend)} {note['kind']}" for note in bad)
        found.append(f"{DAGGER} Not to be trusted, and never marked best: {listing(runs)}.")
    if same := results.notes_on(**panel.where, kinds=["unchanged"]):
        found.append(
            f"No usable layer, so unchanged: {listing(run_name(n, legend) for n in same)}."
        )
    few = results.notes_on(**panel.where, kinds=["few_rows"])
    return found + [note["text"] for note in few if "validation set" not in note["text"]]


def run_name(note: dict, legend: Legend) -> str:
    seed = f" seed {note['seed']}" if note.get("seed") is not None else ""
    return legend.method(note["debiasing"]) + seed
