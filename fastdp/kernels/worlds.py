"""What the search asks of a model, and the answers of a stored model and of one written in Python.

A world is a named tuple whose class has the functions below as methods; the search is compiled for each such
class. A state is an array of words, which `advance` changes in place.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import overload

from fastdp.kernels.callbacks import call_python
from fastdp.kernels.jit import INLINED, OPTIONS, Array, Kernel, generic, serial
from fastdp.kernels.sampling import Sampler, below, draw, first_above, pair_of, uniform


def _method(default: Kernel) -> Kernel:
    """Make a compiled call `f(world, ...)` run the method of that name, or `f` itself if the class has none."""
    overload(default, jit_options=INLINED, strict=False)(
        lambda world, *_: getattr(world.instance_class, default.__name__, default)
    )
    return default


@_method
def list_actions(world: Any, state: Array) -> int:
    """Put the legal actions at the start of `world.legal`, and count them."""
    raise NotImplementedError


@_method
def advance(world: Any, state: Array, action: int, stream: Array) -> tuple[float, bool, float]:
    """Draw an outcome. Return the mover's reward, done, and the turn: -1 if the other player moves next, or 1."""
    raise NotImplementedError


@_method
def number(world: Any, state: Array) -> int:
    """Return the state's index."""
    return np.int64(state[0])


@_method
def keep(world: Any, state: Array) -> None:
    """Hear that the state just reached will be needed again."""


@_method
def pick(world: Any, state: Array, stream: Array) -> int:
    """Return the rollout policy's action, or -1 if there is none."""
    raise NotImplementedError


@_method
def worth(world: Any, state: Array) -> float:
    """Return the value of the state at which a rollout is cut off."""
    return 0.0


@_method
def roll_out(world: Any, state: Array, steps: int, discount: float, stream: Array) -> tuple[float, int]:
    """Return the mover's return over at most `steps` steps, and how many were taken."""
    total, factor = 0.0, 1.0
    for step in range(steps):
        action = pick(world, state, stream)
        if action < 0:
            return total, step
        reward, done, turn = advance(world, state, action, stream)
        total += factor * reward
        if done:
            return total, step
        factor *= discount * turn
    return total + factor * worth(world, state), steps


@generic
def any_action(world: Any, state: Array, stream: Array) -> int:
    count = list_actions(world, state)
    return np.int64(world.legal[below(stream, count)]) if count else -1


class Stored(NamedTuple):
    """A state is its index."""

    legal: Array
    sampler: Sampler
    policy: Array  # (pairs,): the rollout's probabilities, summed up within each state; empty to choose evenly
    values: Array  # (states,): the leaf values; may be empty
    ask_action: int  # the addresses of Python functions to use in their place, or 0
    ask_value: int

    def list_actions(self, state: Array) -> int:
        start, stop = self.sampler.state_ptr[state[0]], self.sampler.state_ptr[state[0] + np.uint64(1)]
        for pair in range(start, stop):
            self.legal[pair - start] = self.sampler.actions[pair]
        return np.int64(stop - start)

    def advance(self, state: Array, action: int, stream: Array) -> tuple[float, bool, float]:
        state[0], reward, done = draw(self.sampler, pair_of(self.sampler, np.int64(state[0]), action), stream)
        return reward, done, 1.0

    def pick(self, state: Array, stream: Array) -> int:
        start, stop = self.sampler.state_ptr[state[0]], self.sampler.state_ptr[state[0] + np.uint64(1)]
        if start == stop:
            return -1
        if self.ask_action:
            return call_python(self.ask_action, (state[0],), 0)
        if len(self.policy):
            return np.int64(self.sampler.actions[first_above(self.policy, start, stop, uniform(stream))])
        return np.int64(self.sampler.actions[start + below(stream, stop - start)])

    def worth(self, state: Array) -> float:
        if self.sampler.state_ptr[state[0]] == self.sampler.state_ptr[state[0] + np.uint64(1)]:
            return 0.0
        if self.ask_value:
            return call_python(self.ask_value, (state[0],), 0.0)
        return self.values[state[0]] if len(self.values) else 0.0


class Hosted(NamedTuple):
    """A state is a handle on a Python object, and the other fields are the addresses of Python functions."""

    legal: Array
    ask_actions: int
    ask_outcome: int
    ask_to_keep: int
    ask_return: int

    def list_actions(self, state: Array) -> int:
        return call_python(self.ask_actions, (state[0],), 0)

    def advance(self, state: Array, action: int, stream: Array) -> tuple[float, bool, float]:
        state[0], reward, done, turn = call_python(self.ask_outcome, (state[0], action), (0, 0.0, False, 0.0))
        return reward, done, turn

    def keep(self, state: Array) -> None:
        call_python(self.ask_to_keep, (state[0],), False)

    def roll_out(self, state: Array, steps: int, discount: float, stream: Array) -> tuple[float, int]:
        return call_python(self.ask_return, (state[0], steps), (0.0, 0))


def compile_for(kind: type, loop: Kernel) -> Kernel:
    """Compile a loop for one class of world. Those that hold a user's functions cannot be cached."""
    return serial(loop) if kind in (Stored, Hosted) else numba.njit(loop, **OPTIONS)
