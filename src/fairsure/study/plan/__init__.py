"""Turns a study's config into a plan: the graph of all the jobs that the study needs.

Each job's folder is named by a hash of everything that decides its result, so a result is reused
exactly when it is still valid. Planning runs no job.

Start with `job.py`, which defines a job and a plan, and then read `plan_study` in `study.py`. It
calls `runs.py` for each data set and model, which in turn plans the jobs of `data.py`,
`training.py` and `measuring.py`. `keys.py` computes the hashes.
"""
