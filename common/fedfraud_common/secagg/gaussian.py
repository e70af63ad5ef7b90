"""The discrete Gaussian mechanism of differential privacy: its noise, and what it costs. OpenDP does both.

Costs are kept as rho of zero-concentrated differential privacy (zCDP), since those simply add up. See "The
Discrete Gaussian for Differential Privacy".
"""

import math
from functools import cache
from typing import Any

import numpy as np

from fedfraud_common.arrays import Ints

_HALVINGS = 50


def _mechanism(deviation: float) -> Any:
    """On a vector of integers. OpenDP is loaded only by a job that needs it."""
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    return measurements.make_gaussian(integers, metrics.l2_distance(T="f64"), deviation)


def with_noise(words: Ints, deviation: float) -> Ints:
    """Each word plus an exact draw of the discrete Gaussian, from the operating system's randomness."""
    return np.array(_mechanism(deviation)(words.ravel()), np.int64).reshape(words.shape)


def site_deviation(sensitivity: float, rho: float, sites: int, colluders: int) -> float:
    """One site's share of the noise, such that the shares of all but the colluders make a sum rho-zCDP."""
    return sensitivity / math.sqrt(2 * rho * max(1, sites - colluders))


def epsilon_of(rho: float, delta: float) -> float:
    """The ε of (ε, δ)-differential privacy that follows from rho-zCDP."""
    from opendp import combinators

    if rho <= 0:
        return 0.0
    profile = combinators.make_zCDP_to_approxDP(_mechanism(site_deviation(1, rho, 1, 0))).map(1.0)
    return float(profile.epsilon(delta))


@cache
def rho_within(epsilon: float, delta: float) -> float:
    """The largest rho whose `epsilon_of` is at most `epsilon`."""
    low, high = 0.0, epsilon
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if epsilon_of(middle, delta) <= epsilon else (low, middle)
    return low
