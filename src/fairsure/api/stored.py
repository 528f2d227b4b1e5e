"""`fairsure.load`: a finished study or audit, from its folder."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path

import pandas as pd

from fairsure.api.result import Result
from fairsure.auditing.auditor import NO_POLICY
from fairsure.common.errors import FairsureError, short_list, unknown_name_message
from fairsure.common.notes import Note
from fairsure.data.groups import EVERYONE, attribute_columns
from fairsure.data.splits import EVAL_SPLITS, FITTING, REWEIGHTING, SPLIT_NAMES
from fairsure.debiasing.base import Method
from fairsure.decision.deployed.manifest import MODEL, POLICY, Manifest
from fairsure.decision.deployed.predictor import Predictor, load_model, manifest_in
from fairsure.decision.record import Decision, decisions_frame
from fairsure.learners.base import Learner
from fairsure.records import from_json
from fairsure.report.summary import Summary
from fairsure.report.summary.texts import summaries_of
from fairsure.report.views import Legend, SetupScope
from fairsure.report.wording import warnings_of
from fairsure.results.gather import Results, find_standard
from fairsure.store.files import files_in, from_vectors, read_json, read_meta, read_table
from fairsure.store.ownership import OutputFolder
from fairsure.study.stages.cached import chosen_folder
from fairsure.uncertainty.base import Score


def load(
    folder: str | Path, setup: str | None = None, plugins: Iterable[str | Path] = ()
) -> "StoredPolicy | StoredResult":
    """Open a finished study or audit, a copy of a model, or what `certify` wrote.

    Args:
        folder: Where its results are.
        setup: Of several setups, the one to show and to decide with.
        plugins: The files of any plug-in that its policy uses.

    Example:
        >>> fairsure.load("results/demo").metrics  # doctest: +SKIP
    """
    folder = Path(folder)
    if (folder / "metrics.parquet").is_file():
        return StoredResult(folder, setup, list(plugins))
    if not ((folder / POLICY).is_file() or (folder / MODEL).is_file()):
        raise FairsureError(f"{folder} holds no finished study or audit.")
    return StoredPolicy(folder, list(plugins))


class StoredPolicy(Result):
    """A folder that holds a policy alone, and so no metrics."""

    def __init__(self, folder: Path, plugins: list[str | Path]) -> None:
        self._folder, self._plugins = folder.absolute(), plugins
        manifest = Manifest.read(manifest_in(folder))
        self.decision = manifest.decision
        self._summaries = [Summary.of_manifest(manifest)]
        super().__init__(Results(), manifest.decision.reasons_for_distrust())

    @cached_property
    def _policy(self) -> Predictor:
        return load_model(self._folder, self._plugins)

    def save(self, folder: str | Path) -> None:
        """Copy the results and the deployed model, without the cache."""
        written = OutputFolder(self._folder).written() or files_in(self._folder)
        names = [n for n in written if n != "config.yaml" and (self._folder / n).is_file()]
        target = OutputFolder(Path(folder))
        if target.written():
            raise FairsureError(f"{folder} holds results already: choose another folder.")
        target.put({name: self._folder / name for name in names}, "copy")


class StoredResult(StoredPolicy):
    """A study's or an audit's folder."""

    def __init__(self, folder: Path, setup: str | None, plugins: list[str | Path]) -> None:
        self._folder, self._plugins = folder.absolute(), plugins
        self._provenance = provenance = read_json(folder / "provenance.json")
        tables = "metrics", "curves"
        frames = {name: [read_table(folder / f"{name}.parquet").to_pandas()] for name in tables}
        results = Results.of(frames, {}, [from_json(Note, note) for note in provenance["warnings"]])
        self._all = list(results["metrics"]["setup"].unique())
        if setup is not None and setup not in self._all:
            raise FairsureError(unknown_name_message("setup", setup, self._all))
        self._setups = self._all if setup is None else [setup]
        self.metrics, self.curves = (results.where(name, setup=self._setups) for name in frames)
        saved = read_json(folder / "decision.json")
        self._decisions = {name: Decision.from_json(d) for name, d in saved["setups"].items()}
        results.frames["decisions"], self._results = decisions_frame(self._decisions), results
        methods, scores = Method.known().values(), Score.known().values()
        titles = {name: name for name in self._all}
        legend = Legend.of(methods, scores, titles, saved["generated_data"], "notice" in saved)
        legend = legend.with_learners(product(Learner.known(), Method.known()))
        self._legend = replace(legend, methods={}) if provenance.get("audit") else legend
        self.warnings = warnings_of(results, self._legend)

    @property
    def _setup(self) -> str:
        if len(self._setups) > 1:
            raise FairsureError(f"Load one of the setups {short_list(self._setups)}, with setup=.")
        return self._setups[0]

    @cached_property
    def decision(self) -> Decision:
        reason = NO_POLICY if self._provenance.get("audit") else "the study has recommend: false"
        return self._decisions.get(self._setup, Decision("none", reason=reason))

    @cached_property
    def _policy(self) -> Predictor:
        place = self._folder / "models" / self._setup if len(self._all) > 1 else self._folder
        return load_model(place, self._plugins)

    def outputs(
        self, method: str, seed: int = 1, split: str = "test", eval_split: str = "imbalanced"
    ) -> pd.DataFrame:
        """A run's cached rows, with prediction, logits and hidden. `split` may be ood."""
        splits = [*SPLIT_NAMES, REWEIGHTING, "ood"]
        if split not in splits or eval_split not in EVAL_SPLITS:
            raise FairsureError(unknown_name_message("split", f"{eval_split} {split}", splits))
        split, runs = SPLIT_NAMES.get(split, split), self._jobs("predict", "fit", "apply")
        for name in [name for name, owner in runs.items() if owner == (method, seed)]:
            if not (cached := self._folder / "cache" / name).is_dir():
                raise FairsureError(f"{cached} is missing: run the study again.")
            chosen = chosen_folder(cached, eval_split)
            if chosen and (chosen / f"{split}.parquet").exists():
                rows = self._rows(chosen / f"{split}.parquet")
                keep = rows[eval_split] if split not in (*FITTING, "ood") else slice(None)
                return rows[keep].reset_index(drop=True)
        known = short_list((f"{m} seed {s}" for m, s in dict.fromkeys(runs.values())), 30) or "none"
        raise FairsureError(f"No {split} rows of {method} seed {seed} are cached. Runs: {known}.")

    def _jobs(self, *stages: str) -> dict[str, tuple[str, int]]:
        """Without the grid points, and the models that post-hoc methods start from."""
        return {
            name: (job.get("debiasing"), job.get("seed"))
            for name, job in self._provenance["jobs"].items()
            if job["stage"] in stages and job.get("setup") == self._setup
            if job.get("point") is None and "-base-" not in name
        }

    def _rows(self, path: Path) -> pd.DataFrame:
        meta = read_meta(path)
        table = read_table(path)
        rows = table.drop_columns(meta["columns"]).to_pandas()
        for name in self._jobs("prepare", "resample") if "label" in rows else []:
            prepared = read_table(self._folder / "cache" / name / "rows.parquet").to_pandas()
            if len(attributes := attribute_columns(prepared)) > 1:
                rows = rows.merge(prepared[["id", *attributes]], "left", "id")
        vectors = {name: from_vectors(table[name]) for name in meta["columns"]}
        rows["prediction"] = pd.Categorical.from_codes(vectors["logits"].argmax(1), meta["classes"])
        return rows.assign(**{name: list(values) for name, values in vectors.items()})

    @cached_property
    def _summaries(self) -> list[Summary]:
        return summaries_of(self._results, self._legend, list(map(self._scope, self._setups)))

    def _scope(self, setup: str) -> SetupScope:
        """As much of it as a summary reads."""
        metrics, config = self._results.where("metrics", setup=setup), self._provenance["config"]
        is_audit = self._provenance.get("audit")
        given = setup if setup in config.get("setups", ()) else setup.rpartition("_skew_")[0]
        data = config if is_audit else config["setups"][given]["data"]
        methods = list(metrics["debiasing"].dropna().unique())
        lead = data.get("incumbent") or find_standard(methods, next(iter(methods), ""))
        return SetupScope(
            setup,
            "audit" if is_audit else data["source"],
            sorted(metrics["eval_split"].unique(), reverse=True),
            sorted(methods, key=lambda name: name != lead),
            list(metrics["score"].dropna().unique()),
            ood_scores=[],
            seeds=metrics["seed"].nunique(),
            extra_metrics=False,
            bootstrap=False,
            recommend=setup in self._decisions,
            label=data["label"],
            positive=self._provenance.get("positive", data.get("positive")),
            reading=self._provenance.get("reading", []),
            has_groups=not is_audit or set(metrics["group"].dropna()) != {EVERYONE},
        )
