"""The jobs that bring a setup's rows as far as the trainer: download, prepare, encode."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fairsure.config.schema import MINILM, Data, Setup
from fairsure.data.labelled import Columns
from fairsure.data.sheet import Sheet
from fairsure.errors import FairsureError
from fairsure.plan.graph import Graph
from fairsure.plan.job import Job
from fairsure.stages.prepare import BUILT_IN
from fairsure.storage import Json, checksum

PINNED_ENCODERS = {
    MINILM: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "google-bert/bert-base-cased": "cd5ef92a9fb2f889e972770a36d4ed042daf221e",
}
MADE_UP_ENCODERS = {"made-up:bert": "bert", "made-up:roberta": "roberta"}
SOURCE_MEGABYTES = {"demo": 1, "bios": 30, "moji": 10, "deepmoji": 1100}
COLUMN_KEYS = set(Columns.__dataclass_fields__)


@dataclass(frozen=True)
class Rows:
    prepare: Job
    encode: Job


@cache
def _checksum(path: Path) -> str:
    if not path.exists():
        raise FairsureError(f"There is no file or folder {path}.")
    return checksum(path)


def columns_of(data: Data) -> Columns:
    return Columns(**data.model_dump(include=COLUMN_KEYS))


def calibration_share(setup: Setup) -> float:
    return setup.calibration_share if setup.target_risk else 0.0


def size_of(graph: Graph, setup: Setup) -> Json:
    """What a job's memory and time are estimated from."""
    data = setup.data
    built_in = 1 if graph.study.base == "miniature" else SOURCE_MEGABYTES.get(data.source, 0)
    files = [*data.paths.values(), *data.ood.values()]
    packed = {".parquet", ".gz", ".xlsx"}
    own = sum(f.stat().st_size * (3 if f.suffix in packed else 1) for f in files) / 1e6
    return {"megabytes": built_in + 40 * bool(data.ood_sources) + round(own)}


def plan_rows(graph: Graph, name: str, setup: Setup) -> tuple[Rows, Rows | None]:
    """The labelled rows, and the OOD rows if there are any."""
    data, tags = setup.data, {"setup": name}
    _check_columns(data)
    encoder, encoder_path = _encoder(graph, setup) if data.is_text else (None, None)
    size = size_of(graph, setup)
    common: Json = {"source": data.source, "columns": data.model_dump(include=COLUMN_KEYS)}
    common |= {"stand_in": graph.study.stand_in, "sample": data.sample}

    def rows(part: str, files: dict[str, Path], settings: Json, **inputs: Job | list[Job]) -> Rows:
        label = name if part == "labelled" else f"{name}-ood"
        sums = {key: _checksum(path) for key, path in files.items()}
        used = {"demo": data.source == "demo", "paper": bool(inputs["download"])}
        prepare = graph.add(
            "prepare",
            label,
            common | settings | {"part": part, "checksums": sums},
            tags=tags,
            code=[BUILT_IN[kind] for kind in used if used[kind]],
            context=size | {"files": {key: str(path.resolve()) for key, path in files.items()}},
            **inputs,  # type: ignore[arg-type]
        )
        model = setup.model.model_dump(exclude={"encoder", "revision"}) if data.is_text else {}
        if encoder_path:
            model["checksum"] = _checksum(encoder_path)
        runs_network = data.is_text and not setup.model.fine_tune
        context = size | {"network": runs_network, "encoder": runs_network}
        encode = graph.add(
            "encode",
            label,
            {"part": part, "model": model, "made_up": MADE_UP_ENCODERS.get(setup.model.encoder)},
            tags=tags,
            context=context | {"folder": encoder_path and str(encoder_path.resolve())},
            prepare=prepare,
            encoder=encoder,
        )
        return Rows(prepare, encode)

    splitting = {"split_seed": data.split_seed, "calibration_share": calibration_share(setup)}
    downloads = [] if data.source in ("file", "demo") else [_download(graph, data.source)]
    labelled = rows("labelled", data.paths, splitting, download=downloads)
    if not data.has_ood:
        return labelled, None
    downloads = [_download(graph, source) for source in data.ood_sources]
    fitted = [] if data.is_text else [labelled.prepare]
    return labelled, rows("ood", data.ood, {}, download=downloads, labelled=fitted)


def _check_columns(data: Data) -> None:
    columns = columns_of(data)
    for path in data.paths.values():
        columns.check(columns.open(path, limit=50))
    for path in data.ood.values():
        wanted = [data.text or "text", "text", *data.features]
        sheet = Sheet.read(path, wanted, data.encoding, data.decimal, limit=50)
        for name in columns.inputs(sheet) if "text" not in sheet else []:
            sheet.column(name)


def _download(graph: Graph, source: str) -> Job:
    study = graph.study
    copy = study.sources.get(source)  # type: ignore[call-overload]
    made_up = study.base == "miniature" and not copy
    settings = {
        "source": source,
        "copy": copy and _checksum(copy),
        "checksums": {k: v for k, v in study.checksums.items() if k.startswith(f"{source}/")},
        "stand_in": study.stand_in,
    }
    return graph.add(
        "download",
        source,
        settings,
        context={"copy": copy and str(copy.resolve())},
        made_up=graph.add("generate", "sources", {"what": "sources"}) if made_up else None,
    )


def _encoder(graph: Graph, setup: Setup) -> tuple[Job | None, Path | None]:
    """The job that fetches the encoder, or the user's folder that holds it."""
    name = setup.model.encoder
    if name in MADE_UP_ENCODERS:
        return graph.add("generate", "encoders", {"what": "encoders"}), None
    if (folder := Path(name).expanduser()).is_dir():
        if not (folder / "config.json").is_file():
            raise FairsureError(f"The folder {folder} is no encoder: it has no config.json.")
        return None, folder
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise FairsureError(f"The encoder {name!r} is neither a folder nor a Hugging Face name.")
    settings = {"encoder": name, "revision": setup.model.revision or PINNED_ENCODERS.get(name)}
    return graph.add("download", re.sub(r"\W", "_", name.split("/")[-1]), settings), None
