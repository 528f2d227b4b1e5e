"""Describes the version of the code that a job runs, so that a change in it reruns the job.

A job's *stage* is its type, such as "train", and its *key* is a hash that names its folder in the
cache. The key covers three things:

- *Revisions*, which are numbers that developers raise when a change alters results. Each stage has
  one, and so does each built-in debiasing method, uncertainty score and learner (a type of
  classifier). So an upgrade reruns only what it has changed.
- The syntax of each class that the job takes from a *plug-in*, which is a user's Python file.
- The syntax of any of fairsure's own modules that the job uses, if it has been edited since its
  release. `edits_used_by` finds those, from the definitions at which the job's code starts. Each of
  these is an `Imported`, which is a module's name and a name in it.

A `SourceFile` is a parsed Python file. `Registered` is the base class of the methods, scores and
learners. Its `plugin_file` is the path of the plug-in that defines a class, or None for one of the
`built_in_classes`, which come with fairsure. The function `digest` gives a short hash of a JSON
value.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

from fairsure.common.registry import Registered, load_plugin
from fairsure.common.syntax import Imported, SourceFile, Statement, digest_of
from fairsure.store.files import checksum, digest
from fairsure.study.config.built_in import built_in_classes
from fairsure.study.plan.edits import edited_modules, edits_used_by, imports_of
from fairsure.study.plan.stage_modules import module_of_stage

# Raise a stage's revision when a change alters what it writes. It then runs again, as does all that
# follows it. A method, score or learner has its revision in the class attribute `revision`. The
# tests in tests/stored fail if results change and no revision has been raised.
REVISIONS = {
    "generate": 2,
    "download": 1,
    "demo": 1,  # not a stage, but the data loader that generates the demo's rows
    "datasets": 1,  # not a stage, but the data loader that splits the built-in data sets
    "units_by_time": 2,  # not a stage, but the splitting of rows that have both a unit and a time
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
    "score": 6,
    "sweep": 1,
    "vet": 2,
    "recommend": 12,
    "deploy": 12,
    "install": 1,
    "collect": 8,
    "publish": 8,
    "table": 3,
    "tables": 10,
    "figures": 8,
    "report": 10,
    "partial": 1,
}


@dataclass(frozen=True)
class Code:
    """The code that one job runs, and its version when the job was planned."""

    stage: str
    parts: tuple[str, ...]  # the names of the built-in methods, scores, learners and data loaders
    # The revisions of the stage, its parts and their built-in base classes, except those of 1.
    revisions: dict[str, int]
    # By each plug-in's path, a hash of the syntax of each class that is used, by the class's name.
    plugins: dict[str, dict[str, str]]
    edits: dict[str, str]  # a hash of each edited module of fairsure that it uses, by its name

    @classmethod
    def of(cls, stage: str, uses: Iterable[str | type[Registered]] = ()) -> Self:
        """Describe the installed code of a stage, and of the other code that the job uses.

        Each item of `uses` is the class of a method, score or learner, or the name in `REVISIONS`
        of a data loader, which is the code that makes or splits built-in data.
        """
        parts = []
        plugins: dict[str, dict[str, str]] = {}
        revisions = {stage: REVISIONS[stage]}
        for name_or_class in uses:
            if isinstance(name_or_class, str):
                parts.append(name_or_class)
                revisions[name_or_class] = REVISIONS[name_or_class]
                continue
            if plugin_file := name_or_class.plugin_file():
                class_name = name_or_class.__qualname__
                syntax = digest_of(_read_plugin(plugin_file).needed_by(class_name))
                plugins.setdefault(plugin_file, {})[class_name] = syntax
            else:
                parts.append(name_or_class.name)
            revisions |= _built_in_revisions(name_or_class)
        # Revisions start at 1, so only those that have been raised need to be recorded.
        raised = {name: revision for name, revision in revisions.items() if revision != 1}
        code = cls(stage=stage, parts=tuple(parts), revisions=raised, plugins=plugins, edits={})
        return replace(code, edits=code._find_edits())

    def _find_edits(self) -> dict[str, str]:
        """Return the present hash of each edited module that the stage or its classes use."""
        if not edited_modules():
            return {}
        built_in = built_in_classes()
        classes = [built_in[name] for name in self.parts if name in built_in]
        roots = {Imported(module_of_stage(self.stage), self.stage)}
        for file, class_names in self.plugins.items():
            for class_name in class_names:
                statements = _read_plugin(file).needed_by(class_name)
                roots |= set(imports_of(statements))
                classes += _built_in_classes_looked_up(statements)
        roots |= {Imported(each.__module__, each.__name__) for each in classes}
        return edits_used_by(frozenset(roots))

    def digest(self, earlier_checksums: Mapping[str, str] | None = None) -> str:
        """Return a short hash of the revisions, plug-ins and edits, for the job's key.

        `earlier_checksums` has what an earlier release hashed in place of a plug-in class's syntax,
        by that syntax's hash. With those, a study keeps the jobs that the release cached.
        """
        syntaxes = (syntax for classes in self.plugins.values() for syntax in classes.values())
        versions = sorted({(earlier_checksums or {}).get(syntax, syntax) for syntax in syntaxes})
        if self.edits:
            return digest([self.revisions, versions, self.edits])
        return digest([self.revisions, versions])

    @property
    def label(self) -> str:
        """A name for this code that is the same in every version.

        It is the stage's name, then those of its `parts` and its plug-in files, joined by spaces.
        """
        return " ".join([self.stage, *self.parts, *(Path(file).name for file in self.plugins)])

    def load(self) -> bool:
        """Import the plug-ins, and return whether the code is still what the job was planned with.

        It is not if code that it uses has been edited, or an upgrade has changed one of its
        revisions.
        """
        for file in self.plugins:
            load_plugin(Path(file))
        installed = {
            name: _declared_revision(registered) for name, registered in built_in_classes().items()
        } | REVISIONS
        used_names = {self.stage, *self.parts, *self.revisions}
        if any(installed.get(name) != self.revisions.get(name, 1) for name in used_names):
            return False
        return self.edits == self._find_edits() and all(
            digest_of(_read_plugin(file).needed_by(class_name)) == syntax
            for file, classes in self.plugins.items()
            for class_name, syntax in classes.items()
        )


def _built_in_classes_looked_up(statements: Iterable[Statement]) -> list[type[Registered]]:
    """List the built-in classes that a plug-in could get by name, as with `Method.named("btj")`."""
    base_names = {
        name
        for statement in statements
        for name, attribute in statement.attributes
        if attribute in ("named", "known")
    }
    return [
        registered
        for registered in built_in_classes().values()
        if any(base.__name__ in base_names for base in registered.__mro__)
    ]


def _read_plugin(file: str) -> SourceFile:
    """Parse a plug-in, unless it has been parsed with its present content."""
    return _parse_once(Path(file), checksum(Path(file)))


@cache
def _parse_once(path: Path, _checksum: str) -> SourceFile:
    """Parse a file. The checksum only tells its versions apart in the cache."""
    return SourceFile.read(path)


def _built_in_revisions(registered: type[Registered]) -> dict[str, int]:
    """Return the revision of each built-in class among this one and its base classes, by name.

    A change in a base class also changes the results of the classes that inherit from it.
    """
    built_in_names = built_in_classes().keys()
    return {
        vars(base)["name"]: _declared_revision(base)
        for base in registered.__mro__
        if vars(base).get("name") in built_in_names
    }


def _declared_revision(registered: type) -> int:
    """Return the revision that a class itself declares, or else 1. An inherited one is ignored."""
    return vars(registered).get("revision", 1)


def code_file(folder: Path, name: str) -> Path:
    """Return the file in a results folder that records one version of the training code.

    `name` is the version's, such as "code-0123456789ab". A user who gives it as the config key
    `trained_with` keeps the models that this version trained, even if a revision has been raised.
    """
    return folder / "cache" / "code" / f"{name}.json"
