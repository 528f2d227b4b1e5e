"""Write format3.tar.xz: what commit c8f28ce leaves on disk for generated rows.

Run it from the tests folder, as `python -m stored.make_format3`, in a clone with its history.
"""

import tempfile
from pathlib import Path

from stored.make_format1 import COMMON, pack, run_release
from support import predictions, skewed_rows

STUDY = "run table.csv --features x* --scores sr --min-group 5 --config small.yaml"
COMMANDS = {
    "goal": f"{STUDY} --methods inlp --learners logistic --max-miss 0.3 --out goal",
    "plain": f"{STUDY} --methods standard --learners none --out plain",
    "policy": "audit scores.csv --max-miss 0.1 --bootstrap 20 --stand-in --out policy",
}
NEW_ROWS = {"goal": "table.csv", "plain": "table.csv", "policy": "scores.csv"}


def main():
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        skewed_rows(700).assign(patient_id=lambda rows: rows.index // 5).to_csv(
            work / "table.csv", index=False
        )
        predictions(1500).eval("logit_yes = logit_yes - 1").to_csv(work / "scores.csv", index=False)
        (work / "small.yaml").write_text(
            COMMON + "training: {max_epochs: 3}\nmethod_options: {inlp: {rounds: 2}}\n"
        )
        for folder, words in COMMANDS.items():
            run_release("c8f28ce", words, work)
            deciding = f"predict {folder} {NEW_ROWS[folder]} --out {folder}.parquet"
            run_release("c8f28ce", deciding, work)
        for picture in work.glob("*/figures/*.p*"):
            picture.unlink()
        pack(work, "format3")


if __name__ == "__main__":
    main()
