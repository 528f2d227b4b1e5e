import json

from stored.guard import STORED, fingerprints, moved

from fairsure.store.migrations import format1
from fairsure.study.config.defaults import present_defaults


def test_no_number_moves_unless_a_revision_does(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRLIB_PYTHON", "")  # so that it is restored
    stored, found = json.loads(STORED.read_text()), fingerprints(tmp_path)
    assert moved(stored, found) == [], (
        "Raise the revision of the first stage, method or score named."
    )
    assert stored.keys() == found.keys(), "Keys changed. If that is meant, run `make fingerprints`."


def test_a_default_that_format_1_lacked_does_what_it_did():
    """Any other needs its earlier value in the migration, or it would reach stored studies."""
    later = present_defaults().keys() - format1.ORIGIN_FIELDS["defaults"].keys()
    # `learners: auto` leaves out those that are newer than the study, as the upgrade tests show.
    later = {path for path in later if not path.startswith("learner")}
    # So does `methods: all`.
    later = {path for path in later if not {"jtt", "afr", "dfr"} & set(path.split("."))}
    later -= {"infer_groups"}  # a stored policy is kept, and only a new one can use it
    # These apply only with LoRA or images, which no earlier study can have.
    later = {path for path in later if not path.startswith(("lora.", "images."))}
    values = {path: present_defaults()[path] for path in later}
    # Earlier releases always trained by Adam, with no warm-up.
    assert {path: value for path, value in values.items() if value is not None} == {
        "training.optimiser": "adam",
        "training.warmup_steps": 0,
    }
