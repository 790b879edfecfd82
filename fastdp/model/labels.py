"""The user's names for states and actions, and the way between them and numbers."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.build import MAX_ACTION
from fastdp.kernels.jit import Array


class Names(tuple[Any, ...]):
    """Any hashable labels, by number."""

    @cached_property
    def numbers(self) -> dict[Any, int]:
        return dict(zip(self, range(len(self)), strict=True))


class Grid(Sequence[tuple[int, ...]]):
    """The tuples within a shape, in C order. None is held."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.size = shape, math.prod(shape)

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return product(*map(range, self.shape))

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number := range(self.size)[number], range):
            return [self[one] for one in number]
        digits = []
        for size in reversed(self.shape):
            number, digit = divmod(number, size)
            digits.append(digit)
        return tuple(reversed(digits))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self.shape == other.shape

    def __repr__(self) -> str:
        return f"the tuples within {self.shape}"


class Span(Sequence[Any]):
    """The labels of one MPI rank's block of states."""

    def __init__(self, whole: Labels, block: range) -> None:
        self.whole, self.block = whole, block

    def __len__(self) -> int:
        return len(self.block)

    def __getitem__(self, number: Any) -> Any:
        number = self.block[number]
        return [self.whole[one] for one in number] if isinstance(number, range) else self.whole[number]


Labels = range | Names | Grid | Span


def number_of(labels: Labels, label: Any) -> int | None:
    if isinstance(labels, range):
        return int(label) if isinstance(label, Integral) and 0 <= int(label) < labels.stop else None
    if isinstance(labels, Span):
        place = number_of(labels.whole, label)
        return place - labels.block.start if place is not None and place in labels.block else None
    if isinstance(labels, Names):
        try:
            return labels.numbers.get(label)
        except TypeError:
            return None
    number, label = 0, (label,) if isinstance(label, Integral) else label
    if not isinstance(label, tuple) or len(label) != len(labels.shape):
        return None
    for digit, size in zip(label, labels.shape, strict=True):
        if not (isinstance(digit, Integral) and 0 <= int(digit) < size):
            return None
        number = number * size + int(digit)
    return number


def keep_numbers(actions: Sequence[Any]) -> bool:
    """Whether these action labels are integers that can stand for themselves."""
    return all(
        isinstance(one, Integral) and not isinstance(one, bool) and 0 <= int(one) <= MAX_ACTION for one in actions
    )


@contextmanager
def naming(states: Labels, actions: Labels, where: Callable[[int, int | None], str] | None = None) -> Iterator[None]:
    """Checks work on numbers, and begin their messages with "state i" or "state i, action j". Put the labels in."""
    try:
        yield
    except ModelError as error:
        found = re.match(r"state (\d+)(?:, action (\d+))?:", str(error))
        if not found or (where is None and isinstance(states, range) and isinstance(actions, range)):
            raise
        state, action = int(found[1]), int(found[2]) if found[2] else None
        text = f"state {states[state]!r}" + (
            "" if action is None else f", action {actions[action] if action < len(actions) else action!r}"
        )
        cause = re.sub(r"(?<=next state )\d+", lambda number: repr(states[int(number[0])]), str(error)[found.end() :])
        raise ModelError(f"{where(state, action) if where else ''}{text}:{cause}") from None


class Model:
    """What every kind of model has."""

    discount: float
    minimize: bool
    states: Labels
    actions: Labels
    sets: Mapping[str, Array]  # masks of states that can be given by name

    @property
    def n_states(self) -> int:
        return _count(self.states)

    @property
    def n_actions(self) -> int:
        return _count(self.actions)

    @property
    def sign(self) -> float:
        """What turns the caller's numbers into rewards, and back."""
        return -1.0 if self.minimize else 1.0

    def has_state(self, state: Any) -> bool:
        return number_of(self.states, state) is not None

    def index(self, state: Any) -> int:
        """Return the index of the state with this label."""
        if (number := number_of(self.states, state)) is not None:
            return number
        if isinstance(self.states, Span):
            raise ModelError(f"there is no state {state!r} on this rank, whose indices are {self.states.block}")
        known = (
            f"states run from 0 to {self.n_states - 1}"
            if isinstance(self.states, range)
            else f"states are like {self.states[0]!r} and {self.states[-1]!r}"
        )
        raise ModelError(f"there is no state {state!r}; {known}")

    def indices(self, states: Any) -> Array:
        """Return the indices of many states."""
        if not isinstance(states, np.ndarray):
            return np.fromiter(map(self.index, states), np.int64)
        if isinstance(self.states, range) and states.dtype.kind in "iu" and states.ndim == 1 and len(states):
            self.index(states.min()), self.index(states.max())
            return states.astype(np.int64)
        return self.indices(map(tuple, states.tolist()) if states.ndim == 2 else states.tolist())

    def numbers_like(self, other: Model) -> bool:
        """Whether an array over the other's states and actions means the same here."""
        return _alike(self.states, other.states) and _alike(self.actions, other.actions)

    def action_label(self, number: Any) -> Any:
        """Return the label of an entry of a policy: None for -1."""
        return None if number < 0 else self.actions[int(number)]


@dataclass(frozen=True, eq=False)
class Outline(Model):
    """A model's labels, where its transitions are not at hand."""

    discount: float
    minimize: bool
    states: Labels
    actions: Labels
    sets: dict[str, Array] = field(default_factory=dict)


def _alike(ours: Labels, theirs: Labels) -> bool:
    """Plain numbers go with any names, unless those are other numbers."""
    if not (isinstance(ours, range) or isinstance(theirs, range)):
        return ours is theirs or ours == theirs
    named = theirs if isinstance(ours, range) else ours
    return isinstance(named, range) or not keep_numbers(named[:1]) or tuple(named) == tuple(range(len(named)))


def _count(labels: Labels) -> int:
    return labels.size if isinstance(labels, Grid) else labels.stop if isinstance(labels, range) else len(labels)
