"""This package turns the columns of a user's table into what a model reads for each row.

Start with `base.py`, which defines the interface `Input`. Each kind of input implements it in a
file of its own: `text.py` for texts, `image.py` for images, and `table.py` for numbers, categories
and vectors. For a table, `numbers.py` tells numbers from categories, and `unfit.py` finds ids,
dates and leaks.
"""
