"""Search a model written in Python, whose states and actions are any objects. The compiled loops call back here."""

from __future__ import annotations

import random
from collections.abc import Hashable
from copy import deepcopy
from numbers import Integral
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
_ATOMS = frozenset({int, float, bool, str, bytes, type(None)})


def fingerprint(state: Any) -> Hashable:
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
    if isinstance(state, set):
        return frozenset(state)
    if kind.__hash__ not in (None, object.__hash__) or callable(state):
        return state
    try:  # what pickle would keep of it
        _, arguments, *contents = state.__reduce_ex__(4)
        return kind, fingerprint([arguments, contents[:1], *(list(items or ()) for items in contents[1:3])])
    except (TypeError, RecursionError):
        return id(state), object()


class Known:
    """What has been asked about one state."""

    __slots__ = "actions", "key", "outcomes", "player", "state"

    def __init__(self, state: Any, key: Hashable, player: int) -> None:
        self.state, self.key, self.player = state, key, player
        self.actions: dict[int, Any] | None = None  # by number
        self.outcomes: dict[int, tuple[int, float, bool, float]] = {}  # in a deterministic model


class HostedWorld(World):
    """A row holds a handle: a place in the list of known states, whose last is the latest not to be kept."""

    widest, parallel = MOST_ACTIONS, False

    def __init__(self, env: Any, players: int | None, rollout: Any, leaf_value: Any) -> None:
        self.env, self._rollout, self._leaf_value = env, rollout, leaf_value
        self._player = getattr(env, "current_player", None)
        if self._player is not None and not callable(self._player):
            raise ModelError("the environment's current_player must be a function of the state; rename any other")
        self.players = 2 if self._player else players or 1
        self.discount = check_discount(getattr(env, "gamma", 1.0))
        self.deterministic = getattr(env, "deterministic", False) is True
        if rollout is not None and not callable(rollout):
            self._rollout = rollout.__getitem__
        if leaf_value is not None and not callable(leaf_value):
            self._leaf_value = leaf_value.__getitem__
        self._known: list[Any] = [None]
        self._handles: dict[Hashable, int] = {}
        self._legal, self._random = np.empty(MOST_ACTIONS, np.int32), random.Random(0).random
        self._mutates: bool | None = None  # whether `step` changes the state that it is given

    def compiled(self, rng: np.random.Generator) -> Hosted:
        self._random = random.Random(int(rng.integers(2**63))).random
        self._asks = self._list, self._advance, self._keep, self._roll_out
        return Hosted(self._legal, *map(id, self._asks))

    def encode(self, state: Any) -> Array:
        if self._mutates is None:
            self._mutates = self._probe(state)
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
                self._known[-1] = known
                self._keep(len(self._known) - 1)
            row[0] = self._handles[known.key]

    def _available(self, state: Any) -> Any:
        if self.env.is_terminal(state):
            return ()
        actions = self.env.get_available_actions(state)
        return actions if type(actions) in (list, tuple, range) else list(actions)

    def _step(self, state: Any, action: Any) -> tuple[Any, float, bool]:
        outcome = self.env.step(state, action)
        if not isinstance(outcome, tuple) or len(outcome) not in (2, 3):
            raise ModelError(f"step returned {outcome!r}; make it return (state, reward) or (state, reward, done)")
        try:
            return outcome[0], float(outcome[1]), len(outcome) == 3 and bool(outcome[2])
        except (TypeError, ValueError):
            raise ModelError(f"step gave the reward {outcome[1]!r}; give one number") from None

    def _step_from(self, known: Known, action: Any) -> tuple[Any, float, bool]:
        """Step from a state that must stay as it is."""
        outcome = self._step(deepcopy(known.state) if self._mutates else known.state, action)
        if outcome[0] is known.state and fingerprint(known.state) != known.key:
            raise ModelError("step changes its state in place, but only now and then; make it return a new one")
        return outcome

    def _probe(self, state: Any) -> bool:
        state = deepcopy(state)
        for _ in range(PROBED_STEPS):
            if type(state) in _ATOMS or not (actions := self._available(state)):
                break
            before = fingerprint(state)
            successor, _, done = self._step(state, actions[int(self._random() * len(actions))])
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

    def _meet(self, state: Any) -> int:
        key = fingerprint(state)
        handle = self._handles.get(key)
        if handle is None:
            over = self._player and self.env.is_terminal(state)  # then nobody need be to move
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
            numbered = all((type(one) is int or isinstance(one, Integral)) and 0 <= one < 2**31 for one in actions)
            known.actions = dict(zip(map(int, actions), actions, strict=True) if numbered else enumerate(actions))
        return known.actions

    def _list(self, handle: int) -> int:
        actions = self._actions(self._known[handle])
        self._legal[: len(actions)] = list(actions)
        return len(actions)

    def _advance(self, handle: int, number: int) -> tuple[int, float, bool, float]:
        known = self._known[handle]
        if self.deterministic and number in known.outcomes:
            return known.outcomes[number]
        state, reward, done = self._step_from(known, (known.actions or self._actions(known))[number])
        if done and self._player:
            self._known[-1] = Known(state, object(), 0)
            successor = len(self._known) - 1
        else:
            successor = self._meet(state)
        stays = self._known[successor].player == known.player if self._player else self.players == 1
        outcome = successor, -reward if known.player else reward, done, 1.0 if stays else -1.0
        if self.deterministic:
            self._keep(successor)
            known.outcomes[number] = outcome
        return outcome

    def _roll_out(self, handle: int, steps: int) -> tuple[float, int]:
        """The loop of `worlds.roll_out`. A call back for each step would cost as much as a simple model's step."""
        known, available, step, rollout, uniform = (
            self._known[handle],
            self._available,
            self._step,
            self._rollout,
            self._random,
        )
        state, total, factor = known.state, 0.0, -1.0 if known.player else 1.0
        discount = -self.discount if self.players == 2 and not self._player else self.discount
        for taken in range(steps):
            if not (actions := available(state)):
                return total, taken
            action = rollout(state) if rollout else actions[int(uniform() * len(actions))]
            state, reward, done = step(state, action) if taken else self._step_from(known, action)
            total += factor * reward
            if done:
                return total, taken
            factor *= discount
        if self._leaf_value and available(state):
            total += factor * float(self._leaf_value(state)) * (-1 if self._mover(state) else 1)
        return total, steps
