"""Vector arithmetic for every operator whose vectors are NumPy arrays."""

import numpy as np

from fastdp.kernels import bellman, vectors
from fastdp.kernels.jit import Array, split
from fastdp.operators.base import Operator


class HostOperator(Operator):
    def __init__(self, n_states: int, threads: int | None, held: int | None = None) -> None:
        """`held` is the length of a vector, if this process has only some of the states."""
        self.n_states, self.threads, self._held = n_states, threads, n_states if held is None else held
        self._state_cuts = split(self._held, threads)

    def zeros(self) -> Array:
        return np.zeros(self._held)

    def combine(self, a: float, x: Array, b: float, y: Array, out: Array | None = None) -> tuple[Array, float]:
        out, sizes = np.empty(self._held) if out is None else out, np.empty(len(self._state_cuts) - 1)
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
