"""The model that every algorithm takes."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import Array
from fastdp.kernels.sampling import Sampler
from fastdp.model.arrays import read_arrays, read_pairs
from fastdp.model.assemble import Origin, assemble, with_rewards
from fastdp.model.export import Outcome, write_table
from fastdp.model.given import Given
from fastdp.model.inputs import check_count, check_discount
from fastdp.model.sampler import make_sampler
from fastdp.model.storage import Storage
from fastdp.model.table import read_gymnasium, read_table


@dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """A finite Markov decision process: checked, frozen, and independent of the arrays that it was built from.

    Build one with `from_pairs`, `from_arrays`, `from_table` or `from_gymnasium`. Each takes the keywords
    `discount`, `minimize` (the numbers are costs) and `normalize` (rescale rows whatever they sum to).
    """

    storage: Storage
    origin: Origin
    discount: float
    minimize: bool
    # What solvers have learnt about the transitions, shared with the models that `replace` makes.
    analysis: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_pairs(
        cls,
        states: Any,
        actions: Any,
        transitions: Any,
        rewards: Any,
        rows: Any = None,
        *,
        discount: float = 1.0,
        minimize: bool = False,
        normalize: bool = False,
    ) -> MDP:
        """Build from one entry for each feasible pair, in any order.

        Pair i is `(states[i], actions[i])` and moves by `transitions[rows[i]]`, or by row i. `transitions`
        is dense or sparse, with a column for each state. `rewards` has one number for each pair, or the
        shape of `transitions`.
        """
        return cls._build(read_pairs(states, actions, transitions, rewards, rows), discount, minimize, normalize)

    @classmethod
    def from_arrays(
        cls,
        transitions: Any,
        rewards: Any,
        layout: str | None = None,
        *,
        discount: float = 1.0,
        minimize: bool = False,
        normalize: bool = False,
    ) -> MDP:
        """Build from an (S, A, S) array (`layout="sas"`), or an (A, S, S) array or list of A matrices (`"ass"`).

        `rewards` has the shape (S,), (S, A) or that of `transitions`. `layout` is needed only where the
        shape reads both ways.
        """
        return cls._build(read_arrays(transitions, rewards, layout), discount, minimize, normalize)

    @classmethod
    def from_table(cls, P: Any, *, discount: float = 1.0, minimize: bool = False, normalize: bool = False) -> MDP:
        """Build from lists or dicts with `P[s][a] = [(probability, next_state, reward, done), ...]`."""
        return cls._build(read_table(P), discount, minimize, normalize)

    @classmethod
    def from_gymnasium(cls, env: Any, *, discount: float = 1.0, minimize: bool = False, normalize: bool = False) -> MDP:
        """Build from an environment that has the table `P`, such as FrozenLake or Taxi. A time limit is ignored."""
        return cls._build(read_gymnasium(env), discount, minimize, normalize)

    @classmethod
    def _build(cls, given: Given, discount: float, minimize: bool, normalize: bool) -> MDP:
        discount = check_discount(discount)
        return cls(*assemble(given, bool(minimize), bool(normalize)), discount, bool(minimize))

    def replace(self, *, rewards: Any = None, discount: float | None = None) -> MDP:
        """Return the model with other rewards or another discount, sharing the transitions and their analysis.

        `rewards` takes the shapes that the constructor took, in the same order; (S,) or (S, A) for a table.
        """
        storage, origin = self.storage, self.origin
        if rewards is not None:
            storage, origin = with_rewards(storage, origin, rewards, self.minimize)
        analysis = self.analysis if storage.state_ptr is self.storage.state_ptr else {}
        return MDP(
            storage, origin, self.discount if discount is None else check_discount(discount), self.minimize, analysis
        )

    @property
    def n_states(self) -> int:
        return self.storage.n_states

    @property
    def n_actions(self) -> int:
        return self.origin.n_actions

    @property
    def n_pairs(self) -> int:
        return len(self.storage.rewards)

    @property
    def states(self) -> range:
        """The states' labels, by index."""
        return range(self.n_states)

    @property
    def actions(self) -> range:
        """The actions' labels, by index."""
        return range(self.n_actions)

    @property
    def sign(self) -> float:
        """What turns the caller's numbers into rewards, and back."""
        return -1.0 if self.minimize else 1.0

    @cached_property
    def most_actions(self) -> int:
        """The most that one state has."""
        return int(np.diff(self.storage.state_ptr).max())

    @cached_property
    def sampler(self) -> Sampler:
        return make_sampler(self.storage, self.origin, self.sign)

    def has_state(self, state: Any) -> bool:
        return isinstance(state, Integral) and 0 <= int(state) < self.n_states

    def indices(self, states: Any) -> Array:
        """Return the indices of many states."""
        if isinstance(states, np.ndarray) and states.dtype.kind in "iu" and states.ndim == 1 and len(states):
            self.index(states.min()), self.index(states.max())
            return states.astype(np.int64)
        return np.fromiter(map(self.index, states), np.int64)

    def index(self, state: Any) -> int:
        """Return the index of the state with this label."""
        if not self.has_state(state):
            raise ModelError(f"there is no state {state!r}; states run from 0 to {self.n_states - 1}")
        return int(state)

    def to_table(self) -> dict[int, dict[int, list[Outcome]]]:
        """Return the model as `P[s][a] = [(probability, next_state, reward, done), ...]`, empty where absent."""
        return write_table(self.storage, self.origin, self.sign)

    def __reduce__(self) -> tuple[Any, ...]:
        return MDP, (self.storage, self.origin, self.discount, self.minimize)

    def __repr__(self) -> str:
        sizes = f"{self.n_states:,} states, {self.n_actions:,} actions, {self.n_pairs:,} pairs"
        return f"MDP({sizes}, discount={self.discount}{', minimize=True' * self.minimize})"


def as_mdp(model: Any) -> MDP:
    """Accept an `MDP`, or read afresh any object with `nS`, `nA`, `gamma` and the table `P`."""
    if isinstance(model, MDP):
        return model
    missing = [name for name in ("nS", "nA", "gamma", "P") if not hasattr(model, name)]
    if missing:
        raise ModelError(
            f"{type(model).__name__} is not a model: it lacks {', '.join(missing)}. Give an object with nS, nA, "
            "gamma and P, or build an MDP with MDP.from_pairs, from_arrays, from_table or from_gymnasium"
        )
    sizes = check_count(model.nS, "nS"), check_count(model.nA, "nA")
    return MDP._build(read_table(model.P, *sizes), model.gamma, minimize=False, normalize=False)
