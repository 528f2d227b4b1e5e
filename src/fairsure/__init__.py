"""Does making a classifier fair make it less reliable?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairsure.api.audited import audit
    from fairsure.api.selective import SelectiveClassifier
    from fairsure.api.stored import load

__version__ = "0.1.0"
__all__ = ["SelectiveClassifier", "audit", "load"]
_HOMES = {"SelectiveClassifier": "selective", "audit": "audited", "load": "stored"}


def __getattr__(name: str) -> Any:
    """Each is imported at its first use, so that every job and --help start fast."""
    if name not in _HOMES:
        raise AttributeError(f"module 'fairsure' has no attribute {name!r}")
    return getattr(import_module(f"fairsure.api.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
