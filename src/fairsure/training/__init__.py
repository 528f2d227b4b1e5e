"""This package trains a neural classifier under any debiasing method, and names none of them.

Start with `loop.py`, whose `Trainer` runs the epochs. It draws on:

- `settings.py` for the hyperparameters.
- `step.py` for one optimisation step.
- `ungrouped.py` for the rows whose group is unknown.
- `history.py` for early stopping and the learning-rate schedule.
- `checkpoint.py` for resuming after an interruption.

`dial.py` comes after training, and tunes how strongly a model's predictions are reweighted.
"""
