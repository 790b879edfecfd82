"""Solve a transient model until the answer is proved.

Let g be the gaps of the values v, and let w satisfy, with all rounding counted,

    g(a) + P(a) w <= w for every action, and -g(mu) + P(mu) w < w for the policy's.

Then the policy ends and earns at least v - w, and no policy earns more than v + w. Such a w is a total reward in
the same model, so the same solver finds it, roughly and with a margin, and one check confirms it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastdp.kernels.accurate import TINY, UNIT
from fastdp.kernels.jit import NONE, Array
from fastdp.model.storage import Storage
from fastdp.operators.factors import factorize
from fastdp.solvers.linear import SMALL_CHAIN
from fastdp.solvers.run import DEFAULT_ACCURACY, Run
from fastdp.solvers.undiscounted.estimate import Estimate, Gaps, check_finite
from fastdp.solvers.undiscounted.transient import Tolerance, Transient

SMALLEST = 1e-250  # probabilities are right to a relative accuracy down to here
USUAL_STEPS = 10_000  # that an episode is taken to last, until a proof shows better
HASTE = 1e-11
FEW_POLICIES, MOST_POLICIES = 5, 200  # that the search for a proof tries


class Proved(NamedTuple):
    values: Array
    choice: Array
    errors: Array  # for each state, of its value and of the policy's


def prove(
    model: Transient, run: Run, relative: bool, start: Array | None, plain: bool, note: Callable[[str, Array], None]
) -> Proved:
    """Return the best answer that the goal, the caps and rounding allow. `note` hears of each iterate."""
    storage, n_states = model.storage, model.storage.n_states
    change, choice = model.guess()
    check_finite(change)
    size = max(float(np.abs(change).max()), float(np.abs(storage.rewards[choice[1:]]).max()))
    if start is not None:
        change = start
    elif relative or plain:
        change = np.zeros(n_states)
    aim = max(run.goal.aim(size), 1e-9 * DEFAULT_ACCURACY * min(size, 1)) / USUAL_STEPS
    tolerance = Tolerance(
        np.full(n_states, 1e-30 * SMALLEST if relative else aim + TINY), DEFAULT_ACCURACY / USUAL_STEPS * relative
    )
    estimate, rewards, best, before = Estimate.of(np.zeros(n_states)), storage.rewards, None, (math.inf, math.inf)
    ceiling = _ceiling(storage)
    margin, ties = tolerance, storage.rows.error / 4
    while True:
        for name in model.improve(
            rewards, change, choice, tolerance, plain, HASTE if ties and 0 < ceiling < math.inf else 0.0
        ):
            note(name, estimate.plus(change).high if before[1] < math.inf else change)
            if run.capped:
                break
        check_finite(change)
        estimate = estimate.plus(change)
        values, gaps = estimate.high, estimate.check(storage, model.threads)
        lowest, highest = gaps.choose(storage, model.threads, ties * np.abs(values))
        # Policies that tie near the ceiling may wander for longer than any w allows, and need not be looked at.
        deficits = np.maximum(ceiling - values, 0)
        top = deficits <= max(run.goal.aim(float(np.abs(values).max())) / 4, 1e-13 * float(values.max()))
        top = deficits <= 1e-8 * SMALLEST if relative and ceiling == 0 else top
        top[0 : n_states if n_states <= SMALL_CHAIN and ties else 1] = False  # a small model is first tried without
        lowest[top] = choice[top]  # among so many ties, the lowest may all but never end
        model.keep_ending(lowest, choice)
        taken = gaps.taken(lowest)
        residual = np.maximum(highest * ~top, np.abs(taken.gaps) + taken.errors) + TINY
        shape = margin.at(values)
        with np.errstate(over="ignore"):
            shape = shape * min(1.0, float((residual / shape).max()))
        padding = residual + shape + 4 * TINY
        padding = np.full(n_states, padding.max()) if residual.max() <= 2 * padding.min() else padding
        room = allowed(run, values, 0.0, relative)
        # Episodes last at least this long, which can show that a proof would fall short before it is sought.
        hopeless = (
            padding[1:].min()
            * np.abs(values).max()
            / (np.abs(storage.rewards[lowest[1:]]).max() + TINY)
            / (room.max() + TINY)
        )
        if ties and hopeless > 1 and room.max() > 0 and not run.capped:
            errors, shape = np.full(n_states, math.inf), shape * (1e3 / min(hopeless, 1e6))
        else:
            errors = _Enclosure(model, gaps, lowest, values, top).find(padding, room * (100 if ties else 0.5))
        errors += 2 * UNIT * np.abs(values)
        if top.any():  # the best policy gains at most a deficit, once, by reaching the top
            least = float((values - errors)[top].min())
            errors += deficits[top].max() * (
                np.minimum(1.01 * (values + errors) / least, 1) if relative and least > 0 else 1.0
            )
        answer = Proved(values, lowest, errors)
        best = answer if best is None or errors.max() <= 2 * best.errors.max() else best
        short = errors > (room := allowed(run, values, errors.max(), relative))
        now = float(errors.max(where=short, initial=0)), float(residual.max())
        if not short.any():
            return answer
        if run.capped or not (now[0] < before[0] / 2 or (now[0] == math.inf and now[1] < before[1] / 2) or ties):
            return min(best, _by_elimination(model) or best, key=lambda one: one.errors.max())
        # Go on with what is left, in which rounding is as small as the gaps are.
        target = (
            np.clip((room[short] / errors[short]).min(), 1e-8 if now[0] < math.inf else 1e-4, 0.1) / 8 * shape
            + 4 * TINY
        )
        margin, ties, before = Tolerance(target), 0.0, now
        tolerance = Tolerance(target if taken.errors.max() < 4 * target.min() else target + taken.errors / 4)
        rewards, change = gaps.gaps, np.zeros(n_states)
        _bar(model, rewards, top, choice, values)


def allowed(run: Run, values: Array, error: float, relative: bool) -> Array:
    sizes = np.abs(values)
    aim = run.goal.aim(max(float(sizes.max() - error), 0.0))
    return np.minimum(aim, DEFAULT_ACCURACY / 2 * (sizes + SMALLEST)) if relative else np.full_like(sizes, aim)


def _ceiling(storage: Storage) -> float:
    """Where only endings pay, no value exceeds the best prize."""
    rewards = storage.rewards + storage.errors if storage.slack else storage.rewards
    paying = np.flatnonzero(rewards > 0)
    last = storage.rows.ptr[paying + 1] - 1  # where a row has its ending
    if storage.rows.successors[last].any():
        return math.inf
    return float((rewards[paying] / storage.rows.probabilities[last]).max(initial=0)) * (1 + 4 * storage.rows.error)


def _bar(model: Transient, rewards: Array, states: Array, policy: Array, values: Array) -> None:
    """Make all but the policy's pair unthinkable in the marked states."""
    if states.any():
        barred = np.repeat(states, np.diff(model.storage.state_ptr))
        barred[policy[1:]] = False
        rewards[barred] = -1e6 * np.abs(values).max()


class _Enclosure:
    """The search for w. In the `top` states only the policy's pair counts."""

    def __init__(self, model: Transient, gaps: Gaps, policy: Array, values: Array, top: Array) -> None:
        self.model, self.policy, self.sizes, taken = model, policy, np.abs(values), policy[1:]
        self.needed = gaps.gaps + gaps.errors + 2 * TINY
        self.needed[taken] = np.abs(gaps.gaps[taken]) + gaps.errors[taken] + 2 * TINY
        _bar(model, self.needed, top, policy, values)

    def find(self, margin: Array, room: Array, again: bool = True) -> Array:
        """Return w, or infinities. A shortcut is taken only if it leaves w within `room`."""
        model, w = self.model, np.zeros_like(margin)
        if (patched := self._patched(w, self.needed + TINY, room)) is not None:
            return patched
        rewards = self.needed + np.repeat(margin, np.diff(model.storage.state_ptr))
        for made, _ in enumerate(model.improve(rewards, w, self.policy.copy(), Tolerance(margin / 3)), 1):
            if (
                made % FEW_POLICIES == 0
                and (patched := self._patched(w, self._excess(w, self.needed), room)) is not None
            ):
                return patched
            if (
                made > MOST_POLICIES
                or w.max() > min(margin.max() / UNIT, 1e3 * self.sizes.max() + 1e12 * (TINY + model.storage.slack))
                or model.run.out_of_time
            ):
                again = False
                break
        if self._holds(w):
            return w
        if again and np.isfinite(w).all() and (margin < UNIT * w).any():  # a margin was lost in the rounding of w
            return self.find(margin + 1e3 * UNIT * np.abs(w), room, again=False)
        return np.full_like(w, math.inf)

    def _excess(self, w: Array, rewards: Array) -> Array:
        gaps, errors = Estimate.of(w).check(self.model.storage, self.model.threads, rewards)
        gaps += errors
        return np.add(gaps, TINY, out=gaps)

    def _holds(self, w: Array) -> bool:
        return bool(np.isfinite(w).all() and w[0] == 0 and self._excess(w, self.needed).max() <= 0)

    @cached_property
    def _potential(self) -> tuple[Array, Array]:
        """A function of the values that falls on average along good pairs, and by how much.

        Where every step pays, the values themselves do. Elsewhere a concave function does, if chance moves them.
        """
        shape, paid = self.sizes, self.model.storage.rewards[self.policy[1:]]
        if not (paid.max() < 0 or paid.min() > 0):
            shape = shape * (1 + np.log(shape.max() + TINY) - np.log(shape + TINY))
        return shape, -self._excess(shape, np.zeros_like(self.needed))

    def _patched(self, w: Array, excess: Array, room: Array) -> Array | None:
        """Add enough of the potential to cover the excess."""
        (shape, fall), over = self._potential, excess > 0
        with np.errstate(all="ignore"):
            ratios = np.divide(excess, fall, out=np.zeros_like(fall), where=over)
            share = 2 * ratios.max()
            w = (w + share * shape) * (1 + 4 * UNIT)
            return w if ratios.min() >= 0 and (w <= room).all() and (excess <= share * fall).all() else None


def _by_elimination(model: Transient) -> Proved | None:
    """A chain may take too long to end for any residual to prove much, and yet be solved to a small relative error.

    Its values are ratios of polynomials with positive coefficients, of degree 1 in each row. Elimination never
    subtracts, so each of its steps changes a row, and so the values, only by a few roundings of themselves.
    """
    if not model.only:
        return None
    storage, chain, choice = model.storage, model.only.storage, model.first_pairs
    factors = factorize(chain.rows, 1.0, 64, 1e9, model.threads)
    if factors is None or not factors.exact:
        return None
    share = 4 * (storage.n_states * storage.rows.error + UNIT * factors.work)
    with np.errstate(all="ignore"):
        sizes, ones = factors(np.abs(chain.rewards)), (choice != NONE).astype(float)
        doubt = (np.append(0, storage.errors) if storage.slack else 0) + TINY * (
            1 + sizes.max()
        ) * storage.n_states * ones
        answer = Proved(factors(chain.rewards), choice, 2 * (share * sizes + factors(doubt)))
    return answer if share < 0.01 and np.isfinite(answer.errors).all() else None
