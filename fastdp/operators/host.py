"""Vector arithmetic for every operator whose vectors are NumPy arrays."""

import numpy as np

from fastdp.kernels import bellman, vectors
from fastdp.kernels.jit import Array, split
from fastdp.operators.base import Operator


class HostOperator(Operator):
    def __init__(self, n_states: int, threads: int | None) -> None:
        self.n_states, self.threads, self._state_cuts = n_states, threads, split(n_states, threads)

    def combine(self, a: float, x: Array, b: float, y: Array, out: Array | None = None) -> tuple[Array, float]:
        out, sizes = np.empty(self.n_states) if out is None else out, np.empty(len(self._state_cuts) - 1)
        vectors.combine(self._state_cuts, float(a), x, float(b), y, out, sizes)
        return out, float(sizes.max())

    def dot(self, x: Array, y: Array) -> float:
        sums = np.empty(len(self._state_cuts) - 1)
        vectors.dot(self._state_cuts, x, y, sums)
        return sum(sums.tolist())

    def extent(self, old: Array, new: Array) -> Array:
        parts = np.empty((len(self._state_cuts) - 1, 4))
        bellman.measure(self._state_cuts, old, new, parts)
        return parts.max(axis=0, keepdims=True)
