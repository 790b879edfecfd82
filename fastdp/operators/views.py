"""Other linear systems over a policy's chain, which the same solver takes."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdp.kernels.jit import Array
from fastdp.operators.base import Backups, Operator, Preconditioner
from fastdp.operators.factors import Factors, factorize
from fastdp.operators.host import HostOperator
from fastdp.operators.stored import StoredOperator


class View(HostOperator):
    """Borrows the sizes of another operator."""

    def __init__(self, stored: Any) -> None:
        super().__init__(stored.n_states, stored.threads)
        self.stored = stored
        for name in ("n_pairs", "discount", "ends", "width", "slack", "work"):
            setattr(self, name, getattr(stored, name))


class Shifted(View):
    """x -> T(base + discount * x) - base - gain, where T has no discount: see `solvers.undiscounted.gains`."""

    can_recentre = False

    def __init__(self, operator: HostOperator, base: Array, gain: float, discount: float) -> None:
        super().__init__(operator)
        self.discount, self.one_action, self._base, self._gain = discount, operator.one_action, base, gain
        self.slack += self.row_error * float(np.abs(base).max())

    def backup(self, values: Array) -> Backups:
        new, choice, _ = self.stored.backup(self._base + self.discount * values)
        new -= self._base + self._gain
        return Backups(new, choice, self.extent(values, new))

    def restrict(self, choice: Any) -> Operator:
        return Shifted(self.stored.restrict(choice), self._base, self._gain, self.discount)

    def expect(self, values: Array) -> Array:
        return self.stored.expect(values)


class Linear(View):
    """x = rewards + discount * expect(x)."""

    one_action = True
    rewards: Array

    def backup(self, values: Array) -> Backups:
        new = self.rewards + self.discount * self.expect(values)
        return Backups(new, None, self.extent(values, new))

    def own_rewards(self) -> Array:
        return self.rewards

    def restrict(self, choice: Any) -> Operator:
        return self


class Scaled(Linear):
    """The values divided by `scale`, so that one residual means a different accuracy in each state."""

    def __init__(self, chain: StoredOperator, scale: Array) -> None:
        super().__init__(chain)
        self.scale, self.rewards = scale, chain.own_rewards() / scale

    def expect(self, values: Array) -> Array:
        return self.stored.expect(values * self.scale) / self.scale

    def preconditioner(self, effort: int, budget: float) -> Preconditioner | None:
        factors = self.stored.preconditioner(effort, budget)
        return factors and Factors(lambda b: factors(b * self.scale) / self.scale, factors.exact, factors.work)


class Visits(Linear):
    """The expected visits to each state from a start: x = start + x P."""

    def __init__(self, chain: StoredOperator, start: Array) -> None:
        super().__init__(chain)
        self.rewards, self._transposed = start, chain.storage.rows.matrix(chain.n_states).T

    def expect(self, values: Array) -> Array:
        return self._transposed @ values

    def preconditioner(self, effort: int, budget: float) -> Preconditioner | None:
        return factorize(
            self.stored.storage.rows, 1.0, effort, budget * self.work, self.stored.threads, transposed=True
        )
