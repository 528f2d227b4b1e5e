"""The history of a saved policy, which is a classifier's rule for deciding rows or abstaining.

A policy's thresholds can be set anew on later rows. That gives a new policy, whose *parent* is the
earlier one. A `Decision` is the record of a policy, its goals and the certificate that proved them.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

from fairsure.decision.goals import Goals
from fairsure.decision.record import Decision


@dataclass(frozen=True)
class PolicyVersion:
    """When one policy was made, and from what.

    Attributes:
        policy_id: The hash that each of its predictions carries.
        goals: The limits on its errors or its review that the user asked for.
        is_certified: Whether its calibration rows proved those.
        calibration_rows: How many held-out rows tested them.
        date: The day on which it was made, in UTC. None if it was saved with no history.
        parent: The id of the policy that it was made from, if any.
        calibration_checksums: The SHA-256 of each file or data frame that its rows came from.
    """

    policy_id: str
    goals: Goals
    is_certified: bool
    calibration_rows: int
    date: str | None = None
    parent: str | None = None
    calibration_checksums: tuple[str, ...] = ()

    @classmethod
    def undated(cls, decision: Decision) -> Self:
        """Describe a policy by what its decision alone says."""
        return cls(
            policy_id=decision.policy_id,
            goals=decision.goals,
            is_certified=decision.is_certified,
            calibration_rows=decision.certificate.calibration_rows,
        )


def made_today(
    decision: Decision, checksums: Iterable[str], parent: str | None = None
) -> PolicyVersion:
    """Describe a policy that has just been made from the data with these checksums."""
    today = datetime.now(UTC).date().isoformat()
    version = PolicyVersion.undated(decision)
    return replace(version, date=today, parent=parent, calibration_checksums=tuple(checksums))
