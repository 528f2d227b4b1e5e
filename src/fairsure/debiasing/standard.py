"""This module defines ordinary training, against which the debiasing methods are compared."""

from fairsure.debiasing.base import Method


class Standard(Method):
    """Trains with the plain cross-entropy on shuffled rows, as `Method` does by default."""

    name = "standard"
    title = "Standard"
    description = "No debiasing"
    order = 0
