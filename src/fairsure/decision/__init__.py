"""From results to a model, a threshold with a guarantee, and decisions on new rows."""

from fairsure.decision.model import Model, load_model

__all__ = ["Model", "load_model"]
