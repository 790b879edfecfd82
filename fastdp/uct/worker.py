"""One thread's share of a search: call the kernels in short spells, and between them make room and watch the clock."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels import search as kernels
from fastdp.kernels.jit import Array, frozen
from fastdp.kernels.search import SPARE_LINKS
from fastdp.kernels.tree import EXPANDED, LEVEL, SOLVED
from fastdp.model.inputs import numbers
from fastdp.uct.arena import Arena

SPELL = 0.02  # seconds in a kernel between two looks at the clock and at Ctrl-C
ENDLESS = 2**62

Evaluator = Callable[[Any], tuple[Any, Any]]


@dataclass
class Clock:
    deadline: float = math.inf
    halt: threading.Event = field(default_factory=threading.Event)

    @property
    def left(self) -> float:
        return 0.0 if self.halt.is_set() else self.deadline - time.perf_counter()


class Worker:
    def __init__(
        self, arena: Arena, jobs: Array, starts: Array, rng: np.random.Generator, batch: int, rolls: bool, stops: bool
    ) -> None:
        world, rules = arena.world, arena.rules
        self.arena, self._rng, self._world = arena, rng, world.compiled(rng)
        self._spare = max(world.widest + 2, 256)
        # The padding keeps what a thread writes most off the cache lines of the others.
        stream, states = rng.integers(2**64, size=16, dtype=np.uint64), np.zeros((batch + 16, world.words), np.uint64)
        path, leaves = np.empty(rules.depth + 32 * batch, LEVEL), np.empty(batch, kernels.LEAF)
        self.desk = kernels.Desk(jobs, starts, path, leaves, states[8:], stream[8:], self._spare, rolls, stops)
        self._simulate, self._gather = kernels.loops(self._world.__class__)
        expected = min(int(np.minimum(jobs["simulations"], 2**18).sum()), 2**18)
        arena.make_room(self._spare + min(expected * min(world.widest, 4), rules.most_nodes), 2 * SPARE_LINKS)

    def warm_up(self) -> None:
        """Compile, or load, before the clock starts."""
        idle = self.desk._replace(jobs=self.desk.jobs[:0])
        if self.arena.rules.guided:
            self._gather(self._world, self.arena.arrays, self.arena.rules, idle, 0)
            kernels.scatter(self.arena.arrays, self.arena.rules, idle, frozen(np.empty((0, 0))), frozen(np.empty(0)))
        else:
            self._simulate(self._world, self.arena.arrays, self.arena.rules, idle, 0, 0)

    def simulate(self, clock: Clock) -> None:
        """Against a clock the roots advance together, and each gets at least one simulation."""
        timed = clock.deadline < math.inf
        upto, work, going = 1 if timed else ENDLESS, 1 if timed else 2**14, -1
        while going and not clock.halt.is_set() and (upto == 1 or clock.left > 0):
            self.arena.make_room(self._spare, SPARE_LINKS)
            started = time.perf_counter()
            going = self._simulate(self._world, self.arena.arrays, self.arena.rules, self.desk, upto, work)
            if going > 0:
                upto = ENDLESS if going == 1 else upto + upto // 16 + 1
            if going < 0:
                affordable = min(SPELL, max(clock.left / 2, 0)) / max(time.perf_counter() - started, 1e-9)
                work = max(1, int(work * min(affordable, 8)))

    def consult(self, clock: Clock, evaluator: Evaluator, noise: float, noise_alpha: float | None) -> None:
        """The roots are evaluated first, and get their noise before any simulation."""
        arena, desk, nodes = self.arena, self.desk, self.arena.arrays.nodes
        budgets = desk.jobs["simulations"].copy()
        desk.jobs["simulations"] = (nodes["flags"][desk.jobs["root"]] & EXPANDED) == 0
        desk.jobs["nodes"], room = ENDLESS, desk.jobs["nodes"].copy()
        while (unknown := desk.jobs["simulations"] > 0).any():
            self._round(evaluator)
            desk.jobs["simulations"][unknown] = (
                arena.arrays.nodes["flags"][desk.jobs["root"][unknown]] & EXPANDED
            ) == 0
        desk.jobs["simulations"], desk.jobs["nodes"] = budgets, room
        for root in desk.jobs["root"].tolist() if noise else ():
            self._add_noise(root, noise, noise_alpha)
        while self._round(evaluator) and clock.left > 0:
            pass

    def _round(self, evaluator: Evaluator) -> bool:
        arena, desk = self.arena, self.desk
        room = self._spare + len(desk.leaves) * min(arena.world.widest + 1, 64)
        arena.make_room(room, SPARE_LINKS + 2 * len(desk.leaves))
        found = self._gather(self._world, arena.arrays, arena.rules, desk, 4096)
        if found > 0:
            priors, values = _checked(evaluator(arena.world.decode(desk.states[:found])), found)
            kernels.scatter(arena.arrays, arena.rules, desk, priors, frozen(arena.world.sign * values))
        return found >= 0

    def _add_noise(self, root: int, share: float, alpha: float | None) -> None:
        nodes, priors = self.arena.arrays[:2]
        first, count = int(nodes[root]["first"]), int(nodes[root]["count"])
        if count:
            moves, priors = nodes[first : first + count], priors[first : first + count]
            priors += share * (self._rng.dirichlet([alpha or min(10 / count, 1.0)] * count) - priors)
            moves["weight"] = priors / (1 + moves["visits"]) * (moves["flags"] & SOLVED == 0)


def _checked(answer: Any, count: int) -> tuple[Array, Array]:
    if not isinstance(answer, tuple | list) or len(answer) != 2:
        raise ModelError(f"the evaluator returned a {type(answer).__name__}; make it return (priors, values)")
    priors, values = numbers(answer[0], "the evaluator's priors"), numbers(answer[1], "the evaluator's values")
    if priors.ndim != 2 or len(priors) != count or values.shape not in ((count,), (count, 1)):
        raise ModelError(
            f"the evaluator gave priors of shape {priors.shape} and values of shape {values.shape} for {count} states; "
            f"give ({count}, actions) and ({count},)"
        )
    if not (priors.min(initial=0) >= 0 and priors.max(initial=0) < np.inf and np.isfinite(values).all()):
        raise ModelError(
            "the evaluator's numbers must be finite, and its priors at least 0; give probabilities, not logits"
        )
    return frozen(priors, np.float64), values.reshape(count).astype(np.float64)
