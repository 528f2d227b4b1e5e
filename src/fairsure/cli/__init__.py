"""The `fairsure` command line, with one function for each command.

Start here. `options.py` declares the options that commands share. `study.py` carries out
`fairsure run`, with `preview.py` for what it prints beforehand and `watch.py` for its progress.
`doctor.py` checks the machine. A command's docstring is its help text, and its heavy imports wait
until it runs, so that --help is instant.

A *study* trains models with several debiasing methods, and an *audit* analyses the predictions of
an existing model. Both choose a *policy*, which is a decision rule that abstains on uncertain rows
and sends them to human review. A *goal* is a guarantee that the user asks of the policy, such as a
limit on the error rate in each *cell*, which is one class in one demographic group. The policy is
*certified*, or has a *certificate*, if held-out rows prove its goals. *Later rows* are those that
arrive after it is deployed. A *unit* is a set of rows that are not independent, such as one
patient's.

`@with_goals` gives a command one option for each type of goal, and passes their values as `goals`.

`options.X` is the annotated type of a shared option, and `option` and `column_option` declare one
in place, by its help text. `out` is the folder or file to write, and `folder` holds a finished
study or audit. `build_layout` collects the options that say how to parse a file: its encoding,
decimal mark, column names, and words for a missing value. A *plug-in* is a user's Python file that
adds a debiasing method or an uncertainty score. A `Predictor` is a saved policy with its model, and
its `decision` records the policy and its certificate. A `ProductionFile` is a file of later rows,
with the names of its columns. A `FairsureError` is an error that the user can fix.

Among the options, `cut` makes two classes of a numeric label, and `bands` cuts a numeric group
column into ranges. `by` names columns whose groups are measured separately, and `identities` yes/no
membership columns. A group of fewer than `min_group` rows is not compared with the others. A
`coverage` is a fraction of rows not sent to review, at which results are reported too. `time` names
the column by which the latest rows are held out, and `infer_groups` lets the policy use a
prediction of each row's group. `cost` weights the errors on a class, `confidence` is the goals'
confidence level, and `stand_in` marks the data as generated.
"""

import atexit
import gc
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from fairsure import __version__
from fairsure.cli import options
from fairsure.cli.options import build_layout, column_option, option, with_goals
from fairsure.common.errors import FairsureError, explain_missing_packages
from fairsure.common.terminal import show

# The exit status if goals are not certified or no longer hold, or if a model is worse than allowed.
# An error gives 1, and a wrong command line 2.
EXIT_CHECK_FAILED = 3
GARBAGE_COLLECTION_THRESHOLD = 200_000  # new objects between two collections

app = typer.Typer(
    help="Does making a classifier fair make it less reliable?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(is_requested: bool) -> None:
    """Print the version and exit, if --version was given."""
    if is_requested:
        show(f"fairsure {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, option("Show the version.", "--version", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Declare --version, the one option that belongs to no command."""


@contextmanager
def _print_warnings() -> Iterator[None]:
    """Collect the block's Python warnings, and print them after it, without their source lines."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for warning in caught:
        show(f"Warning: {warning.message}", file=sys.stderr)


def _exit_if_uncertified(out: Path) -> None:
    """Say why, and exit with status 3, if the finished run in `out` gave no certified policy.

    That is so if its goals are not certified, or if `out` still holds the policy of an earlier run
    with other settings, because an uncertified policy never replaces a certified one. A run with no
    goals needs no certificate. `reasons_for_no_certificate` yields a message for each such case.
    """
    from fairsure.decision.deployed.certificate_status import reasons_for_no_certificate

    if reasons := list(reasons_for_no_certificate(out)):
        show("\n".join(reasons), file=sys.stderr)
        raise typer.Exit(EXIT_CHECK_FAILED)


@app.command()
@with_goals
def run(
    out: options.Out,
    file: Annotated[
        Path | None,
        typer.Argument(
            help="CSV, TSV, JSON, xlsx, or parquet in a file or a folder; or see --config."
        ),
    ] = None,
    text: Annotated[str | None, column_option("The column with the text [default: text].")] = None,
    image: Annotated[
        str | None, column_option("Instead of text: images, as paths or the Hub's records.")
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
    label: options.Label = "label",
    cut: options.Cut = None,
    outcomes: options.Outcomes = None,
    group: options.Groups = None,
    by: options.By = None,
    identities: options.Identities = None,
    bands: options.Bands = None,
    min_group: options.MinGroup = None,
    coverage: options.Coverages = None,
    conformal: options.Conformal = None,
    split: Annotated[
        str | None, column_option("The column with the split [default: split, if there is one].")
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
        str | None,
        option(
            "A Hugging Face encoder or a folder [default: MiniLM, or DINOv2 for images].",
            metavar="NAME",
        ),
    ] = None,
    prompt: Annotated[
        str | None, option("Put before each text [default: the encoder's own].", metavar="TEXT")
    ] = None,
    max_tokens: options.MaxTokens = None,
    fine_tune: Annotated[bool, option("Train the encoder too.", "--fine-tune")] = False,
    lora: Annotated[
        int | None,
        option("Train a LoRA adapter of this rank on it instead.", metavar="RANK", min=1),
    ] = None,
    methods: Annotated[
        str | None,
        option(
            "As in standard,btj, or all [default: the paper's eight and joint; with no groups in "
            "training, standard, jtt, afr and dfr].",
            metavar="NAMES",
        ),
    ] = None,
    scores: Annotated[
        str | None,
        option("As in sr,md, or all [default: the paper's eight, and posterior].", metavar="NAMES"),
    ] = None,
    learners: Annotated[
        str | None,
        option("Beside the MLP: trees, logistic or none [default: by the input].", metavar="NAMES"),
    ] = None,
    seeds: Annotated[str | None, option("[default: 1,2,3]", metavar="SEEDS")] = None,
    skews: Annotated[
        str | None,
        option(
            "Sweep over the share that each class's usual group has of it, as in 0.5,0.7,0.9.",
            metavar="SHARES",
        ),
    ] = None,
    unit: options.Unit = None,
    time: options.Time = None,
    infer_groups: options.InferGroups = False,
    cost: options.Costs = None,
    confidence: options.Confidence = None,
    plugin: options.Plugins = None,
    config: Annotated[
        Path | None, option("A YAML file of further settings; options win over it.", metavar="FILE")
    ] = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    columns: options.Columns = None,
    missing: options.Missing = None,
    device: Annotated[
        str | None, option("auto, cpu or cuda [default: auto].", metavar="NAME")
    ] = None,
    cache: options.Cache = None,
    no_cache: Annotated[
        bool, option("Share no features, though FAIRSURE_CACHE is set.", "--no-cache")
    ] = False,
    cores: options.Cores = None,
    profile: Annotated[
        str | None, option("A Snakemake profile: slurm, or a folder.", metavar="NAME")
    ] = None,
    stand_in: options.StandIn = False,
    dry_run: Annotated[bool, option("Check the data and say what would run.", "--dry-run")] = False,
    **goals: Any,
) -> None:
    """Train debiased models on a labelled file, and report on their reliability."""
    option_values = locals() | goals  # This comes first, while the only locals are the options.
    # In the help texts, "the paper" is Kuzmin et al. 2023, on whether fairness hurts reliability.
    # The methods are no debiasing (standard), weights that balance the cells (btj), predicting
    # class and group together (joint), just train twice (jtt), and automatic and deep feature
    # reweighting (afr, dfr). The uncertainty scores are softmax response (sr), Mahalanobis distance
    # (md), and the probability of error before any reweighting of groups (posterior). Learners are
    # classifiers besides the neural network. A skew is the share of each class that goes to the
    # group most over-represented in it. `cache` is a folder of text embeddings that studies share.
    from fairsure.cli.study import config_from_options, run_study

    if not file and (test or not config):
        raise typer.BadParameter("Give a labelled file, or a --config that names the data.")
    if validation and not test:
        raise FairsureError("--validation needs --test.")
    # `config_from_options` turns the options into a nested config, which overrides the file
    # `config`. `run_study` checks the data, runs the Snakemake workflow and prints a summary.
    run_study(
        config_from_options(option_values),
        out,
        config_file=config,
        cores=cores,
        profile=profile,
        dry_run=dry_run,
    )
    if not dry_run:
        _exit_if_uncertified(out)


@app.command()
def demo(out: options.Out = Path("results/demo"), cores: options.Cores = None) -> None:
    """Run the built-in study on generated biographies."""
    from fairsure.cli.study import run_study

    run_study({}, out, cores=cores)  # With no settings, a study runs on generated biographies.
    _exit_if_uncertified(out)


@app.command()
@with_goals
def audit(
    files: Annotated[
        list[Path],
        typer.Argument(help="Labels and groups, with prob_<class>, logit_<class> or as below."),
    ],
    out: options.Out,
    label: options.Label = "label",
    cut: options.Cut = None,
    outcomes: options.Outcomes = None,
    group: options.Groups = None,
    by: options.By = None,
    identities: options.Identities = None,
    bands: options.Bands = None,
    probability: Annotated[
        str | None,
        column_option(
            "The probability of one of two classes, a column of vectors, or a pattern: 'p_{class}'."
        ),
    ] = None,
    threshold: Annotated[
        float | None, option("Decide that class from this value up, on any scale.", metavar="VALUE")
    ] = None,
    renormalise: Annotated[
        bool, option("Divide the probabilities by their sum.", "--renormalise")
    ] = False,
    positive: Annotated[
        str | None, option("That class, unless it is 1, true, yes or positive.", metavar="CLASS")
    ] = None,
    prediction: Annotated[
        str | None, column_option("The model's decisions, or none [default: prediction].")
    ] = None,
    confidence_column: Annotated[
        str | None, column_option("How sure it is of each, from 0 to 1 [default: confidence].")
    ] = None,
    model_column: Annotated[
        str | None, column_option("Whose row it is, or none [default: model].")
    ] = None,
    worse_than_chance: Annotated[
        bool, option("Accept a model that is far below chance.", "--worse-than-chance")
    ] = False,
    model: Annotated[
        str | None, option("Instead, run this Hugging Face model or folder.", metavar="NAME")
    ] = None,
    output: Annotated[
        str | None, option("The output of a multi-label --model to audit.", metavar="NAME")
    ] = None,
    prompt: Annotated[
        str | None, option("Ask a language --model this, with {text} for the text.", metavar="TEXT")
    ] = None,
    device: Annotated[
        str, option("Where --model runs: auto, cpu or cuda.", metavar="NAME")
    ] = "auto",
    text: Annotated[
        str | None, column_option("The text that --model reads [default: text].")
    ] = None,
    image: Annotated[str | None, column_option("Or the image that --model reads.")] = None,
    classes: Annotated[
        str | None,
        option("The label of each output, in order; with --prompt, LABEL=WORD.", metavar="NAMES"),
    ] = None,
    min_group: options.MinGroup = None,
    coverage: options.Coverages = None,
    conformal: options.Conformal = None,
    unit: options.Unit = None,
    time: options.Time = None,
    infer_groups: options.InferGroups = False,
    cost: options.Costs = None,
    incumbent: Annotated[
        str | None,
        option(
            "The model in use, which the others are compared with [default: standard, or the "
            "first].",
            metavar="NAME",
        ),
    ] = None,
    fail_if_worse: Annotated[
        float | None,
        option(
            "Exit with 3 if a cell's error rate is more than this above the incumbent's, beyond "
            "chance, as in 0.02.",
            metavar="SHARE",
        ),
    ] = None,
    favourable: Annotated[
        str | None,
        option("The good outcome, to compare how often each group gets it.", metavar="CLASS"),
    ] = None,
    reference: Annotated[
        list[str] | None,
        option(
            "The group to compare the others with, once for each attribute [default: the most "
            "favoured].",
            metavar="[COLUMN=]GROUP",
        ),
    ] = None,
    confidence: options.Confidence = None,
    bootstrap: Annotated[int, option("Draws for the intervals; 0 for none.", min=0)] = 1000,
    plugin: options.Plugins = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    columns: options.Columns = None,
    missing: options.Missing = None,
    max_tokens: options.MaxTokens = None,
    stand_in: options.StandIn = False,
    cores: Annotated[int | None, option("Cores to use [default: all, up to 4].", min=1)] = None,
    **goals: Any,
) -> None:
    """Report on a model that you already have, or on its predictions."""
    option_values = locals() | goals  # This comes first, while the only locals are the options.
    # `model_column` says which model each row's outputs are from. The `incumbent` is the baseline
    # model that the policy is compared with. `audit_settings_from` checks the options, and
    # `run_audit` writes the results and returns their summary.
    from fairsure.api.options import audit_settings_from
    from fairsure.auditing.run import run_audit

    # The dict `goals` is left out, since its items are in `option_values` under their own names.
    keywords = {
        name: value
        for name, value in option_values.items()
        if name not in ("files", "out", "cores", "goals")
    }
    outcome = run_audit(audit_settings_from(files, keywords), out, cores)
    show(outcome.summary)
    show(f"Report: {out / 'report.html'}")
    for regression in outcome.regressions:
        show(f"Worse: {regression}", file=sys.stderr)
    _exit_if_uncertified(out)
    if outcome.regressions:
        raise typer.Exit(EXIT_CHECK_FAILED)


@app.command()
def predict(
    folder: options.Folder,
    file: Annotated[Path, typer.Argument(help="New rows, with the columns that the policy reads.")],
    out: Annotated[Path, option("A .csv, .tsv or .parquet file.", metavar="FILE")],
    plugin: options.Plugins = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    columns: options.Columns = None,
    force: Annotated[
        bool, option("Replace --out, whoever wrote or changed it.", "--force")
    ] = False,
    spot_check: Annotated[
        float | None,
        option("Mark this share of rows at random for labelling, as in 0.02.", metavar="SHARE"),
    ] = None,
) -> None:
    """Add to each new row a prediction, whether and why to abstain, and class probabilities."""
    from fairsure.decision.deployed.files import decide_file
    from fairsure.decision.deployed.predictor import Predictor
    from fairsure.decision.deployed.review import review_line
    from fairsure.decision.deployed.spot_checks import SPOT_CHECK, sample_size_advice

    with _print_warnings():
        predictor = Predictor.load(folder, plugin or [])
        layout = build_layout(encoding, decimal, columns)
        # This writes the file's rows to `out` with the policy's decisions added, and returns those
        # decisions. Without `force`, it replaces only an unchanged file that fairsure wrote.
        decided_rows = decide_file(predictor, file, out, layout, force, spot_check)
    show(f"Wrote {len(decided_rows):,} rows to {out}")
    decision = predictor.decision  # This is the record of the policy and of its certificate.
    if decision.is_certified:  # Compare the number of rows sent to review with what was expected.
        show(review_line(decision, decided_rows["reason"].to_numpy()))
    if spot_check is not None:
        show(
            f"Marked {decided_rows[SPOT_CHECK].sum():,} rows in the column {SPOT_CHECK}. Find out "
            "the true class of each, whatever was decided."
        )
        for line in sample_size_advice(decision):
            show(line)
    # A policy `lacks_certificate` only if it has goals, and they are not certified.
    raise typer.Exit(EXIT_CHECK_FAILED if decision.lacks_certificate else 0)


@app.command()
def monitor(
    folder: options.Folder,
    file: Annotated[
        Path, typer.Argument(help="All later rows so far, with labels and groups where known.")
    ],
    label: options.LaterLabel = None,
    group: options.LaterGroups = None,
    unit: options.LaterUnit = None,
    time: options.LaterTime = None,
    random_sample: options.RandomSample = False,
    final: Annotated[
        str | None,
        option("The decision that was finally made, after any review.", metavar="COLUMN"),
    ] = None,
    out: Annotated[Path | None, option("A folder for report.html.", metavar="DIR")] = None,
    plugin: options.Plugins = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    columns: options.Columns = None,
    missing: options.Missing = None,
) -> None:
    """Say whether each goal still holds. The exit status is 3 if one is broken or in doubt."""
    from fairsure.api.policy import LoadedPolicy
    from fairsure.decision.production.rows import ProductionSettings

    layout = build_layout(encoding, decimal, columns, missing)
    settings = ProductionSettings(label, group or [], unit, time, final, random_sample)
    with _print_warnings():
        report = LoadedPolicy.load(folder, plugin or []).run_monitor(file, layout, settings, out)
    show(report)
    raise typer.Exit(EXIT_CHECK_FAILED if report.needs_attention else 0)


@app.command()
@with_goals
def certify(
    folder: options.Folder,
    file: Annotated[
        Path, typer.Argument(help="Later rows, of which a random sample has labels and groups.")
    ],
    out: Annotated[Path, option("A new folder for the model and its new policy.", metavar="DIR")],
    label: options.LaterLabel = None,
    group: options.LaterGroups = None,
    unit: options.LaterUnit = None,
    time: options.LaterTime = None,
    random_sample: options.RandomSample = False,
    min_group: options.MinGroup = None,
    plugin: options.Plugins = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    columns: options.Columns = None,
    missing: options.Missing = None,
    **goals: Any,
) -> None:
    """Set a policy's thresholds anew, with no training. Goals that are not given stay."""
    from fairsure.api.policy import LoadedPolicy
    from fairsure.data.groups import MIN_GROUP
    from fairsure.decision.production.rows import ProductionSettings

    layout = build_layout(encoding, decimal, columns, missing)
    settings = ProductionSettings(label, group or [], unit, time, random_sample=random_sample)
    # `MIN_GROUP` is the default of the option `min_group`.
    min_group_rows = MIN_GROUP if min_group is None else min_group
    with _print_warnings():
        policy = LoadedPolicy.load(folder, plugin or [])
        policy.check_output_folder(out)
        renewed = policy.run_certify(file, layout, settings, goals, min_group_rows)
        is_saved = renewed.save_unless_worse(out)
    show(renewed, end="")  # This describes the new policy beside the earlier one.
    if not is_saved:
        show(f"\nThe certified policy in {out} stays as it is.")
    raise typer.Exit(0 if renewed.decision.is_certified else EXIT_CHECK_FAILED)


@app.command()
def doctor() -> None:
    """Say what this machine offers, and check our code on its GPU."""
    from fairsure.cli.doctor import doctor

    # It prints its findings, and returns False if the GPU driver or a check of a GPU failed.
    raise typer.Exit(0 if doctor() else 1)


@app.command()
def cache(
    cache: options.Cache = None, clear: Annotated[bool, option("Delete it.", "--clear")] = False
) -> None:
    """Show a folder of encoded texts that studies share."""
    from fairsure.store.feature_cache import cache_folder, cached_files, trim

    # The folder holds the embeddings, or "features", of texts. `cache` is the user's choice of its
    # place, if any, and `cached_files` gives each file's `os.stat` result.
    folder = cache_folder(cache)
    megabytes = sum(stat.st_size for stat in cached_files(folder).values()) / 1e6
    if clear:
        trim(folder, 0)  # This deletes files until 0 MB are left.
    show(f"{'Deleted ' if clear else ''}{megabytes:,.1f} MB of features in {folder}")


@app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    add_help_option=False,
)
def snakemake(context: typer.Context) -> None:
    """Run the workflow from any folder, as in: fairsure snakemake paper --profile slurm"""
    from fairsure.study.workflow.engine import launch

    # This runs Snakemake on fairsure's workflow, with the arguments that follow the command. In the
    # example, "paper" is the target that reproduces Kuzmin et al. 2023.
    launch(context.args)


def main() -> None:
    """Run the command line, and print an error that the user can fix without its traceback."""
    # Escape what the terminal's encoding lacks, so that printing a name from the data cannot fail.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Importing pandas and matplotlib makes a million objects that are never garbage, and by default
    # Python would search them all again and again, and once more when it exits.
    gc.set_threshold(GARBAGE_COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)
    try:
        with explain_missing_packages():
            app()
    except (FairsureError, OSError) as error:
        sys.exit(f"Error: {error}")
