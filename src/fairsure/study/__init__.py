"""Runs a study: the whole pipeline from a user's settings to trained models, tables and a report.

Read the subpackages in this order:

1. `config` merges and checks the user's settings.
2. `plan` turns those settings into a graph of jobs.
3. `stages` has the code that each type of job runs.
4. `workflow` connects the plan to the Snakemake rules, which schedule the jobs.

`warm.py` and `hand_over.py` only make local jobs start faster.
"""
