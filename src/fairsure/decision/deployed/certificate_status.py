"""This module says whether a finished run has left a policy that can be used as it was asked for.

A *policy* is a classifier's decision rule together with checks that send some rows to a person for
review. It has a *certificate* if held-out rows showed that it keeps the user's *goals*, which are
limits on its errors or its review.

A *study* trains models. It has one or more *setups*, each a data set with a model, and saves their
policies in `model/`, or if there are several in `models/<setup>/`. An *audit* analyses an existing
model, and saves its policy as `policy.json`. Both record their latest choice of a policy in
`decision.json`, as a `Decision` for each setup. An audit counts as one setup.
"""

from collections.abc import Iterator
from pathlib import Path

from fairsure.decision.record import Decision
from fairsure.store.files import read_json
from fairsure.store.ownership import is_outdated


def kept_policy_warning(place: str) -> str:
    """Return the warning that an earlier policy was kept, and not replaced by the new run's.

    `place` is the earlier policy's file or folder, such as "policy.json".
    """
    return (
        f"The earlier {place} stays in use, since this run has none as good: an uncertified "
        "policy never replaces a certified one. To replace it all the same, delete it and run "
        "again."
    )


def reasons_for_no_certificate(folder: Path) -> Iterator[str]:
    """Yield a message for each reason that this folder's study or audit has no new certificate.

    One reason is that a setup's goals were not certified, or that its policy then failed on other
    held-out rows (`lacks_certificate`). The other is that the saved policy is one that an earlier
    run wrote under other settings (`is_outdated`). In a model's folder, `model.json` is the file
    that describes the policy.
    """
    saved = read_json(folder / "decision.json")
    decisions = {setup: Decision.from_json(entry) for setup, entry in saved["setups"].items()}
    for setup, decision in decisions.items():
        if decision.lacks_certificate:
            of_setup = f" of {setup}" if len(decisions) > 1 else ""
            yield f"No certificate stands for the goals{of_setup}."
    model_folders = ["model"] if len(decisions) == 1 else [f"models/{setup}" for setup in decisions]
    for relative_path in ("policy.json", *model_folders):
        path = folder / relative_path
        policy_file = path / "model.json" if path.is_dir() else path
        if policy_file.is_file() and is_outdated(policy_file):
            yield kept_policy_warning(relative_path)
