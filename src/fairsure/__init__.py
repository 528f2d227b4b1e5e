"""Does making a classifier fair make it less reliable?

fairsure measures that. It also certifies a policy, which is a classifier's decision rule together
with checks that send uncertain rows to a person for review.

From Python, start with `audit` for the predictions of an existing model, `SelectiveClassifier` for
a scikit-learn classifier, or `load` for saved results. Their code is in `fairsure.api`, and that of
the command is in `fairsure.cli`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairsure.api.audited import audit
    from fairsure.api.selective import SelectiveClassifier
    from fairsure.api.stored import load

__version__ = "0.1.0"
__all__ = ["SelectiveClassifier", "audit", "load"]
_MODULE_BY_NAME = {
    "SelectiveClassifier": "fairsure.api.selective",
    "audit": "fairsure.api.audited",
    "load": "fairsure.api.stored",
}


def __getattr__(name: str) -> Any:
    """Import a public name at its first use, so that `import fairsure` and --help stay fast."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'fairsure' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    """List this module's names, including the public ones that are imported only on first use."""
    return [*globals(), *__all__]
