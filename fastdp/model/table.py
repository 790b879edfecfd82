"""Read a model from a table of Python objects: `P[s][a] = [(probability, next_state, reward, done), ...]`."""

import struct
from collections.abc import Iterable, Mapping
from itertools import chain, islice, starmap
from numbers import Integral
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import NONE, Array
from fastdp.model.given import Form, Given
from fastdp.model.inputs import MAX_ENTRIES, MAX_STATES, Outcomes, check_size

OUTCOME = "(probability, next_state, reward, done)"
_USUAL, _ANY = struct.Struct("dqdq"), struct.Struct("dddd")
_MALFORMED = TypeError, LookupError, OverflowError, struct.error
BLOCK = 8192  # outcomes converted at a time, while their objects are still in the cache


def read_table(table: Any, n_states: int | None = None, n_actions: int | None = None) -> Given:
    """Read the table. Where the numbers of states and actions are not given, its own keys set them."""
    keys, by_state = _items(table, "the table")
    listed = _indices(keys, "state", MAX_STATES if n_states is None else n_states)
    n_states = int(listed.max(initial=-1)) + 1 if n_states is None else n_states
    if n_states == 0:
        raise ModelError("the table has no states; give P[state][action] for at least one")

    key_groups: Any
    kinds = set(map(type, by_state))  # plain dicts or lists need no loop in Python
    if kinds <= {list, tuple}:
        key_groups, list_groups = map(range, map(len, by_state)), by_state
    elif kinds == {dict}:
        key_groups, list_groups = by_state, map(dict.values, by_state)
    else:
        key_groups, list_groups = zip(*map(_items, by_state, (f"P[{state}]" for state in keys)), strict=True)
    action_keys, lists = list(chain.from_iterable(key_groups)), list(chain.from_iterable(list_groups))
    states = np.repeat(listed, np.fromiter(map(len, by_state), np.int64, len(listed)))
    actions = _indices(action_keys, "action", MAX_STATES if n_actions is None else n_actions, states)
    n_actions = int(actions.max(initial=-1)) + 1 if n_actions is None else n_actions

    try:
        counts = np.fromiter(map(len, lists), np.int64, len(lists))
        check_size(int(counts.sum()), MAX_ENTRIES, "transitions")
        present = counts > 0
        ptr = np.append(0, counts[present].cumsum()).astype(np.uint32)
        outcomes = _read_outcomes(lists, ptr, n_states)
    except _MALFORMED:
        raise _find_malformed(states, actions, lists) from None
    form = Form("table", n_states, (n_states, n_actions), None)
    return Given(form, states[present], actions[present], None, outcomes, None)


def read_gymnasium(env: Any) -> Given:
    core = getattr(env, "unwrapped", env)
    if not hasattr(core, "P"):
        raise ModelError(
            f"{type(core).__name__} has no transition table P; Gymnasium's toy-text environments, "
            "such as FrozenLake, Taxi and CliffWalking, have one"
        )
    if getattr(core, "fickle_passenger", False):
        raise ModelError("with fickle_passenger=True, Taxi does not follow its own table P; make it without")
    sizes = (getattr(getattr(core, space, None), "n", None) for space in ("observation_space", "action_space"))
    return read_table(core.P, *(None if size is None else int(size) for size in sizes))


def _items(container: Any, name: str) -> tuple[Any, Any]:
    if isinstance(container, Mapping):
        return list(container), list(container.values())
    if isinstance(container, list | tuple | np.ndarray):
        return range(len(container)), list(container)
    raise ModelError(f"{name} is a {type(container).__name__}; give lists or dicts, so that P[s][a] = [{OUTCOME}, ...]")


def _indices(keys: Any, name: str, limit: int, states: Array | None = None) -> Array:
    try:
        indices = np.frombuffer(struct.pack(f"{len(keys)}q", *keys), np.int64)
        if len(keys) == 0 or (indices.min() >= 0 and indices.max() < limit):
            return indices
    except struct.error:
        pass
    place = next(i for i, key in enumerate(keys) if not (isinstance(key, Integral) and 0 <= int(key) < limit))
    where = "" if states is None else f"state {states[place]}, "
    raise ModelError(f"{where}{name} {keys[place]!r}: the table's {name}s must be integers from 0 to {limit - 1}")


def _read_outcomes(lists: Iterable[Any], ptr: Array, n_states: int) -> Outcomes:
    total, remaining, ends = int(ptr[-1]), chain.from_iterable(lists), False
    successors, probabilities, rewards = np.empty(total, np.uint32), np.empty(total), np.empty(total)
    for start in range(0, total, BLOCK):
        probability, successor, reward, done = _columns(list(islice(remaining, BLOCK)))
        if (((done != 0) & (done != 1)) & (probability != 0)).any():
            raise TypeError
        valid = (successor >= 0) & (successor < n_states) & (successor == np.floor(successor))
        here = slice(start, start + BLOCK)
        successors[here] = np.where(valid, successor + n_states * (done == 1), NONE)
        probabilities[here], rewards[here], ends = probability, reward, ends or bool(done.any())
    return Outcomes(ptr, successors, probabilities, rewards, ends)


def _columns(outcomes: list[Any]) -> tuple[Array, ...]:
    """Unpack outcomes into four arrays. `struct` refuses any that is not four numbers."""
    try:
        packed = np.frombuffer(b"".join(starmap(_USUAL.pack, outcomes))).reshape(-1, 4)
        return packed[:, 0], packed[:, 1].view(np.int64), packed[:, 2], packed[:, 3].view(np.int64)
    except (TypeError, struct.error):  # an outcome that cannot happen may hold anything
        possible = (one if len(one) != 4 or one[0] != 0 else (0, 0, 0, 0) for one in outcomes)
        return tuple(np.frombuffer(b"".join(starmap(_ANY.pack, possible))).reshape(-1, 4).T)


def _find_malformed(states: Array, actions: Array, lists: list[Any]) -> ModelError:
    def well_formed(outcome: Any) -> bool:
        try:
            return len(outcome) == 4 and (outcome[0] == 0 or _ANY.unpack(_ANY.pack(*outcome))[3] in (0, 1))
        except _MALFORMED:
            return False

    for state, action, outcomes in zip(states, actions, lists, strict=True):
        for outcome in outcomes if hasattr(outcomes, "__len__") else [outcomes]:
            if not well_formed(outcome):
                return ModelError(
                    f"state {state}, action {action}: found {outcome!r}; give a list of {OUTCOME}, "
                    "with three numbers and True or False in each"
                )
    return ModelError(f"the table's outcomes must be lists of {OUTCOME}")
