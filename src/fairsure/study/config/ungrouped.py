"""Adapts the list of debiasing methods to data whose training rows have no group labels.

A group is a value of a sensitive attribute, such as sex. A setup is the part of the config for one
data set with one model.

`Setup` holds that part, and `setup.data.paths` has the user's files by split. `column_settings`
picks out the keys that say how to read them. `Method.named` looks up a method's class, whose
`ignores_groups` says that it can train without group labels. `short_list` joins the first few names
for a message.
"""

from fairsure.common.errors import FairsureError, short_list
from fairsure.data.survey import has_training_groups
from fairsure.debiasing.base import Method
from fairsure.study.config.schema import Setup, column_settings

# The default methods for such data: no debiasing ("standard"), Just Train Twice, Automatic Feature
# Reweighting and Deep Feature Reweighting.
METHODS_WITHOUT_GROUPS = ["standard", "jtt", "afr", "dfr"]
NO_GROUPS = "No training row has a group"
MAX_NAMES_SHOWN = 30


def drop_methods_needing_groups(setup: Setup, requested_methods: list[str] | None) -> list[str]:
    """If no training row has a group, remove the methods that need groups from `setup.methods`.

    `requested_methods` is the list as the user typed it, or None if they gave none, in which case
    the setup gets `METHODS_WITHOUT_GROUPS`. A method that was asked for by name, and not through
    "all", is never dropped silently: an error is raised. Returns a list with a warning that names
    the methods left out, or an empty list if none were.
    """
    data = setup.data
    is_built_in_data = data.source != "file"  # the built-in data sets all have groups
    # `has_training_groups` reads the files, and is true if at least one training row has a group.
    if is_built_in_data or has_training_groups(data.paths, column_settings(data)):
        return []
    needing_groups = [name for name in setup.methods if not Method.named(name).ignores_groups()]
    listed = short_list(needing_groups, MAX_NAMES_SHOWN)
    # `skews` asks for the rows to be resampled so that one group has a given share of each class.
    if setup.skews:
        raise FairsureError(
            f"{NO_GROUPS}, and skews needs them to resample the rows. Leave out skews."
        )
    # This engine trains with the external library fairlib, in place of fairsure's own loop.
    if setup.engine == "fairlib":
        raise FairsureError(
            f"{NO_GROUPS}, and the fairlib engine needs them. Set `engine: fairsure`."
        )
    if needing_groups and requested_methods not in (None, ["all"]):
        raise FairsureError(
            f"{NO_GROUPS}, so {listed} cannot be trained. These methods need none: "
            f"{short_list(METHODS_WITHOUT_GROUPS)}."
        )
    if requested_methods:
        setup.methods = [name for name in setup.methods if name not in needing_groups]
    else:
        setup.methods = list(METHODS_WITHOUT_GROUPS)
    if not needing_groups:
        return []
    return [f"{NO_GROUPS}, so the methods that need one are left out: {listed}."]
