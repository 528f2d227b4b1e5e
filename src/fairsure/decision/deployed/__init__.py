"""This package saves a policy, and puts it to use on new rows.

A policy is a classifier's decision rule together with checks that send some rows to a person for
review. Start with `manifest.py`, which saves one, and `predictor.py`, which loads and applies it.
The command `fairsure predict` is in `files.py`. `drift.py`, `training_rows.py` and `history.py`
have what a saved policy remembers of its data, and `spot_checks.py` marks rows for labelling.
"""
