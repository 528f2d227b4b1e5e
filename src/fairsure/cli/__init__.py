"""The `fairsure` command. Heavy imports wait until a command runs, so that --help is instant."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from fairsure.errors import FairsureError

BROKEN = 3  # an exit status; 1 is an error, and 2 a wrong command line

app = typer.Typer(
    help="Does making a classifier fair make it less reliable?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def option(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, **more)


Out = Annotated[Path, option("The folder for the results.", metavar="DIR")]
Label = Annotated[str, option("The column with the true class.", metavar="COLUMN")]
Groups = Annotated[
    list[str] | None,
    option(
        "The column with the group, empty if unknown [default: group]; twice crosses two.",
        "--group",
        metavar="COLUMN",
    ),
]
By = Annotated[
    list[str] | None,
    option("A column whose groups are measured on their own; may be repeated.", metavar="COLUMN"),
]
Identities = Annotated[
    str | None,
    option("Membership columns that may overlap, as in black,muslim,lgbtq.", metavar="COLUMNS"),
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
Encoding = Annotated[str, option("The encoding of a text file.", metavar="NAME")]
Decimal = Annotated[str, option("The decimal mark in a text file: . or ,", metavar="MARK")]
TargetRisk = Annotated[
    float | None,
    option("Guarantee at most this error rate among accepted rows in every group, as in 0.05."),
]
MaxMiss = Annotated[
    list[str] | None,
    option(
        "Guarantee at most this share of wrong automatic decisions in every class of every group, "
        "as in 0.1, or for one class toxic=0.1; repeatable.",
        metavar="[CLASS=]SHARE",
    ),
]
ReviewBudget = Annotated[
    float | None,
    option("Guarantee that at most this share of rows goes to review.", metavar="SHARE"),
]
Costs = Annotated[
    list[str] | None,
    option(
        "Count an error on a class so many times, as in toxic=5; repeatable.",
        "--cost",
        metavar="CLASS=TIMES",
    ),
]
Confidence = Annotated[float, option("The confidence of the guarantees.")]
Plugins = Annotated[
    list[Path] | None,
    option("A Python file with a method or score of your own.", "--plugin", metavar="FILE"),
]
Cores = Annotated[int | None, option("How many cores to use [default: all].", min=1)]
StandIn = Annotated[bool, option("Mark every output as made from generated data.", "--stand-in")]


@contextmanager
def _printed_warnings() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as notes:
        yield
    for note in notes:
        print(f"Warning: {note.message}", file=sys.stderr)


def _list(text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",") if part.strip()]


@app.command()
def run(
    file: Annotated[
        Path, typer.Argument(help="CSV, TSV, JSON Lines, parquet or xlsx, gzipped or not.")
    ],
    out: Out,
    text: Annotated[
        str | None, option("The column with the text [default: text].", metavar="COLUMN")
    ] = None,
    features: Annotated[
        str | None,
        option(
            "Instead of text: columns of numbers and categories, as a,b or 'x_*' or '*'.",
            metavar="COLUMNS",
        ),
    ] = None,
    categorical: Annotated[
        str | None,
        option("Features to read as categories though they look like numbers.", metavar="COLUMNS"),
    ] = None,
    label: Label = "label",
    group: Groups = None,
    by: By = None,
    identities: Identities = None,
    min_group: MinGroup = None,
    coverage: Coverages = None,
    split: Annotated[
        str | None,
        option("The column with the split [default: split, if there is one].", metavar="COLUMN"),
    ] = None,
    test: Annotated[
        Path | None,
        option("A file of test rows; FILE then holds the training rows.", metavar="FILE"),
    ] = None,
    validation: Annotated[
        Path | None, option("A file of validation rows, with --test.", metavar="FILE")
    ] = None,
    ood: Annotated[
        list[Path] | None, option("An out-of-distribution file; may be repeated.", metavar="FILE")
    ] = None,
    model: Annotated[
        str | None, option("A Hugging Face encoder or a folder [default: MiniLM].", metavar="NAME")
    ] = None,
    fine_tune: Annotated[bool, option("Train the encoder too.", "--fine-tune")] = False,
    methods: Annotated[
        str | None,
        option(
            "As in standard,btj, or all [default: the paper's eight, and joint].", metavar="NAMES"
        ),
    ] = None,
    scores: Annotated[
        str | None,
        option("As in sr,md, or all [default: the paper's eight, and posterior].", metavar="NAMES"),
    ] = None,
    seeds: Annotated[str | None, option("[default: 1,2,3]", metavar="SEEDS")] = None,
    max_miss: MaxMiss = None,
    target_risk: TargetRisk = None,
    review_budget: ReviewBudget = None,
    cost: Costs = None,
    confidence: Annotated[
        float | None, option("The confidence of the guarantees [default: 0.95].")
    ] = None,
    plugin: Plugins = None,
    config: Annotated[
        Path | None, option("A YAML file of further settings; options win over it.", metavar="FILE")
    ] = None,
    encoding: Annotated[
        str | None, option("The encoding of a text file [default: utf-8].", metavar="NAME")
    ] = None,
    decimal: Annotated[
        str | None, option("The decimal mark in a text file [default: .].", metavar="MARK")
    ] = None,
    device: Annotated[
        str | None, option("auto, cpu or cuda [default: auto].", metavar="NAME")
    ] = None,
    cores: Cores = None,
    profile: Annotated[
        str | None, option("A Snakemake profile: slurm, or a folder.", metavar="NAME")
    ] = None,
    stand_in: StandIn = False,
    dry_run: Annotated[bool, option("Check the data and say what would run.", "--dry-run")] = False,
) -> None:
    """Train debiased models on a labelled file, and report on their reliability."""
    from fairsure.cli.study import run_study
    from fairsure.decision.goals import by_class

    if validation and not test:
        raise FairsureError("--validation needs --test.")
    data = {
        "file": None if test else file,
        "files": {"train": file, "validation": validation, "test": test} if test else None,
        "text": text,
        "features": _list(features),
        "categorical": _list(categorical),
        "label": None if label == "label" else label,
        "group": group,
        "by": by,
        "identities": _list(identities),
        "min_group": min_group,
        "split": split,
        "ood": ood,
        "encoding": encoding,
        "decimal": decimal,
    }
    settings = {
        "data": data,
        "model": {"encoder": model, "fine_tune": fine_tune or None},
        "methods": _list(methods),
        "scores": _list(scores),
        "seeds": _list(seeds),
        "coverages": coverage,
        "max_miss": by_class(max_miss or [], "--max-miss", bare=True),
        "target_risk": target_risk,
        "review_budget": review_budget,
        "costs": by_class(cost or [], "--cost", bare=False),
        "confidence": confidence,
        "plugins": plugin,
        "device": device,
        "stand_in": stand_in or None,
    }
    run_study(settings, config, out, cores, profile, dry_run)


@app.command()
def demo(out: Out = Path("results/demo"), cores: Cores = None) -> None:
    """Run the built-in study on generated biographies."""
    from fairsure.cli.study import run_study

    run_study({}, None, out, cores, None, False)


@app.command()
def audit(
    files: Annotated[
        list[Path],
        typer.Argument(help="Predictions: label, group, and prob_<class> or logit_<class>."),
    ],
    out: Out,
    label: Label = "label",
    group: Groups = None,
    by: By = None,
    identities: Identities = None,
    min_group: MinGroup = None,
    coverage: Coverages = None,
    max_miss: MaxMiss = None,
    target_risk: TargetRisk = None,
    review_budget: ReviewBudget = None,
    cost: Costs = None,
    confidence: Confidence = 0.95,
    plugin: Plugins = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = ".",
    stand_in: StandIn = False,
) -> None:
    """Report on the predictions of models that you already have."""
    from fairsure.auditing.run import run_audit
    from fairsure.auditing.settings import Audit
    from fairsure.decision.goals import by_class

    settings = Audit(
        files,
        label,
        group or [],
        target_risk,
        confidence,
        plugin or [],
        encoding,
        decimal,
        stand_in,
        by or [],
        _list(identities) or [],
        Audit.min_group if min_group is None else min_group,
        tuple(coverage or Audit.coverages),
        by_class(max_miss or [], "--max-miss", bare=True),
        review_budget,
        by_class(cost or [], "--cost", bare=False),
    )
    for line in run_audit(settings, out):
        print(line)
    print(f"Report: {out / 'report.html'}")


@app.command()
def predict(
    folder: Annotated[Path, typer.Argument(help="A finished study, or its model folder.")],
    file: Annotated[Path, typer.Argument(help="New rows, with the columns that the model reads.")],
    out: Annotated[Path, option("A .csv, .tsv or .parquet file.", metavar="FILE")],
    plugin: Plugins = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = ".",
) -> None:
    """Add to each new row a prediction, whether and why to abstain, and class probabilities."""
    from fairsure.decision.files import decide_file
    from fairsure.decision.model import load_model
    from fairsure.decision.review import review_line

    with _printed_warnings():
        model = load_model(folder, plugin or [])
        decided = decide_file(model, file, out, encoding, decimal)
    print(f"Wrote {len(decided):,} rows to {out}")
    if model.decision.threshold is not None:
        print(review_line(model.decision, decided))


@app.command()
def monitor(
    folder: Annotated[Path, typer.Argument(help="A finished study, or its model folder.")],
    file: Annotated[
        Path, typer.Argument(help="All later rows so far, with labels and groups where known.")
    ],
    label: Annotated[
        str | None,
        option("The column with the true class [default: the study's].", metavar="COLUMN"),
    ] = None,
    group: Annotated[
        list[str] | None,
        option(
            "Once for each of the study's group columns, if named otherwise.",
            "--group",
            metavar="COLUMN",
        ),
    ] = None,
    plugin: Plugins = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = ".",
) -> None:
    """Say whether each goal still holds. The exit status is 3 if one is broken."""
    from fairsure.decision import monitor
    from fairsure.decision.model import load_model

    with _printed_warnings():
        model = load_model(folder, plugin or [])
        checkup = monitor.monitor(model, file, label, group or [], encoding, decimal)
    print("\n".join(checkup.lines()))
    raise typer.Exit(BROKEN if checkup.broken else 0)


@app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    add_help_option=False,
)
def snakemake(context: typer.Context) -> None:
    """Run the workflow from any folder, as in: fairsure snakemake paper --profile slurm"""
    from fairsure.cli.launch import launch

    launch(context.args)


def main() -> None:
    # Users' names are printed, whatever the terminal's encoding.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except (FairsureError, OSError) as fault:
        sys.exit(f"Error: {fault}")
