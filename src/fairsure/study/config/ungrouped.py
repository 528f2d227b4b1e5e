"""The methods for a setup whose training rows have no groups."""

from fairsure.common.errors import FairsureError, short_list
from fairsure.data.survey import has_training_groups
from fairsure.debiasing.base import Method
from fairsure.study.config.schema import Setup, column_settings

METHODS = ["standard", "jtt", "afr", "dfr"]
NO_GROUPS = "No training row has a group"


def suit_methods(setup: Setup, asked: list[str] | None) -> list[str]:
    """Leave out the methods that need training groups, if there are none, and say so.

    `asked` is the list as it was given, or None for the default one.
    """
    data = setup.data
    if data.source != "file" or has_training_groups(data.paths, column_settings(data)):
        return []
    needy = [name for name in setup.methods if not Method.named(name).ignores_groups()]
    if setup.skews:
        raise FairsureError(f"{NO_GROUPS}, and skews needs them to resample the rows.")
    if setup.engine == "fairlib":
        raise FairsureError(f"{NO_GROUPS}, and the fairlib engine needs them.")
    if needy and asked not in (None, ["all"]):
        raise FairsureError(
            f"{NO_GROUPS}, so {short_list(needy, 30)} cannot be trained. These methods need none: "
            f"{short_list(METHODS)}."
        )
    setup.methods = [m for m in setup.methods if m not in needy] if asked else [*METHODS]
    if not needy:
        return []
    return [f"{NO_GROUPS}, so the methods that need one are left out: {short_list(needy, 30)}."]
