"""The model that every algorithm takes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import Array
from fastdp.kernels.sampling import Sampler
from fastdp.model.arrays import read_arrays, read_pairs
from fastdp.model.assemble import Origin, assemble, with_rewards
from fastdp.model.export import Outcome, write_table
from fastdp.model.function import MAX_STATES, explore
from fastdp.model.given import Given
from fastdp.model.inputs import check_count, check_discount
from fastdp.model.labelled import by_label
from fastdp.model.labels import Labels, Model, naming
from fastdp.model.sampler import make_sampler
from fastdp.model.sheet import Sheet, read_frame, read_sheet
from fastdp.model.storage import Storage
from fastdp.model.table import read_gymnasium, read_table


@dataclass(frozen=True, eq=False, repr=False)
class MDP(Model):
    """A finite Markov decision process: checked, frozen, and independent of the arrays that it was built from.

    Build one with a `from_` method, or `fastdp.load`. Each takes the keywords
    `discount`, `minimize` (the numbers are costs) and `normalize` (rescale rows whatever they sum to).
    """

    storage: Storage
    origin: Origin
    discount: float
    minimize: bool
    states: Labels  # by index
    actions: Labels
    sets: Mapping[str, Array] = field(default_factory=dict)
    grid: tuple[int, ...] | None = None  # the rows and columns, if the actions go up, down, left and right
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
        comm: Any = None,
    ) -> Any:
        """Build from one entry for each feasible pair, in any order.

        Pair i is `(states[i], actions[i])` and moves by `transitions[rows[i]]`, or by row i. `transitions`
        is dense or sparse, with a column for each state. `rewards` has one number for each pair, or the
        shape of `transitions`.

        With an MPI communicator `comm`, each rank gives the pairs of its own run of states, and gets a `Part`.
        """

        def build() -> tuple[MDP, Array]:
            given = read_pairs(states, actions, transitions, rewards, rows)
            return cls._build(given, discount, minimize, normalize), given.states

        if comm is None:
            return build()[0]
        from fastdp.model.part import from_own_pairs

        return from_own_pairs(build, comm)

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
    def from_function(
        cls,
        outcomes: Callable[[Any, Any], Iterable[Any]],
        actions: Any,
        start: Any,
        *,
        discount: float = 1.0,
        minimize: bool = False,
        normalize: bool = False,
        max_states: int = MAX_STATES,
    ) -> MDP:
        """Explore from `start`: a state, or a list or set of them. States and actions are any hashable objects.

        `outcomes(state, action)` yields `(probability, next_state, reward, done)`, and `actions(state)` lists the
        actions, which may also be one list for all states. Labels are numbered as they are met.
        """
        check_discount(discount)
        given, *labels = explore(outcomes, actions, start, check_count(max_states, "max_states"))
        return cls._build(given, discount, minimize, normalize, *labels)

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        *,
        columns: Mapping[str, str] | None = None,
        discount: float = 1.0,
        minimize: bool | None = None,
        normalize: bool = False,
    ) -> MDP:
        """Build from a pandas or polars table with the columns state, action, next_state, probability, reward[, done].

        Headers match whatever their case and spacing, and `columns={"state": "my header"}` names others. A cost
        column in place of the reward means `minimize=True`. Labels are sorted.
        """
        return cls._from_sheet(read_frame(frame, columns), discount, minimize, normalize)

    @classmethod
    def _from_sheet(cls, sheet: Sheet, discount: float, minimize: bool | None, normalize: bool) -> MDP:
        given, states, actions, where = read_sheet(sheet)
        if minimize is not None and not minimize and "cost" in sheet.columns:
            raise ModelError('a cost column means minimize=True; to maximise it, pass columns={"reward": "cost"}')
        return cls._build(given, discount, minimize or "cost" in sheet.columns, normalize, states, actions, where)

    @classmethod
    def _build(
        cls,
        given: Given,
        discount: float,
        minimize: bool,
        normalize: bool,
        states: Labels | None = None,
        actions: Labels | None = None,
        where: Any = None,
    ) -> MDP:
        discount, states = check_discount(discount), range(given.form.n_states) if states is None else states
        with naming(states, range(0) if actions is None else actions, where):
            storage, origin = assemble(given, bool(minimize), bool(normalize))
        return cls(
            storage, origin, discount, bool(minimize), states, range(origin.n_actions) if actions is None else actions
        )

    def replace(self, *, rewards: Any = None, discount: float | None = None) -> MDP:
        """Return the model with other rewards or another discount, sharing the transitions and their analysis.

        `rewards` takes the shapes that the constructor took, in the same order; (S,) or (S, A) for a table.
        """
        storage, origin = self.storage, self.origin
        if rewards is not None:
            rewards = rewards if origin.form.layout == "pairs" else by_label(self, rewards, "rewards", np.nan)
            with naming(self.states, self.actions):
                storage, origin = with_rewards(storage, origin, rewards, self.minimize)
        analysis = self.analysis if storage.state_ptr is self.storage.state_ptr else {}
        discount = self.discount if discount is None else check_discount(discount)
        return replace(self, storage=storage, origin=origin, discount=discount, analysis=analysis)

    @property
    def n_pairs(self) -> int:
        return len(self.storage.rewards)

    @cached_property
    def most_actions(self) -> int:
        """The most that one state has."""
        return int(np.diff(self.storage.state_ptr).max())

    @cached_property
    def sampler(self) -> Sampler:
        return make_sampler(self.storage, self.origin, self.sign)

    def save(self, path: Any) -> None:
        """Write the model, with its labels, for `fastdp.load`. The suffix `.umb` writes that format instead."""
        from fastdp.formats import save

        save(self, path)

    def to_table(self) -> dict[int, dict[int, list[Outcome]]]:
        """Return the model, by index, as `P[s][a] = [(probability, next_state, reward, done), ...]`."""
        return write_table(self.storage, self.origin, self.sign)

    def __reduce__(self) -> tuple[Any, ...]:
        return MDP, (
            self.storage,
            self.origin,
            self.discount,
            self.minimize,
            self.states,
            self.actions,
            self.sets,
            self.grid,
        )

    def __repr__(self) -> str:
        sizes = f"{self.n_states:,} states, {self.n_actions:,} actions, {self.n_pairs:,} pairs"
        return f"MDP({sizes}, discount={self.discount}{', minimize=True' * self.minimize})"
