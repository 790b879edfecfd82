"""What one backup proves.

If `lo <= T v - v <= hi` everywhere, then with k = discount / (1 - discount),

    T v + k * lo  <=  V*  <=  T v + k * hi,

where lo and hi must include 0 if an episode can end. The value of the policy that the backup chose lies
in the same range. The computed T v is within `rounding` of the true one, which widens both sides by
`rounding / (1 - discount)`. docs/bounds.md counts the roundings.
"""

from typing import NamedTuple

import numpy as np

from fastdp.kernels.accurate import TINY, UNIT
from fastdp.kernels.jit import Array
from fastdp.operators.base import Operator


class Bounds(NamedTuple):
    """For each of some sweeps, the facts about its answer: the new values plus `shift`."""

    shift: Array
    error: Array  # the answer is within this of V*
    floor: Array  # the part of `error` that comes from rounding
    loss: Array  # the chosen policy loses at most this
    size: Array  # the largest |answer|


def bound(operator: Operator, extents: Array, offset_size: float) -> Bounds:
    """`offset_size` is the largest size of the values that are still to be added to the answer."""
    discount, (fall, rise, lowest, highest) = operator.discount, extents.T
    change = np.maximum(fall, rise)
    # Changes on both sides of 0 are not extrapolated. That costs at most a factor of 2, and leaves
    # values that are already exact alone.
    centre = (rise - fall) / 2 * ((np.minimum(fall, rise) < 0) & (not operator.ends))
    radius = np.maximum(rise - centre, fall + centre)
    shift = centre * (discount / (1 - discount))
    size = np.maximum(lowest - shift, highest + shift)
    scale = np.maximum(lowest, highest) + change
    rounding = 1.01 * (3 * operator.width + 16) * UNIT * scale + (operator.slack + TINY * (scale > 0))
    floor = rounding / (1 - discount) + UNIT * (6 * np.abs(shift) + 2 * size + offset_size)
    error = (radius * (discount / (1 - discount)) + floor) * (1 + 16 * UNIT)
    loss = 2 * error + 1.01 * (operator.tie_share * scale + operator.slack) / (1 - discount)
    return Bounds(shift, error, floor, loss, size)
