import json

from stored.guard import STORED, fingerprints, moved

from fairsure.config.defaults import ADDED, present_defaults
from fairsure.migration import format1


def test_no_number_moves_unless_a_revision_does(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRLIB_PYTHON", "")  # so that it is restored
    stored, found = json.loads(STORED.read_text()), fingerprints(tmp_path)
    assert moved(stored, found) == [], (
        "Raise the revision of the first stage, method or score named."
    )
    assert stored.keys() == found.keys(), "Keys changed. If that is meant, run `make fingerprints`."


def test_every_default_has_a_first_value():
    """Without one, a later change of that default would reach studies that began before it."""
    assert present_defaults().keys() <= (format1.DEFAULTS | ADDED).keys()
