"""This package holds the data and published numbers of the paper that fairsure reproduces.

The paper is Kuzmin et al. (2023), "Uncertainty Estimation for Debiased Models: Does Fairness Hurt
Reliability?". Start with `layouts.py`, which lists its data sets. `sources.py` downloads and checks
them, and `datasets.py` builds the paper's splits from the files. `synthetic.py` generates small
files in the same formats, so that the pipeline can run offline. The folder `published/` has the
paper's tables as CSV files.
"""
