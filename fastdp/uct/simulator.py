"""A model or a game given as a few plain functions, which numba compiles into the search."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numba import types

from fastdp.errors import ModelError
from fastdp.kernels.generators import GENERATOR, addresses, generator_at
from fastdp.kernels.jit import Array
from fastdp.kernels.tree import MOST_ACTIONS
from fastdp.model.compiling import NUMBER, adapter, compile_function, compile_typed, constant, parameters
from fastdp.model.inputs import check_count, check_discount
from fastdp.model.sampled import Sampled
from fastdp.model.sampler import random_generator
from fastdp.uct.layout import Layout
from fastdp.uct.live import LiveEnvironment
from fastdp.uct.world import World


class Simulator:
    """A model or a game that can only be sampled, as plain functions that fastdp compiles.

    Args:
        start: A state: a number, a NumPy array, or a tuple of those. Every state has its form and types.
        step: `step(state, action) -> (next_state, reward, done)`. It may change an array in place. With a third
            parameter it gets a seeded `numpy.random.Generator`.
        actions: How many there are. They are numbered from 0.
        legal: `legal(state, action) -> bool`; by default all are. A state without a legal action is terminal.
        players: With 2, turns alternate and a reward is the mover's.
        current_player: `current_player(state) -> 0 or 1`, for a game whose turns need not alternate. Rewards are
            then player 0's.
        discount: Of each step.
        deterministic: A promise that `step` has no randomness. The tree is then smaller, and results are proved.
    """

    def __init__(
        self,
        start: Any,
        step: Callable[..., tuple[Any, float, bool]],
        actions: int,
        *,
        legal: Callable[[Any, int], bool] | None = None,
        players: int = 1,
        current_player: Callable[[Any], int] | None = None,
        discount: float = 1.0,
        deterministic: bool = False,
    ) -> None:
        self.n_actions, self.discount = check_count(actions, "actions", most=MOST_ACTIONS), check_discount(discount)
        self.players = 2 if current_player else check_count(players, "players", most=2)
        self.deterministic, self._layout = bool(deterministic), Layout(start)
        self._start = self._layout.encode(start)
        if deterministic and len(parameters(step, "step")) > 2:
            raise ModelError("step takes a random generator, so it is not deterministic; drop one of the two")
        self._sampled = self._compile(step, legal, current_player)

    @staticmethod
    def from_env(env: Any, get_state: Any = None, set_state: Any = None, *, discount: float = 1.0) -> LiveEnvironment:
        """Search a live Gymnasium environment with discrete actions, from wherever it stands at each search.

        It is copied, unless `get_state(env) -> snapshot` and `set_state(env, snapshot)` are given, which get the
        unwrapped environment. The state to pass to `search` is its last observation.
        """
        return LiveEnvironment(env, get_state, set_state, check_discount(discount))

    @property
    def start(self) -> Any:
        return self._layout.decode(self._start)

    def get_available_actions(self, state: Any) -> list[int]:
        return self._actions_of(self._layout.encode(state))

    def is_terminal(self, state: Any) -> bool:
        """Whether no action is legal. An ending that only `step` reports does not show here."""
        return not self.get_available_actions(state)

    def step(self, state: Any, action: int, rng: Any = None) -> tuple[Any, float, bool]:
        """Return (next_state, the mover's reward, done), leaving `state` as it was. `rng` is a generator or a seed."""
        row, rng = self._layout.encode(state), random_generator(rng)
        if not isinstance(action, Integral) or action not in self._actions_of(row):
            raise ModelError(f"action {action!r} is not legal in state {state!r}; choose among {self._actions_of(row)}")
        reward, done, _ = self._take(row, int(action), rng)
        return self._layout.decode(row), reward, done

    def state_after(self, actions: Iterable[int], rng: Any = None) -> Any:
        """Play some actions from the start."""
        state, done, rng = self.start, False, random_generator(rng)
        for action in actions:
            if done:
                raise ModelError(f"the game is over before action {action!r}; give fewer actions")
            state, _, done = self.step(state, action, rng)
        return state

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n_actions:,} actions, players={self.players}, discount={self.discount})"

    def _compile(self, step: Any, legal: Any, current_player: Any) -> Sampled:
        layout, random, alternate = self._layout, len(parameters(step, "step")) > 2, self.players == 2
        compiled, result = compile_function(step, "step", layout.kind, types.int64, *[GENERATOR] * random)
        if not (
            isinstance(result, types.BaseTuple)
            and len(result) == 3
            and all(isinstance(one, NUMBER) for one in result.types[1:])
        ):
            raise ModelError(f"step returns {result}; make it return (next_state, reward, done) on every path")
        if mismatch := layout.mismatch(result[0]):
            raise ModelError(f"step returns a state with {mismatch}")
        read, write, step = (
            layout.read,
            layout.write,
            compiled if random else adapter(lambda state, action, rng: compiled(state, action)),
        )
        allowed = compile_typed(legal, "legal", NUMBER, layout.kind, types.int64) if legal else constant(True)
        player = current_player and compile_typed(
            current_player, "current_player", types.Boolean | types.Integer, layout.kind
        )

        @adapter
        def in_turn(words: Array, action: int, stream: Array, context: Any) -> tuple[float, bool, float]:
            state, reward, done = step(read(words), action, generator_at(context[0]))
            write(words, state)
            return np.float64(reward), bool(done), -1.0 if alternate else 1.0

        @adapter
        def by_player(words: Array, action: int, stream: Array, context: Any) -> tuple[float, bool, float]:
            mover = player(read(words))
            if mover != 0 and mover != 1:
                raise ModelError("current_player gave a number other than 0 or 1")
            reward, done, _ = in_turn(words, action, stream, context)
            return 0.0 - reward if mover else reward, done, 1.0 if done or player(read(words)) == mover else -1.0

        allows = adapter(lambda words, action, context: bool(allowed(read(words), action)))
        return Sampled(read, layout.kind, self.n_actions, by_player if player else in_turn, allows)

    def _actions_of(self, row: Array) -> list[int]:
        out = np.empty(self.n_actions, np.int32)
        return out[: self._sampled.list_legal(row, out, ((0, 0, 0, 0), 1.0))].tolist()

    def _take(self, row: Array, action: int, rng: np.random.Generator) -> tuple[float, bool, float]:
        return self._sampled.take(row, action, row, (addresses(rng), 1.0))


class SimulatedWorld(World):
    def __init__(self, simulator: Simulator, rollout: Any, leaf_value: Any) -> None:
        self._simulator, self._layout = simulator, simulator._layout
        self.discount, self.players, self.deterministic = simulator.discount, simulator.players, simulator.deterministic
        self.widest, self.words = simulator.n_actions, self._layout.words
        for function, role in ((rollout, "rollout"), (leaf_value, "leaf_value")):
            if function is not None:
                parameters(function, role)
        self._class = simulator._sampled.world_class(rollout, leaf_value)

    def compiled(self, rng: np.random.Generator) -> Any:
        return self._class(np.empty(self.widest + 32, np.int32), (addresses(rng), 1.0), 0, np.empty(0, np.uint64))

    def encode(self, state: Any) -> Array:
        return self._layout.encode(state)

    def decode(self, rows: Array) -> Any:
        return self._layout.decode_all(rows)

    def legal(self, row: Array) -> list[int]:
        return self._simulator._actions_of(row.copy())

    def after(self, row: Array, action: int) -> tuple[Array, bool]:
        row = row.copy()
        return row, self._simulator._take(row, action, self._viewing)[1]

    @cached_property
    def _viewing(self) -> np.random.Generator:
        return np.random.default_rng(0)
