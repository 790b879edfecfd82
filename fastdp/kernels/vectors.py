"""Vector arithmetic on numba's threads. BLAS would start its own, and the two pools would fight."""

import numpy as np

from fastdp.kernels.jit import Array, Kernel, parallel, serial


def _summing(function: Kernel) -> Kernel:
    return serial(function, fastmath={"contract", "reassoc"})


@parallel
@_summing
def dot(chunk: int, start: int, stop: int, x: Array, y: Array, sums: Array) -> None:
    total = 0.0
    for i in range(start, stop):
        total += x[i] * y[i]
    sums[chunk] = total


@parallel
@serial
def combine(
    chunk: int, start: int, stop: int, a: float, x: Array, b: float, y: Array, out: Array, sizes: Array
) -> None:
    """Write `a * x + b * y`, and find its largest size: NaN if there is one."""
    # Sizes order as their bits do, and a maximum of integers can use vector instructions.
    top = 0
    for i in range(start, stop):
        value = a * x[i] + b * y[i]
        out[i] = value
        top = max(top, np.float64(abs(value)).view(np.int64))
    sizes[chunk] = np.int64(top).view(np.float64)
