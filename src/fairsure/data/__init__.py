"""This package reads a user's files, checks their rows, and assigns the rows to splits.

Start with `rows.py`, through which studies, audits and deployed models all get their labels and
groups. Then read `dataset.py`, which adds the model's input and the splits for training, by the
settings in `columns.py`.

- `formats/` parses a file into a table, and `sheet.py` reads typed columns from that table.
- `labels.py`, `groups.py`, `bands.py`, `missing.py` and `names.py` read classes and groups.
- `units.py` and `copies.py` find rows that are not independent, such as one patient's, and
  `interpolated.py` finds rows that were made up.
- `splits.py` names the splits, `splitter.py` draws them, and `skew.py` resamples them.
- `group_sizes.py` counts the rows of each class and group, and warns where there are few.
- `inputs/` and `features.py` turn columns into what a model reads. `unknown_tokens.py` deals with
  texts that it cannot.
- `survey.py` looks into files before a study is planned, `demo.py` generates example data,
  `hub.py` downloads from the Hugging Face Hub, and `writing.py` writes CSV files.
"""
