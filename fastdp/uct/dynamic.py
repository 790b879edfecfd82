"""Search a `Dynamics` by calling its functions, whatever its size."""

from typing import Any

import numpy as np

from fastdp.kernels.generators import addresses
from fastdp.kernels.jit import Array
from fastdp.model.dynamics import Dynamics
from fastdp.model.sampled import SampledDynamics, label_of, words_of
from fastdp.model.stage import sizes_of
from fastdp.uct.world import World


class DynamicWorld(World):
    shared = True

    def __init__(self, model: Dynamics, rollout: Any, leaf_value: Any) -> None:
        self.model, self.discount, self.sign, self._plugged = model, model.discount, model.sign, (rollout, leaf_value)
        self.widest, self.words = model.n_actions, len(sizes_of(model.shape))
        self._threads = [SampledDynamics(model, (0, 0, 0, 0))]

    def compiled(self, rng: np.random.Generator) -> Any:
        self._threads.append(SampledDynamics(self.model, addresses(rng)))
        return self._threads[-1].world(*self._plugged)

    def encode(self, state: Any) -> Array:
        return words_of(self.model, state)

    def decode(self, rows: Array) -> Any:
        return [label_of(self.model.shape, row) for row in rows]

    def labels(self, row: Array, actions: list[int]) -> list[Any]:
        return [self.model.actions[action] for action in actions]

    def legal(self, row: Array) -> list[int]:
        out, own = np.empty(self.widest, np.int32), self._threads[0]
        return out[: own.sampled.list_legal(row.copy(), out, own.context)].tolist()

    def after(self, row: Array, action: int) -> tuple[Array, bool]:
        row, own = row.copy(), self._threads[0]
        return row, own.sampled.take(row, action, np.zeros(1, np.uint64), own.context)[1]
