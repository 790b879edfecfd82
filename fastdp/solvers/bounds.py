"""What one backup proves.

If `lo <= T v - v <= hi` everywhere, then with k = discount / (1 - discount),

    T v + k * lo  <=  V*  <=  T v + k * hi,

where lo and hi must include 0 if an episode can end. The value of the policy that the backup chose lies
in the same range. The computed T v is within `rounding` of the true one, which widens both sides by
`rounding / (1 - discount)`. docs/concepts.md counts the roundings.
"""

from typing import NamedTuple

import numpy as np

from fastdp.kernels.accurate import bound_sweeps
from fastdp.kernels.jit import Array
from fastdp.operators.base import Operator


class Bounds(NamedTuple):
    """The facts about a sweep's answer, which is its new values plus `shift`."""

    shift: float
    error: float  # the answer is within this of V*
    floor: float  # the part of `error` that comes from rounding
    loss: float  # the chosen policy loses at most this
    size: float  # the largest |answer|


def bound(operator: Operator, extents: Array, offset_size: float) -> tuple[Bounds, Array]:
    """Return the last sweep's bounds, and each one's error.

    `offset_size` is the largest size of the values that are still to be added to the answer.
    """
    facts = np.empty((len(extents), len(Bounds._fields)))
    rounding = operator.row_error, operator.slack, operator.tie_share
    bound_sweeps(extents, operator.discount, operator.ends, *rounding, offset_size, facts)
    return Bounds(*facts[-1].tolist()), facts[:, 1].copy()
