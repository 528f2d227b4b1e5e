"""Turns the settings that a user typed into a checked `Study`, the config of one pipeline run.

Start with `schema.py`, which lists every key with its default. Then read `load_study` in `load.py`,
which calls the other modules in turn.
"""
