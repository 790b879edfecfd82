"""Check the (state, action) pairs, drop the absent ones and sort the rest."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastdp.errors import ModelError
from fastdp.kernels import build
from fastdp.kernels.jit import Array, frozen, split


class Pairs(NamedTuple):
    state_ptr: Array
    actions: Array
    rewards: Array  # to be maximised
    n_actions: int
    source: Array | None  # where each stood among the pairs given; None if nothing moved


def arrange(n_states: int, states: Array, actions: Array, rewards: Array, minimize: bool) -> Pairs:
    sign = -1.0 if minimize else 1.0
    if pairs := _scan(n_states, states, actions, rewards, sign):
        return pairs
    _check(n_states, states, actions, rewards, sign)
    source = _sorted(n_states, states, actions)
    present = rewards[source] != -sign * np.inf
    if not present.all():
        stranded = np.zeros(n_states, bool)
        stranded[states] = True
        source = source[present]
        stranded[states[source]] = False
        if stranded.any():
            raise ModelError(
                f"state {stranded.argmax()}: every action has {'a cost of inf' if minimize else 'a reward of -inf'}, "
                "which marks it absent; give one a finite value (0 and a self-loop, for a terminal state)"
            )
    pairs = _scan(n_states, states[source], actions[source], rewards[source], sign)
    assert pairs
    return pairs._replace(source=source, n_actions=int(actions.max()) + 1)


def _scan(n_states: int, states: Array, actions: Array, rewards: Array, sign: float) -> Pairs | None:
    count = len(states)
    cuts = split(count, None, lambda pair: 2 * pair)
    state_ptr, top_action = np.empty(n_states + 1, np.uint32), np.full(len(cuts) - 1, -2)
    out = np.empty(count, np.uint32), np.empty(count)
    given = frozen(states, np.int64), frozen(actions, np.int64), frozen(rewards, np.float64)
    build.scan_pairs(cuts, *given, sign, state_ptr, *out, top_action)
    if top_action.min() == -2:
        return None
    state_ptr[int(states[-1]) + 1 if count else 0 :] = count
    return Pairs(state_ptr, *out, int(top_action.max()) + 1, None)


def _check(n_states: int, states: Array, actions: Array, rewards: Array, sign: float) -> None:
    word = "reward" if sign > 0 else "cost"
    faults = (
        ((states < 0) | (states >= n_states), f"the state is out of range; states run from 0 to {n_states - 1}"),
        ((actions < 0) | (actions > build.MAX_ACTION), f"actions must run from 0 to at most {build.MAX_ACTION:,}"),
        (np.isnan(rewards), f"the {word} is NaN; give a number, or {-sign * np.inf} to mark the action absent"),
        (
            rewards == sign * np.inf,
            f"the {word} is {sign * np.inf}; only {-sign * np.inf}, for absent, may be infinite",
        ),
    )
    for bad, cause in faults:
        if bad.any():
            raise ModelError(f"state {states[bad.argmax()]}, action {actions[bad.argmax()]}: {cause}")


def _sorted(n_states: int, states: Array, actions: Array) -> Array:
    """Order the pairs by state and action with SciPy's counting sort, and refuse a repeated one."""
    places = np.arange(len(states), dtype=np.uint32)
    steps = np.diff(states)
    if ((steps > 0) | ((steps == 0) & (np.diff(actions) > 0))).all():
        return places
    grid = sparse.csr_array((places, (states, actions)), shape=(n_states, int(actions.max()) + 1))
    if grid.nnz < len(states):
        keys, counts = np.unique(states << 31 | actions, return_counts=True)
        state, action = divmod(int(keys[counts.argmax()]), 2**31)
        raise ModelError(
            f"state {state}, action {action}: the pair is repeated; give each pair once, with all its outcomes"
        )
    return np.asarray(grid.data)
