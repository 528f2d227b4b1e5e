from fairsure.debiasing.base import Method


class Standard(Method):
    name = "standard"
    title = "Standard"
    description = "No debiasing"
    order = 0
