"""The options that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from fairsure.decision.goals import Goal


def option(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, **more)


def column(text: str, *names: str) -> Any:
    return option(text, *names, metavar="COLUMN")


Out = Annotated[Path, option("The folder for the results.", metavar="DIR")]
Label = Annotated[str, column("The column with the true class.")]
Groups = Annotated[
    list[str] | None,
    column(
        "The column with the group, empty if unknown [default: group]; twice crosses two.",
        "--group",
    ),
]
By = Annotated[
    list[str] | None, column("A column whose groups are measured on their own; may be repeated.")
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
Encoding = Annotated[str | None, option("A text file's encoding [default: utf-8].", metavar="NAME")]
Decimal = Annotated[str | None, option("Its decimal mark: . or , [default: .].", metavar="MARK")]
Unit = Annotated[
    str | None,
    column(
        "The person, author or template of a row, or none [default: copies of a row are a unit]."
    ),
]
Time = Annotated[str | None, column("Hold out the latest rows by this number or date.")]
InferGroups = Annotated[
    bool,
    option("Let the policy use a row's likely group.", "--infer-groups/--no-infer-groups"),
]
LaterLabel = Annotated[str | None, column("The true class [default: the study's].")]
LaterGroups = Annotated[
    list[str] | None,
    column("Once for each of the study's group columns, if named otherwise.", "--group"),
]
LaterUnit = Annotated[str | None, column("The unit of a row, or none [default: the study's].")]
Costs = Annotated[
    list[str] | None,
    option(
        "Count an error on a class so many times, as in toxic=5; repeatable.",
        "--cost",
        metavar="CLASS=TIMES",
    ),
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
        "The words for no value among labels and groups, as in 'NA,?'; '' for none.",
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
    """Give a command an option for each kind of goal, after --time. It takes them as `**goals`."""
    *parameters, _ = inspect.signature(command).parameters.values()
    place = [parameter.name for parameter in parameters].index("time") + 1
    for name, goal in reversed(Goal.known().items()):
        kind, metavar = (list[str], "[CLASS=]SHARE") if goal.takes_classes else (float, "SHARE")
        annotation = Annotated[kind | None, option(goal.help, metavar=metavar)]  # type: ignore[valid-type]
        command.__annotations__[name] = annotation
        parameters.insert(
            place, parameters[-1].replace(name=name, default=None, annotation=annotation)
        )
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def listed(text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",") if part.strip()]


def layout_of(
    encoding: str | None, decimal: str | None, columns: str | None, missing: str | None = None
) -> Any:
    from fairsure.data.formats import Layout

    return Layout(encoding or "utf-8", decimal or ".", listed(columns) or (), listed(missing))
