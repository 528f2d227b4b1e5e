"""The one rule for an output folder: fairsure replaces or deletes only what it recorded writing.

A file's receipt is `.fairsure/receipts/<its name>.json`. It is written before the file is, so a
kill leaves no file without one, and jobs need no lock to write theirs side by side.
"""

import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fairsure.common.errors import FairsureError, short_list
from fairsure.records import to_json
from fairsure.store.files import checksum, files_in, read_record, write_json
from fairsure.store.locks import locked
from fairsure.store.migrations.format1 import unrecorded_outputs
from fairsure.store.scratch import atomic

RECEIPTS = ".fairsure/receipts"
LOCK, LOCK_SECONDS = ".fairsure/lock", 60
UNRECORDED = ".fairsure/before-upgrade"
OUTDATED = "outdated"


@dataclass(frozen=True)
class Receipt:
    key: str  # of the job that wrote it, or OUTDATED
    checksum: str
    replaces: str | None = None  # the checksum of what is there until the copy is complete

    def covers(self, path: Path) -> bool:
        return checksum(path) in (self.checksum, self.replaces)


class OutputFolder:
    """Names are relative to `root`. A folder's name stands for the files that we wrote in it."""

    def __init__(self, root: Path) -> None:
        self.root, self.receipts = root, root / RECEIPTS
        self.inherited = [] if self.receipts.exists() else unrecorded_outputs(root)

    @contextmanager
    def locked(self) -> Iterator["OutputFolder"]:
        """Keep other commands from writing here, and give the folder as it then is."""
        busy = f"Another command is at work in {self.root}."
        with locked([self.root / LOCK], LOCK_SECONDS, busy):
            yield OutputFolder(self.root)

    def check(self, names: Iterable[str], inputs: Iterable[Path] = ()) -> None:
        """Refuse if writing these would replace an input, or anything that is not ours."""
        names, inputs = list(names), list(inputs)
        at_risk = {(self.root / n).resolve() for n in (*names, *self.written())} if inputs else ()
        if lost := [path.name for path in inputs if path.resolve() in at_risk]:
            raise FairsureError(
                f"The results would replace the input {short_list(lost)}. Choose another --out."
            )
        if found := dict.fromkeys(filter(None, map(self._obstacle, names))):
            raise FairsureError(
                f"In the way in {self.root.absolute()}: {short_list(found)}. fairsure "
                "replaces only "
                "what it wrote itself and nobody has changed since. Move that away, or choose "
                "another --out."
            )

    def _obstacle(self, name: str) -> str | None:
        place = self.root / name
        if not place.exists() and not place.is_symlink():
            return next((str(p) for p in Path(name).parents if (self.root / p).is_file()), None)
        if not place.is_dir():
            return None if self._is_ours(name) else name
        ours = any((self.root / file).exists() for file in self.written(name))
        return None if ours or not files_in(place) else name

    def _is_ours(self, name: str) -> bool:
        place, receipt = self.root / name, self.receipt(name)
        if not place.is_file() or place.is_symlink():
            return False
        return receipt.covers(place) if receipt else name in self.inherited

    def _receipt_file(self, name: str) -> Path:
        return self.receipts / f"{name}.json"

    def receipt(self, name: str) -> Receipt | None:
        return _receipt(self.root, name)

    def written(self, folder: str = "") -> list[str]:
        """The files that we recorded writing, whether or not they are still there."""
        saved = (Path(folder, file).with_suffix("") for file in files_in(self.receipts / folder))
        inherited = (name for name in self.inherited if Path(name).is_relative_to(folder))
        return [*(name.as_posix() for name in saved), *inherited]

    def adopt(self) -> None:
        """Give receipts to our files that have none: to all of them, or to none.

        Nothing shows whether somebody has edited those, so a copy of each is kept.
        """
        if self.inherited and not self.receipts.exists():
            draft = self.receipts.with_name("draft")
            for name in self.inherited:
                with atomic(self.root / UNRECORDED / name) as copy:
                    shutil.copyfile(self.root / name, copy)
                write_json(draft / f"{name}.json", to_json(Receipt("", checksum(self.root / name))))
            draft.replace(self.receipts)
        self.inherited = []

    def _record(self, name: str, receipt: Receipt) -> None:
        write_json(self._receipt_file(name), to_json(receipt))

    def put(self, sources: Mapping[str, Path], key: str) -> None:
        """Copy files in. None replaces its predecessor until all the copies are complete."""
        self.check(sources)
        self.adopt()
        with ExitStack() as renames:
            for name, source in sources.items():
                place = self.root / name
                shutil.copyfile(source, renames.enter_context(atomic(place)))
                replaces = checksum(place) if place.is_file() else None
                self._record(name, Receipt(key, checksum(source), replaces))

    def mirror(self, source: Path, folder: str, key: str, leaving: Collection[str] = ()) -> None:
        """Make our files in `folder` those of `source`. A user's files there stay."""
        self.mirror_files({name: source / name for name in files_in(source)}, folder, key, leaving)

    def mirror_files(
        self, files: Mapping[str, Path], folder: str, key: str, leaving: Collection[str] = ()
    ) -> None:
        sources = {Path(folder, name).as_posix(): path for name, path in files.items()}
        self.put({name: path for name, path in sources.items() if name not in leaving}, key)
        self.remove(set(self.written(folder)) - {*sources, *leaving})

    def remove(self, names: Iterable[str]) -> None:
        """Delete those that are still ours. One that the user has changed is theirs from now on."""
        for name in names:
            if self._is_ours(name):
                (self.root / name).unlink(missing_ok=True)
            self._receipt_file(name).unlink(missing_ok=True)
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):  # not empty
                    (self.root / parent).rmdir()

    def mark_outdated(self, name: str) -> None:
        if receipt := self.receipt(name):
            self._record(name, replace(receipt, key=OUTDATED))


@dataclass(frozen=True)
class OutputFile:
    """A single file among the user's own. Its receipt is a hidden file beside it."""

    path: Path
    force: bool = False

    @property
    def _receipt_file(self) -> Path:
        return self.path.with_name(f".{self.path.name}.fairsure")

    def check(self) -> None:
        if self.path.is_dir():
            raise FairsureError(f"{self.path} is a folder. Choose another --out.")
        if self.force or not self.path.exists() or not self.path.stat().st_size:
            return
        receipt = self._receipt_file
        if not (receipt.exists() and read_record(receipt, Receipt).covers(self.path)):
            raise FairsureError(
                f"{self.path} is in the way: fairsure did not write it, or it has been changed "
                "since. Choose another --out, or give --force to replace it."
            )

    @contextmanager
    def writing(self) -> Iterator[Path]:
        with atomic(self.path) as draft:
            yield draft
            self.check()  # somebody may have saved it meanwhile
            replaces = checksum(self.path) if self.path.exists() else None
            write_json(self._receipt_file, to_json(Receipt("predict", checksum(draft), replaces)))
        # From now on the file that was replaced, should it come back, is the user's.
        write_json(self._receipt_file, to_json(Receipt("predict", checksum(self.path))))


def is_outdated(path: Path) -> bool:
    """Whether the study that wrote this file has moved on to other settings."""
    for root in path.resolve().parents[:3]:  # as deep as models/<setup>/model.json
        receipt = _receipt(root, path.resolve().relative_to(root).as_posix())
        if receipt and receipt.covers(path):
            return receipt.key == OUTDATED or checksum(path) != receipt.checksum
    return False


def _receipt(root: Path, name: str) -> Receipt | None:
    path = root / RECEIPTS / f"{name}.json"
    return read_record(path, Receipt) if path.exists() else None
