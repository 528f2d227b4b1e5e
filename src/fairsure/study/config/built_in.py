"""The methods, scores and learners that come with fairsure."""

from fairsure.common.registry import Registered
from fairsure.debiasing.base import Method
from fairsure.learners.base import Learner
from fairsure.uncertainty.base import Score


def built_in() -> dict[str, type[Registered]]:
    kinds = (kind for base in (Method, Score, Learner) for kind in base.known().values())
    return {kind.name: kind for kind in kinds if not kind.plugin_file()}
