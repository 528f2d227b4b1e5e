"""Every output gives the card's verdict."""

import json

import numpy as np
import pytest
from support import predictions

import fairsure
from fairsure.decision.record import Decision
from fairsure.report.summary import Summary
from fairsure.report.views import Legend


def saved(frame, folder, **goals):
    fairsure.audit(frame, bootstrap=0, stand_in=True, **goals).save(folder)
    return (folder / "report.html").read_text()


@pytest.mark.parametrize("cause", ["shifted test rows", "unmet goals"])
def test_what_the_card_refuses_is_recommended_nowhere(cause, tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    frame = predictions(3000).assign(split=np.repeat(["validation", "calibration", "test"], 1000))
    if cause == "shifted test rows":
        frame.loc[2000:, "label"] = frame["label"][2000:].to_numpy()[::-1]
    page = saved(frame, tmp_path, max_miss=0.1 if cause == "shifted test rows" else 0.001)
    assert "card refused" in page and '"role": "Chosen"' not in page
    assert "Errors stay within" not in page and "This holds with" not in page
    assert json.loads((tmp_path / "decision.json").read_text())["recommended"] == []


def test_repeated_rows_qualify_the_certificate():
    clean = Decision.from_json(
        {
            "state": "met",
            "target_risk": 0.1,
            "threshold": 0.5,
            "calibration_rows": 1000,
            "review": 0.2,
        }
    )

    def headline(decision):
        return Summary.of_decision(decision, Legend({}, {}, {}, True)).say("headline")

    assert headline(clean) == "Errors stay within your 10% limit if people review 20.0% of cases."
    assert "unless your data holds copies" in headline(
        Decision.from_json(clean.as_json() | {"repeated_rows": 2})
    )
