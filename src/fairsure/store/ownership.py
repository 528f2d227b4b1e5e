"""This module keeps fairsure from replacing or deleting any output file that it did not write.

For each file that it writes, fairsure keeps a receipt with the file's checksum. It *owns* a file
for as long as the checksum matches. A file that the user has made or edited is never touched.

The receipt of a file in an output folder is `.fairsure/receipts/<file name>.json`. It is written
before the file is, so a killed process leaves no file without one. Since each file has a separate
receipt, the jobs of a study (one run of the pipeline) need no lock to write theirs in parallel.

The first version of the storage format had no receipts. Its outputs are called *unrecorded* here,
and fairsure owns those too. A *key* says who wrote a file: it is the hash of a job's settings and
inputs, or a command's name.

`atomic` gives a temporary path, and renames it to the real one once the writing has succeeded.
`files_in` lists a folder's files at any depth, without hidden ones. `read_record` reads a JSON file
as a dataclass. The function `locked` waits for a lock file, and raises its message if the time runs
out. In messages, `short_list` joins the first few names, and `setting("out")` is the option for the
output folder, spelt as the caller would write it: `--out` or a Python keyword.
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
from fairsure.store.migrations.format1 import list_unrecorded_outputs
from fairsure.store.scratch import atomic

RECEIPTS_FOLDER = ".fairsure/receipts"
BACKUP_FOLDER = ".fairsure/before-upgrade"  # holds a copy of each unrecorded output
LOCK_FILE = ".fairsure/lock"
LOCK_SECONDS = 60  # how long to wait for another command to leave the folder
OUTDATED_KEY = "outdated"


@dataclass(frozen=True)
class Receipt:
    """The record that fairsure wrote one file."""

    # Who wrote the file. It becomes OUTDATED_KEY when the file is kept although the settings have
    # changed.
    key: str
    checksum: str
    # The checksum of the file's earlier version, which stays until the new one is complete.
    replaces: str | None = None

    def matches(self, path: Path) -> bool:
        """Return whether the file is the recorded one, or the earlier version that it replaces."""
        return checksum(path) in (self.checksum, self.replaces)


class OutputFolder:
    """A folder of results, in which fairsure's files may lie among the user's.

    In all its methods, the name of a file or subfolder is its path relative to `root`.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._receipts_folder = root / RECEIPTS_FOLDER
        self._unrecorded = [] if self._receipts_folder.exists() else list_unrecorded_outputs(root)

    @contextmanager
    def locked(self) -> Iterator["OutputFolder"]:
        """Keep other commands from writing here, and yield the folder as it is once locked."""
        busy_message = f"Another command is at work in {self.root}. Run again when it has ended."
        with locked([self.root / LOCK_FILE], LOCK_SECONDS, busy_message):
            yield OutputFolder(self.root)

    def check(self, names: Iterable[str], inputs: Iterable[Path] = ()) -> None:
        """Raise an error if writing these files or subfolders would destroy one of the user's.

        `inputs` are the files that the command reads. They are protected even if fairsure owns
        them.
        """
        names = list(names)
        self._refuse_replacing_inputs(names, list(inputs))
        obstacles = (self._find_obstacle(name) for name in names)
        distinct_obstacles = dict.fromkeys(obstacle for obstacle in obstacles if obstacle)
        if distinct_obstacles:
            raise FairsureError(
                f"In the way in {self.root.absolute()}: {short_list(distinct_obstacles)}. fairsure "
                "replaces only what it wrote itself and nobody has changed since. Move that away, "
                "or choose another folder."
            )

    def _refuse_replacing_inputs(self, names: list[str], inputs: list[Path]) -> None:
        """Raise an error if an input is among the files to write, or the earlier outputs."""
        if not inputs:
            return
        output_paths = {(self.root / name).resolve() for name in (*names, *self.written())}
        endangered = [path.name for path in inputs if path.resolve() in output_paths]
        if endangered:
            raise FairsureError(
                f"The results would replace the input {short_list(endangered)}. "
                "Choose another folder."
            )

    def _find_obstacle(self, name: str) -> str | None:
        """Return the name of whatever keeps fairsure from writing to this name, if anything does.

        That is a file where a parent folder has to be, a file that fairsure does not own, or a
        subfolder that has files, of which fairsure wrote none.
        """
        path = self.root / name
        if not path.exists() and not path.is_symlink():
            parents = Path(name).parents
            return next((str(parent) for parent in parents if (self.root / parent).is_file()), None)
        if not path.is_dir():
            return None if self._owns(name) else name
        holds_our_files = any((self.root / file).exists() for file in self.written(name))
        return None if holds_our_files or not files_in(path) else name

    def _owns(self, name: str) -> bool:
        """Return whether this is a regular file that matches its receipt, or an unrecorded one."""
        path = self.root / name
        receipt = self.receipt(name)
        if not path.is_file() or path.is_symlink():
            return False
        return receipt.matches(path) if receipt else name in self._unrecorded

    def _receipt_file(self, name: str) -> Path:
        return self._receipts_folder / f"{name}.json"

    def receipt(self, name: str) -> Receipt | None:
        """Read the receipt of this file, if it has one."""
        return _read_receipt(self.root, name)

    def written(self, folder: str = "") -> list[str]:
        """List the files that fairsure wrote, in this subfolder or by default anywhere.

        They are listed even if they have been edited or deleted since.
        """
        receipt_files = files_in(self._receipts_folder / folder)
        recorded = [Path(folder, file).with_suffix("").as_posix() for file in receipt_files]
        unrecorded = [name for name in self._unrecorded if Path(name).is_relative_to(folder)]
        return recorded + unrecorded

    def adopt(self) -> None:
        """Adopt the unrecorded outputs, by writing receipts for them.

        One rename makes all the receipts appear at once. Nothing shows whether the user has edited
        those files, so a backup of each is kept.
        """
        if self._unrecorded and not self._receipts_folder.exists():
            draft_folder = self._receipts_folder.with_name("draft")
            for name in self._unrecorded:
                with atomic(self.root / BACKUP_FOLDER / name) as backup:
                    shutil.copyfile(self.root / name, backup)
                # The key is empty, since it is not known who wrote the file.
                receipt = Receipt(key="", checksum=checksum(self.root / name))
                write_json(draft_folder / f"{name}.json", to_json(receipt))
            draft_folder.replace(self._receipts_folder)
        self._unrecorded = []

    def _write_receipt(self, name: str, receipt: Receipt) -> None:
        write_json(self._receipt_file(name), to_json(receipt))

    def put(self, sources: Mapping[str, Path], key: str) -> None:
        """Copy each source file to its name in this folder, with `key` on its receipt.

        The copies are made under temporary names, and renamed only when all are complete.
        """
        self.check(sources)
        self.adopt()
        with ExitStack() as pending_renames:
            for name, source in sources.items():
                target = self.root / name
                shutil.copyfile(source, pending_renames.enter_context(atomic(target)))
                earlier_checksum = checksum(target) if target.is_file() else None
                receipt = Receipt(key=key, checksum=checksum(source), replaces=earlier_checksum)
                self._write_receipt(name, receipt)

    def mirror(self, source: Path, folder: str, key: str, leaving: Collection[str] = ()) -> None:
        """Do what `mirror_files` does, with all the visible files in the folder `source`."""
        self.mirror_files({name: source / name for name in files_in(source)}, folder, key, leaving)

    def mirror_files(
        self, files: Mapping[str, Path], folder: str, key: str, leaving: Collection[str] = ()
    ) -> None:
        """Copy files into a subfolder, and delete all the others that fairsure owns there.

        `files` maps a name within the subfolder to the file to copy, and `key` goes on the
        receipts. The user's files stay. The names in `leaving`, which are relative to `root`, are
        neither replaced nor deleted.
        """
        sources = {Path(folder, name).as_posix(): path for name, path in files.items()}
        self.put({name: path for name, path in sources.items() if name not in leaving}, key)
        self.remove(set(self.written(folder)) - {*sources, *leaving})

    def remove(self, names: Iterable[str]) -> None:
        """Delete these files with their receipts, and any subfolders that this leaves empty.

        A file that the user has changed loses only its receipt, and is the user's from then on.
        """
        for name in names:
            if self._owns(name):
                (self.root / name).unlink(missing_ok=True)
            self._receipt_file(name).unlink(missing_ok=True)
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):  # the subfolder is not empty
                    (self.root / parent).rmdir()

    def mark_outdated(self, name: str) -> None:
        """Note on a file's receipt that the file comes from settings that have changed since."""
        if receipt := self.receipt(name):
            self._write_receipt(name, replace(receipt, key=OUTDATED_KEY))


@dataclass(frozen=True)
class OutputFile:
    """The one output of `fairsure predict` or `monitor`, which lies among the user's own files.

    Its receipt is a hidden file beside it.
    """

    path: Path
    # Whether to replace even a file that fairsure does not own. None if the user cannot ask that.
    force: bool | None = None

    @property
    def _receipt_file(self) -> Path:
        return self.path.with_name(f".{self.path.name}.fairsure")

    @property
    def _force_advice(self) -> str:
        return "" if self.force is None else "; --force replaces it"

    def check(self) -> None:
        """Raise an error if the path is a folder, or a file with content that is the user's."""
        if self.path.is_dir():
            raise FairsureError(f"{self.path} is a folder. Choose another place for the results.")
        if self.force or not self.path.exists() or not self.path.stat().st_size:
            return
        receipt_file = self._receipt_file
        is_owned = receipt_file.exists() and read_record(receipt_file, Receipt).matches(self.path)
        if not is_owned:
            raise FairsureError(
                f"{self.path} is in the way: fairsure did not write it, or it has been changed "
                f"since. Move it away, or choose another place{self._force_advice}."
            )

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a temporary path to write to. On success it gets a receipt and becomes the file."""
        with atomic(self.path) as draft:
            yield draft
            self.check()  # the user may have saved a file there in the meantime
            earlier_checksum = checksum(self.path) if self.path.exists() else None
            receipt = Receipt(key="predict", checksum=checksum(draft), replaces=earlier_checksum)
            write_json(self._receipt_file, to_json(receipt))
        # The receipt forgets the earlier version, so that if the user restores it, it is protected.
        final_receipt = Receipt(key="predict", checksum=checksum(self.path))
        write_json(self._receipt_file, to_json(final_receipt))


def is_outdated(path: Path) -> bool:
    """Return whether fairsure wrote this file under settings that have changed since.

    That is so if its receipt is marked as outdated, or already has the checksum of a new version
    that has not yet taken the file's place.
    """
    # The output folder is at most three levels up, as for models/<name>/model.json.
    for root in path.resolve().parents[:3]:
        receipt = _read_receipt(root, path.resolve().relative_to(root).as_posix())
        if receipt and receipt.matches(path):
            return receipt.key == OUTDATED_KEY or checksum(path) != receipt.checksum
    return False


def _read_receipt(root: Path, name: str) -> Receipt | None:
    """Read the receipt of the file with this name in the output folder `root`, if it has one."""
    path = root / RECEIPTS_FOLDER / f"{name}.json"
    return read_record(path, Receipt) if path.exists() else None
