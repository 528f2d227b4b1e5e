"""This package tests a deployed policy on later rows, and sets its thresholds anew from them.

A policy is a classifier's decision rule, with checks that send some rows to a person for review.
Start with `monitor.py` and `renewal.py`, which are the commands `monitor` and `certify`. Both read
their rows with `rows.py`, which asks `labels.py` whether the labelled rows are a random sample.
`order.py` puts the rows in order of time, and `timeline.py` finds when they changed. `rates.py`
lists the rates to test, and `reviewers.py` counts the errors of the people who review.
"""
