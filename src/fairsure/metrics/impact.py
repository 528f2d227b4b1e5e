"""This module compares how often two groups get the favourable outcome, such as a loan.

A group's *selection rate* is the share of its rows that get that outcome. Its *impact ratio* is
that rate divided by a reference group's. By the four-fifths rule of the US Uniform Guidelines on
Employee Selection Procedures, a ratio under 0.8 is taken as evidence of adverse impact.
"""

import numpy as np

from fairsure.metrics.cells import divide_or_nan
from fairsure.metrics.shares import Estimate

# A ratio in percent is below four fifths if it is under this, which allows for rounding errors.
FOUR_FIFTHS_PERCENT = 80 - 1e-9


def impact_ratio(rate: Estimate, reference_rate: Estimate) -> Estimate:
    """Divide two independent rates, and return the ratio in percent with its interval.

    The interval combines those of the two rates, by the method of variance estimates recovery
    (MOVER). It therefore allows for small groups and for dependent rows, as theirs do. The ratio is
    NaN if the reference rate is 0.
    """
    return Estimate(
        value=100 * divide_or_nan(rate.value, reference_rate.value),
        low=100 * _lower_limit_of_ratio(rate, reference_rate),
        high=divide_or_nan(np.array(100), _lower_limit_of_ratio(reference_rate, rate)),
    )


def _lower_limit_of_ratio(numerator: Estimate, denominator: Estimate) -> np.ndarray:
    """Return the least ratio r for which the interval of numerator − r × denominator holds 0.

    That is a root of a quadratic equation, written in the form that never divides by nearly 0.
    """
    product = numerator.value * denominator.value
    constant = numerator.low * (2 * numerator.value - numerator.low)
    quadratic = denominator.high * (2 * denominator.value - denominator.high)
    root = np.sqrt(np.maximum(product**2 - constant * quadratic, 0))
    return np.nan_to_num(divide_or_nan(constant, product + root))
