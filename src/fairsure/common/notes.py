"""Whose result something is, and the warnings that follow it into the tables and the report."""

from dataclasses import dataclass, fields
from typing import Literal

from fairsure.store.files import Json

Kind = Literal[
    "data",  # about the rows as they were given
    "held_out",  # which rows an audit's goals took, or a method's refit
    "few_rows",  # a figure rests on few rows, or none
    "left_out",  # a score or model that could not be used
    "diverged",
    "collapsed",
    "unchanged",  # a method had no two groups, or found no usable layer
    "failed",  # a grid point raised an error
    "search",
    "ensemble",
    "baseline",  # a plain classifier beats the study's models
    "goals",  # the sizes of the cells rule one out
    "plain_path",  # the fast path failed its check
    "kept_default",
    "unfinished",
    "missing",
]
UNSOUND: tuple[Kind, ...] = ("diverged", "collapsed")


@dataclass(frozen=True, kw_only=True)
class Tags:
    setup: str | None = None
    debiasing: str | None = None
    seed: int | None = None  # None for an ensemble, or an audited model with one seed
    eval_split: str | None = None
    point: Json | None = None  # of a grid

    def as_dict(self) -> Json:
        """Those that are set, by name."""
        values = {field.name: getattr(self, field.name) for field in fields(Tags)}
        return {name: value for name, value in values.items() if value is not None}

    def note(
        self, kind: Kind, text: str, eval_split: str | None = None, split: str | None = None
    ) -> "Note":
        about: Json = self.as_dict() | {"eval_split": eval_split or self.eval_split}
        return Note(kind=kind, text=text, split=split, **about)


@dataclass(frozen=True, kw_only=True)
class Note(Tags):
    kind: Kind
    text: str
    split: str | None = None  # the rows that it is about: train, validation or test
