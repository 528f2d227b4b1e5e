"""Small utilities that every other package of fairsure may use.

Start with `errors.py` and `notes.py`, which define how errors and warnings reach the user.
`options.py` names a setting in such a message. `registry.py` finds debiasing methods, uncertainty
scores and users' plug-ins by name. `parallel.py` runs work in several processes, `progress.py`
shows how far it is, `terminal.py` prints a user's text safely, and `paths.py` locates the
workflow's files.
"""
