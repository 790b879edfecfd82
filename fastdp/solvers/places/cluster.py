"""MPI ranks, each of which holds one block of the states."""

from __future__ import annotations

import os
import platform
import zlib
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import Array, all_threads
from fastdp.model import fingerprint
from fastdp.model.dynamics import Dynamics
from fastdp.model.labels import Outline, Span, naming
from fastdp.model.listing import as_mdp
from fastdp.model.mdp import MDP
from fastdp.model.part import Part, share_model
from fastdp.model.policies import Policy, policy_array, read_any_policy
from fastdp.model.ranks import Halo, Ranks
from fastdp.model.targets import read_values
from fastdp.operators.split import SplitFreeOperator, SplitStoredOperator
from fastdp.solvers.places.base import Place


def _crc(array: Array) -> int:
    return zlib.crc32(array.data)


class Cluster(Place):
    keyword = "comm="

    def __init__(self, ranks: Ranks, threads: int | None, gather: bool) -> None:
        cores = platform.node(), os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        sharers = ranks.objects(cores).count(cores)
        super().__init__(max(all_threads() // sharers, 1) if threads is None else threads)
        ranks.agree(**{"keyword gather": bool(gather)})
        self._ranks, self._gather, self.leads = ranks, gather, ranks.rank == 0
        self._starts: Any = None  # the first model's, which every later stage keeps

    def model(self, given: Any, discount: float | None) -> Part:
        if not isinstance(given, Part):
            whole = given if isinstance(given, Dynamics) else as_mdp(given)
            code = list(map(_crc, whole.storage.arrays)) if isinstance(whole, MDP) else fingerprint.of_a_sample(whole)
            self.agree(model=(code, whole.n_states, whole.minimize))
            fits = self._starts is not None and self._starts[-1] == whole.n_states
            given = share_model(whole, self._ranks, self.threads, self._starts if fits else None)
        elif given.comm != self._ranks.comm:
            raise ModelError("the model was split over another communicator; leave comm= out, or give the same")
        if self._starts is None:
            self._starts, self.first = given.starts, given.block.start
        elif self._starts[-1] == given.n_states and (self._starts != given.starts).any():
            raise ModelError("the stages are split differently among the ranks; give each rank the same states in all")
        part = given if discount is None else given.replace(discount=discount)
        self.agree(discount=part.discount)
        return part

    def held(self, model: Part) -> Any:
        return model.own

    def operator(self, model: Any, policy: Policy | None = None) -> Any:
        if not isinstance(model.own, MDP):
            return SplitFreeOperator(model.source, self.threads, policy and policy.rule, self._ranks, model.starts)
        halo = Halo(self._ranks, model.starts, model.ghosts)
        return SplitStoredOperator(super().operator(model.own, policy), halo, model.n_states)

    def values(self, model: Part, given: Any, name: str, infinite: tuple[float, ...] = ()) -> Array:
        given = self._moved(model, given, "values")
        if callable(given) or self._is_block(model, given):
            self._check_alike(None, name)
            return read_values(model.own, given, name, infinite)
        self._check_alike(whole := read_values(model, given, name, infinite), name)
        return whole[model.block.start : model.block.stop].copy()

    def policy(self, model: Part, given: Any, ignored: Array | None = None) -> Policy:
        given, whole = self._moved(model, given, "policy"), None
        if not (callable(given) or isinstance(given, dict) or self._is_block(model, given)):
            with naming(model.states, model.actions):
                given = (whole := policy_array(model, given))[model.block.start : model.block.stop]
        self._check_alike(whole, "the policy")
        policy = read_any_policy(model.own, given, None)
        if isinstance(model.own, MDP) or not self.largest(policy.weights is not None) or policy.weights is not None:
            return policy
        # A function gave probabilities on another rank, and matrix-free ranks must all do the same.
        return policy._replace(weights=np.equal.outer(policy.pairs, np.arange(model.n_actions)).astype(float))

    def _check_alike(self, whole: Array | None, name: str) -> None:
        """Of the ranks that were given an array over all states."""
        code = None if whole is None else _crc(np.ascontiguousarray(whole, float))
        if len(set(self.everyone(code)) - {None}) > 1:
            raise ModelError(f"{name} differs between ranks; give all the same, and seed what is random")

    def _is_block(self, model: Part, given: Any) -> bool:
        return (
            isinstance(given, np.ndarray | list)
            and len(given) == len(model.block)
            and (np.shape(given) != getattr(model.states, "shape", None))
        )

    def _moved(self, model: Part, given: Any, field: str) -> Any:
        """An answer that was not gathered may have been split in another way."""
        states = getattr(getattr(given, "mdp", None), "states", None)
        if not isinstance(states, Span) or getattr(given, field).ndim > 1:
            return given
        if states.whole != model.states:
            raise ModelError("the solution is for other states, and was not gathered; solve that with gather=True")
        starts = np.append(self._ranks.numbers(states.block.start), model.n_states).astype(np.int64)
        return self._ranks.move(getattr(given, field), starts, model.starts)

    def answer(self, model: Part, *arrays: Array) -> tuple[Any, ...]:
        states = model.states if self._gather else model.own.states
        outline = Outline(model.discount, model.minimize, states, model.actions)
        if not self._gather:
            return outline, *arrays
        return model.source or outline, *(self._ranks.gather(array, model.starts) for array in arrays)

    def _of_outcomes(self, model: Dynamics) -> int:
        return fingerprint.of_outcomes(model, self.threads, self._ranks.rank, self._ranks.size)

    def _of_pairs(self, model: Part) -> int:
        storage, states = model.own.storage, np.r_[model.block.start : model.block.stop, model.ghosts]
        return fingerprint.of_pairs(storage, model.own.origin.actions, states, states[storage.rows.successors])

    def agree(self, **options: Any) -> None:
        self._ranks.agree(**options)

    def largest(self, number: float) -> float:
        return self._ranks.largest(number)[0]

    def everyone(self, item: Any) -> list[Any]:
        return self._ranks.objects(item)

    def to_leader(self, array: Array) -> Array:
        return self._ranks.move(array, self._starts, self._all_on_leader)

    def from_leader(self, array: Array) -> Array:
        return self._ranks.move(array, self._all_on_leader, self._starts)

    @property
    def _all_on_leader(self) -> Array:
        return np.append(0, np.full(self._ranks.size, self._starts[-1]))
