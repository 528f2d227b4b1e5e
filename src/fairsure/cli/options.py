"""The command-line options that several commands share, declared as annotated types for Typer.

A *study* trains models, and an *audit* analyses an existing one. Both choose a *policy*, which is a
decision rule that sends uncertain rows to human review. A *goal* is a guarantee that the user asks
of the policy, such as --max-miss 0.1, which allows wrong automatic decisions for at most 10% of
each cell. The options named `Later...` describe rows that arrive after the policy is deployed. A
*cell* is one class in one demographic group, and a *unit* is a set of rows that are not
independent.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairsure.decision.goals import Goal

if TYPE_CHECKING:
    from fairsure.data.formats import Layout


def option(help_text: str, *flags: str, **typer_settings: Any) -> Any:
    """Declare an option. With no `flags`, such as "--group", it is named after its parameter."""
    return typer.Option(*flags, help=help_text, **typer_settings)


def column_option(help_text: str, *flags: str) -> Any:
    """Declare an option whose value is the name of a column."""
    return option(help_text, *flags, metavar="COLUMN")


Out = Annotated[Path, option("The folder for the results.", metavar="DIR")]
Label = Annotated[str, column_option("The column with the true class.")]
Groups = Annotated[
    list[str] | None,
    column_option(
        "The column with the group, empty if unknown [default: group]; twice crosses two.",
        "--group",
    ),
]
By = Annotated[
    list[str] | None,
    column_option("A column whose groups are measured on their own; may be repeated."),
]
Identities = Annotated[
    str | None,
    option("Membership columns that may overlap, as in black,muslim,lgbtq.", metavar="COLUMNS"),
]
Bands = Annotated[
    list[str] | None,
    option(
        "Cut a numeric group into bands that start at these values, as in age=35,50; repeatable.",
        metavar="COLUMN=VALUES",
    ),
]
MinGroup = Annotated[
    int | None,
    option(
        "A group with fewer rows in a split is shown, but sets no figure [default: 30].",
        metavar="ROWS",
        min=0,
    ),
]
Coverages = Annotated[
    list[float] | None,
    option(
        "Also report each cell with this share of rows accepted [default: 0.8]; repeatable.",
        "--coverage",
        metavar="SHARE",
    ),
]
Conformal = Annotated[
    float | None,
    option(
        "Measure whom prediction sets leave out that cover this share of rows, as in 0.9.",
        metavar="SHARE",
    ),
]
Encoding = Annotated[str | None, option("A text file's encoding [default: utf-8].", metavar="NAME")]
Decimal = Annotated[str | None, option("Its decimal mark: . or , [default: .].", metavar="MARK")]
Unit = Annotated[
    str | None,
    column_option(
        "The person, author or template of a row, or none [default: copies of a row are a unit]."
    ),
]
Time = Annotated[str | None, column_option("Hold out the latest rows by this number or date.")]
InferGroups = Annotated[
    bool,
    option("Let the policy use a row's likely group.", "--infer-groups/--no-infer-groups"),
]
LaterLabel = Annotated[str | None, column_option("The true class [default: the study's].")]
LaterGroups = Annotated[
    list[str] | None,
    column_option("Once for each of the study's group columns, if named otherwise.", "--group"),
]
LaterUnit = Annotated[
    str | None, column_option("The unit of a row, or none [default: the study's].")
]
LaterTime = Annotated[
    str | None, column_option("What orders the rows, or none [default: they are in time order].")
]
RandomSample = Annotated[
    bool, option("Vouch that the labelled rows were drawn at random.", "--random-sample")
]
Costs = Annotated[
    list[str] | None,
    option(
        "Count an error on a class so many times, as in toxic=5; repeatable.",
        "--cost",
        metavar="CLASS=TIMES",
    ),
]
Outcomes = Annotated[
    str | None,
    option("The report's word for each class, as in 1=approved,0=declined.", metavar="WORDS"),
]
Confidence = Annotated[float | None, option("The confidence of the guarantees [default: 0.95].")]
Plugins = Annotated[
    list[Path] | None,
    option("A Python file with a method or score of your own.", "--plugin", metavar="FILE"),
]
Cores = Annotated[int | None, option("How many cores to use [default: all].", min=1)]
StandIn = Annotated[bool, option("Mark every output as made from generated data.", "--stand-in")]
Columns = Annotated[
    str | None, option("The names of all columns, if the file has no header.", metavar="NAMES")
]
Cut = Annotated[
    float | None,
    option("Make two classes of a numeric label: 1 from this value up, else 0.", metavar="VALUE"),
]
Missing = Annotated[
    str | None,
    option(
        "The words for no value among labels and groups, as in 'NA,?'; '' for none. In a numeric "
        "feature, those that are not numbers count too.",
        metavar="WORDS",
    ),
]
MaxTokens = Annotated[
    int | None,
    option("Cut each text at so many tokens [default: read it whole].", metavar="N", min=4),
]
Cache = Annotated[
    Path | None,
    option(
        "A folder in which studies share encoded texts [default: FAIRSURE_CACHE].", metavar="DIR"
    ),
]
Folder = Annotated[Path, typer.Argument(help="A finished study, its model folder, or an audit.")]


def with_goals(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one option for each type of goal, listed after --time.

    The command's last parameter must be `**goals`, which receives their values. Typer reads the
    options from a function's signature, so this replaces that parameter in the signature.
    `Goal.known()` gives the types of goal by name, each with its `help` text. A goal's value is a
    limit on a fraction of rows, shown as "SHARE". A goal that `takes_classes` can be repeated, with
    a limit for each class. --time is an option that the command must already have.
    """
    *parameters, _ = inspect.signature(command).parameters.values()
    position = [parameter.name for parameter in parameters].index("time") + 1
    template = parameters[-1]  # Each new parameter is a renamed copy of this one.
    # All are inserted at the same position, so going backwards leaves them in order.
    for name, goal in reversed(Goal.known().items()):
        value_type = list[str] if goal.takes_classes else float
        metavar = "[CLASS=]SHARE" if goal.takes_classes else "SHARE"
        annotation = Annotated[value_type | None, option(goal.help, metavar=metavar)]  # type: ignore[valid-type]
        command.__annotations__[name] = annotation
        parameters.insert(
            position, template.replace(name=name, default=None, annotation=annotation)
        )
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def split_commas(text: str | None) -> list[str] | None:
    """Split an option's value such as "a, b" into its non-empty items. None stays None."""
    if text is None:
        return None
    return [item.strip() for item in text.split(",") if item.strip()]


def build_layout(
    encoding: str | None, decimal: str | None, columns: str | None, missing: str | None = None
) -> "Layout":
    """Collect the options that say how to parse a file, with defaults for those not given.

    They are returned as a `Layout`, and are the file's encoding, its decimal mark, its column names
    if it has no header, and the words that stand for a missing value.
    """
    from fairsure.data.formats import Layout

    return Layout(
        encoding=encoding or "utf-8",
        decimal=decimal or ".",
        columns=split_commas(columns) or (),
        missing=split_commas(missing),
    )
