"""The smoothed Bellman operator: scale * log(sum of exp(Q / scale)) in place of the best Q.

It is monotone and shifts with a constant as the plain one does, so the same bounds hold. Its choice is the logit
probabilities, and evaluating those, with their entropy as a reward, is Newton's step.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastdp.kernels import bellman
from fastdp.kernels.accurate import UNIT
from fastdp.kernels.jit import NO_NUMBERS, Array
from fastdp.model.policies import Policy
from fastdp.operators.base import Backups, Operator, Preconditioner
from fastdp.operators.stored import StoredOperator
from fastdp.operators.views import Linear, View

NEGLIGIBLE = 40  # scales behind the best, where an action's weight is below rounding
RARE = 0.02  # at effort 1, the share of the likeliest action's weight below which factors leave an action out


class Logit(NamedTuple):
    weights: Array  # (pairs,): the probabilities
    rewards: Array  # (states,): their mean reward and entropy
    likeliest: Array  # (states,)


class SmoothOperator(View):
    def __init__(self, stored: StoredOperator, scale: float) -> None:
        super().__init__(stored)
        self.scale, most = scale, max(int(np.diff(stored.storage.state_ptr).max()), 1)
        self.entropy = scale * math.log(most)  # the most that smoothing adds in a step
        # Rounding in the exponentials and their sum, and in the rewards of actions that are behind and yet count.
        self.slack += UNIT * scale * (4 * most + 16) + stored.row_error * 2 * self.entropy
        self.work += 8 * self.n_pairs

    def backup(self, values: Array) -> Backups:
        storage, out = self.stored.storage, np.empty(self.n_states)
        logit = Logit(storage.expect(values), np.empty(self.n_states), np.empty(self.n_states, np.uint32))
        bellman.soften(
            storage.cuts(self.stored.threads),
            storage.state_ptr,
            storage.rewards,
            self.discount,
            self.scale,
            *logit,
            out,
        )
        return Backups(out, logit, self.extent(values, out))

    def restrict(self, choice: Logit) -> Operator:
        return Mixture(self.stored, choice)

    def recentre(self, values: Array, reach: float) -> Operator:
        return SmoothOperator(self.stored.recentre(values, reach + NEGLIGIBLE * self.scale + self.entropy), self.scale)

    def expect(self, values: Array) -> Array:
        raise NotImplementedError("only a policy has one expectation for each state")

    def pairs(self, choice: Logit) -> Array:
        return choice.likeliest


class Mixture(Linear):
    """A stochastic policy. Its matrix is formed only to be factored."""

    def __init__(self, stored: StoredOperator, logit: Logit) -> None:
        super().__init__(stored)
        self._logit, self.rewards = logit, logit.rewards

    def expect(self, values: Array) -> Array:
        storage, out = self.stored.storage, np.empty(self.n_states)
        bellman.mix(
            storage.cuts(self.stored.threads), storage.state_ptr, self._logit.weights, storage.expect(values), out
        )
        return out

    def preconditioner(self, effort: int, budget: float) -> Preconditioner | None:
        stored = self.stored
        if not stored.can_spell_out:
            return None
        (weights, _, likeliest), storage = self._logit, stored.storage.with_errors(NO_NUMBERS)
        rare = weights < RARE / effort**4 * np.repeat(weights.take(likeliest, mode="clip"), np.diff(storage.state_ptr))
        chain = Policy(likeliest, np.where(rare, 0.0, weights)).chain(storage, stored.threads)
        factors = StoredOperator(chain, self.discount, stored.threads, one_action=True).preconditioner(effort, budget)
        if factors and weights.max(where=rare, initial=0) > UNIT:
            factors.exact = False
        return factors
