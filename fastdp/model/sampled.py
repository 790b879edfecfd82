"""Make a world, as `kernels.worlds` describes, out of compiled functions: a simulator's, or those of a `Dynamics`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import count
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from fastdp.errors import ModelError
from fastdp.kernels.build import ROW_SUM_TOLERANCE
from fastdp.kernels.callbacks import call_python
from fastdp.kernels.generators import GENERATOR, generator_at
from fastdp.kernels.jit import Array, Kernel
from fastdp.kernels.sampling import below, uniform
from fastdp.kernels.tree import copy_words
from fastdp.kernels.worlds import any_action
from fastdp.model.compiling import NUMBER, adapter, compile_typed, constant, parameters
from fastdp.model.dynamics import Dynamics
from fastdp.model.stage import Stage, compiled_source, sizes_of

BLIND_TRIES = 4  # random actions that a rollout tests before it lists the legal ones
_serial_numbers = count()


class Sampled:
    """`take(words, action, stream, context)` is `worlds.advance`; `allows(words, action, context)` tests an action.

    A context is a tuple that begins with a generator's addresses. `read` turns words into a state of the numba type
    `kind`, and `number` turns an action as the user writes it into its number, or -1.
    """

    def __init__(
        self, read: Any, kind: Any, n_actions: int, take: Kernel, allows: Kernel, number: Any = None, index: Any = None
    ) -> None:
        self.read, self.kind, self.n_actions, self.take, self.allows = read, kind, n_actions, take, allows
        self._number, self._index = number, index or constant(0)
        self.world_class = lru_cache(16)(self._world_class)

        def list_legal(words: Array, out: Array, context: Any) -> int:
            found = 0
            for action in range(n_actions):
                out[np.uint64(found)] = action
                found += allows(words, action, context)
            return found

        self.list_legal = adapter(list_legal, _nrt=False)

    def _world_class(self, rollout: Any, leaf_value: Any) -> type:
        read, n_actions, take, allows, list_legal, index = (
            self.read,
            self.n_actions,
            self.take,
            self.allows,
            self.list_legal,
            self._index,
        )

        class Compiled(NamedTuple):
            legal: Array
            context: Any
            ask_action: int  # the address of a Python function that chooses for the state in `asked`, or 0
            asked: Array

            def list_actions(self, state: Array) -> int:
                return list_legal(state, self.legal, self.context)

            def advance(self, state: Array, action: int, stream: Array) -> tuple[float, bool, float]:
                return take(state, action, stream, self.context)

            def number(self, state: Array) -> int:
                return index(state)

            def pick(self, state: Array, stream: Array) -> int:
                for _ in range(BLIND_TRIES):
                    action = below(stream, n_actions)
                    if allows(state, action, self.context):
                        break
                else:
                    action = any_action(self, state, stream)
                if self.ask_action and action >= 0:
                    copy_words(state, self.asked)
                    return call_python(self.ask_action, (0,), 0)
                return action

        if leaf_value:
            value = compile_typed(leaf_value, "leaf_value", NUMBER, self.kind)
            worth = adapter(lambda words, context: np.float64(value(read(words))) * context[1])

            def worth_of(self: Compiled, state: Array) -> float:
                return worth(state, self.context) if list_legal(state, self.legal, self.context) else 0.0

            Compiled.worth = worth_of  # type: ignore[attr-defined]
        if rollout:
            random, number = (
                len(parameters(rollout, "rollout")) > 1,
                self._number or adapter(lambda action: np.int64(action)),
            )
            policy = compile_typed(
                rollout,
                "rollout",
                types.Integer | types.BaseTuple if self._number else types.Integer,
                self.kind,
                *[GENERATOR] * random,
            )
            choose = adapter(
                (lambda words, rng: number(policy(read(words), generator_at(rng))))
                if random
                else lambda words, rng: number(policy(read(words)))
            )

            def pick(self: Compiled, state: Array, stream: Array) -> int:
                for action in range(n_actions - 1, -2, -1):  # is any legal?
                    if action < 0:
                        return -1
                    if allows(state, action, self.context):
                        break
                action = choose(state, self.context[0])
                if not (0 <= action < n_actions and allows(state, action, self.context)):
                    raise ModelError("rollout gave an action that is not legal; make it choose among the legal ones")
                return action

            Compiled.pick = pick  # type: ignore[method-assign]
        Compiled.__name__ = f"Compiled{next(_serial_numbers)}"  # numba tells named tuples apart by name
        return Compiled


class SampledDynamics:
    """One thread's way of drawing from a `Dynamics`. A state's words are its digits, so any size will do."""

    def __init__(self, model: Dynamics, rng: tuple[int, ...]) -> None:
        self.model, self.sampled = model, model.stages[0].remember("sampled", lambda: _sampled(model.stages))
        self.asked = np.zeros(max(len(sizes_of(stage.source)) for stage in model.stages), np.uint64)
        self._refuse = self._diagnose
        self.context = rng, model.sign, model.normalize, model.params, self.asked, id(self._refuse)

    def world(self, rollout: Any = None, leaf_value: Any = None, ask_action: Callable[[int], int] | None = None) -> Any:
        self._ask = ask_action
        legal = np.empty(self.model.n_actions + 32, np.int32)
        return self.sampled.world_class(rollout, leaf_value)(
            legal, self.context, id(ask_action) if ask_action else 0, self.asked
        )

    def _diagnose(self, place: int, action: int) -> None:
        model, stage = self.model, self.model.stages[place]
        raise stage.diagnose(label_of(stage.source, self.asked), action, model.params, model.sign, model.normalize)


def label_of(shape: Any, words: Array) -> Any:
    return tuple(words[: len(shape)].tolist()) if isinstance(shape, tuple) else int(words[0])


def words_of(model: Dynamics, state: Any) -> Array:
    return np.array(np.atleast_1d(model.states[model.index(state)]), np.uint64)


@cache
def _digits(length: int) -> Any:
    return compiled_source(
        f"def function(words): return ({', '.join(f'int64(words[{axis}])' for axis in range(length))},)"
    )


def _numberer(shape: Any) -> Any:
    """Compile the way from a label within `shape` to its number, or -1."""
    sizes, digit = sizes_of(shape), "label[{}]" if isinstance(shape, tuple) else "label"
    inside = " and ".join(f"0 <= {digit.format(axis)} < {size}" for axis, size in enumerate(sizes))
    total = " + ".join(
        f"int64({digit.format(axis)}) * {math.prod(sizes[axis + 1 :]) % 2**62}" for axis in range(len(sizes))
    )
    return compiled_source(f"def function(label): return {total} if {inside} else -1")


def _sampled(stages: list[Stage]) -> Sampled:
    first, length = stages[0], len(sizes_of(stages[0].source))
    digits, weigh, draw = _digits(length), _weigher(first), None
    for place in reversed(range(len(stages))):
        draw = _drawer(stages[place], place, draw)
    assert draw

    def take(words: Array, action: int, stream: Array, context: Any) -> tuple[float, bool, float]:
        to, reward, done = draw(digits(words), action, stream, context)
        for axis in range(length):
            words[axis] = to[axis]
        return reward, done, 1.0

    number = _numberer(sizes_of(first.source))
    return Sampled(
        digits if isinstance(first.source, tuple) else adapter(lambda words: np.int64(words[0])),
        numba.typeof(first.states[0]),
        first.n_actions,
        adapter(take, _nrt=False),
        adapter(lambda words, action, context: weigh(digits(words), action, context) != 0, _nrt=False),
        _numberer(first.actions),
        adapter(lambda words: number(digits(words))),
    )


def _weigher(stage: Stage) -> Kernel:
    outcome, n_events = stage.outcome, stage.n_events

    def weigh(state: Any, action: int, context: Any) -> float:
        """Return the sum of the probabilities: 0 if the action is absent, and NaN if some outcome is at fault."""
        total = 0.0
        for event in range(n_events):
            chance, _, inside, reward, _ = outcome(state, action, event, context[3])
            if chance != 0:
                if context[1] * reward == -np.inf:
                    return 0.0
                total += chance if inside and chance > 0 and abs(reward) < np.inf else np.nan
        return total

    return stage.remember("weigh", lambda: adapter(weigh, forceinline=False, _nrt=False))


def _drawer(stage: Stage, place: int, later: Any) -> Kernel:
    outcome, weigh, n_events = stage.outcome, _weigher(stage), stage.n_events
    tolerance, onward = (
        ROW_SUM_TOLERANCE + 1e-15 * n_events,
        later or adapter(lambda state, action, stream, context: (state, 0.0, False)),
    )

    def draw(state: Any, action: int, stream: Array, context: Any) -> tuple[Any, float, bool]:
        total = weigh(state, action, context)
        if not (0 < total < np.inf if context[2] else abs(total - 1) <= tolerance):
            for axis in range(len(state)):
                context[4][axis] = state[axis]
            call_python(context[5], (place, action), 0)
        left, drawn = uniform(stream) * total, 0
        for event in range(n_events if n_events > 1 else 0):
            chance = outcome(state, action, event, context[3])[0]
            drawn, left = event if chance != 0 else drawn, left - chance
            if left < 0:
                break
        _, to, _, reward, done = outcome(state, action, drawn, context[3])
        to, more, _ = onward(to, 0, stream, context)
        return to, context[1] * reward + more, done

    return adapter(draw, _nrt=False)
