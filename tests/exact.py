"""Rational arithmetic on floating-point inputs. Nothing here rounds, except a root, outward."""

import math
from fractions import Fraction

import numpy as np


def rational(x):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(x, np.float64)) + 0


def root(square):
    """Fractions just below and just above a square root."""
    top, bottom = square.numerator << 400, square.denominator
    floor = math.isqrt(top * bottom)
    return tuple(Fraction(x, bottom << 200) for x in (floor, floor + (floor**2 < top * bottom)))


def holds(result, low, high):
    """Whether a bracket contains everything from `low` to `high`."""
    lower, upper = float(result.lower), float(result.upper)
    return Fraction(lower) <= max(low, 0) and (upper == math.inf or high <= Fraction(upper))


def proved_by(result, phi, center, radius):
    """The bounds on a ball's margin that the result's own λ and z prove."""
    dual, move = rational(result.dual), rational(result.z) - center
    normal, reach = dual @ phi, root(move @ move)[1]
    low = (normal @ center - radius * root(normal @ normal)[1]) / max(sum(abs(dual)), 1)
    return low, max(abs(phi @ (center + move * (radius / reach if reach > radius else 1))))
