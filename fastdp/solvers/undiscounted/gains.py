"""The best average reward, where it is the same throughout each part of a model.

For any values h, the gain lies between the least and the greatest of T h - h. Solving the model that has those gaps
as its rewards, at a discount near 1, and adding the answer to h, replaces the gaps by their long-run averages. So
the discounted solver does all the work, and periodic and multichain policies need no care.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastdp.kernels.accurate import TINY, UNIT
from fastdp.kernels.jit import NO_NUMBERS, Array
from fastdp.model.storage import Storage
from fastdp.operators.graph import EndComponents, Graph, sorting
from fastdp.operators.stored import StoredOperator
from fastdp.solvers.auto import auto
from fastdp.solvers.run import Goal, Run
from fastdp.solvers.undiscounted.estimate import Estimate, check_finite

FIRST_LEAK, LEAST_LEAK = 1e-5, 1e-13  # 1 - discount
STRIDE = 1e-6  # the most that one round tries to narrow the range by


class Gains:
    """The part from each of `starts` on has a gain from `least` to `most`, and `choice` earns `least`."""

    def __init__(self, storage: Storage, run: Run, threads: int | None, starts: Array | None = None) -> None:
        self.storage, self.run, self.threads = storage, run, threads
        self._starts = np.zeros(1, np.int64) if starts is None else starts
        self._sizes = np.diff(self._starts, append=storage.n_states)
        self._leak, self._idle, self._record = FIRST_LEAK, 0, np.full(len(self._starts), np.inf)
        self.bias = Estimate.of(np.zeros(storage.n_states))
        self._measure()

    @classmethod
    def within(cls, graph: Graph, found: EndComponents, states: Array, run: Run) -> tuple[Gains, Array, Array]:
        """Take the end components among the marked states as parts. Also return their states and pairs, in order."""
        states, storage = np.flatnonzero(states), graph.storage
        states = states[sorting(found.labels[states])]
        wanted = np.zeros(graph.n_states, bool)
        wanted[states] = True
        part, pairs = graph.part(found.inside & graph.by_pair(wanted), storage.rewards, storage.errors, states)
        return cls(part, run, graph.threads, np.flatnonzero(np.diff(found.labels[states], prepend=-1))), states, pairs

    @property
    def middle(self) -> Array:
        return self.least / 2 + self.most / 2

    @property
    def errors(self) -> Array:
        return (self.most - self.least) / 2 * (1 + 4 * UNIT) + 2 * UNIT * np.abs(self.middle)

    def by_state(self, by_part: Array) -> Array:
        return np.repeat(by_part, self._sizes)

    def narrow(self, aim: float) -> bool:
        """Make one round towards errors of `aim`. Return False if rounding, or a gain that varies, has stopped them."""
        storage, before = self.storage, self.errors
        if self._idle > 1 or (before <= 4 * self._floor + TINY).all():
            return False
        goal = max(aim / 4, STRIDE * before.max(), float(self._floor.min()))
        centre = np.zeros_like(before) if storage.ends else self.middle
        rewards = self._gaps.gaps - (
            centre[0] if len(centre) == 1 else np.repeat(self.by_state(centre), np.diff(storage.state_ptr))
        )
        operator = StoredOperator(
            replace(storage, rewards=rewards, slack=0.0, errors=NO_NUMBERS), 1 - self._leak, self.threads
        )
        change = self.run.aside(Goal(goal / self._leak)).solve(operator, auto, None).values
        if not storage.ends:
            change = change - self.by_state(change[self._starts])
        self.bias = self.bias.plus(change * operator.discount)
        self._measure()
        halved = (self.errors < self._record / 2) & (self._record > max(aim, TINY))
        self._idle = 0 if halved.any() else self._idle + (self._leak <= LEAST_LEAK)
        self._record = np.minimum(self._record, self.errors)
        if self.errors.max() > max(1e-3 * before.max(), 2 * goal):
            self._leak = max(self._leak / 100, LEAST_LEAK)
        return True

    def _measure(self) -> None:
        self._gaps = self.bias.check(self.storage, self.threads)
        self.choice, highest = self._gaps.choose(self.storage, self.threads)
        taken, slight = self._gaps.taken(self.choice), TINY * bool(self.bias.high.any())
        check_finite(highest)
        self.least = np.minimum.reduceat(taken.gaps - taken.errors, self._starts) - slight
        self.most = np.maximum.reduceat(highest, self._starts) + slight
        self._floor = np.maximum.reduceat(taken.errors, self._starts)
        if self.storage.ends:
            self.least, self.most = np.minimum(self.least, 0), np.maximum(self.most, 0)
