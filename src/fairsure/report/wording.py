"""Formats numbers, names and warnings in the same way for every table, figure and summary.

A *setup* is one data set with one model, and a `Panel` is one setup on one test set. `panel.where`
selects its rows of the results. The `Legend` holds display names, which `legend.method(name)` and
`legend.setups[name]` look up. A *method* is a debiasing method, stored under the name `debiasing`,
and a *run* is one method with one seed. A run is *unsound* if it diverged or predicts one class for
nearly all rows. A `Note` is a warning that the pipeline stored with the results. It has a `kind`, a
`text`, and the setup, method, seed and test set (`eval_split`) that it is about. `Results` holds
the measured results as named data frames, with those `notes`. Its `where(name, column=value)`
selects rows of a frame, and its `flagged` gives the methods with an unsound run. `panel.scope`
lists the setup's name and methods. `full_list` joins names with commas.
"""

import math
from collections import defaultdict

import numpy as np
import pandas as pd

from fairsure.common.errors import full_list
from fairsure.common.notes import UNSOUND, Note
from fairsure.data.group_sizes import with_titles
from fairsure.metrics.impact import FOUR_FIFTHS_PERCENT
from fairsure.report.views import Legend, Panel
from fairsure.results.gather import Results

MISSING = "–"  # shown in place of NaN
DAGGER = "†"  # follows the name of a method with an unsound run
MAX_CAVEATS = 8  # under one table or figure
# This makes a displayed number machine-readable: it gets an ASCII minus, and loses any plus sign,
# thousands separator or mark for NaN.
TO_PLAIN_NUMBER = str.maketrans("−", "-", "+," + MISSING)


class Quantity(str):
    """Displayed text such as "2.0 ± 1.4", which also keeps its numbers apart for a CSV file.

    `parts` maps a name such as "spread" to that number as plain text, and the main number has the
    empty name. A CSV file gives each part a column of its own.
    """

    parts: dict[str, str]


def quantity(text: str, parts: dict[str, str]) -> Quantity:
    """Build a `Quantity` from its displayed text and the parts from `number` or `count`."""
    displayed = Quantity(text)
    displayed.parts = {name: part.translate(TO_PLAIN_NUMBER) for name, part in parts.items()}
    return displayed


def number(value: float, digits: int = 1, signed: bool = False) -> Quantity:
    """Format a number with `digits` decimals and a typographic minus. `signed` shows a plus too."""
    if math.isnan(value):
        text = MISSING
    elif math.isinf(value):
        text = "no limit"
    else:
        sign = "+" if signed else ""
        text = f"{value:{sign}z.{digits}f}".replace("-", "−")  # "z" turns -0.0 into 0.0
    return quantity(text, {"": text})


def ratio(percent: float, low: float = math.nan, high: float = math.nan) -> Quantity:
    """Format an impact ratio that is stored in percent as "0.63", with its interval if it has one.

    A ratio just under four fifths gets more decimals, so that it is not shown as 0.80.
    """
    digits = 2
    while percent < FOUR_FIFTHS_PERCENT and round(percent / 100, digits) >= 0.8:
        digits += 1
    return with_interval(percent / 100, low / 100, high / 100, digits)


def count(value: float) -> Quantity:
    """Format a whole number with thousands separators."""
    text = f"{value:,.0f}"
    return quantity(text, {"": text})


def digits_for(values: pd.Series) -> int:
    """Choose how many decimals to show. Small values get more, so that they do not round alike."""
    typical_size = values.abs().median()
    if typical_size < 0.3:
        return 4
    return 2 if typical_size < 10 else 1


def mean_and_spread(values: np.ndarray, seeds: int, digits: int = 1) -> str:
    """Format one value per seed as its mean ± its sample standard deviation, ignoring NaN.

    `seeds` is the planned number of seeds. If only some have a value, their count follows, as in
    "2.0 ± 1.4 (n=3)".
    """
    values = values[~np.isnan(values)]
    mean = values.mean() if len(values) else math.nan
    spread = values.std(ddof=1) if len(values) > 1 else math.nan
    displayed = with_spread(mean, spread, digits)
    if not 0 < len(values) < seeds:
        return displayed
    return quantity(f"{displayed} (n={len(values)})", displayed.parts | {"seeds": str(len(values))})


def with_spread(value: float, spread: float, digits: int = 1) -> Quantity:
    """Format "value ± spread", or the value alone if the spread is NaN.

    The spread is a standard deviation.
    """
    if math.isnan(spread):
        return number(value, digits)
    parts: dict[str, str] = {"": number(value, digits), "spread": number(spread, digits)}
    return quantity(" ± ".join(parts.values()), parts)


def with_interval(
    value: float, low: float, high: float, digits: int = 1, signed: bool = False
) -> Quantity:
    """Format "value [low, high]", or the value alone if `low` is NaN."""
    value_text = number(value, digits, signed)
    low_text = number(low, digits, signed)
    high_text = number(high, digits, signed)
    if math.isnan(low):
        return value_text
    parts: dict[str, str] = {"": value_text, "low": low_text, "high": high_text}
    return quantity(f"{value_text} [{low_text}, {high_text}]", parts)


def method_titles(results: Results, legend: Legend, panel: Panel) -> dict[str, str]:
    """Map each of the panel's methods to its display name, with a dagger if a run is unsound."""
    unsound_methods = results.flagged(**panel.where)
    return {
        method: legend.method(method) + (DAGGER if method in unsound_methods else "")
        for method in panel.scope.methods
    }


def group_titles(results: Results, panel: Panel, rows: pd.DataFrame) -> pd.Series:
    """Return the display name of each row's group, which says so if the group has too few rows.

    `rows` names a group by its "attribute", such as sex, and its "group", such as female.
    `with_titles` adds the column "title", with names such as "sex: female".
    """
    # The metric "counted" has the "value" 1 for a group with enough rows to be compared, or else 0.
    groups = results.where("metrics", **panel.where, metric="counted")
    groups = with_titles(groups.drop_duplicates(["attribute", "group"]))
    groups.loc[groups["value"] == 0, "title"] += " (too few rows)"
    return rows[["attribute", "group"]].merge(groups, "left")["title"].set_axis(rows.index)


def caveats(results: Results, legend: Legend, panel: Panel) -> list[str]:
    """List the warnings that a reader must know before trusting this panel's numbers.

    They name modified code, unsound runs, runs whose method could not debias the model
    ("unchanged"), and numbers that rest on few rows. A method cannot debias with fewer than two
    groups, or if it fits the network's last layer anew and no new layer beats the old one.
    `notes_on` selects notes by kind. `note.split` names the rows that one is about, and those on
    validation or calibration rows are left out. Long warnings are shortened, and so is a long list
    of them.
    """
    texts = [note.text for note in results.notes if note.kind == "edited_code"]
    if unsound_notes := results.notes_on(**panel.where, kinds=UNSOUND):
        runs = dict.fromkeys(  # a note's kind is "diverged" or "collapsed"
            f"{run_name(note.debiasing, note.seed, legend)} {note.kind}" for note in unsound_notes
        )
        texts.append(f"{DAGGER} Not to be trusted, and never marked best: {full_list(runs)}.")
    runs_by_reason = defaultdict(list)
    for note in results.notes_on(**panel.where, kinds=["unchanged"]):
        runs_by_reason[note.text].append(run_name(note.debiasing, note.seed, legend))
    texts += [f"{full_list(names)}: {reason}" for reason, names in runs_by_reason.items()]
    for note in results.notes_on(**panel.where, kinds=["few_rows"]):
        if note.split not in ("validation", "calibration"):
            prefix = f"{legend.method(note.debiasing)}: " if note.debiasing else ""
            texts.append(prefix + note.text)
    # Stored warnings call the test rows as given "the imbalanced test set". If they are the user's
    # own, `reworded` puts "your test rows" for that.
    shown_texts = [shortened(legend.reworded(text)) for text in texts[:MAX_CAVEATS]]
    if len(texts) > MAX_CAVEATS:
        shown_texts.append("The report has more warnings.")
    return shown_texts


def caveats_across(results: Results, legend: Legend, panels: list[Panel]) -> list[str]:
    """List several panels' warnings, each once. One that holds for only some setups names them."""
    setups_by_caveat: dict[str, list[str]] = {}
    for panel in panels:
        setup_title = legend.setups[panel.scope.setup]
        for text in caveats(results, legend, panel):
            setup_titles = setups_by_caveat.setdefault(text, [])
            if setup_title not in setup_titles:
                setup_titles.append(setup_title)
    setup_count = len({legend.setups[panel.scope.setup] for panel in panels})
    return [
        text if len(setup_titles) == setup_count else f"{full_list(setup_titles)}: {text}"
        for text, setup_titles in setups_by_caveat.items()
    ]


def run_name(method: str | None, seed: int | None, legend: Legend) -> str:
    """Name a run for display, as in "<method> seed 1". With no seed it is the method's name."""
    return legend.method(method or "") + (f" seed {seed}" if seed is not None else "")


def shortened(text: str, width: int = 300) -> str:
    """Cut a text of more than `width` characters, for a caption or a terminal.

    The cut leaves room for a remark that the report has the full text.
    """
    return text if len(text) <= width else f"{text[: width - 60]}… (the report has it in full)."


def format_note(note: Note, legend: Legend) -> str:
    """Write a stored warning, after the names of the setup, run and test set that it is about.

    The setup is named only if there are several, and the test set only together with a run.
    """
    subjects = []
    if len(legend.setups) > 1 and note.setup:
        # A note can also be about a sweep, which repeats a setup at several strengths of the link
        # between class and group. `legend.sweeps` has their display names.
        titles = legend.sweeps | legend.setups
        subjects.append(titles.get(note.setup, note.setup))
    if note.debiasing:
        subjects.append(run_name(note.debiasing, note.seed, legend))
        if note.eval_split:
            subjects.append(legend.test_set(note.eval_split))
    text = legend.reworded(note.text)  # it calls the user's own test set "your test rows"
    return f"{', '.join(subjects)}: {text}" if subjects else text


def warnings_of(results: Results, legend: Legend) -> list[str]:
    """List all the stored warnings as text, in order and without repeats."""
    return list(dict.fromkeys(format_note(note, legend) for note in results.notes))
