"""Solve a transient model until the answer is proved.

Let g be the gaps of the values v, and let w satisfy, with all rounding counted,

    g(a) + P(a) w <= w for every action, and -g(mu) + P(mu) w < w for the policy's.

Then the policy ends and earns at least v - w, and no policy earns more than v + w. Such a w is a total reward in
the same model, so the same solver finds it, roughly and with a margin, and one check confirms it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastdp.kernels.accurate import TINY, UNIT
from fastdp.kernels.jit import NONE, Array
from fastdp.operators.factors import factorize
from fastdp.solvers.linear import SMALL_CHAIN
from fastdp.solvers.run import DEFAULT_ACCURACY, Run
from fastdp.solvers.undiscounted.estimate import Estimate, Gaps, check_finite
from fastdp.solvers.undiscounted.transient import Tolerance, Transient

SMALLEST = 1e-250  # probabilities are right to a relative accuracy down to here
USUAL_STEPS = 10_000  # that an episode is taken to last, until a proof shows better
MOST_POLICIES = 200  # that the search for a proof tries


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
    margin, ties = tolerance, storage.rows.error / 4
    while True:
        for name in model.improve(rewards, change, choice, tolerance, plain):
            note(name, estimate.plus(change).high if before[1] < math.inf else change)
            if run.capped:
                break
        check_finite(change)
        estimate = estimate.plus(change)
        values, gaps = estimate.high, estimate.check(storage, model.threads)
        lowest, highest = gaps.choose(storage, model.threads, ties * np.abs(values))
        deficits = _deficits(
            model, values, max(run.goal.aim(float(np.abs(values).max())) / 4, 1e-13 * float(values.max()))
        )
        top = deficits < math.inf
        lowest[top] = choice[top]  # among so many ties, the lowest may all but never end
        model.keep_ending(lowest, choice)
        taken = gaps.taken(lowest)
        residual = np.maximum(highest * ~top, np.abs(taken.gaps) + taken.errors) + TINY
        shape = margin.at(values)
        with np.errstate(over="ignore"):
            shape = shape * min(1.0, float((residual / shape).max()))
        errors = _enclose(model, gaps, lowest, residual, shape, values, top, relative) + 2 * UNIT * np.abs(values)
        if top.any():  # the best policy gains at most a deficit, once, by reaching the top
            least = float((values - errors)[top].min())
            errors += deficits[top].max() * (
                np.minimum(1.01 * (values + errors) / least, 1) if relative and least > 0 else 1.0
            )
        answer = Proved(values, lowest, errors)
        best = answer if best is None or errors.max() <= 2 * best.errors.max() else best
        short = errors > (room := allowed(run, answer, relative))
        now = float(errors.max(where=short, initial=0)), float(residual.max())
        if not short.any():
            return answer
        if run.capped or not (now[0] < before[0] / 2 or (now[0] == math.inf and now[1] < before[1] / 2) or ties):
            return min(best, _by_elimination(model) or best, key=lambda one: one.errors.max())
        # Go on with what is left, in which rounding is as small as the gaps are.
        target = np.clip((room[short] / errors[short]).min(), 1e-8, 0.1) / 8 * shape + 4 * TINY
        margin, ties, before = Tolerance(target), 0.0, now
        tolerance = Tolerance(target if taken.errors.max() < 4 * target.min() else target + taken.errors / 4)
        rewards, change = gaps.gaps, np.zeros(n_states)
        _bar(model, rewards, top, choice, values)


def allowed(run: Run, answer: Proved, relative: bool) -> Array:
    sizes = np.abs(answer.values)
    aim = run.goal.aim(max(float(sizes.max() - answer.errors.max()), 0.0))
    return np.minimum(aim, DEFAULT_ACCURACY / 2 * (sizes + SMALLEST)) if relative else np.full_like(sizes, aim)


def _deficits(model: Transient, values: Array, near: float) -> Array:
    """Where only endings pay, no value exceeds the best prize. Return how far below it each is, if `near`, or else inf.

    Policies that tie up there may wander for longer than any w allows, and need not be looked at.
    """
    storage, deficits = model.storage, np.full_like(values, math.inf)
    rewards = storage.rewards + storage.errors if storage.slack else storage.rewards
    paying = np.flatnonzero(rewards > 0)
    last = storage.rows.ptr[paying + 1] - 1  # where a row has its ending
    if storage.n_states > SMALL_CHAIN and len(paying) and not storage.rows.successors[last].any():
        below = (rewards[paying] / storage.rows.probabilities[last]).max() * (1 + 4 * storage.rows.error) - values
        deficits[1:] = np.where(below <= near, np.maximum(below, 0), math.inf)[1:]
    return deficits


def _bar(model: Transient, rewards: Array, states: Array, policy: Array, values: Array) -> None:
    """Make all but the policy's pair unthinkable in the marked states."""
    if states.any():
        barred = np.repeat(states, np.diff(model.storage.state_ptr))
        barred[policy[1:]] = False
        rewards[barred] = -1e6 * values.max()


def _enclose(
    model: Transient,
    gaps: Gaps,
    policy: Array,
    residual: Array,
    shape: Array,
    values: Array,
    top: Array,
    relative: bool,
) -> Array:
    """Return w, or infinities if none is found. In the `top` states only the policy's pair counts."""
    storage, taken = model.storage, policy[1:]
    needed = gaps.gaps + gaps.errors
    if relative:  # where the margin's floor vies with the gaps, the best policy would change a few states at a time
        np.maximum(needed, 0, out=needed, where=np.repeat(np.abs(values) < 1e-5 * SMALLEST, np.diff(storage.state_ptr)))
    _bar(model, needed, top, policy, values)
    needed[taken] = np.abs(gaps.gaps[taken]) + gaps.errors[taken]
    needed += 2 * TINY

    def holds(w: Array) -> bool:
        check = Estimate.of(w).check(storage, model.threads, needed)
        return bool(np.isfinite(w).all() and (check.gaps + check.errors).max() <= -TINY and w[0] == 0)

    paid = storage.rewards[taken]
    if paid.max() < 0 or paid.min() > 0:  # every step counts, so a share of the values themselves may do
        with np.errstate(over="ignore"):
            share = 2 * float((residual[1:] / np.abs(paid)).max())
        # Where some steps pay far less than others, this would be far from the least w.
        if share < 0.1 and np.abs(paid).max() < 100 * np.abs(paid).min() and holds(w := share * np.abs(values)):
            return w
    margin = residual + shape + 4 * TINY
    if residual.max() <= 2 * margin.min():
        margin = np.full_like(margin, margin.max())
    w, choice, rewards = np.zeros_like(values), policy.copy(), needed + np.repeat(margin, np.diff(storage.state_ptr))
    for made, _ in enumerate(model.improve(rewards, w, choice, Tolerance(margin / 3))):
        if made > MOST_POLICIES or w.max() > margin.max() / UNIT or model.run.out_of_time:
            break
    return w if holds(w) else np.full_like(w, math.inf)


def _by_elimination(model: Transient) -> Proved | None:
    """A chain may take too long to end for any residual to prove much, and yet be solved to a small relative error.

    Its values are ratios of polynomials with positive coefficients, of degree 1 in each row. Elimination never
    subtracts, so each of its steps changes a row, and so the values, only by a few roundings of themselves.
    """
    storage = model.storage
    if len(storage.rewards) != storage.n_states - 1:
        return None
    choice = np.append(NONE, storage.state_ptr[1:-1])
    chain = model.chain(choice, storage.rewards).storage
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
