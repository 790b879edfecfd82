"""How the planner sees any model: a world for the kernels, and the way between its words and the user's labels."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastdp.kernels.jit import Array


class World(ABC):
    """Made afresh for each search. A *row* is a state as the kernels hold it."""

    discount: float
    widest: int  # the most actions in one state
    words = 1  # in a row
    sign = 1.0  # turns the caller's numbers into rewards, and back
    players = 1
    deterministic = False
    shared = False  # whether paths to one state share its node, unless the caller says
    widening = 1.0
    parallel = True  # whether threads can run it side by side

    @abstractmethod
    def compiled(self, rng: np.random.Generator) -> Any:
        """Return the named tuple that one thread's kernels take; see `kernels.worlds`."""

    @abstractmethod
    def encode(self, state: Any) -> Array: ...

    @abstractmethod
    def decode(self, rows: Array) -> Any:
        """Return the states as an evaluator gets them."""

    def state(self, row: Array) -> Any:
        return self.decode(row[None])[0]

    def labels(self, row: Array, actions: list[int]) -> list[Any]:
        return actions

    @abstractmethod
    def after(self, row: Array, action: int) -> tuple[Array, bool]:
        """Take one step outside the search. Return the row that it leads to, and done."""

    @abstractmethod
    def legal(self, row: Array) -> list[int]: ...

    def same(self, row: Array, state: Any) -> bool:
        return bool((row == self.encode(state)).all())

    def adopt(self, earlier: World, rows: Array) -> None:
        """Make rows that came from an earlier search of this model its own, in place."""
        return

    @contextmanager
    def searching(self) -> Iterator[None]:
        yield


def default_depth(discount: float) -> int:
    """Enough steps to leave out only 0.01% of an endless return, within reason."""
    if discount == 1:
        return 1000
    return max(1, min(math.ceil(math.log(1e-4) / math.log(max(discount, 1e-9))), 10_000))
