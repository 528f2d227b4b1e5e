"""Lists the debiasing methods, uncertainty scores and learners that come with fairsure.

A learner is a type of classifier. Users can add their own of all three in a plug-in, which is a
Python file that the config names.

`Method`, `Score` and `Learner` are the three base classes. They derive from `Registered`, which
records each subclass under its `name`. `known` returns those subclasses by name, and `plugin_file`
is the path of the plug-in that defines one, or None if it is built in.
"""

from fairsure.common.registry import Registered
from fairsure.debiasing.base import Method
from fairsure.learners.base import Learner
from fairsure.uncertainty.base import Score


def built_in_classes() -> dict[str, type[Registered]]:
    """Return the class of every method, score and learner that is not a plug-in, by its name."""
    return {
        registered.name: registered
        for base in (Method, Score, Learner)
        for registered in base.known().values()
        if not registered.plugin_file()
    }
