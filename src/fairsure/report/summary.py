"""The cards of a study, and the same as plain text for the terminal."""

import textwrap

import pandas as pd

from fairsure.report.card import Card
from fairsure.report.views import Legend, View
from fairsure.report.wording import clipped, ranking
from fairsure.results.gather import Results

WIDTH, MOST_LINES, MOST_WARNINGS = 100, 12, 5


def cards_of(views: list[View], results: Results, legend: Legend) -> list[Card]:
    """Those of the recommended setups come first."""
    scopes = {panel.scope.setup: panel.scope for view in views for panel in view.panels}
    cards = [Card(results, legend, scope) for scope in scopes.values()]
    return sorted(cards, key=lambda card: card.scope.setup in results.outranked)


def summary_text(cards: list[Card], results: Results, legend: Legend) -> str:
    blocks = legend.notices + [wrapped(ranking(results, legend))]
    for card in cards:
        if card.scope.setup not in results.outranked:
            blocks += [f"{legend.setups[card.scope.setup]}:"] * (len(cards) > 1) + _blocks(card)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _blocks(card: Card) -> list[str]:
    table, warnings = card.table(), card.warnings
    frame = pd.DataFrame(table.rows[:MOST_LINES], columns=table.columns).set_index("Model")
    grid = frame.rename_axis(None).to_string() if table.rows else ""
    grid += "\n(The report has the other models.)" * (len(table.rows) > MOST_LINES)
    shown = [f"Warning: {clipped(text)}" for text in warnings[:MOST_WARNINGS]]
    shown += ["The report has more warnings."] * (len(warnings) > MOST_WARNINGS)
    prose = [
        table.caption * bool(table.rows),
        card.worst_cell,
        " ".join(map(clipped, card.promise)),
        card.alternatives,
    ]
    opening = wrapped(f"{card.headline} {card.about}")
    return [opening, grid, *map(wrapped, prose), "\n".join(map(wrapped, shown))]


def wrapped(text: str) -> str:
    return textwrap.fill(text.strip(), WIDTH, break_long_words=False, break_on_hyphens=False)
