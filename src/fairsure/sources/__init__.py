"""This package has the sources, which turn new rows into a model's outputs, such as its logits.

Start with `base.py`, which defines `Source`. Then `trained.py` runs a model that fairsure trained,
`classifier.py` runs a Hugging Face model, and `columns.py` reads the outputs from a user's file,
with the help of `vectors.py`. `ties.py` settles rows on which two classes are equally likely.
"""
