"""Turns saved results into what people read: tables, figures, a summary and `report.html`.

Start with `views.py`, which lists the tables and figures that a study has, and then read
`page.py`, which writes them all. `tables/` and `figures/` have a function for each table and
figure. `summary/` gathers the numbers of the summary that opens the report, and `templates/` holds
its sentences and the page's HTML.
"""
