"""Write format4.tar.xz: what commit 90c290e leaves on disk for generated rows.

Run it from the tests folder, as `python -m stored.make_format4`, in a clone with its history.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from stored.make_format1 import COMMON, pack, run_release
from support import predictions, skewed_rows

STUDY = "run table.csv --methods standard --learners logistic --max-miss 0.5 --config small.yaml"
AUDIT = "audit scores.csv --bootstrap 0 --stand-in"
COMMANDS = {
    "goal": f"{STUDY} --features x*,z* --out goal",
    "policy": f"{AUDIT} --max-miss 0.2 --review-budget 0.3 --out policy",
    "renewed": "certify policy scores.csv --max-gap 0.2 --out renewed",
}
# The gates of these two were fitted on hidden units that hold only rounding noise.
FAULTY = {
    "narrow": f"{STUDY} --features x0,x2 --seeds 2 --out narrow",
    "noisy": "audit noisy.csv --bootstrap 0 --stand-in --max-miss 0.2 --out noisy",
}
NEW_ROWS = {"goal": "table.csv", "policy": "scores.csv", "renewed": "scores.csv"}
# The MLP hardly learns, so that logistic regression is chosen, whose files are far smaller.
CONFIG = COMMON + "scores: [sr]\ndata: {min_group: 5}\n"
CONFIG += "training: {max_epochs: 1, learning_rate: 1.0e-7, min_steps: 0, min_skill: 0.9}\n"
PICKLE = """
import pickle, fairsure, pandas
from sklearn.linear_model import LogisticRegression
rows = pandas.read_csv("table.csv")
options = dict(max_miss=0.4, min_group=5, random_state=0)
model = fairsure.SelectiveClassifier(LogisticRegression(), **options)
model.fit(rows[["x0", "x1"]], rows["label"], groups=rows["group"])
model.decide(rows[["x0", "x1"]]).to_parquet("estimator.parquet")
open("estimator.pickle", "wb").write(pickle.dumps(model))
"""


def main():
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        wide = pd.DataFrame(np.random.default_rng(0).integers(9, size=(240, 32))).add_prefix("z")
        table = skewed_rows(240).assign(group=list("aabb") * 60).join(wide)
        table.to_csv(work / "table.csv", index=False)
        states = np.random.default_rng(1).normal(size=(1000, 3)).round(3)
        scores = predictions(1000).assign(**{f"hidden_{i}": states[:, i] for i in range(3)})
        scores.to_csv(work / "scores.csv", index=False)
        noise = {f"hidden_{i + 3}": 1e-16 * np.sin(states[:, i]) for i in range(2)}
        scores.assign(**noise).to_csv(work / "noisy.csv", index=False)
        (work / "small.yaml").write_text(CONFIG)
        for words in (COMMANDS | FAULTY).values():
            run_release("90c290e", words, work)
        for folder, rows in NEW_ROWS.items():
            run_release("90c290e", f"predict {folder} {rows} --out {folder}.parquet", work)
        run_release("90c290e", PICKLE, work, is_code=True)
        for picture in work.glob("*/figures/*.p*"):
            picture.unlink()
        for stage in ("train", "predict"):  # the MLP's, which take most of the room
            shutil.rmtree(work / "narrow/cache" / stage)
        pack(work, "format4")


if __name__ == "__main__":
    main()
