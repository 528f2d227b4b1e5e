"""A table of text, and its forms in CSV, Markdown and LaTeX.

Each form escapes the text, so that names from the user's data, such as those of groups, are shown
as they are. A *cell* here is one entry of a table. A *stub* is one of the columns at the left,
which hold words and not numbers.
"""

import re
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

import pandas as pd

from fairsure.data.writing import csv_text
from fairsure.store.files import write_text

MAX_ROWS_ON_PAGE = 45  # a LaTeX table with more rows runs over several pages
MAX_UNWRAPPED_CHARACTERS = 45  # a LaTeX column with a longer text wraps
BYTE_ORDER_MARK = "\ufeff"
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # Without braces, LaTeX reads [, ] and * as arguments after \\ or a rule, and -- as a dash.
    | {character: f"{{{character}}}" for character in "[]*-"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "−": "$-$",
        "Δ": r"$\Delta$",
        "†": r"\dag{}",
    }
)


@dataclass
class Table:
    """A table whose cells are formatted already. Rows and columns are indexed from 0.

    Attributes:
        caption: The sentences that describe the table.
        columns: The names of the columns.
        rows: The cells of each row.
        stubs: How many columns at the left hold words. The others hold numbers.
        bold: The row and column of each cell that is bold.
        rules: The rows that have a horizontal line above them.
        warnings: Warnings that follow the table.
        alerts: Warnings that go above the table.
        advice: The index of a stub with advice or verdicts. The LaTeX form is meant for a paper,
            and leaves it out.
        headings: For LaTeX, by a column's name: an upper heading that it shares with its
            neighbours, and its own name under that.
        has_sections: Whether, to save width in LaTeX, the first column's values become headings
            above their rows.
    """

    caption: str
    columns: list[str]
    rows: list[list[str]]
    stubs: int = 1
    bold: set[tuple[int, int]] = field(default_factory=set)
    rules: set[int] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    alerts: list[str] = field(default_factory=list)
    advice: int | None = None
    headings: dict[str, tuple[str, str]] = field(default_factory=dict)
    has_sections: bool = False


def write_formats(table: Table, stem: Path) -> None:
    """Write the table as three files, whose paths are `stem` with .csv, .md and .tex."""
    texts = {".csv": as_csv(table), ".md": markdown(table), ".tex": latex(table, stem.name)}
    for suffix, text in texts.items():
        write_text(stem.with_suffix(suffix), text)


def as_csv(table: Table) -> str:
    """Format the table as CSV, with a column for each number, and any warnings in a last column.

    A cell such as "2.0 ± 1.4" thus fills two columns. The text begins with a byte-order mark,
    without which Excel misreads letters outside ASCII.
    """
    names = []
    columns = []
    for index, column_name in enumerate(table.columns):
        cells = [row[index] for row in table.rows]
        for part_name, values in _split_into_parts(cells).items():
            names.append(f"{column_name}, {part_name}" if part_name else column_name)
            columns.append(values)
    frame = pd.DataFrame(list(zip(*columns, strict=True)), columns=names)
    if warnings := [*table.alerts, *table.warnings]:
        in_first_row = [" ".join(warnings), *("" for _ in range(len(frame) - 1))]
        frame.insert(len(names), "Warnings", in_first_row, allow_duplicates=True)
    # `csv_text` escapes the values that a spreadsheet would run as formulas, and counts them.
    text, _ = csv_text(frame)
    return BYTE_ORDER_MARK + text


def _split_into_parts(cells: list[str]) -> dict[str, list[str]]:
    """Split one column of cells into a CSV column for each number that its cells show.

    A cell such as "2.0 ± 1.4", a mean and its standard deviation, is a subclass of `str` with an
    attribute `parts`, here {"": "2.0", "spread": "1.4"}. Any other cell is one part, with the empty
    name. If some cell has several parts, a part that is empty in every cell is dropped. A column
    with no cells gets one empty cell.
    """
    if not cells:
        return {"": [""]}
    parts_by_cell = [getattr(cell, "parts", {"": cell}) for cell in cells]
    part_names = dict.fromkeys(name for parts in parts_by_cell for name in parts)
    has_several_parts = any(len(parts) > 1 for parts in parts_by_cell)
    columns = {}
    for name in part_names:
        values = [parts.get(name, "") for parts in parts_by_cell]
        if any(values) or not has_several_parts:
            columns[name] = values
    return columns


def escape_markdown(text: str) -> str:
    """Put text on one line, with a backslash before each character that could be markup."""
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.splitlines()))


def markdown(table: Table) -> str:
    """Format the table as Markdown, with its alerts and caption above it and its warnings below."""
    header = [escape_markdown(name) for name in table.columns]
    alignments = ["---" if column < table.stubs else "---:" for column in range(len(header))]
    grid = [header, alignments]
    for row_index, row in enumerate(table.rows):
        cells = []
        for column, cell in enumerate(row):
            text = escape_markdown(cell)
            cells.append(f"**{text}**" if (row_index, column) in table.bold else text)
        grid.append(cells)
    grid_text = "\n".join(f"| {' | '.join(cells)} |" for cells in grid)
    above = map(escape_markdown, [*table.alerts, table.caption])
    below = map(escape_markdown, table.warnings)
    return "\n\n".join([*above, grid_text, *below]) + "\n"


def latex(table: Table, name: str) -> str:
    """Format the table as a LaTeX fragment with the label "tab:<name>".

    The fragment needs the packages booktabs, graphicx and longtable. A table that fits on a page is
    shrunk to the line's width if it is wider.
    """
    if table.advice is not None:
        table = _drop_stub(table, table.advice)
    section_titles = ["" for _ in table.rows]
    height_in_rows = len(table.rows)
    if table.has_sections:
        section_titles = [row[0] for row in table.rows]
        height_in_rows += len(table.rules) // 2  # two rules take about the height of a row
        table = _drop_stub(table, 0)
    column_types = _latex_column_types(table)
    header = [r"\toprule", *_latex_header(table), r"\midrule"]
    body = _latex_body(table, section_titles)
    caption_text = _escape_latex(" ".join([*table.alerts, table.caption, *table.warnings]))
    caption = rf"\caption[]{{{caption_text}}}\label{{tab:{name}}}"
    if height_in_rows > MAX_ROWS_ON_PAGE:
        lines = [
            rf"{{\tiny\setlength{{\tabcolsep}}{{3pt}}\begin{{longtable}}{{{column_types}}}",
            caption + r" \\",
            *header,
            r"\endfirsthead",
            *header,
            r"\endhead",
            *body,
            r"\bottomrule\end{longtable}}",
        ]
    else:
        lines = [
            r"\begin{table}\centering\small",
            caption,
            r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{column_types}}}",
            *header,
            *body,
            r"\bottomrule\end{tabular}}\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _escape_latex(text: str) -> str:
    """Put text on one line, and escape the characters that LaTeX would not print as they are."""
    return " ".join(text.splitlines()).translate(LATEX_ESCAPES)


def _drop_stub(table: Table, dropped_column: int) -> Table:
    """Return a copy of the table without the stub at this index. Its bold cells move to match."""

    def drop_from(row: list[str]) -> list[str]:
        """Return one row, or the column names, without the dropped column."""
        return [*row[:dropped_column], *row[dropped_column + 1 :]]

    return replace(
        table,
        columns=drop_from(table.columns),
        rows=[drop_from(row) for row in table.rows],
        bold={
            (row, column - 1 if column > dropped_column else column) for row, column in table.bold
        },
        stubs=table.stubs - 1,
    )


def _latex_column_types(table: Table) -> str:
    """Write LaTeX's column specification: long texts wrap, words go left and numbers go right."""
    column_types = []
    for index, texts in enumerate(zip(table.columns, *table.rows, strict=True)):
        if max(map(len, texts)) > MAX_UNWRAPPED_CHARACTERS:
            column_types.append(r"p{0.33\linewidth}")
        else:
            column_types.append("l" if index < table.stubs else "r")
    return "".join(column_types)


def _latex_header(table: Table) -> list[str]:
    """Write the LaTeX line of column names, under a line of upper headings if there are any."""
    headings = [table.headings.get(name, ("", name)) for name in table.columns]
    names_line = " & ".join(_escape_latex(name) for _, name in headings) + r" \\"
    if not table.headings:
        return [names_line]
    spanning_cells = []
    underlines = ""
    columns_done = 0
    for upper_heading, columns in groupby(upper for upper, _ in headings):
        width = len(list(columns))
        spanning_cells.append(rf"\multicolumn{{{width}}}{{c}}{{{_escape_latex(upper_heading)}}}")
        if upper_heading:
            underlines += rf"\cmidrule(lr){{{columns_done + 1}-{columns_done + width}}}"
        columns_done += width
    return [" & ".join(spanning_cells) + r" \\", underlines, names_line]


def _latex_body(table: Table, section_titles: list[str]) -> list[str]:
    """Write the table's rows as LaTeX lines, with an italic heading where a new section begins.

    `section_titles` has the title of each row's section, or an empty string for none.
    """
    lines = []
    previous_title = ""
    for row_index, (row, title) in enumerate(zip(table.rows, section_titles, strict=True)):
        if row_index in table.rules:
            lines.append(r"\midrule")
        if title and title != previous_title:
            lines.append(
                rf"\multicolumn{{{len(row)}}}{{l}}{{\textit{{{_escape_latex(title)}}}}} \\"
            )
        previous_title = title
        cells = []
        for column, cell in enumerate(row):
            text = _escape_latex(cell)
            cells.append(rf"\textbf{{{text}}}" if (row_index, column) in table.bold else text)
        lines.append(" & ".join(cells) + r" \\")
    return lines
