"""A place makes the operator, and moves arrays between it and the caller."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdp.kernels.jit import Array
from fastdp.model import fingerprint
from fastdp.model.dynamics import Dynamics
from fastdp.model.inputs import thread_count
from fastdp.model.listing import as_model
from fastdp.model.mdp import MDP
from fastdp.model.policies import Policy, read_any_policy
from fastdp.model.targets import read_values
from fastdp.operators.free import FreeOperator
from fastdp.operators.stored import StoredOperator


class Place:
    """This process's CPU, which holds every state and can solve everything."""

    keyword = ""  # that asks for the place
    leads = True  # whether this process shows the progress, and has the checkpoint
    first = 0  # the index of the first state that it holds

    def __init__(self, threads: int | None = None) -> None:
        self.threads = thread_count(threads)

    def refuse(self, what: str) -> None:
        """Say that only the CPU solves this."""
        if self.keyword:
            raise ValueError(f"{what} is solved only on one CPU; drop {self.keyword}")

    def model(self, given: Any, discount: float | None) -> Any:
        return as_model(given, discount)

    def held(self, model: Any) -> Any:
        """Return the model of the states that this process holds."""
        return model

    def operator(self, model: Any, policy: Policy | None = None) -> Any:
        if not isinstance(model, MDP):
            return FreeOperator(model, self.threads, policy and policy.rule)
        if policy is None:
            return StoredOperator(model.storage, model.discount, self.threads, analysis=model.analysis)
        return StoredOperator(policy.chain(model.storage, self.threads), model.discount, self.threads, one_action=True)

    def values(self, model: Any, given: Any, name: str, infinite: tuple[float, ...] = ()) -> Array:
        return read_values(model, given, name, infinite)

    def policy(self, model: Any, given: Any, ignored: Array | None = None) -> Policy:
        return read_any_policy(model, given, ignored)

    def answer(self, model: Any, *arrays: Array) -> tuple[Any, ...]:
        """Return the model and the arrays that the caller is to get."""
        return model, *arrays

    def identity(self, given: Any, model: Any) -> list[Any]:
        """Tell the model from others."""
        code = self._of_outcomes(given) if isinstance(given, Dynamics) else self._of_pairs(model)
        return [model.n_states, model.discount, model.minimize, self.total(code)]

    def _of_outcomes(self, model: Dynamics) -> int:
        model.check_limits()
        return fingerprint.of_outcomes(model, self.threads)

    def _of_pairs(self, model: Any) -> int:
        storage = model.storage
        return fingerprint.of_pairs(storage, model.origin.actions, np.arange(model.n_states), storage.rows.successors)

    def checksum(self, array: Array) -> int:
        """Of an array over the states."""
        return self.total(fingerprint.checksum(self.first + np.arange(len(array)), array))

    def total(self, checksum: int) -> int:
        return sum(self.everyone(checksum)) % fingerprint.MODULUS

    def agree(self, **options: Any) -> None:
        """Check that every process was given these."""

    def largest(self, number: float) -> float:
        return number

    def everyone(self, item: Any) -> list[Any]:
        """Return each process's, the leader's first."""
        return [item]

    def to_leader(self, array: Array) -> Array:
        """Bring together the last axis, which is over the states."""
        return array

    def from_leader(self, array: Array) -> Array:
        """Undo `to_leader`. The others give an array without states."""
        return array
