"""Write format1.tar.xz: what commit 08837bb leaves on disk for generated rows.

Run it from the tests folder, as `python -m stored.make_format1`, in a clone with its history.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from support import ROOT, predictions, skewed_rows

PLUGIN = '''import os

from fairsure.debiasing import Method


class Halved(Method):
    """Halves the weight of group 0. With FAIL_AT set, it dies in that epoch."""

    name = "halved"

    def weights(self, cells):
        return 1 - 0.5 * (cells.groups == 0)

    def batches(self, epoch):
        self.begun = getattr(self, "begun", 0) + 1
        if str(self.begun) == os.environ.get("FAIL_AT"):
            raise OSError("stopped on purpose")
        return super().batches(epoch)
'''
COMMON = "stand_in: true\neval_splits: [imbalanced]\nbootstrap: 20\nmc_passes: 2\nseeds: [1]\n"
FILES = {
    "halved.py": PLUGIN,
    "text.yaml": COMMON
    + "model: {encoder: 'made-up:bert'}\ntraining: {max_epochs: 3, batch_size: 16}\n"
    + "method_options: {inlp: {rounds: 2}}\ngrid: {training: {learning_rate: [0.001, 0.003]}, "
    + "methods: {inlp: [{reweight: true}]}}\nsearch: true\n",
    "table.yaml": COMMON + "training: {max_epochs: 3, batch_size: 16}\n",
}
COMMANDS = {
    "finished": "run rows.csv --ood far.csv --methods inlp,halved --plugin halved.py "
    "--scores sr,huq --target-risk 0.45 --config text.yaml --out finished",
    "killed": "run rows.csv --features x* --methods halved --plugin halved.py --scores sr "
    "--config table.yaml --out killed",
    "audit": "audit model.csv --stand-in --out audit",
    "predict": "predict finished rows.csv --out decisions.parquet",
}


def run_release(commit, words, work, check=True, is_code=False, **variables):
    with tempfile.TemporaryDirectory() as release:
        subprocess.run(
            f"git archive {commit} | tar -x -C {release}", shell=True, cwd=ROOT, check=True
        )
        env = os.environ | {"PYTHONPATH": f"{release}/src", **variables}
        arguments = ["-c", words] if is_code else ["-m", "fairsure", *words.split()]
        subprocess.run([sys.executable, *arguments], cwd=work, env=env, check=check)


def pack(work, name):
    for page in work.glob("*/report.html"):  # format 1 put 5 MB of plotly in each
        page.unlink()
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz"), "w:xz", preset=9) as archive:
        for path in sorted(work.iterdir()):
            archive.add(path, path.name)


def main():
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        skewed_rows(300).to_csv(work / "rows.csv", index=False)
        skewed_rows(10).assign(text="word1 word2").to_csv(work / "far.csv", index=False)
        predictions(200).to_csv(work / "model.csv", index=False)
        for file, text in FILES.items():
            (work / file).write_text(text)
        for kind, words in COMMANDS.items():
            dies = kind == "killed"
            run_release("08837bb", words, work, check=not dies, FAIL_AT="3" if dies else "")
        pack(work, "format1")


if __name__ == "__main__":
    main()
