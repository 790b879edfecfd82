"""Search a model written in Python, whose states and actions are any objects. The compiled loops call back here."""

from __future__ import annotations

import random
from collections.abc import Hashable
from copy import deepcopy
from enum import Enum
from numbers import Number
from types import FunctionType
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import Array
from fastdp.kernels.tree import MOST_ACTIONS
from fastdp.kernels.worlds import Hosted
from fastdp.model.inputs import check_discount
from fastdp.uct.world import World

METHODS = "get_available_actions", "step", "is_terminal"
PROBED_STEPS = 30
Outcome = tuple[int, float, bool, float]  # a handle, and what `worlds.advance` returns
_ATOMS = frozenset({int, float, bool, str, bytes, type(None)})


def fingerprint(state: Any) -> Any:
    """Return a key that is equal for states with equal contents, and does not change with them."""
    kind = type(state)
    if kind in _ATOMS:
        return state
    if isinstance(state, tuple | list):
        return tuple(state) if _ATOMS.issuperset(map(type, state)) else tuple(map(fingerprint, state))
    if isinstance(state, np.ndarray):
        return state.shape, fingerprint(state.tolist()) if state.dtype == object else state.tobytes()
    if isinstance(state, dict):
        return frozenset(zip(state, map(fingerprint, state.values()), strict=True))
    if isinstance(state, set | frozenset):
        return frozenset(state)
    if isinstance(state, Number | Enum | np.generic | range | type | FunctionType):
        return state
    try:  # what pickle would keep of it; its own hash and equality would change with it
        _, arguments, *contents = state.__reduce_ex__(4)
        return kind, fingerprint([arguments, contents[:1], *(list(items or ()) for items in contents[1:3])])
    except (TypeError, ValueError, RecursionError):
        return (hash(state), state) if kind.__hash__ not in (None, object.__hash__) else object()


def _is_plain(state: Any) -> bool:
    """Whether `==` compares the whole contents of such a state."""
    if type(state) in (list, tuple, dict):
        return all(map(_is_plain, state.values() if type(state) is dict else state))
    return type(state) in _ATOMS


class Known:
    """What has been asked about one state."""

    __slots__ = "actions", "key", "outcomes", "player", "state"

    def __init__(self, state: Any, key: Hashable, player: int) -> None:
        self.state, self.key, self.player = state, key, player
        self.actions: dict[int, Any] | None = None  # by number
        self.outcomes: dict[int, tuple[Any, Outcome]] = {}  # the last of each action, as given and as read


class HostedWorld(World):
    """A row holds a handle: a place in the list of known states, whose last is the latest not to be kept."""

    widest, parallel = MOST_ACTIONS, False

    def __init__(self, env: Any, players: int | None, rollout: Any, leaf_value: Any) -> None:
        self.env, self._rollout, self._leaf_value = env, rollout, leaf_value
        self._player = getattr(env, "current_player", None)
        if self._player is not None and not callable(self._player):
            raise ModelError("the environment's current_player must be a function of the state; rename any other")
        self.players = 2 if self._player or getattr(env, "players", 1) in (2,) else players or 1
        self.discount = check_discount(getattr(env, "gamma", 1.0))
        self.deterministic = getattr(env, "deterministic", False) is True
        if rollout is not None and not callable(rollout):
            self._rollout = rollout.__getitem__
        if leaf_value is not None and not callable(leaf_value):
            self._leaf_value = leaf_value.__getitem__
        self._known: list[Any] = [None]
        self._handles: dict[Hashable, int] = {}
        self._legal, self._random = np.empty(MOST_ACTIONS, np.int32), random.Random(0).random
        self._step, self._quick = env.step, False
        self._mutates: bool | None = None  # whether `step` changes the state that it is given

    def compiled(self, rng: np.random.Generator) -> Hosted:
        self._random = random.Random(int(rng.integers(2**63))).random
        self._asks = self._list, self._advance, self._keep, self._roll_out
        return Hosted(self._legal, *map(id, self._asks))

    def encode(self, state: Any) -> Array:
        if self._mutates is None:
            self._mutates = self._probe(state)
            self._quick = not self._mutates and _is_plain(state)
        handle = self._meet(state)
        self._keep(handle)
        return np.array([handle], np.uint64)

    def decode(self, rows: Array) -> Any:
        states = [self._known[handle].state for handle in rows[:, 0].tolist()]
        stackable = all(isinstance(state, np.ndarray) and state.shape == states[0].shape for state in states)
        return np.stack(states) if stackable else states

    def state(self, row: Array) -> Any:
        return self._known[row[0]].state

    def labels(self, row: Array, actions: list[int]) -> list[Any]:
        return list(map(self._actions(self._known[row[0]]).__getitem__, actions))

    def legal(self, row: Array) -> list[int]:
        return list(self._actions(self._known[row[0]]))

    def after(self, row: Array, action: int) -> tuple[Array, bool]:
        if not self.deterministic:  # an ending's handle does not last
            self._known[row[0]].outcomes.pop(action, None)
        handle, _, done, _ = self._advance(int(row[0]), action)
        self._keep(handle)
        return np.array([handle], np.uint64), done

    def same(self, row: Array, state: Any) -> bool:
        return bool(self._known[row[0]].key == fingerprint(state))

    def adopt(self, earlier: World, rows: Array) -> None:
        assert isinstance(earlier, HostedWorld)
        for row in rows:
            known = earlier._known[row[0]]
            if known.key not in self._handles:
                self._known[-1] = self._inherit(earlier, known)
                self._keep(len(self._known) - 1)
            row[0] = self._handles[known.key]

    def _inherit(self, earlier: Any, known: Known) -> Known:
        return Known(known.state, known.key, known.player)

    def _available(self, state: Any) -> Any:
        if self.env.is_terminal(state):
            return ()
        actions = self.env.get_available_actions(state)
        return actions if type(actions) in (list, tuple, range) else list(actions)

    def _step_from(self, known: Known, action: Any) -> Any:
        """Step from a state that must stay as it is."""
        given = self._step(deepcopy(known.state) if self._mutates else known.state, action)
        self._check_intact(known, given)
        return given

    @staticmethod
    def _check_intact(known: Known, given: Any) -> None:
        if type(given) is tuple and given and given[0] is known.state and fingerprint(known.state) != known.key:
            raise ModelError("step changed a state that it had returned before; make it return a new object each time")

    def _probe(self, state: Any) -> bool:
        state = deepcopy(state)
        for _ in range(PROBED_STEPS):
            if type(state) in _ATOMS or not (actions := self._available(state)):
                break
            before = fingerprint(state)
            successor, _, done = _read(self._step(state, actions[int(self._random() * len(actions))]))
            if fingerprint(state) != before:
                return True
            if done:
                break
            state = successor
        return False

    def _mover(self, state: Any) -> int:
        player = self._player(state) if self._player else 0
        if player not in (0, 1):
            raise ModelError(f"current_player gave {player!r} in state {state!r}; give 0 or 1")
        return player

    def _meet(self, state: Any, done: bool = False) -> int:
        key = object() if done else fingerprint(state)
        handle = self._handles.get(key)
        if handle is None:
            over = done or not self._player or self.env.is_terminal(state)  # then nobody need be to move
            handle, self._known[-1] = len(self._known) - 1, Known(state, key, 0 if over else self._mover(state))
        return handle

    def _keep(self, handle: int) -> bool:
        if new := handle == len(self._known) - 1:
            self._handles[self._known[-1].key] = handle
            self._known.append(None)
        return new

    def _actions(self, known: Known) -> dict[int, Any]:
        """Distinct integers from 0 up are their own numbers, and so their columns among priors. Others go by place."""
        if known.actions is None:
            actions = self._available(known.state)
            if len(actions) > MOST_ACTIONS:
                raise ModelError(f"a state has {len(actions):,} actions, and the search's limit is {MOST_ACTIONS:,}")
            whole = all(issubclass(kind, int | np.integer) for kind in set(map(type, actions)))
            numbered = whole and len(actions) > 0 and min(actions) >= 0 and max(actions) < 2**31
            known.actions = dict(zip(map(int, actions), actions, strict=True) if numbered else enumerate(actions))
        return known.actions

    def _list(self, handle: int) -> int:
        actions = self._actions(self._known[handle])
        self._legal[: len(actions)] = list(actions)
        return len(actions)

    def _advance(self, handle: int, number: int) -> Outcome:
        known = self._known[handle]
        last = known.outcomes.get(number)
        if last and self.deterministic:
            return last[1]
        action = (known.actions or self._actions(known))[number]
        if last and self._quick:  # most steps repeat the one before, which is quicker to see than to look up
            given = self._step(known.state, action)
            try:
                if given == last[0] and given[0] is not known.state:
                    return last[1]
            except ValueError:  # arrays have no plain equality
                self._quick = False
            self._check_intact(known, given)
        else:
            given = self._step_from(known, action)
        state, reward, done = _read(given)
        successor = self._meet(state, done)
        stays = self._known[successor].player == known.player if self._player else self.players == 1
        outcome = successor, -reward if known.player else reward, done, 1.0 if stays else -1.0
        if self.deterministic:
            self._keep(successor)
        if done or successor < len(self._known) - 1:  # else the handle may not last
            known.outcomes[number] = given, outcome
        return outcome

    def _roll_out(self, handle: int, steps: int) -> tuple[float, int]:
        """The loop of `worlds.roll_out`. A call back for each step would cost as much as a simple model's step."""
        known, rollout, uniform, step = self._known[handle], self._rollout, self._random, self._step
        is_terminal, available = self.env.is_terminal, self.env.get_available_actions
        state, total, factor = known.state, 0.0, -1.0 if known.player else 1.0
        discount = -self.discount if self.players == 2 and not self._player else self.discount
        for taken in range(steps):
            if is_terminal(state):
                return float(total), taken
            actions = available(state)
            if type(actions) is not list:
                actions = list(actions)
            if not actions:
                return float(total), taken
            action = rollout(state) if rollout else actions[int(uniform() * len(actions))]
            given = step(state, action) if taken else self._step_from(known, action)
            if type(given) is tuple and len(given) == 2 and type(given[1]) in (float, int):
                state, reward = given
            else:
                state, reward, done = _read(given)
                if done:
                    return total + factor * reward, taken
            total += factor * reward
            factor *= discount
        if self._leaf_value and self._available(state):
            total += factor * float(self._leaf_value(state)) * (-1 if self._mover(state) else 1)
        return total, steps


def _read(given: Any) -> tuple[Any, float, bool]:
    if not isinstance(given, tuple) or len(given) not in (2, 3):
        raise ModelError(f"step returned {given!r}; make it return (state, reward) or (state, reward, done)")
    try:
        return given[0], float(given[1]), len(given) == 3 and bool(given[2])
    except (TypeError, ValueError):
        raise ModelError(f"step gave the reward {given[1]!r}; give one number") from None
