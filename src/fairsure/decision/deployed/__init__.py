"""This package puts a saved policy to use: it decides on new rows, monitors and recertifies.

A policy is a classifier's decision rule together with checks that send some rows to a person for
review. Start with `manifest.py`, which saves one, and `predictor.py`, which loads and applies it.
The command `fairsure predict` is in `files.py`, `fairsure monitor` is in `monitor.py`, and the
statistical part of `fairsure certify` is in `renewal.py`.
"""
