"""What stands for the code in a job's key: our declared revisions, and a plug-in's content."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fairsure.common.registry import Registered, load_plugin
from fairsure.store.files import checksum, digest
from fairsure.study.config.built_in import built_in

# Raise a stage's revision when a change moves what it writes: it then runs again, as does all that
# follows it. A method or score has a `revision` of its own. tests/stored guards them all.
REVISIONS = {
    "generate": 2,
    "download": 1,
    "demo": 1,  # the demo's rows
    "datasets": 1,  # the splits of the paper's data
    "prepare": 2,
    "encode": 2,
    "resample": 1,
    "train": 1,
    "fairlib": 1,
    "fit": 1,
    "apply": 1,
    "refit": 1,
    "select": 1,
    "predict": 1,
    "sample": 1,
    "baseline": 1,
    "score": 4,
    "sweep": 1,
    "vet": 2,
    "recommend": 9,
    "deploy": 10,
    "install": 1,
    "collect": 7,
    "publish": 6,
    "table": 2,
    "tables": 6,
    "figures": 6,
    "report": 6,
    "partial": 1,
}


@dataclass(frozen=True)
class Code:
    """What a job runs."""

    stage: str
    parts: tuple[str, ...]  # our methods, scores or data sets, by name
    revisions: dict[str, int]  # of the stage, its parts and what those extend, where not 1
    plugins: dict[str, str]  # the checksum of each file

    @classmethod
    def of(cls, stage: str, uses: Iterable[str | type[Registered]] = ()) -> Self:
        parts, plugins, revisions = [], {}, {stage: REVISIONS[stage]}
        for used in uses:
            if isinstance(used, str):
                parts.append(used)
                revisions[used] = REVISIONS[used]
                continue
            if file := used.plugin_file():
                plugins[file] = checksum(Path(file))
            else:
                parts.append(used.name)
            ours = (kind for kind in used.__mro__ if vars(kind).get("name") in built_in())
            revisions |= {vars(kind)["name"]: vars(kind).get("revision", 1) for kind in ours}
        raised = {name: revision for name, revision in revisions.items() if revision != 1}
        return cls(stage, tuple(parts), raised, plugins)

    @property
    def digest(self) -> str:
        return digest([self.revisions, sorted(self.plugins.values())])

    @property
    def label(self) -> str:
        return " ".join([self.stage, *self.parts, *(Path(file).name for file in self.plugins)])

    def load(self) -> bool:
        """Load the plug-ins. False if they, or fairsure, have changed since the job was planned."""
        for file in self.plugins:
            load_plugin(Path(file))
        ours = {name: vars(kind).get("revision", 1) for name, kind in built_in().items()}
        installed, used = ours | REVISIONS, {self.stage, *self.parts, *self.revisions}
        return all(installed.get(name) == self.revisions.get(name, 1) for name in used) and all(
            checksum(Path(file)) == expected for file, expected in self.plugins.items()
        )


def code_file(folder: Path, name: str) -> Path:
    """Where the training code that `trained_with` can name is recorded."""
    return folder / "cache" / "code" / f"{name}.json"
