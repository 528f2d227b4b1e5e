"""This module has `fairsure.load`, which opens a finished study or audit from its folder.

A *study* is one run of the pipeline that trains and compares models, and an *audit* analyses an
existing model's predictions. A study has one or more *setups*, each a data set with a model. A
*run* is one debiasing *method* trained with one seed. A *job* is one step of the pipeline, of some
*stage* such as "predict". It keeps its files in `cache/<its name>`, and `provenance.json` lists the
jobs and the config.

Each setup, like an audit, chooses a *policy*: a classifier's decision rule together with checks
that send some rows to a person for review. A `Decision` is the record of that choice, and a
`LoadedPolicy` applies a saved policy to new rows. A *manifest*, which is `model.json` (MODEL) or
`policy.json` (POLICY), describes a saved policy. A *plug-in* is a user's Python file that defines a
custom uncertainty `Score`, or a custom `Learner`, which is a type of model such as boosted trees.

`Results` holds the measurements as data frames by name, and its `where` selects rows from one. A
`Summary` has one setup's main findings, and a `Legend` has the names to display. `Result`, the base
class here, shows those and applies the policy. `Json` is a dictionary read from JSON. In errors,
`unknown_name_message` suggests the nearest valid name, and `short_list` joins the first few names.

Within `called_from_python()`, messages name Python keywords and not command-line options.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from fairsure.api.policy import LoadedPolicy
from fairsure.api.result import Result
from fairsure.auditing.auditor import NO_POLICY
from fairsure.common.errors import FairsureError, short_list, unknown_name_message
from fairsure.common.notes import Note
from fairsure.common.options import called_from_python
from fairsure.data.groups import EVERYONE, attribute_columns
from fairsure.data.splits import EVAL_SPLITS, FITTING, REWEIGHTING, SPLIT_NAMES
from fairsure.decision.deployed.manifest import MODEL, POLICY, Manifest
from fairsure.decision.deployed.predictor import find_manifest
from fairsure.decision.record import Decision, decisions_frame
from fairsure.records import from_json
from fairsure.report.files import SavedFigures
from fairsure.report.summary import Summary
from fairsure.report.summary.texts import summaries_of
from fairsure.report.views import Legend, SetupScope, View
from fairsure.report.wording import warnings_of
from fairsure.results.gather import Results, find_standard, select
from fairsure.results.scored import PREFIX
from fairsure.store.files import Json, files_in, from_vectors, read_json, read_meta, read_table
from fairsure.store.ownership import OutputFolder
from fairsure.study.stages.cached import chosen_folder
from fairsure.uncertainty.base import Score

MAX_RUNS_IN_MESSAGE = 30


def load(
    folder: str | Path, setup: str | None = None, plugins: Iterable[str | Path] = ()
) -> "StoredPolicy | StoredResult":
    """Open a finished study or audit, a copy of a model, or what `fairsure certify` wrote.

    A copy of a model is a study's subfolder `model/`, moved elsewhere. The command `fairsure
    certify` saves a copy of a policy whose thresholds for review were set anew on later rows. In
    the example, "prob_1" is a model's probability of class 1, and the rows have no demographic
    groups. `max_miss` lets at most 10% of each class get a wrong decision with no review, and the
    policy `is_certified` if held-out rows showed that it keeps that limit.

    Args:
        folder: Where its results are.
        setup: If a study has several setups, the name of the one to show and to decide with.
        plugins: The Python files that define any custom uncertainty score or learner that its
            policy uses.

    Returns:
        The metrics and warnings, and the policy, which can decide on new rows. A copy of a model
        and the output of `fairsure certify` have a policy and no metrics.

    Example:
        >>> import tempfile
        >>> import numpy as np
        >>> import fairsure
        >>> rng = np.random.default_rng(0)
        >>> risk = rng.random(2000)
        >>> rows = pd.DataFrame({"prob_1": risk, "label": rng.binomial(1, risk)})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fairsure.audit(rows, group="none", max_miss=0.1, bootstrap=0).save(folder)
        ...     result = load(folder)
        >>> result.decision.is_certified
        True
        >>> "accuracy" in set(result.metrics["metric"])
        True
    """
    with called_from_python():
        folder = Path(folder)
        if (folder / "metrics.parquet").is_file():
            return StoredResult(folder, setup, list(plugins))
        if (folder / POLICY).is_file() or (folder / MODEL).is_file():
            return StoredPolicy(folder, list(plugins))
        raise FairsureError(f"{folder} holds no finished study or audit.")


class StoredPolicy(Result):
    """A folder that holds a policy alone, and so no metrics."""

    def __init__(self, folder: Path, plugins: list[str | Path]) -> None:
        """Read the folder's manifest. The model and the plug-ins are loaded when first used.

        The summary is made from the manifest alone, and the tables of measurements are empty. The
        only warnings are the decision's `reasons_for_distrust`, such as that the test rows broke a
        limit that it guarantees.
        """
        self._folder = folder.absolute()
        self._plugins = plugins
        manifest = Manifest.read(find_manifest(folder))
        self.decision = manifest.decision
        self._summaries = [Summary.of_manifest(manifest)]
        super().__init__(Results(), warnings=manifest.decision.reasons_for_distrust())

    @cached_property
    def _policy(self) -> LoadedPolicy:
        """The saved policy with its model, ready to decide on new rows."""
        return LoadedPolicy.load(self._folder, self._plugins)

    def save(self, folder: str | Path) -> None:
        """Copy the results and the saved model, without the cache and the config.

        The files are those that fairsure recorded writing, or all if the folder has no such record.
        An `OutputFolder` keeps that record: `written` lists its files, and `put` copies files into
        it.

        Args:
            folder: Where to copy them. It must not hold results of fairsure's already.
        """
        with called_from_python():
            names = OutputFolder(self._folder).written()
            if not names:
                names = files_in(self._folder)  # relative paths at any depth, without hidden files
            path_by_name = {
                name: self._folder / name
                for name in names
                if name != "config.yaml" and (self._folder / name).is_file()
            }
            target = OutputFolder(Path(folder))
            if target.written():
                raise FairsureError(f"{folder} holds results already: choose another folder.")
            target.put(path_by_name, "copy")  # It records "copy" as what wrote each file.


class _Run(NamedTuple):
    """A debiasing method and a training seed. Both are None for a job that serves all runs."""

    method: str | None
    seed: int | None


class StoredResult(StoredPolicy):
    """The folder of a study or an audit, with its metrics as well as its policy."""

    def __init__(self, folder: Path, setup: str | None, plugins: list[str | Path]) -> None:
        """Read the tables, warnings and decisions. `setup` selects one setup, and None all.

        The model and the plug-ins are loaded when first used. "metrics" has a row for each value of
        a metric, and "curves" has the risk-coverage curves.
        """
        self._folder = folder.absolute()
        self._plugins = plugins
        self._provenance = read_json(folder / "provenance.json")
        self._is_audit = bool(self._provenance.get("audit"))  # Only an audit sets this flag.
        self._results = _read_results(folder, self._provenance)
        self._all_setups = list(self._results["metrics"]["setup"].unique())
        if setup is not None and setup not in self._all_setups:
            raise FairsureError(unknown_name_message("setup", setup, self._all_setups))
        self._selected_setups = self._all_setups if setup is None else [setup]
        self.metrics = self._results.where("metrics", setup=self._selected_setups)
        self.curves = self._results.where("curves", setup=self._selected_setups)
        decision_json = read_json(folder / "decision.json")
        self._decision_by_setup = {
            name: Decision.from_json(saved) for name, saved in decision_json["setups"].items()
        }
        # The summaries read the decisions from this table, which has each setup's as JSON text.
        self._results.frames["decisions"] = decisions_frame(self._decision_by_setup)
        self._legend = self._build_legend(decision_json)
        self.warnings = warnings_of(self._results, self._legend)  # the stored ones, as texts

    def _build_legend(self, decision_json: Json) -> Legend:
        """Collect the names to display for the methods, the uncertainty scores and the setups.

        The legend also says whether the reader must be told that the data is synthetic, or is not
        the original data of the paper that fairsure reproduces (Kuzmin et al., 2023).
        `decision_json` is the content of `decision.json`. An audit's legend lists no methods, so
        that its models keep the user's names even where a method has the same name.
        """
        setup_titles = {setup: setup for setup in self._all_setups}
        is_generated = decision_json["generated_data"]
        # Bios is a data set of biographies. If the study used the Hugging Face Hub's version of it,
        # and not the paper's, the key "notice" has a sentence that says so.
        uses_hub_bios = "notice" in decision_json
        legend = Legend.of([], Score.known().values(), setup_titles, is_generated, uses_hub_bios)
        legend = replace(legend, outcomes=self._provenance["config"].get("outcomes", {}))
        return legend if self._is_audit else legend.with_all_methods()

    @property
    def _setup(self) -> str:
        """The name of the selected setup. It is an error if several are selected."""
        if len(self._selected_setups) > 1:
            raise FairsureError(
                f"Load one of the setups {short_list(self._selected_setups)}, with setup=."
            )
        return self._selected_setups[0]

    @cached_property
    def decision(self) -> Decision:
        """The selected setup's chosen model and policy.

        If it was not asked to choose one, this has the state "none" and gives the reason. For an
        audit that is NO_POLICY, which says that it needs a limit to guarantee, or validation rows.
        For a study it is the config's setting `recommend`, which switches the choice on or off.
        """
        reason = NO_POLICY if self._is_audit else "the study has recommend: false"
        return self._decision_by_setup.get(self._setup, Decision(state="none", reason=reason))

    @cached_property
    def _policy(self) -> LoadedPolicy:
        """The selected setup's saved policy with its model, ready to decide on new rows."""
        if len(self._all_setups) > 1:
            return LoadedPolicy.load(self._folder / "models" / self._setup, self._plugins)
        return LoadedPolicy.load(self._folder, self._plugins)

    def _figure_sources(self) -> tuple[list[View], Results, Legend]:
        """Read the descriptions of the figures, their results, and the titles."""
        saved = SavedFigures.read(self._folder)
        frames = saved.read_frames(self._folder) | {"decisions": self._results["decisions"]}
        pieces_by_table = {name: [frame] for name, frame in frames.items()}
        return saved.views, Results.of(pieces_by_table, {}, self._results.notes), saved.legend

    def outputs(
        self, method: str, seed: int = 1, split: str = "test", eval_split: str = "imbalanced"
    ) -> pd.DataFrame:
        """Read one run's outputs on the rows of a split from the study's cache.

        Args:
            method: The name of the debiasing method, such as "standard" for none.
            seed: The training seed.
            split: "train", "validation", "calibration" or "test"; "ood" for the out-of-distribution
                rows; or "reweighting" for those on which a method refitted its last layer.
            eval_split: "imbalanced" for the held-out rows as they were given, or "balanced" for a
                subsample in which each class has equally many rows of each demographic group. The
                outputs are from the training epoch that did best on that version of the
                validation rows.

        Returns:
            The rows, with the columns prediction, logits, hidden (the hidden state), and
            uncertainty_<score> for each score of a held-out split. `id` is a row's place in the
            data. The data's own id columns follow it, and one that is named "id" becomes "file_id".
        """
        with called_from_python():
            # SPLIT_NAMES maps each accepted word to its split, as "dev" to "validation".
            # REWEIGHTING is "reweighting", and EVAL_SPLITS is ("imbalanced", "balanced").
            valid_splits = [*SPLIT_NAMES, REWEIGHTING, "ood"]
            if split not in valid_splits or eval_split not in EVAL_SPLITS:
                name = f"{eval_split} {split}"
                raise FairsureError(unknown_name_message("split", name, valid_splits))
            split = SPLIT_NAMES.get(split, split)
            run = _Run(method, seed)
            rows = self._read_outputs(self._find_outputs(run, split, eval_split))
            # The training and reweighting rows (FITTING), and the out-of-distribution rows, are not
            # subsampled. The others have a column for each `eval_split` that says whether they
            # belong to it.
            if split not in (*FITTING, "ood"):
                rows = rows[rows[eval_split]]
            return self._add_scores(rows.reset_index(drop=True), run, split, eval_split)

    def _add_scores(
        self, rows: pd.DataFrame, run: _Run, split: str, eval_split: str
    ) -> pd.DataFrame:
        """Add the uncertainty scores that are cached for a run's rows, which keep their order."""
        for job_name, job_run in self._find_jobs("score").items():
            path = self._folder / "cache" / job_name / eval_split / f"{split}.parquet"
            if job_run == run and path.exists():
                scores = read_table(path).to_pandas()
                keys = ["id", "ood_set"] if split == "ood" else ["id"]
                score_columns = [name for name in scores if name.startswith(PREFIX)]
                return rows.merge(scores[[*keys, *score_columns]], how="left", on=keys)
        return rows

    def _find_outputs(self, run: _Run, split: str, eval_split: str) -> Path:
        """Return the cached file with a run's outputs on a split, or raise an error if none exists.

        `eval_split` is "imbalanced" or "balanced", the version of the validation rows that chose
        the training epoch: as given, or with equal demographic groups in each class. The outputs of
        each chosen epoch are in a folder of their own, which `chosen_folder` finds. It gives None
        if that version chose no epoch.
        """
        # "predict" caches a neural network's outputs. "fit" trains any other type of model and
        # caches its outputs, and "apply" adds those on the out-of-distribution rows.
        run_by_job = self._find_jobs("predict", "fit", "apply")
        for job_name, job_run in run_by_job.items():
            if job_run != run:
                continue
            job_folder = self._folder / "cache" / job_name
            if not job_folder.is_dir():
                raise FairsureError(f"{job_folder} is missing: run the study again.")
            epoch_folder = chosen_folder(job_folder, eval_split)
            if epoch_folder and (epoch_folder / f"{split}.parquet").exists():
                return epoch_folder / f"{split}.parquet"
        names = [f"{method} seed {seed}" for method, seed in dict.fromkeys(run_by_job.values())]
        cached_runs = short_list(names, MAX_RUNS_IN_MESSAGE) if names else "none"
        raise FairsureError(
            f"No {split} rows of {run.method} seed {run.seed} are cached. Runs: {cached_runs}."
        )

    def _find_jobs(self, *stages: str, setup: str | None = None) -> dict[str, _Run]:
        """Return the run of each job in these stages of a setup, by default the selected one.

        That leaves out the trials of a hyperparameter search, whose "point" says which point of its
        grid they tried. It also leaves out the jobs with "-base-" in their name, whose models are
        only the starting point for a method that refits the last layer. A job's "debiasing" is its
        method.
        """
        return {
            name: _Run(method=job.get("debiasing"), seed=job.get("seed"))
            for name, job in self._provenance["jobs"].items()
            if job["stage"] in stages and job.get("setup") == (setup or self._setup)
            if job.get("point") is None and "-base-" not in name
        }

    def _read_outputs(self, path: Path) -> pd.DataFrame:
        """Read a cached file of model outputs, and add each row's groups and predicted class.

        In the file's metadata, "classes" has the classes' names, and "columns" has the names of the
        columns that hold a vector for each row, such as the logits. `from_vectors` turns such a
        column into a NumPy matrix, and each row of the result gets its own row of that. The groups
        are demographic, such as by sex.
        """
        metadata = read_meta(path)
        vector_columns = metadata["columns"]
        table = read_table(path)
        rows = table.drop_columns(vector_columns).to_pandas()
        if "label" in rows:  # Out-of-distribution rows have no label and no groups.
            rows = self._add_id_columns(self._add_group_columns(rows))
        matrices = {name: from_vectors(table[name]) for name in vector_columns}
        predicted_codes = matrices["logits"].argmax(axis=1)
        rows["prediction"] = pd.Categorical.from_codes(predicted_codes, metadata["classes"])
        return rows.assign(**{name: list(matrix) for name, matrix in matrices.items()})

    def _add_group_columns(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Add a column of groups for each attribute, such as sex and age, if there are several.

        Cached outputs have only "group", the combination of a row's groups under all attributes.
        The separate columns, which `attribute_columns` lists, are in the files of the jobs that
        prepared or resampled the data, and are matched by each row's "id".
        """
        for job_name in self._find_jobs("prepare", "resample"):
            prepared = read_table(self._folder / "cache" / job_name / "rows.parquet").to_pandas()
            group_columns = attribute_columns(prepared)
            if len(group_columns) > 1:
                rows = rows.merge(prepared[["id", *group_columns]], how="left", on="id")
        return rows

    def _add_id_columns(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Add the columns by which the user's files identify the rows, after the column "id".

        A name that the outputs use already gets the prefix "file_". The setups of a sweep over skew
        share the prepared rows of the setup that they are named after.
        """
        for job_name in self._find_jobs("prepare", setup=self._original_setup(self._setup)):
            folder = self._folder / "cache" / job_name
            if (folder / "ids.parquet").exists():
                ids = read_table(folder / "ids.parquet").to_pandas()
                ids.columns = [f"file_{name}" if name in rows else name for name in ids]
                ids.insert(0, "id", read_table(folder / "rows.parquet")["id"].to_numpy())
                return rows[["id"]].merge(ids, on="id").merge(rows, on="id")
        return rows

    @cached_property
    def _summaries(self) -> list[Summary]:
        """The main findings of each selected setup, for display as text or HTML."""
        # A scope says which methods and metrics a setup was to have.
        scopes = [self._rebuild_scope(setup) for setup in self._selected_setups]
        return summaries_of(self._results, self._legend, scopes)

    def _rebuild_scope(self, setup: str) -> SetupScope:
        """Rebuild a setup's scope, the record of which methods and metrics it was to have.

        It is rebuilt from the saved metrics and config. Only the fields that a summary reads are
        set, and the others are empty or false.
        """
        metrics = self._results.where("metrics", setup=setup)
        data_config = self._find_data_config(setup)
        # The column "debiasing" has each row's method, or in an audit its model's name.
        methods = list(metrics["debiasing"].dropna().unique())
        # The baseline comes first. It is the model that the setting "incumbent" names as the one in
        # use now, or else the one named "standard", which is no debiasing (`find_standard`), or
        # else the first.
        baseline = data_config.get("incumbent")
        if not baseline:
            baseline = find_standard(methods, methods[0] if methods else "")
        # An audit with no demographic groups puts all rows in the one group EVERYONE.
        lacks_groups = self._is_audit and set(metrics["group"].dropna()) == {EVERYONE}
        return SetupScope(
            setup=setup,
            # This says where the data comes from, such as "file" for the user's own.
            source="audit" if self._is_audit else data_config["source"],
            # The held-out rows as given ("imbalanced") come before their "balanced" subsample.
            eval_splits=sorted(metrics["eval_split"].unique(), reverse=True),
            methods=sorted(methods, key=lambda method: method != baseline),
            scores=list(metrics["score"].dropna().unique()),  # the uncertainty scores
            ood_scores=[],  # those that are also measured on out-of-distribution rows
            seeds=metrics["seed"].nunique(),  # the number of training seeds
            extra_metrics=False,  # whether optional metrics, such as calibration error, are shown
            bootstrap=False,  # whether there are bootstrap confidence intervals
            recommend=setup in self._decision_by_setup,  # whether it was to choose a policy
            label=data_config["label"],  # the name of the column with the true class
            # Of two classes, this is the one that the user called positive, if any.
            positive=self._provenance.get("positive", data_config.get("positive")),
            # These sentences say how an audit understood the columns of its files.
            reading=self._provenance.get("reading", []),
            has_groups=not lacks_groups,
            incumbent=baseline if self._is_audit else None,
            favourable=next(iter(select(metrics, metric="impact_ratio")["label"]), None),
            fail_if_worse=data_config.get("fail_if_worse"),
        )

    def _find_data_config(self, setup: str) -> Json:
        """Return the saved config of a setup's data, or an audit's whole config."""
        config = self._provenance["config"]
        return config if self._is_audit else config["setups"][self._original_setup(setup)]["data"]

    def _original_setup(self, setup: str) -> str:
        """Return the name that a setup has in a study's config.

        A study may resample a setup to several skews, or strengths of the link between class and
        demographic group. Each then is a setup named "<setup>_skew_<percent>".
        """
        is_configured = setup in self._provenance["config"]["setups"]
        return setup if is_configured else setup.rpartition("_skew_")[0]


def _read_results(folder: Path, provenance: Json) -> Results:
    """Read a folder's metrics and risk-coverage curves, with the warnings in `provenance.json`.

    `provenance` is that file's content. A `Note` is a warning, tagged with what it is about.
    """
    # `Results.of` takes each table as a list of pieces to join, then a record of how each job went,
    # which is left empty here, and then the warnings.
    pieces_by_table = {
        name: [read_table(folder / f"{name}.parquet").to_pandas()] for name in ("metrics", "curves")
    }
    warnings = [from_json(Note, saved) for saved in provenance["warnings"]]
    return Results.of(pieces_by_table, {}, warnings)
