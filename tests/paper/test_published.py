"""Tables 13 to 18 follow, by our metrics, from the TPRs of Tables 21 to 26."""

import numpy as np
import pandas as pd

from fairsure.metrics import fairness
from fairsure.paper.datasets import read_published, read_published_shares
from fairsure.report.tables.published import locate_our_result

ROWS = 1000  # in a cell, since a TPR is given to a tenth of a percent


def recomputed(cells, shares):
    """From rows that have the published rates."""
    tprs = cells[cells["metric"] == "TPR"]
    rates = pd.DataFrame([locate_our_result("TPR", row) for row in tprs["row"]]).assign(
        tpr=list(tprs["mean"])
    )
    rates = rates.dropna(subset="label").merge(shares, on=["label", "group"])
    rows = rates.loc[rates.index.repeat(ROWS)]
    right = np.tile(np.arange(ROWS), len(rates)) < (rows["tpr"] * ROWS / 100).round()
    return {
        "Accuracy": 100 * np.average(right, weights=rows["percent"]),
        "Fairness": fairness(
            rows["label"], rows["label"].where(right, "wrong"), groups=rows["group"]
        ),
    }


def test_96_published_cells_follow_from_the_published_rates():
    shares, found = read_published_shares().query("split == 'test'"), []
    results = read_published("results").query("table < 19 or table > 20")
    for (dataset, _, split, _), cells in results.groupby(
        ["dataset", "model", "eval_split", "debiasing"]
    ):
        own = shares[(shares["dataset"] == dataset) & (shares["eval_split"] == split)]
        for metric, value in recomputed(cells, own).items():
            (theirs,) = cells[cells["metric"] == metric].itertuples()
            found.append((metric, dataset, value - theirs.mean, theirs.spread))
    found = pd.DataFrame(found, columns=["metric", "dataset", "gap", "spread"])
    accuracy, fair = (found[found["metric"] == name] for name in ("Accuracy", "Fairness"))
    assert len(accuracy) == len(fair) == 48 and accuracy["gap"].abs().max() <= 0.1
    far = fair[fair["gap"].abs() > 0.2 + 1e-9]
    # The gap between mean rates is smaller than the mean gap, so these come out fairer.
    assert len(far) == 9 and set(far["dataset"]) == {"moji"} and (far["gap"] > 0).all()
    assert (far["gap"] <= far["spread"]).all()
