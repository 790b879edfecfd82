"""Search an `MDP` by sampling its rows."""

import math
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import NO_NUMBERS, Array, frozen
from fastdp.kernels.sampling import draw_once
from fastdp.kernels.worlds import Stored
from fastdp.model.labels import number_of
from fastdp.model.mdp import MDP
from fastdp.model.policies import read_policy
from fastdp.model.targets import read_values
from fastdp.uct.world import World


class StoredWorld(World):
    shared, widening = True, math.inf

    def __init__(self, mdp: MDP, rollout: Any, leaf_value: Any) -> None:
        self.mdp, self.discount, self.sign, self.widest = mdp, mdp.discount, mdp.sign, mdp.most_actions
        self._rollout, self._leaf_value = rollout, leaf_value
        self._policy = self._values = NO_NUMBERS
        # Functions are asked as the search goes, as the model may be large and they may be random.
        self._asks = [
            self._ask_action if callable(rollout) else None,
            self._ask_value if callable(leaf_value) else None,
        ]
        if rollout is not None and not callable(rollout):
            self._policy = read_policy(mdp, rollout).running_sums(mdp.storage)
        if leaf_value is not None and not callable(leaf_value):
            self._values = frozen(read_values(mdp, leaf_value, "leaf_value"))

    def compiled(self, rng: np.random.Generator) -> Stored:
        addresses = (0 if ask is None else id(ask) for ask in self._asks)
        return Stored(np.empty(self.widest + 32, np.int32), self.mdp.sampler, self._policy, self._values, *addresses)

    def _ask_action(self, index: int) -> int:
        state, legal = self.mdp.states[index], self.legal(np.array([index]))
        chosen = self._rollout(state)
        if (action := number_of(self.mdp.actions, chosen)) in legal:
            return action
        raise ModelError(f"state {state!r}: rollout gave {chosen!r}; give one of {self.labels(NO_NUMBERS, legal)}")

    def _ask_value(self, index: int) -> float:
        return self.sign * float(self._leaf_value(self.mdp.states[index]))

    def encode(self, state: Any) -> Array:
        return np.array([self.mdp.index(state)], np.uint64)

    def decode(self, rows: Array) -> Any:
        return [self.mdp.states[index] for index in rows[:, 0].tolist()]

    def labels(self, row: Array, actions: list[int]) -> list[Any]:
        return [self.mdp.actions[action] for action in actions]

    def legal(self, row: Array) -> list[int]:
        return self.mdp.origin.actions[slice(*self.mdp.storage.state_ptr[int(row[0]) :][:2])].tolist()

    def after(self, row: Array, action: int) -> tuple[Array, bool]:
        state, _, done = draw_once(self.mdp.sampler, int(row[0]), action, np.zeros(1, np.uint64))
        return np.array([state], np.uint64), done
