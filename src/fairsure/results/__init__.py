"""This package turns a model's outputs into the tables of numbers that reports are drawn from.

Start with `analysis.py`, which takes one model from its logits to its results. It uses `scored.py`
to add predictions and uncertainty scores to the rows, and `measure.py` to compute the metrics. Then
read `gather.py`, whose `Results` holds the tables of all models together and lists their columns.
"""
