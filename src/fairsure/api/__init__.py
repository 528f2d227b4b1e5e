"""This package is fairsure's Python interface.

Start with `audited.py` for `fairsure.audit`, `stored.py` for `fairsure.load`, or `selective.py` for
`fairsure.SelectiveClassifier`. The first two return a `result.Result`. `policy.py` has
`load_model`, and the loaded policy behind the commands `monitor` and `certify`. `estimators.py` and
`seen_rows.py` serve `selective.py`.
"""
