"""Whether a finished run has left a policy that can be used as it was asked for."""

from collections.abc import Iterator
from pathlib import Path

from fairsure.decision.record import Decision
from fairsure.store.files import read_json
from fairsure.store.ownership import is_outdated


def kept_policy_warning(place: str) -> str:
    return (
        f"The earlier {place} stays in use, since this run has none as good: a certified policy is "
        "replaced only by another. To replace it all the same, delete it and run again."
    )


def reasons_for_no_certificate(folder: Path) -> Iterator[str]:
    """Each reason why the study or audit in this folder has not delivered."""
    saved = read_json(folder / "decision.json")
    decisions = {name: Decision.from_json(decision) for name, decision in saved["setups"].items()}
    lacking = [name for name, decision in decisions.items() if decision.lacks_certificate]
    for name in lacking:
        whose = f" of {name}" if len(decisions) > 1 else ""
        yield f"No certificate stands for the goals{whose}."
    for place in ("policy.json", "model", *(f"models/{name}" for name in decisions)):
        manifest = folder / place / "model.json" if (folder / place).is_dir() else folder / place
        is_of_this_run = place == "policy.json" or (place == "model") == (len(decisions) == 1)
        if is_of_this_run and manifest.is_file() and is_outdated(manifest):
            yield kept_policy_warning(place)
