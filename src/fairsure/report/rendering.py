"""Renders the Jinja templates in `templates/`, and defines the filters and globals they use.

A `Table` has the names of its `columns`, and `rows` of formatted text.
"""

import base64
import math
import textwrap
from collections.abc import Iterable
from functools import cache

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from fairsure.common.options import setting
from fairsure.common.terminal import printable
from fairsure.data.copies import COPIES
from fairsure.data.groups import EVERYONE
from fairsure.data.inputs.text import TextInput
from fairsure.data.unknown_tokens import UNKNOWN_SHARE
from fairsure.decision.goals.max_miss import example_goal
from fairsure.decision.goals.review_budget import ReviewBudget
from fairsure.decision.policy import EVIDENCE
from fairsure.report.table import Table, as_csv, escape_markdown, markdown
from fairsure.report.wording import count, number, ratio, shortened

TERMINAL_WIDTH = 100  # characters
# A Jinja macro returns one string. These control characters end each item, heading and line in it.
END_ITEM = "\x1e"
END_HEADING = "\x1f"
END_LINE = "\x1d"


def render(template_name: str, **variables: object) -> str:
    """Render one file of `templates/` with these variables.

    Plain text may be shown on a terminal, so `printable` spells out its control characters.
    """
    text = jinja_environment().get_template(template_name).render(**variables)
    return text if template_name.endswith(".html") else printable(text)


@cache
def jinja_environment() -> Environment:
    """Build the Jinja environment, once. It escapes only the HTML templates.

    A *goal* is a guarantee that the user asks for, such as a limit on the error rate. To *review* a
    row is to send it to a person, which happens when its uncertainty score is above a threshold.
    """
    environment = Environment(
        loader=PackageLoader("fairsure.report"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals |= {
        # These two write an option as the caller would type it, on the command line or in Python.
        # The first writes any option, and the second a goal to suggest to a user who has none.
        "setting": setting,
        "example_goal": example_goal,
        "REVIEW_BUDGET": ReviewBudget.name,  # names the option that caps the share reviewed
        "EVERYONE": EVERYONE,  # the name of the only group, where the data has none
        "END_ITEM": END_ITEM,
        "END_HEADING": END_HEADING,
        "END_LINE": END_LINE,
        # The next three are strings that can occur in the saved record of the model to deploy.
        # This one says that its guarantee counts a row and its duplicates as one observation.
        "COPIES": COPIES,
        # This one stands in place of the uncertainty score's name. A row is then reviewed if the
        # probability of a class that was not predicted is above that class's own threshold.
        "EVIDENCE": EVIDENCE,
        # This one says that a text is reviewed if it is too long for the model to read whole.
        "TOO_LONG": TextInput.unreadable,
        "UNKNOWN_SHARE": UNKNOWN_SHARE,  # names the range of a text's share of unknown tokens
    }
    environment.filters |= {
        "number": number,  # with a fixed number of decimals
        "count": count,  # a whole number with thousands separators
        "ratio": ratio,  # an impact ratio, from percent
        "percent": lambda share: f"{100 * share:g}",
        "exp": lambda value: f"{math.exp(value):.4g}",
        "join_with_and": join_with_and,
        "quoted": "“{}”".format,
        "capitalize_first": lambda text: text[:1].upper() + text[1:],
        "shortened": shortened,  # cuts a long text
        "wrap": wrap_for_terminal,
        "text_table": format_text_table,
        "escape_markdown": escape_markdown,
        "markdown": markdown,  # formats a table
        "base64": to_base64,
        "base64_csv": lambda table: to_base64(as_csv(table).encode()),
    }
    return environment


def join_with_and(names: Iterable[str]) -> str:
    """Join names as in "a, b and c". Semicolons separate them if a name contains a comma."""
    names = list(names)
    if not names:
        return ""
    if len(names) == 1:
        return names[0]
    separator = "; " if any("," in name for name in names) else ", "
    return f"{separator.join(names[:-1])} and {names[-1]}"


def wrap_for_terminal(text: str, indent: int = 0) -> str:
    """Wrap text at spaces only, and indent each line after the first by `indent` spaces."""
    return textwrap.fill(
        text,
        TERMINAL_WIDTH,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def format_text_table(table: Table, max_rows: int | None = None) -> str:
    """Lay out a table as aligned plain text, with its first column as the row labels."""
    label_column = table.columns[0]
    frame = pd.DataFrame(table.rows[:max_rows], columns=table.columns).set_index(label_column)
    # As the name of the column axis, that column's heading is printed in line with the others.
    return frame.rename_axis(index=None, columns=label_column).to_string()


def to_base64(content: bytes) -> str:
    """Encode bytes as base64 text, so that a file can be embedded in the HTML page."""
    return base64.b64encode(content).decode()
