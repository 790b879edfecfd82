"""Policy iteration on a transient model: state 0 is the end, and any policy that never gets there loses without limit.

The states are put in order, components after all that they can reach and within them by distance from the end.
Sweeps in place then settle all that is acyclic or mixes briskly, and choose the policies that are solved for.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastdp.kernels import undiscounted
from fastdp.kernels.accurate import UNIT
from fastdp.kernels.jit import NO_NUMBERS, NONE, Array, frozen
from fastdp.model.storage import Storage
from fastdp.operators.graph import Graph, sorting
from fastdp.operators.ordering import Reordering
from fastdp.operators.stored import StoredOperator
from fastdp.operators.views import Scaled
from fastdp.solvers.linear import SMALL_CHAIN, Evaluator
from fastdp.solvers.run import Run

MOST_PASSES, LONGEST_SWEEP = 100, 300_000_000  # over one block, and in entries
FALL = 0.05  # a policy is evaluated until the residual has fallen to this share
STUCK = 8  # policies without a new lowest residual, after which evaluations gain a digit
MOST_SCALES = 40
LATE = 3  # policies, after which a front may be creeping: each gets more sweeps, in both directions
NOISE = 1e-12  # the share of the largest value below which an inexact solve tells nothing


class Tolerance(NamedTuple):
    """A state's residual may be `absolute + relative * |value|`."""

    absolute: Array
    relative: float = 0.0

    def at(self, values: Array) -> Array:
        return self.absolute + self.relative * np.abs(values)


class Transient:
    def __init__(self, given: Storage, run: Run, threads: int | None) -> None:
        graph, end = Graph(given, threads), np.arange(given.n_states) == 0
        # Value flows from the endings that pay, if any do.
        paying = graph.chance_of(end) * (given.rewards > 0)
        order = graph.layers(graph.everything(), (None, paying), (end, None))[1]
        labels, self.blocks = graph.components()
        self.order = order[sorting(labels[order])]
        moved = Reordering(given, self.order, threads, pad=False)
        self.rank, self.pairs, self.run, self.threads = moved.rank, moved.pairs, run, threads
        errors = given.errors[self.pairs] if given.slack else NO_NUMBERS
        self.storage = replace(
            given, state_ptr=moved.state_ptr, rewards=given.rewards[self.pairs], rows=moved.rows, errors=errors
        )
        self.evaluator, self._scratch = (
            Evaluator(run, given.n_states),
            StoredOperator(self.storage, 1.0, threads).scratch,
        )
        self.only = None  # a model without choices has one chain, whose factors serve every solve
        if len(self.pairs) == given.n_states - 1:
            self.only = StoredOperator(self.storage.restrict(self.first_pairs, threads), 1.0, threads)
        self._brisk = True  # until sweeps alone have failed
        self._rounding = (moved.rows.width + 4) * UNIT

    @property
    def first_pairs(self) -> Array:
        return np.append(NONE, self.storage.state_ptr[1:-1])

    def guess(self) -> tuple[Array, Array]:
        """Return rough values, and a policy that ends."""
        storage, values, choice = self.storage, np.zeros(len(self.order)), np.full(len(self.order), NONE)
        undiscounted.guess(storage.state_ptr, storage.rewards, *storage.rows.arrays, values, choice)
        return values, choice

    def chain(self, choice: Array, rewards: Array, discount: float = 1.0) -> StoredOperator:
        if self.only:
            storage = replace(self.only.storage, rewards=np.append(0.0, rewards))
            return StoredOperator(storage, discount, self.threads, True, self.only.analysis)
        storage = replace(self.storage, rewards=rewards).restrict(choice, self.threads, self._scratch)
        return StoredOperator(storage, discount, self.threads, one_action=True)

    def keep_ending(self, choice: Array, earlier: Array) -> None:
        """Where the choices never end, go back to those of an earlier policy that does."""
        if len(self.blocks) and (choice != earlier).any():
            graph = Graph(self.storage.restrict(choice, self.threads, self._scratch), self.threads)
            endless = ~graph.reaching(graph.everything(), choice == NONE)
            choice[endless] = earlier[endless]

    def improve(
        self,
        rewards: Array,
        values: Array,
        choice: Array,
        tolerance: Tolerance,
        plain: bool = False,
        haste: float = 0.0,
    ) -> Iterator[str]:
        """Improve the values and a policy that ends, in place, until the tolerance or rounding stops that.

        Yield a name for each iteration. `plain` is textbook policy iteration: no sweeps, and full evaluations.
        `haste` is a slight discount on later policies, without which one may win a trifle by all but never ending.
        """
        storage, rewards = self.storage, frozen(rewards)
        model = storage.state_ptr, rewards, *storage.rows.arrays, self.blocks
        most = (
            0
            if storage.n_states <= SMALL_CHAIN
            else min(MOST_PASSES, LONGEST_SWEEP // (len(storage.rows.successors) + 1))
        )
        steps, most = np.empty_like(values), most * self._brisk
        whole = plain or (
            storage.n_states <= SMALL_CHAIN and len(self.blocks) > 0
        )  # small models are solved for, so that ties are exact
        fall, lowest, richest, idle, tight = 0.0 if whole else FALL, math.inf, -math.inf, 0, False
        for iteration in range(2**62):
            earlier = choice.copy()
            if plain:
                excess = self._greedy(rewards, values, choice, tolerance)
            else:
                excess = undiscounted.sweep(
                    *model,
                    3 + 2 * min(max(iteration - LATE, 0), 5),
                    most,
                    *tolerance[::-1],
                    self._rounding,
                    values,
                    choice,
                    steps,
                )
            self.keep_ending(choice, earlier)
            same = tight and (choice == earlier).all()
            if (excess <= 1 and (iteration or not whole)) or (same and not excess < lowest / 2) or idle > 8 * STUCK:
                if not plain:
                    yield "sweeps in place"
                return
            goal = max(min(fall * excess, 1 / NOISE), 0.25)
            size = np.abs(values).max() + np.abs(rewards.take(choice[1:])).max()
            solved = self._evaluate(
                self.chain(choice, rewards, 1 - haste * (iteration >= LATE and not whole)),
                values,
                tolerance,
                goal,
                iteration == 0,
            )
            if iteration == 0 and not (solved and np.abs(values).max() <= 1e3 * size):
                self._hedge(rewards, values, choice, earlier, tolerance, goal, solved)
            yield self.evaluator.method
            exact = self.evaluator.method == "elimination"
            total, tight = float(values.sum()), exact or goal < 1
            idle = 0 if excess < 0.9 * lowest or (iteration and total > richest + 1e-13 * abs(total)) else idle + 1
            lowest, richest = min(lowest, excess), max(richest, total) if iteration else richest
            most, self._brisk = 0, False
            fall /= 10 if same or (idle and idle % STUCK == 0) else 1

    def _greedy(self, rewards: Array, values: Array, choice: Array, tolerance: Tolerance) -> float:
        operator = StoredOperator(replace(self.storage, rewards=rewards), 1.0, self.threads)
        best, held = operator.backup(values), self.chain(choice, rewards).backup(values).values
        noise = operator.row_error * (np.abs(best.values) + np.abs(rewards.take(choice, mode="clip")))
        np.copyto(choice, best.choice, where=best.values - held > noise)
        return float((np.abs(best.values - values) / (tolerance.at(values) + 2 * noise)).max())

    def _evaluate(self, chain: StoredOperator, values: Array, tolerance: Tolerance, goal: float, first: bool) -> bool:
        scale, solve = tolerance.absolute, self.evaluator.solve
        with np.errstate(all="ignore"):
            if tolerance.relative:
                solved = self._solve_relatively(
                    chain, np.ones_like(values) if first else values, goal * tolerance.relative, scale
                )
            elif scale.min() == scale.max():
                goal *= max(float(scale[0]), self._rounding * np.abs(values).max())
                solved = solve(chain, values.copy(), goal, goal)
            else:
                solved = solve(Scaled(chain, scale), values / scale, goal, goal) * scale
        if finite := bool(np.isfinite(solved).all()):  # a poor policy may take longer to end than a float can tell
            values[:] = solved
        return finite

    def _hedge(
        self,
        rewards: Array,
        values: Array,
        choice: Array,
        given: Array,
        tolerance: Tolerance,
        goal: float,
        solved: bool,
    ) -> None:
        """A choice from rough values may be far worse than the given one. Take the better of both."""
        other = np.zeros_like(values)
        if (choice != given).any() and self._evaluate(self.chain(given, rewards), other, tolerance, goal, True):
            better = (other > values) | (not solved)
            values[better], choice[better] = other[better], given[better]
            self.keep_ending(choice, given)

    def _solve_relatively(self, chain: StoredOperator, values: Array, goal: float, floor: Array) -> Array:
        """Solve for probabilities of any size. Each solve tells the scale of those not lost in its noise."""
        sign = -1.0 if chain.own_rewards().min() < 0 else 1.0
        system = Scaled(chain, np.abs(values) + floor)
        for _ in range(MOST_SCALES):
            shares = sign * self.evaluator.solve(system, np.full_like(values, sign), goal, goal)
            shares[0] = 0.0
            solved, live = shares * system.scale, shares[1:][system.scale[1:] > 1e3 * floor[1:]]
            if self.evaluator.method == "elimination" and np.isfinite(solved).all():
                break
            solved = np.fmin(np.fmax(shares, max(NOISE * shares.max(), min(100 * goal, 0.1))) * system.scale, 1.0)
            if (live.min(initial=1) > 0.1 and live.max(initial=1) < 1e3) or self.run.out_of_time:
                break
            system, goal = Scaled(chain, solved + floor), min(goal, NOISE / 100)
        solved[0] = 0.0
        return sign * solved
