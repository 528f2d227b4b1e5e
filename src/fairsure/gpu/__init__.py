"""This package finds the machine's GPUs, shares them among jobs, and checks our code on them.

Start with `cards.py`, which lists the GPUs and gives each job its own. `agreement.py` checks that a
GPU computes the right numbers, on the generated data of `workloads.py`. `checks.py` runs those
checks in a separate process, and caches their results.
"""
