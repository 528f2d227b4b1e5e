"""Plans the jobs that get a setup's rows ready for training.

A *setup* is one data set with one model, and a *study* is one run of the pipeline. The `Graph`
collects the study's jobs. A job reruns when its key, a hash of its settings and inputs, changes, so
a user's files enter the settings as checksums. The jobs here are, in order:

- "download" fetches a built-in data set or a pretrained text encoder. "generate" makes up small
  replacements for those, for the *miniature*, which is a test study that runs offline.
- "prepare" reads and checks the rows, and divides them into splits.
- "encode" turns texts into tokens, or through a frozen encoder into features.
- "resample" draws rows with a given *skew*, the share of each class that one group has.

Labelled rows and out-of-distribution (OOD) rows have separate jobs. `data.source` is "file" for the
user's own files, "demo" for generated rows, and otherwise the name of a built-in data set.

A `Job` is one step of the pipeline. `graph.add` takes its stage (its type), name and settings, and
returns the job, which is the existing one if it was added before. Its `inputs` are the earlier jobs
that it reads, by the name under which it reads them. Its `Tags` name its setup, and its `size`, a
`JobSize`, has the facts from which its memory and time are estimated. `Prepare`, `Encode`,
`Resample` and the like are the stages' settings.

`Study`, `Setup`, `DataConfig` and `ModelConfig` are the checked config of a study, a setup, its
data and its text encoder. `data.paths` has the user's labelled files by split, and `data.ood` their
OOD files by name. `data.ood_sources` names built-in data sets that serve as OOD rows.
`data.needs_encoder` says that the input is text or images. A *group* is the rows that share a value
of a sensitive attribute, such as sex, and `data.min_group` is the fewest rows that one needs in
order to be compared. `column_settings` gives the keys that say which columns hold what, with
methods that open a file as a `Sheet` (a table) and check it. `MINILM` names the default encoder.
"""

import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from fairsure.common.errors import FairsureError
from fairsure.common.notes import Tags
from fairsure.data.columns import UserFiles
from fairsure.data.formats import size_of
from fairsure.data.sheet import Sheet
from fairsure.data.units import names_a_column, refuse_unnamed_unit
from fairsure.store.feature_cache import shared_features
from fairsure.store.files import checksum
from fairsure.study.config.schema import (
    DINOV2,
    MINILM,
    DataConfig,
    ModelConfig,
    Setup,
    Study,
    column_settings,
)
from fairsure.study.plan.graph import Graph
from fairsure.study.plan.job import Job, JobSize
from fairsure.study.plan.settings import (
    DownloadEncoder,
    DownloadSource,
    Encode,
    Generate,
    Prepare,
    PrepareLabelled,
    Resample,
    TextModel,
)

# These are the commits on the Hugging Face Hub that are used unless the config names another.
PINNED_ENCODER_COMMITS = {
    MINILM: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    DINOV2: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google-bert/bert-base-cased": "cd5ef92a9fb2f889e972770a36d4ed042daf221e",
}
# These are the tiny encoders that "generate" writes: each one's folder, by its name in a config.
MADE_UP_ENCODERS = {"made-up:bert": "bert", "made-up:roberta": "roberta"}
# "bios" and "bios_hub" are two versions of a set of biographies. "moji" is tweets, and "deepmoji"
# the same task as feature vectors.
MEGABYTES_BY_SOURCE = {"demo": 1, "bios": 30, "bios_hub": 30, "moji": 10, "deepmoji": 1100}
BUILT_IN_OOD_MEGABYTES = 40
COMPRESSED_SUFFIXES = {".parquet", ".gz", ".xlsx"}
COMPRESSION_RATIO = 3
ROWS_READ_TO_CHECK_COLUMNS = 50


@dataclass(frozen=True)
class RowJobs:
    """The two jobs that supply one set of rows to the jobs that train or predict."""

    prepare: Job  # the "prepare" job, or the "resample" job that takes its place
    encode: Job

    def as_inputs(self) -> dict[str, Job]:
        """Return both jobs by the names under which a later job reads them."""
        return {"prepare": self.prepare, "encode": self.encode}


@dataclass(frozen=True)
class SetupRows:
    """The jobs that supply a setup's labelled rows, and its OOD rows if it has any."""

    labelled: RowJobs
    ood: RowJobs | None


@dataclass(frozen=True)
class EncoderLocation:
    """Where a setup's text encoder comes from. Both fields are None if it needs no encoder."""

    job: Job | None = None  # the job that downloads or generates it
    folder: Path | None = None  # or else the user's folder that holds it


def plan_rows(graph: Graph, name: str, setup: Setup) -> SetupRows:
    """Add the jobs that download, prepare and encode the rows of the setup called `name`."""
    _check_columns_exist(setup.data)
    planner = _RowPlanner(graph, name, setup)
    labelled = planner.plan_labelled_rows()
    ood = planner.plan_ood_rows(labelled) if setup.data.has_ood else None
    return SetupRows(labelled=labelled, ood=ood)


def plan_resampling(graph: Graph, name: str, setup: Setup, rows: RowJobs, skew: float) -> RowJobs:
    """Add the job that resamples the labelled rows to one skew, and return the jobs for its rows.

    The setup is repeated for each of its `skews`, and `name` is the name of this repeat. The job
    draws from rows that are encoded already, so all skews share one "encode" job.
    """
    settings = Resample(
        skew=skew,
        skews=tuple(setup.skews or ()),  # so that all of them get the same number of training rows
        min_group=setup.data.min_group,
        split_seed=setup.data.split_seed,
    )
    resample = graph.add(
        "resample",
        name,
        settings,
        inputs={"prepare": rows.prepare},
        tags=Tags(setup=name),
        size=estimate_data_size(graph.study, setup),
    )
    return replace(rows, prepare=resample)


def estimate_data_size(study: Study, setup: Setup) -> JobSize:
    """Estimate the uncompressed size of a setup's data, which decides its jobs' resources."""
    data = setup.data
    # `study.base` names the example config, shipped with fairsure, that this one builds on.
    built_in_mb = 1 if study.base == "miniature" else MEGABYTES_BY_SOURCE.get(data.source, 0)
    if data.ood_sources:  # these are built-in data sets that serve as OOD rows
        built_in_mb += BUILT_IN_OOD_MEGABYTES
    file_bytes = 0
    for path in [*data.paths.values(), *data.ood.values()]:
        # A folder holds the parquet files of one table, whose bytes `size_of` adds up.
        is_compressed = path.suffix in COMPRESSED_SUFFIXES or path.is_dir()
        file_bytes += size_of(path) * (COMPRESSION_RATIO if is_compressed else 1)
    return JobSize(megabytes=built_in_mb + round(file_bytes / 1e6))


class _RowPlanner:
    """Adds one setup's "prepare" and "encode" jobs to the graph, with the downloads they need."""

    def __init__(self, graph: Graph, name: str, setup: Setup) -> None:
        """Keep the setup called `name`, and add the job that fetches its encoder, if any."""
        self.graph = graph
        self.name = name
        self.setup = setup
        self.size = estimate_data_size(graph.study, setup)
        self.encoder = EncoderLocation()
        self.text_model: TextModel | None = None
        if setup.data.needs_encoder:
            self.encoder = _plan_encoder(graph, setup.model)
            self.text_model = _describe_text_model(setup.model, self.encoder.folder)

    def plan_labelled_rows(self) -> RowJobs:
        """Add the jobs that read, split and encode the labelled rows."""
        setup = self.setup
        data = setup.data
        # These are the settings for reading any rows, and then those for splitting labelled ones.
        settings = PrepareLabelled(
            **vars(self._reading_settings("labelled", data.paths)),
            split_seed=data.split_seed,
            calibration_share=setup.calibration_share if setup.needs_calibration_rows else 0.0,
            min_group=data.min_group,
            # For "demo", this is how closely the generated labels are tied to the groups. Other
            # data gets the default, which stays out of the key.
            skew=data.skew if data.source == "demo" else "mild",
            # If true, half of the validation rows are set aside, for a debiasing method that refits
            # a trained network's last layer on them.
            reweighting=setup.holds_out_validation_rows,
        )
        downloads = []
        if data.source not in ("file", "demo"):
            downloads.append(_plan_download(self.graph, data.source))
        prepare = self._add_prepare(self.name, settings, downloads, labelled=None)
        encode = self._add_encode(prepare, "labelled", encoder=self.encoder.job, labelled=None)
        return RowJobs(prepare=prepare, encode=encode)

    def plan_ood_rows(self, labelled: RowJobs) -> RowJobs:
        """Add the jobs that read and encode the OOD rows in just the way the labelled rows were.

        Texts get the encoder that the labelled rows' "encode" job stored. Feature columns get the
        preprocessing that the labelled rows' "prepare" job fitted.
        """
        data = self.setup.data
        downloads = [_plan_download(self.graph, source) for source in data.ood_sources]
        prepare = self._add_prepare(
            f"{self.name}-ood",
            self._reading_settings("ood", data.ood),
            downloads,
            labelled=None if data.needs_encoder else labelled.prepare,
        )
        encode = self._add_encode(
            prepare, "ood", encoder=None, labelled=labelled.encode if data.needs_encoder else None
        )
        return RowJobs(prepare=prepare, encode=encode)

    def _reading_settings(self, row_set: str, files: dict[str, Path]) -> Prepare:
        """Return the settings for reading the "labelled" or the "ood" rows.

        `files` has the user's files, by split or by the name of the OOD set.
        """
        data = self.setup.data
        return Prepare(
            part=row_set,
            source=data.source,
            columns=column_settings(data),
            stand_in=self.graph.study.stand_in,  # whether the data is generated, and not real
            sample=data.sample,  # the share of a built-in data set to use
            checksums={name: _checksum_once(path) for name, path in files.items()},
            files={name: _absolute(path, data) for name, path in files.items()},
            image_checksums={
                name: column_settings(data).checksum_of_images(path)
                for name, path in files.items()
                if data.image
            },
        )

    def _add_prepare(
        self, job_name: str, settings: Prepare, downloads: list[Job], labelled: Job | None
    ) -> Job:
        """Add a "prepare" job. For OOD features, `labelled` is the labelled rows' "prepare" job."""
        # These name further code that the job `uses`, so that its version enters the job's key.
        data_loaders = []
        if self.setup.data.source == "demo":
            data_loaders.append("demo")
        if downloads:
            data_loaders.append("datasets")  # the code that splits the built-in data sets
        if self.setup.data.time and names_a_column(self.setup.data.unit):
            data_loaders.append("units_by_time")  # the code that gives each unit one time
        return self.graph.add(
            "prepare",
            job_name,
            settings,
            inputs={"download": downloads, "labelled": labelled},
            tags=Tags(setup=self.name),
            uses=data_loaders,
            size=self.size,
        )

    def _add_encode(
        self, prepare: Job, row_set: str, encoder: Job | None, labelled: Job | None
    ) -> Job:
        """Add the "encode" job for the "labelled" or the "ood" rows that `prepare` writes.

        `encoder` is the job that fetches the encoder. OOD texts have `labelled` in its place, which
        is the labelled rows' "encode" job.
        """
        study, data = self.graph.study, self.setup.data
        settings = Encode(
            part=row_set,
            model=self.text_model,
            # If the "generate" job writes the encoder, this is its subfolder in that job's output.
            made_up=MADE_UP_ENCODERS.get(self.setup.model.encoder),
            folder=str(self.encoder.folder.resolve()) if self.encoder.folder else None,
            # This is the folder and size limit of a cache in which several studies share their
            # encoded texts, or None if the user has chosen no such cache.
            shared=shared_features(study.cache, study.feature_cache_mb),
            images=image_files(data, data.paths if row_set == "labelled" else data.ood),
        )
        # For an encoder that is to be fine-tuned, the job only tokenises. `network` and `encoder`
        # in its size say whether it runs a neural network, and whether that is a text encoder.
        runs_encoder = self.setup.data.needs_encoder and not self.setup.model.fine_tune
        return self.graph.add(
            "encode",
            prepare.name,
            settings,
            inputs={"prepare": prepare, "encoder": encoder, "labelled": labelled},
            tags=Tags(setup=self.name),
            size=replace(self.size, network=runs_encoder, encoder=runs_encoder),
        )


def image_files(data: DataConfig, files: dict[str, Path]) -> UserFiles | None:
    """Return these files for a job that must find its rows' images in them, or None with none."""
    if not data.image:
        return None
    return UserFiles([_absolute(path, data) for path in files.values()], column_settings(data))


def _absolute(path: Path, data: DataConfig) -> str:
    """Return a file's full path. A link is not followed if images' paths start from its folder."""
    return str(path.absolute() if data.image else path.resolve())


@cache
def _checksum_once(path: Path) -> str:
    """Return the SHA-256 of a user's file or folder. It is computed only once in a process."""
    if not path.exists():
        raise FairsureError(f"There is no file or folder {path}.")
    return checksum(path)


def _describe_text_model(model: ModelConfig, local_folder: Path | None) -> TextModel:
    """Return how the encoder is to read texts. `local_folder` holds it, unless it is downloaded.

    The `TextModel` is the part of an "encode" job's settings that says so.
    """
    return TextModel(
        fine_tune=model.fine_tune,
        pooling=model.pooling,
        max_tokens=model.max_tokens,
        checksum=_checksum_once(local_folder) if local_folder else None,
        # An encoder's files can declare a prompt and layers after pooling, which `as_declared`
        # applies. MiniLM's only such layer is a normalisation, and fairsure uses MiniLM without it.
        as_declared=model.encoder != MINILM,
        prompt=_choose_prompt(model),
        lora=model.lora,
    )


def _choose_prompt(model: ModelConfig) -> str | None:
    """Return the prompt to put before each text, or None for the one in the encoder's own files.

    The user's prompt is preferred. The E5 family of encoders was trained with the prompt "query: ",
    but only its model card says so, so it is supplied here.
    """
    is_e5 = re.fullmatch(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2)?", model.encoder)
    return "query: " if is_e5 and model.prompt is None else model.prompt


def _check_columns_exist(data: DataConfig) -> None:
    """Read the first rows of each of the user's files, and refuse a column name that it lacks.

    An OOD file needs only the model's input columns. A column called "text", or "image", is
    accepted in place of that of the labelled files.
    """
    columns = column_settings(data)
    for split, path in data.paths.items():
        # `check` needs the split because a file of training rows may have no group columns.
        columns.check(columns.open(path, limit=ROWS_READ_TO_CHECK_COLUMNS), split)
    for path in data.ood.values():
        # `asked_inputs` are the user's names for the input columns, or patterns such as "x*", which
        # `inputs` expands. `Sheet.read` uses the names only to find the header row. `layout` says
        # how a file is written, such as its encoding.
        usual_name = "image" if data.image else "text"
        input_names = [*columns.asked_inputs, usual_name]
        table = Sheet.read(path, input_names, columns.layout, limit=ROWS_READ_TO_CHECK_COLUMNS)
        if usual_name not in table:
            for name in columns.inputs(table):
                table.column(name)  # this raises an error if there is no such column


def refuse_undeclared_person_ids(data: DataConfig) -> None:
    """Refuse files with an unused column that looks like the id of a person with several rows.

    Such rows are not independent, so confidence bounds on error rates would not hold. The "prepare"
    job normally checks this, but not under `unit: ""`, which says to split the rows one by one. The
    config key `unit` otherwise names the column of such ids. `refuse_unnamed_unit` raises the error
    for one file.
    """
    columns = column_settings(data)
    # These are the columns that the config names for the label, groups, split and timestamp.
    columns_in_use = columns.roles.columns
    for path in data.paths.values():
        refuse_unnamed_unit(columns.open(path), columns_in_use)


def _plan_download(graph: Graph, source: str) -> Job:
    """Add the job that fetches a built-in data set, or that takes it from the user's local copy.

    Without a local copy, the miniature gets made-up files in place of the real ones.
    `study.sources` has the paths of the local copies, and `study.checksums` the SHA-256 that the
    user expects of each file. `study.base` names the example config, shipped with fairsure, that
    this one builds on.
    """
    study = graph.study
    local_copy: Path | None = study.sources.get(source)  # type: ignore[call-overload]
    expected_checksums = {
        file: sha256 for file, sha256 in study.checksums.items() if file.startswith(f"{source}/")
    }
    settings = DownloadSource(
        source=source,
        copy=_checksum_once(local_copy) if local_copy else None,
        checksums=expected_checksums,
        stand_in=study.stand_in,  # whether the data is generated, and not real
        copy_path=str(local_copy.resolve()) if local_copy else None,
    )
    made_up_files_job = None
    if study.base == "miniature" and not local_copy:
        made_up_files_job = graph.add("generate", "sources", Generate(what="sources"))
    return graph.add("download", source, settings, inputs={"made_up": made_up_files_job})


def _plan_encoder(graph: Graph, model: ModelConfig) -> EncoderLocation:
    """Add the job that generates or downloads the encoder, unless it is in a local folder.

    `model.encoder` is its folder or name, and `model.revision` a commit on the Hugging Face Hub.
    """
    name = model.encoder
    if name in MADE_UP_ENCODERS:
        return EncoderLocation(job=graph.add("generate", "encoders", Generate(what="encoders")))
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise FairsureError(f"The folder {folder} is no encoder: it has no config.json.")
        return EncoderLocation(folder=folder)
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):  # "model" or "owner/model"
        raise FairsureError(f"The encoder {name!r} is neither a folder nor a Hugging Face name.")
    commit = model.revision or PINNED_ENCODER_COMMITS.get(name)
    job_name = re.sub(r"\W", "_", name.split("/")[-1])
    settings = DownloadEncoder(encoder=name, revision=commit)
    return EncoderLocation(job=graph.add("download", job_name, settings))
