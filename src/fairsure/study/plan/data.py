"""The jobs that bring a setup's rows as far as the trainer: download, prepare, encode."""

import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from fairsure.common.errors import FairsureError
from fairsure.common.notes import Tags
from fairsure.data.formats import size_of
from fairsure.data.sheet import Sheet
from fairsure.data.units import refuse_unnamed_unit
from fairsure.store.feature_cache import shared_features
from fairsure.store.files import checksum
from fairsure.study.config.schema import MINILM, DataConfig, ModelConfig, Setup, column_settings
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

PINNED_ENCODERS = {
    MINILM: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "google-bert/bert-base-cased": "cd5ef92a9fb2f889e972770a36d4ed042daf221e",
}
MADE_UP_ENCODERS = {"made-up:bert": "bert", "made-up:roberta": "roberta"}
SOURCE_MEGABYTES = {"demo": 1, "bios": 30, "bios_hub": 30, "moji": 10, "deepmoji": 1100}


@dataclass(frozen=True)
class RowJobs:
    prepare: Job  # or in a sweep, the job that resamples its rows
    encode: Job

    @property
    def inputs(self) -> dict[str, Any]:
        """These jobs as the inputs of a later one."""
        return {"prepare": self.prepare, "encode": self.encode}


@cache
def _checksum(path: Path) -> str:
    if not path.exists():
        raise FairsureError(f"There is no file or folder {path}.")
    return checksum(path)


def load_of(graph: Graph, setup: Setup) -> JobSize:
    data = setup.data
    built_in = 1 if graph.study.base == "miniature" else SOURCE_MEGABYTES.get(data.source, 0)
    files = [*data.paths.values(), *data.ood.values()]
    packed = {".parquet", ".gz", ".xlsx"}
    own = sum(size_of(f) * (3 if f.suffix in packed or f.is_dir() else 1) for f in files) / 1e6
    return JobSize(built_in + 40 * bool(data.ood_sources) + round(own))


def plan_rows(graph: Graph, name: str, setup: Setup) -> tuple[RowJobs, RowJobs | None]:
    """The labelled rows, and the OOD rows if there are any."""
    data, tags, load = setup.data, Tags(setup=name), load_of(graph, setup)
    _check_columns(data)
    encoder, folder = _encoder(graph, setup) if data.needs_encoder else (None, None)
    model = TextModel(
        setup.model.fine_tune,
        setup.model.pooling,
        setup.model.max_tokens,
        _checksum(folder) if folder else None,
        # MiniLM declares only its mean pooling and a normalisation, which the reference leaves out.
        setup.model.encoder != MINILM,
        _prompt(setup.model),
    )
    frozen = data.needs_encoder and not model.fine_tune

    def reading(part: str, files: dict[str, Path]) -> Prepare:
        sums = {key: _checksum(path) for key, path in files.items()}
        paths = {key: str(path.resolve()) for key, path in files.items()}
        stand_in = graph.study.stand_in
        return Prepare(part, data.source, column_settings(data), stand_in, data.sample, sums, paths)

    def rows(
        label: str, settings: Prepare, downloads: list[Job], labelled: RowJobs | None
    ) -> RowJobs:
        prepare = graph.add(
            "prepare",
            label,
            settings,
            tags=tags,
            uses=["demo"] * (data.source == "demo") + ["datasets"] * bool(downloads),
            load=load,
            download=downloads,
            labelled=labelled.prepare if labelled and not data.needs_encoder else None,
        )
        encoding = Encode(
            settings.part,
            model if data.needs_encoder else None,
            MADE_UP_ENCODERS.get(setup.model.encoder),
            str(folder.resolve()) if folder else None,
            shared_features(graph.study.cache, graph.study.feature_cache_mb),
        )
        encode = graph.add(
            "encode",
            label,
            encoding,
            tags=tags,
            load=replace(load, network=frozen, encoder=frozen),
            prepare=prepare,
            encoder=None if labelled else encoder,
            labelled=labelled.encode if labelled and data.needs_encoder else None,
        )
        return RowJobs(prepare, encode)

    splitting = PrepareLabelled(
        **vars(reading("labelled", data.paths)),
        split_seed=data.split_seed,
        calibration_share=setup.calibration_share if setup.goals else 0.0,
        min_group=data.min_group,
        skew=data.skew if data.source == "demo" else "mild",
        reweighting=setup.reweights,
    )
    downloads = [] if data.source in ("file", "demo") else [_download(graph, data.source)]
    labelled = rows(name, splitting, downloads, None)
    if not data.has_ood:
        return labelled, None
    downloads = [_download(graph, source) for source in data.ood_sources]
    return labelled, rows(f"{name}-ood", reading("ood", data.ood), downloads, labelled)


def at_skew(graph: Graph, name: str, setup: Setup, rows: RowJobs, skew: float) -> RowJobs:
    """One point of a sweep. Its rows are some of those that are encoded already."""
    settings = Resample(skew, tuple(setup.skews or ()), setup.data.min_group, setup.data.split_seed)
    tags, load = Tags(setup=name), load_of(graph, setup)
    job = graph.add("resample", name, settings, tags=tags, load=load, prepare=rows.prepare)
    return replace(rows, prepare=job)


def _prompt(model: ModelConfig) -> str | None:
    """E5 was trained with a prompt that only its model card declares."""
    is_e5 = re.fullmatch(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2)?", model.encoder)
    return "query: " if is_e5 and model.prompt is None else model.prompt


def _check_columns(data: DataConfig) -> None:
    columns = column_settings(data)
    for split, path in data.paths.items():
        columns.check(columns.open(path, limit=50), split)
    for path in data.ood.values():
        sheet = Sheet.read(path, [*columns.asked_inputs, "text"], columns.layout, limit=50)
        for name in columns.inputs(sheet) if "text" not in sheet else []:
            sheet.column(name)


def refuse_unasked_unit(data: DataConfig) -> None:
    """With `unit: ""` the rows are split one by one, and `prepare` does not ask about units."""
    columns = column_settings(data)
    for path in data.paths.values():
        refuse_unnamed_unit(columns.open(path), columns.roles.columns)


def _download(graph: Graph, source: str) -> Job:
    study = graph.study
    copy = study.sources.get(source)  # type: ignore[call-overload]
    made_up = study.base == "miniature" and not copy
    settings = DownloadSource(
        source,
        copy and _checksum(copy),
        {name: value for name, value in study.checksums.items() if name.startswith(f"{source}/")},
        study.stand_in,
        copy and str(copy.resolve()),
    )
    generate = graph.add("generate", "sources", Generate("sources")) if made_up else None
    return graph.add("download", source, settings, made_up=generate)


def _encoder(graph: Graph, setup: Setup) -> tuple[Job | None, Path | None]:
    """The job that fetches the encoder, or the user's folder that holds it."""
    name = setup.model.encoder
    if name in MADE_UP_ENCODERS:
        return graph.add("generate", "encoders", Generate("encoders")), None
    if (folder := Path(name).expanduser()).is_dir():
        if not (folder / "config.json").is_file():
            raise FairsureError(f"The folder {folder} is no encoder: it has no config.json.")
        return None, folder
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise FairsureError(f"The encoder {name!r} is neither a folder nor a Hugging Face name.")
    settings = DownloadEncoder(name, setup.model.revision or PINNED_ENCODERS.get(name))
    return graph.add("download", re.sub(r"\W", "_", name.split("/")[-1]), settings), None
