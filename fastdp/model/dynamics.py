"""A model as a compiled function. Making one lists nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import Array, all_threads
from fastdp.model.compiling import freeze_params
from fastdp.model.inputs import MAX_STATES, check_discount, check_size
from fastdp.model.labels import Model
from fastdp.model.stage import Block, Settings, Stage, labels_of, read_shape
from fastdp.threads import share_out

Result = TypeVar("Result")
MOST_EVENTS = 2**28  # of one state, over all its actions
COMFORTABLE = 2**30  # bytes that a stored model may take, where a matrix-free backup would also do
_KEEP = object()


class Dynamics(Model):
    """A model given by a plain function, which fastdp compiles.

    Args:
        step: `step(state, action, event[, params]) -> (probability, next_state, reward, done)`.
        shape: A state is a tuple of integers within it, numbered in C order.
        actions: How many there are; or a shape, and then they arrive as tuples. An action is absent where its reward
            is -inf, or all its events have probability 0.
        events: Likewise.
        params: Numbers and arrays, or a tuple, dict or dataclass of them, which `replace` can change without compiling.
        discount: From 0 to 1.
        minimize: The rewards are costs.
        normalize: Rescale the events' probabilities, whatever they sum to.
        matrix_free: Whether to compute the outcomes afresh in each backup. By default, if they would take over 1 GB.
    """

    sets = MappingProxyType[str, Array]({})

    def __init__(
        self,
        step: Callable[..., Any],
        shape: Any,
        actions: Any,
        events: Any = 1,
        params: Any = None,
        discount: float = 1.0,
        *,
        minimize: bool = False,
        normalize: bool = False,
        matrix_free: bool | None = None,
    ) -> None:
        self._set_up(shape, actions, params, discount, minimize, normalize, matrix_free)
        self.stages = [
            Stage(step, "step", self.shape, self.shape, self._action_shape, read_shape(events, "events"), params)
        ]

    @classmethod
    def staged(
        cls,
        decide: Callable[..., Any],
        chances: Sequence[tuple[Callable[..., Any], Any]],
        shape: Any,
        actions: Any,
        params: Any = None,
        discount: float = 1.0,
        *,
        post_shape: Any = None,
        minimize: bool = False,
        normalize: bool = False,
        matrix_free: bool | None = None,
    ) -> Dynamics:
        """Give a step as a decision and then independent chances, whose expectations are taken one at a time.

        `decide(state, action[, params]) -> (post_state, reward)` leads into `post_shape`, which is `shape` by default.
        `chances` lists pairs `(chance, events)`, where `chance(post_state, event[, params]) -> (probability,
        next_state, reward)`. Each acts on what the one before gave, and the last leads back into `shape`.
        """
        self = cls.__new__(cls)
        self._set_up(shape, actions, params, discount, minimize, normalize, matrix_free)
        between = self.shape if post_shape is None else read_shape(post_shape, "post_shape")
        if (
            not isinstance(chances, Sequence)
            or not chances
            or not all(isinstance(one, Sequence) and len(one) == 2 for one in chances)
        ):
            raise ModelError("chances must list one or more pairs (function, events)")
        self.stages = [Stage(decide, "decide", self.shape, between, self._action_shape, 1, params)]
        for place, (chance, events) in enumerate(chances, 1):
            target = self.shape if place == len(chances) else between
            self.stages.append(Stage(chance, "chance", between, target, 1, read_shape(events, "events"), params))
        return self

    def _set_up(
        self,
        shape: Any,
        actions: Any,
        params: Any,
        discount: float,
        minimize: bool,
        normalize: bool,
        matrix_free: bool | None,
    ) -> None:
        self.shape, self._action_shape = read_shape(shape, "shape"), read_shape(actions, "actions")
        self.states, self.actions, self.params = (
            labels_of(self.shape),
            labels_of(self._action_shape),
            freeze_params(params),
        )
        self.discount, self.minimize, self.normalize = check_discount(discount), bool(minimize), bool(normalize)
        self.matrix_free = matrix_free
        self.known: dict[str, Any] = {}  # what has been worked out for these params

    def replace(self, *, params: Any = _KEEP, discount: float | None = None) -> Dynamics:
        """Return the model with other params or another discount. Params of the same types need no compiling."""
        other = copy(self)
        other.discount = self.discount if discount is None else check_discount(discount)
        if params is not _KEEP:
            other.params, other.known = freeze_params(params), {}
            if not any(stage.takes_params for stage in self.stages):
                raise ModelError(
                    "the model's functions take no params; add that parameter, and give params= when making it"
                )
            for stage in self.stages:
                stage.check_params(other.params)
        return other

    def to_mdp(self) -> Any:
        """List the model as an `MDP`, once. Each pair keeps only its mean reward."""
        from fastdp.model.listing import stored

        return stored(self)

    def save(self, path: Any) -> None:
        """Save `to_mdp()`."""
        self.to_mdp().save(path)

    def __repr__(self) -> str:
        return (
            f"Dynamics(shape={self.shape}, {self.n_actions:,} actions, "
            f"discount={self.discount}{', minimize=True' * self.minimize})"
        )

    @property
    def is_matrix_free(self) -> bool:
        """Whether a solver that can do without the stored model will."""
        if self.matrix_free is not None:
            return self.matrix_free
        return "mdp" not in self.known and (self.stored_bytes() > COMFORTABLE or len(self.stages) > 1)

    def stored_bytes(self) -> float:
        """Estimate from a sample of states."""
        if "bytes" not in self.known:
            costs = [self.sampled_size(stage) for stage in self.stages]
            fill = min(math.prod(entries for _, entries in costs[1:]), self.n_states) * self.stages[-1].n_states
            self.known["bytes"] = self.n_states * (24 * costs[0][0] + 12 * costs[0][1]) + 36 * fill * (len(costs) > 1)
        return self.known["bytes"]

    def sampled_size(self, stage: Stage) -> tuple[float, float]:
        """The mean number of pairs, and of entries, in a state."""
        return tuple(self.sizes(stage, self.sample(stage)).mean(axis=0).tolist())

    def sample(self, stage: Stage) -> list[int]:
        self.check_limits()
        return sorted(np.random.default_rng(0).integers(stage.n_states, size=min(stage.n_states // 8 + 8, 48)).tolist())

    def listed_singly(self, stage: Stage, states: list[int]) -> Iterator[Block]:
        read = stage.reader(self.settings, 1)
        return (read(range(state, state + 1)) for state in states)

    def sizes(self, stage: Stage, states: list[int]) -> Array:
        """Count the pairs and the entries of each of some states."""
        blocks = self.listed_singly(stage, states)
        return np.array([(len(block.actions), len(block.storage.rows.successors)) for block in blocks])

    @property
    def settings(self) -> Settings:
        return self.params, self.sign, self.normalize

    def check_limits(self) -> None:
        for stage in self.stages:
            if max(stage.n_states, stage.n_targets) > MAX_STATES:
                raise ModelError(
                    f"the model has {max(stage.n_states, stage.n_targets):,} states, and solving is limited to "
                    f"{MAX_STATES:,}; use search or simulate"
                )
            check_size(stage.n_actions * stage.n_events, MOST_EVENTS, "actions times events in each state")

    def map_blocks(
        self,
        stage: Stage,
        use: Callable[[Block], Result],
        threads: int | None,
        chosen: Array | None = None,
        states: range | None = None,
    ) -> list[Result]:
        """List `states`, or all, a block at a time on each thread. A block's memory is reused once `use` returns."""
        states = range(stage.n_states) if states is None else states
        blocks = stage.blocks(states, chosen)

        def worker() -> Callable[[range], Result]:
            read, first = stage.reader(self.settings, len(blocks[0]) if blocks else 0, chosen is not None), states.start
            return lambda some: use(read(some, None if chosen is None else chosen[some.start - first :]))

        return share_out(blocks, worker, threads or all_threads())
