"""From results to a model, a threshold with a guarantee, and decisions on new rows."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairsure.decision.deployed.predictor import load_model

__all__ = ["load_model"]


def __getattr__(name: str) -> Any:
    """`load_model` is imported at its first use, so that --help can read the goals quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'fairsure.decision' has no attribute {name!r}")
    from fairsure.decision.deployed.predictor import load_model

    return load_model
