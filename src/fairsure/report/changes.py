"""What `fairsure certify` changed, in plain words."""

import pandas as pd

from fairsure.decision.deployed.renewal import Renewal
from fairsure.report.explain import details, explain
from fairsure.report.summary import wrapped
from fairsure.report.views import GENERATED, Legend
from fairsure.report.wording import number
from fairsure.uncertainty.base import Score


def changes(renewal: Renewal, notes: list[str], generated: bool) -> str:
    earlier, new, legend = (
        renewal.earlier,
        renewal.decision,
        Legend.of([], Score.known().values(), {}, False),
    )
    blocks = [
        *([GENERATED] if generated else []),
        " ".join(explain(new, legend)),
        f"Before, as {earlier.policy_id}: {' '.join(details(earlier, legend))}",
        f"Now, as {new.policy_id}: {' '.join(details(new, legend))}",
    ]
    warnings = [f"Warning: {note}" for note in notes]
    return "\n\n".join([*map(wrapped, blocks), *_compared(renewal), *map(wrapped, warnings)]) + "\n"


def _compared(renewal: Renewal) -> list[str]:
    before, now = renewal.earlier_outcome, renewal.decision.test
    if not now or not renewal.decision.is_certified:
        return []
    rows = {
        "To review": [100 - outcome.overall.coverage for outcome in (before, now)],
        "Wrong automatic decisions": [outcome.overall.missed for outcome in (before, now)],
    }
    for old, new in zip(before.cells, now.cells, strict=True):
        if not new.tiny:
            rows[f"Missed of {new.label} / {now.title(new)} ({new.rows:,})"] = [
                old.missed,
                new.missed,
            ]
    table = pd.DataFrame(rows, ["Before", "Now"]).T.map(number).to_string()
    return [f"In percent, on {now.overall.rows:,} of these rows that set no threshold:", table]
