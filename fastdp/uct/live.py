"""Search a live Gymnasium environment, which has no states to hand over: only itself, and what it shows."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from numbers import Number
from types import NoneType
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import Array
from fastdp.kernels.worlds import Hosted
from fastdp.uct.hosted import HostedWorld, Known, fingerprint

# Parts that stepping leaves alone, and that are slow to copy or cannot be.
_SHARED = "P", "spec", "action_space", "observation_space", "_action_space", "_observation_space", "_cached_spec"
_DISPLAY = "render_mode", "window", "window_surface", "screen", "clock", "surf"


@dataclass(frozen=True, eq=False)
class LiveEnvironment:
    """What `Simulator.from_env` returns."""

    env: Any
    get_state: Any
    set_state: Any
    gamma: float

    def __post_init__(self) -> None:
        space = getattr(self.env, "action_space", None)
        if type(space).__name__ != "Discrete":
            raise ModelError(
                f"the action space is {space}; the search needs a Gymnasium environment with Discrete actions"
            )
        if (self.get_state is None) != (self.set_state is None):
            raise ModelError("give both get_state and set_state, or neither")
        if self.get_state is None and hasattr(self.env.unwrapped, "_ezpickle_args"):
            raise ModelError("a copy of this environment would not keep its state; give get_state and set_state")


class Working:
    """The search's own copy, with the methods of a Python environment. It ignores the state that they are given."""

    def __init__(self, live: LiveEnvironment) -> None:
        space = live.env.action_space
        self.gamma, self.actions = live.gamma, list(range(int(space.start), int(space.start + space.n)))
        self.env: Any = None
        self.at: Known | None = None  # the state of the tree that the copy is in

    def get_available_actions(self, state: Any) -> list[int]:
        return self.actions

    def is_terminal(self, state: Any) -> bool:
        return False

    def step(self, state: Any, action: int) -> tuple[Any, float, bool]:
        self.at = None
        observation, reward, terminated, truncated, _ = self.env.step(action)
        return observation, reward, terminated or truncated


class LiveWorld(HostedWorld):
    """States are observations. One working copy follows each simulation, and is put back whenever the tree jumps."""

    def __init__(self, live: LiveEnvironment, rollout: Any, leaf_value: Any) -> None:
        super().__init__(Working(live), 1, rollout, leaf_value)
        self._live = live
        self._snapshots: dict[Known, Any] = {}
        self._memo, self._lent = _parts_to_share(live.env), None
        try:
            self.env.env = self._first_copy({})
        except Exception as error:
            if live.get_state is None:
                raise ModelError(f"the environment cannot be copied ({error}); give get_state and set_state") from error
            self._lent = live.env.unwrapped
            self.env.env = self._first_copy({id(self._lent): self._lent})

    def _first_copy(self, kept: dict[int, Any]) -> Any:
        """Copy the environment, and note the generators in it. All later copies share those, once they are reseeded."""
        self._memo |= kept
        memo = dict(self._memo)
        copy = deepcopy(self._live.env, memo)
        self._generators = [
            one for one in memo.values() if isinstance(one, np.random.Generator | np.random.RandomState | random.Random)
        ]
        self._memo |= {id(one): one for one in self._generators}
        if copy.unwrapped is not self._lent:
            vars(copy.unwrapped).update({name: None for name in _DISPLAY if name in vars(copy.unwrapped)})
        return copy

    def compiled(self, rng: np.random.Generator) -> Hosted:
        self._rng = rng
        for generator in self._generators:
            seed = int(rng.integers(2**32))
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(seed).state
            else:
                generator.seed(seed)
        self._memo[id(rng)] = rng
        for snapshot in self._snapshots.values() if self._live.get_state is None else ():
            snapshot.unwrapped.np_random = rng
        return super().compiled(rng)

    @contextmanager
    def searching(self) -> Iterator[None]:
        """Put back an environment that had to be used itself."""
        if self._lent is None:
            yield
            return
        snapshot, attributes = deepcopy(self._live.get_state(self._lent)), dict(vars(self._lent))
        self._lent.render_mode = None
        try:
            yield
        finally:
            vars(self._lent).clear()
            vars(self._lent).update(attributes)
            self._live.set_state(self._lent, snapshot)

    def encode(self, state: Any) -> Array:
        core = self._live.env.unwrapped
        if hasattr(core, "P") and getattr(core, "s", state) != state:
            raise ModelError(f"the environment is in state {core.s}, not {state!r}; give its last observation")
        root = self._known[-1] = Known(state, object(), 0)
        super()._keep(len(self._known) - 1)
        self._snapshots[root] = self._snapshot(self._live.env if self._live.get_state else self.env.env)
        return np.array([len(self._known) - 2], np.uint64)

    def same(self, row: Array, state: Any) -> bool:
        return bool(fingerprint(self.state(row)) == fingerprint(state))

    def _inherit(self, earlier: Any, known: Known) -> Known:
        heir = super()._inherit(earlier, known)
        self._memo |= earlier._memo
        self._snapshots[heir] = earlier._snapshots[known]
        return heir

    def after(self, row: Array, action: int) -> tuple[Array, bool]:
        with self.searching():
            return super().after(row, action)

    def _snapshot(self, env: Any) -> Any:
        if not self._live.get_state:
            return deepcopy(env, dict(self._memo))
        # `get_state` tends to leave out counters and flags, such as a time limit's.
        plain = [_numbers(layer, (Number, NoneType) if layer is env.unwrapped else ()) for layer in _layers(env)]
        return deepcopy(self._live.get_state(env.unwrapped)), plain

    def _keep(self, handle: int) -> bool:
        if (new := super()._keep(handle)) and self._known[handle] is self.env.at:
            self._snapshots[self.env.at] = self._snapshot(self.env.env)
        return new

    def _step_from(self, known: Known, action: Any) -> tuple[Any, float, bool]:
        if known is not self.env.at:
            if self._live.get_state:
                snapshot, plain = self._snapshots[known]
                for layer, attributes in zip(_layers(self.env.env), plain, strict=True):
                    vars(layer).update(attributes)
                self._live.set_state(self.env.env.unwrapped, deepcopy(snapshot))
                self.env.env.unwrapped.np_random = self._rng
            else:
                self.env.env = self._snapshot(self._snapshots[known])
        observation, reward, done = self._step(known.state, action)
        return deepcopy(observation), reward, done

    def _advance(self, handle: int, number: int) -> tuple[int, float, bool, float]:
        outcome = super()._advance(handle, number)
        self.env.at = self._known[outcome[0]]
        return outcome


def _layers(env: Any) -> Iterator[Any]:
    """The wrappers, and then the environment itself."""
    while env is not None:
        yield env
        env = vars(env).get("env")


def _numbers(layer: Any, kinds: tuple[type, ...]) -> dict[str, Any]:
    """The attributes that are integers, or of other `kinds`."""
    found = {name: value for name, value in vars(layer).items() if type(value) is int or isinstance(value, kinds)}
    return {name: value for name, value in found.items() if name not in (*_DISPLAY, "_np_random")}


def _parts_to_share(env: Any) -> dict[int, Any]:
    parts = [vars(layer)[name] for layer in _layers(env) for name in (*_SHARED, *_DISPLAY) if name in vars(layer)]
    return {id(part): part for part in parts}
