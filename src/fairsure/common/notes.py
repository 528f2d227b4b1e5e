"""Warnings about results, and the tags that say which result a warning or a table row belongs to.

A warning is stored with the results as a `Note`, so that the tables and the report can show it.
A *study* is one run of the training pipeline, and an *audit* analyses the predictions of an
existing model. A *goal* is a guarantee that the user asks for, such as a limit on the error rate.

`Json` is a dict with string keys. A *debiasing method* trains a classifier to serve all demographic
groups more equally.
"""

from dataclasses import dataclass, fields
from typing import Literal

from fairsure.store.files import Json

# What a note is about. The report chooses by this where to show the note.
Kind = Literal[
    "data",  # Something about the rows as the user gave them.
    "held_out",  # Rows were set aside, to test an audit's goals or to refit a last layer.
    "few_rows",  # A number rests on few rows, or on none.
    "left_out",  # An uncertainty score or a model could not be used.
    "diverged",  # The training loss became NaN.
    "collapsed",  # A model predicts one class for nearly all rows.
    "unchanged",  # A debiasing method had fewer than two groups, or found no usable last layer.
    "failed",  # Training with one combination of hyperparameters raised an error.
    "search",  # A hyperparameter search left some combinations out.
    "ensemble",  # The ensemble of a method's seeds lacks some of them.
    "baseline",  # A simple reference classifier beats the study's models.
    "goals",  # Some class of some group has too few rows to prove that a goal is met.
    "plain_path",  # The optimised GPU code failed its check, so the float32 code ran instead.
    "kept_default",  # A rerun kept a default or a result from the earlier run.
    "missing_package",  # An output is left out, because what makes it is not installed.
    "edited_code",  # The results come from code that differs from fairsure's release.
    "unfinished",  # The report was made before the study had finished.
    "missing",  # The list of the results that such a report lacks.
]
# The kinds of note which mean that the model is unfit for use.
UNSOUND: tuple[Kind, ...] = ("diverged", "collapsed")


@dataclass(frozen=True, kw_only=True)
class Tags:
    """The data set, method and seed that a result belongs to. None means no particular one."""

    setup: str | None = None  # The name of one data set with one model architecture.
    debiasing: str | None = None  # The debiasing method's name, or in an audit the model's.
    seed: int | None = None  # None for an ensemble, or for an audited model with one seed.
    # Which version of the validation and test rows was used: "imbalanced" is all of them, as given,
    # and "balanced" is a subsample with equally large groups in each class.
    eval_split: str | None = None
    point: Json | None = None  # One combination of hyperparameters that a grid search tried.

    def as_dict(self) -> Json:
        """Return the tags that are not None, by name, without the fields that a subclass adds."""
        values = {field.name: getattr(self, field.name) for field in fields(Tags)}
        return {name: value for name, value in values.items() if value is not None}

    def note(
        self, kind: Kind, text: str, eval_split: str | None = None, split: str | None = None
    ) -> "Note":
        """Make a warning with these tags. `eval_split`, if given, replaces the tag of that name.

        `kind` is its category, and `split` names the rows that it is about, such as "test".
        """
        tags: Json = self.as_dict() | {"eval_split": eval_split or self.eval_split}
        return Note(kind=kind, text=text, split=split, **tags)


@dataclass(frozen=True, kw_only=True)
class Note(Tags):
    """A warning for the user, with the tags of the result that it is about."""

    kind: Kind
    text: str
    split: str | None = None  # The rows that it is about: "train", "validation" or "test".
