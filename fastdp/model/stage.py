"""Compile one function of a `Dynamics`, and walk through its outcomes for some states."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from fastdp.errors import ModelError
from fastdp.kernels import outcomes
from fastdp.kernels.jit import NO_INDICES, NO_NUMBERS, OPTIONS, Array, Kernel
from fastdp.model.compiling import NUMBER, adapter, compile_function, freeze_params, parameters, result_type
from fastdp.model.inputs import check_count
from fastdp.model.labels import Grid
from fastdp.model.storage import Rows, Storage

Shape = int | tuple[int, ...]
Settings = tuple[Any, float, bool]  # params, sign, normalize
BLOCK_EVENTS = 2**20  # walked through at a time
# What each kind of function takes after the state, and where its result has (probability, next state, reward, done).
KINDS = {
    "step": (("action", "event"), ("out[0]", "out[1]", "out[2]", "out[3]"), "(probability, next_state, reward, done)"),
    "decide": (("action",), ("1.0", "out[0]", "out[1]", "False"), "(post_state, reward)"),
    "chance": (("event",), ("out[0]", "out[1]", "out[2]", "False"), "(probability, next_state, reward)"),
}


def read_shape(given: Any, name: str) -> Shape:
    if isinstance(given, Sequence | np.ndarray) and len(given):
        return tuple(check_count(size, f"each size in {name}", most=2**62) for size in given)
    return check_count(given, name, most=2**62)


def labels_of(shape: Shape) -> range | Grid:
    return Grid(shape) if isinstance(shape, tuple) else range(shape)


def sizes_of(shape: Shape) -> tuple[int, ...]:
    return shape if isinstance(shape, tuple) else (shape,)


def _spelt(shape: Shape, number: str) -> str:
    """Source that turns a number into its label. The sizes are constants, which makes dividing by them cheap."""
    if isinstance(shape, int):
        return number
    digits = (
        f"int64(uint64({number}) // uint64({math.prod(shape[axis + 1 :])}) % uint64({size}))"
        for axis, size in enumerate(shape)
    )
    return f"({', '.join(digits)},)"


def compiled_source(source: str, counted: bool = False, **scope: Any) -> Any:
    """Tuples of a given length can be taken apart and built only by code that is written for that length."""
    scope |= {"int64": np.int64, "uint64": np.uint64, "float64": np.float64, "__name__": __name__}
    exec(source, scope)
    return adapter(scope["function"], no_cpython_wrapper=True, _nrt=counted)


class Block(NamedTuple):
    """The present pairs of some states in a row. A successor `s + n`, where n counts the targets, ends in s."""

    first: int
    storage: Storage
    actions: Array

    def copy(self) -> Block:
        old = self.storage
        rows = deepcopy(old.rows)
        storage = Storage(
            old.state_ptr.copy(), old.rewards.copy(), NO_INDICES, rows, old.ends, old.slack, old.errors.copy()
        )
        return Block(self.first, storage, self.actions.copy())


class Stage:
    """A function from a state of `source`, an action and an event to an outcome in `target`."""

    def __init__(
        self, function: Any, kind: str, source: Shape, target: Shape, actions: Shape, events: Shape, params: Any
    ) -> None:
        self.kind, self.source, self.target, self.actions, self.events = kind, source, target, actions, events
        self.n_states, self.n_targets, self.n_actions, self.n_events = (
            math.prod(sizes_of(one)) for one in (source, target, actions, events)
        )
        if self.n_actions > 2**31 - 1 or self.n_events > 2**31 - 1:
            raise ModelError(
                f"there are {self.n_actions:,} actions and {self.n_events:,} events, and the limit for each "
                f"is {2**31 - 1:,}"
            )
        given_params, params = params, freeze_params(params)
        taken, self._parts, form = KINDS[kind]
        shapes = {"state": source, "action": actions, "event": events}
        self._names = ["state", *taken, *["params"] * (len(parameters(function, kind)) > 1 + len(taken))]
        self.states, self.takes_params, self._remembered = labels_of(source), "params" in self._names, dict[str, Any]()
        if self.takes_params and params is None:
            raise ModelError(f"{kind} takes {len(self._names)} arguments; give params=, or drop the last")
        arguments = [numba.typeof(labels_of(shapes[name])[0] if name in shapes else params) for name in self._names]
        self._arguments = arguments
        self.function, result = compile_function(function, kind, *arguments, counted=False)
        self._check_result(result, form)
        self._compare(function, given_params)

    def _compare(self, function: Any, params: Any) -> None:
        """Compiled integers have 64 bits, and a negative power of one is 0. Try some calls both ways."""
        rng, frozen_params = np.random.default_rng(0), freeze_params(params)
        for share in (0.0, 1.0, *[None] * 6):
            given: dict[str, Any] = {"params": params}
            for name, shape in (("state", self.source), ("action", self.actions), ("event", self.events)):
                digits = tuple(
                    int(rng.integers(size)) if share is None else int(share) * (size - 1) for size in sizes_of(shape)
                )
                given[name] = digits if isinstance(shape, tuple) else digits[0]
            try:
                with np.errstate(all="ignore"):
                    plain = getattr(function, "py_func", function)(*map(given.get, self._names))
                    compiled = self.function(*map((given | {"params": frozen_params}).get, self._names))
                    both = [np.hstack(one).astype(float) for one in (plain, compiled)]
                    alike = np.allclose(both[0], both[1], rtol=1e-4, atol=1e-9, equal_nan=True) or (
                        self.kind != "decide" and plain[0] == compiled[0] == 0
                    )
            except Exception:  # a fault is reported where it matters
                continue
            if not alike:
                where = ", ".join(f"{name} {given[name]!r}" for name in self._names if name != "params")
                raise ModelError(
                    f"{where}: {self.kind} gives {plain!r} in Python and {compiled!r} when compiled, where "
                    "integers have "
                    "64 bits and no negative powers; write floats, as in 2.0 ** -n, and leave all chance to the events"
                )

    def check_params(self, params: Any) -> None:
        if self.takes_params:
            self._check_result(
                result_type(self.function, self.kind, *self._arguments[:-1], numba.typeof(params)), KINDS[self.kind][2]
            )

    def remember(self, name: str, make: Callable[[], Any]) -> Any:
        """Keep something compiled around this function, for every model that `replace` makes."""
        if name not in self._remembered:
            self._remembered[name] = make()
        return self._remembered[name]

    def _check_result(self, result: Any, form: str) -> None:
        place, length = int(self._parts[1][4]), len(sizes_of(self.target))
        items = list(result) if isinstance(result, types.BaseTuple) else []
        if len(items) != form.count(",") + 1 or not all(
            isinstance(one, NUMBER) for one in items[:place] + items[place + 1 :]
        ):
            raise ModelError(f"{self.kind} returns {result}; make it return {form} on every path")
        state = items[place]
        self._bare = isinstance(state, NUMBER)
        listed = isinstance(state, types.List) or (isinstance(state, types.Array) and state.ndim == 1)
        digits = (
            [state]
            if self._bare
            else [state.dtype] * length
            if listed
            else list(state)
            if isinstance(state, types.BaseTuple)
            else []
        )
        if len(digits) != length or not all(isinstance(one, NUMBER) for one in digits):
            raise ModelError(f"{self.kind} returns the state {state}; make it a tuple of {length} integers")

    @cached_property
    def outcome(self) -> Kernel:
        """(state's digits, action, event, params) -> (probability, digits, whether in range, reward, done)."""
        sizes, (probability, successor, reward, done) = sizes_of(self.target), self._parts
        given = ["to"] if self._bare else [f"to[{axis}]" for axis in range(len(sizes))]
        inside = " & ".join(
            f"(uint64(d{axis}) < uint64({size})) & (d{axis} == {given[axis]})" for axis, size in enumerate(sizes)
        )
        spelt = {"state": "state" if isinstance(self.source, tuple) else "state[0]", "params": "params"}
        spelt |= {"action": _spelt(self.actions, "action"), "event": _spelt(self.events, "event")}
        digits = f"({', '.join(f'd{axis}' for axis in range(len(sizes)))},)"
        source = f"""def function(state, action, event, params):
            out = user({", ".join(spelt[name] for name in self._names)})
            to = {successor}
            if {"False" if self._bare else f"len(to) != {len(sizes)}"}:
                return float64({probability}), {(0,) * len(sizes)}, False, float64({reward}), bool({done})
            {digits} = {", ".join(f"int64({one})" for one in given)},
            return float64({probability}), {digits}, {inside}, float64({reward}), bool({done})"""
        return compiled_source(source, self.function.targetoptions["_nrt"], user=self.function)

    def _walker(self, sink: outcomes.Sink) -> Kernel:
        digits = self.remember(
            "digits", lambda: compiled_source(f"def function(number): return {_spelt(sizes_of(self.source), 'number')}")
        )
        walk = outcomes.walker(self.outcome, digits, sizes_of(self.target), self.n_actions, self.n_events, sink)
        return numba.njit(walk, **OPTIONS)

    @cached_property
    def lister(self) -> Kernel:
        return self._walker(outcomes.LIST)

    @cached_property
    def backer(self) -> Any:
        return self._walker(outcomes.BACK_UP)

    def compiled_backer(self, settings: Settings) -> Any:
        """Return numba's overload of `backer` for these settings, without running it."""
        numbers, indices, table = np.empty(0), np.empty(0, np.uint32), np.empty((0, 0))
        example = 0, table, 0, 0, *settings, indices, (numbers, 0.0, 0.0, table, numbers, indices)
        self.backer.compile(signature := tuple(map(numba.typeof, example)))
        return self.backer.overloads[signature]

    def blocks(self, states: range, chosen: Array | None = None) -> list[range]:
        """Cut states into the runs that one call of a walker takes."""
        size = max(BLOCK_EVENTS // (self.n_events * (self.n_actions if chosen is None else 1) + 8), 1)
        return [states[first : first + size] for first in range(0, len(states), size)]

    def walk(
        self, walker: Kernel, states: range, settings: Settings, chosen: Array | None, out: tuple[Any, ...]
    ) -> tuple[bool, float]:
        """Go through the states, or their `chosen` pairs. Return whether any can end, and the rewards' slack."""
        reports, chosen = np.zeros((1, 5)), np.empty(0, np.uint32) if chosen is None else chosen
        with suppress(ArithmeticError, LookupError):
            walker(0, reports, states.start, states.stop, *settings, chosen, out)
        return self.facts(reports, settings)

    def facts(self, reports: Any, settings: Settings) -> tuple[bool, float]:
        """Sum up the workers' reports, or raise the fault of the first that did not finish."""
        state, action, finished, *_ = reports[reports[:, outcomes.FINISHED].argmin()].tolist()
        if not finished:
            raise self.diagnose(int(state), int(action), *settings)
        return bool(reports[:, outcomes.ENDS].max()), float(reports[:, outcomes.SLACK].max())

    def reader(self, settings: Settings, most_states: int, one_each: bool = False) -> Callable[..., Block]:
        """Return a function that lists some states, or one chosen pair of each, into memory that it uses again."""
        pairs = most_states * (1 if one_each else self.n_actions)
        state_ptr, actions, ptr, successors = (
            np.empty(size + 1, np.uint32) for size in (most_states, pairs, pairs, pairs * self.n_events)
        )
        rewards, errors, chances = np.empty(pairs), np.empty(pairs), np.empty(len(successors))
        out, state_ptr[0], ptr[0] = (state_ptr, actions, rewards, errors, ptr, successors, chances), 0, 0

        def read(states: range, chosen: Array | None = None) -> Block:
            (ends, slack), count = self.walk(self.lister, states, settings, chosen, out), int(state_ptr[len(states)])
            rows = Rows(ptr[: count + 1], successors[: ptr[count]], chances[: ptr[count]], self.n_events, NO_NUMBERS)
            storage = Storage(
                state_ptr[: len(states) + 1], rewards[:count], NO_INDICES, rows, ends, slack, errors[:count]
            )
            return Block(states.start, storage, actions[:count])

        return read

    def diagnose(self, number: int, action: int, params: Any, sign: float, normalize: bool) -> ModelError:
        """Say what is wrong with a pair. `action` may also be one of the faults of a whole state."""
        state, word, total = self.states[number], "reward" if sign > 0 else "cost", 0.0
        if action == outcomes.NONE_CHOSEN:
            return ModelError(f"state {state!r}: the policy takes no action, though there is one; give it")
        if action == outcomes.ALL_BARRED:
            return ModelError(
                f"state {state!r}: every action has a {word} of {-sign * math.inf}, which marks it absent; give one a "
                "finite value, or give all probability 0 to make the state terminal"
            )
        given = {"state": state, "action": labels_of(self.actions)[action], "params": params}
        pair = ", ".join(f"{name} {given[name]!r}" for name in ("state", "action") if name in self._names)
        for given["event"] in labels_of(self.events):
            where = f"{pair}, event {given['event']!r}" if "event" in self._names else pair
            try:
                out = self.function(*(given[name] for name in self._names))
            except (ArithmeticError, LookupError) as error:
                return ModelError(
                    f"{where}: {self.kind} raised {error!r}; it is called for every state, action and event"
                )
            probability, successor, reward = (
                out[int(part[4])] if part.startswith("out") else 1.0 for part in self._parts[:3]
            )
            if probability == 0:
                continue
            if sign * reward == -math.inf:
                total = 0.0
                break
            digits, sizes = np.atleast_1d(successor), sizes_of(self.target)
            if not 0 < probability < math.inf:
                return ModelError(f"{where}: the probability is {probability}; give a number from 0 to 1")
            if len(digits) != len(sizes) or not ((digits >= 0) & (digits < sizes) & (digits == np.floor(digits))).all():
                return ModelError(
                    f"{where}: the next state {successor!r} is outside the shape {self.target}; clip it, or "
                    "enlarge the shape"
                )
            if not math.isfinite(reward):
                return ModelError(
                    f"{where}: the {word} is {reward}; give a number, or {-sign * math.inf} to mark the action absent"
                )
            total += probability
        if total == 0:
            cause = (
                "a chance needs an event that can happen, at a finite reward"
                if self.kind == "chance"
                else "the policy takes an action that is absent; choose another"
            )
            return ModelError(f"{pair}: {cause}")
        return ModelError(
            f"{pair}: the probabilities of the events sum to {total:.9g}, not 1; mend them, or pass "
            "normalize=True to rescale them"
        )
