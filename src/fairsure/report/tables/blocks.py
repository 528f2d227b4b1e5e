"""Divide a table's rows into blocks, with a horizontal line between one block and the next.

A `Table` holds formatted text, and is built by appending to its `rows`.
"""

from fairsure.report.table import Table


def start_block(table: Table) -> None:
    """Put a horizontal line above the next row that is added, unless it is the table's first.

    `table.rules` holds the indices of the rows that have such a line.
    """
    if table.rows:
        table.rules.add(len(table.rows))
