"""The templates, and the filters that they use."""

import base64
import math
import textwrap
from collections.abc import Iterable
from functools import cache

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from fairsure.common.options import setting
from fairsure.data.copies import COPIES
from fairsure.data.inputs.text import TextInput
from fairsure.decision.goals.max_miss import example_goal
from fairsure.decision.policy import EVIDENCE
from fairsure.report.table import Table, as_csv, escaped, markdown
from fairsure.report.wording import count, number, shortened

WIDTH = 100  # of the terminal's text
NEXT, THEN = "\x1e", "\x1f"  # between the items that a macro gives, and after an item's heading


def render(name: str, **values: object) -> str:
    return templates().get_template(name).render(**values)


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("fairsure.report"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals |= {
        "setting": setting,
        "example_goal": example_goal,
        "NEXT": NEXT,
        "THEN": THEN,
        "COPIES": COPIES,
        "EVIDENCE": EVIDENCE,
        "TOO_LONG": TextInput.unreadable,
    }
    environment.filters |= {
        "number": number,
        "count": count,
        "percent": lambda share: f"{100 * share:g}",
        "exp": lambda value: f"{math.exp(value):.4g}",
        "listed": listed,
        "quoted": "“{}”".format,
        "capitalize_first": lambda text: text[:1].upper() + text[1:],
        "clipped": shortened,
        "wrapped": wrapped,
        "grid": grid,
        "escaped": escaped,
        "markdown": markdown,
        "base64": encoded,
        "csv": lambda table: encoded(as_csv(table).encode()),
    }
    return environment


def listed(names: Iterable[str]) -> str:
    *others, last = list(names) or [""]
    separator = "; " if any("," in name for name in (*others, last)) else ", "
    return f"{separator.join(others)} and {last}" if others else last


def wrapped(text: str, indent: int = 0) -> str:
    options = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(text, WIDTH, subsequent_indent=" " * indent, **options)  # type: ignore[arg-type]


def grid(table: Table, most: int | None = None) -> str:
    frame = pd.DataFrame(table.rows[:most], columns=table.columns).set_index(table.columns[0])
    return frame.rename_axis(index=None, columns=table.columns[0]).to_string()


def encoded(content: bytes) -> str:
    return base64.b64encode(content).decode()
