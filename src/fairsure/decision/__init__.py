"""From results to a model, a threshold with a guarantee, and decisions on new rows."""

from fairsure.decision.deployed.model import Model, load_model

__all__ = ["Model", "load_model"]
