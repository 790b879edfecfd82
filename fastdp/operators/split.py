"""Operators across MPI ranks. A vector is this rank's block of states, and every number is the same on all."""

from __future__ import annotations

import numpy as np

from fastdp.kernels.jit import NO_NUMBERS, Array
from fastdp.model.dynamics import Dynamics
from fastdp.model.part import ghosts_among
from fastdp.model.ranks import Halo, Ranks, block_at, even_starts
from fastdp.model.stage import Block, Stage
from fastdp.model.storage import Rows
from fastdp.operators.base import CALL_WORK, Backups, Preconditioner
from fastdp.operators.factors import Factors, factorize
from fastdp.operators.free import FreeOperator, Passed
from fastdp.operators.host import HostOperator
from fastdp.operators.stored import StoredOperator


class SplitOperator(HostOperator):
    ranks: Ranks

    def combine(self, a: float, x: Array, b: float, y: Array, out: Array | None = None) -> tuple[Array, float]:
        out, size = super().combine(a, x, b, y, out)
        return out, self.ranks.largest(size)[0]

    def dot(self, x: Array, y: Array) -> float:
        return sum(self.ranks.numbers(super().dot(x, y)).ravel().tolist())

    def extent(self, old: Array, new: Array) -> Array:
        return self._over_all(super().extent(old, new))

    def _over_all(self, extent: Array) -> Array:
        return np.array([self.ranks.largest(*extent[0].tolist())])


class SplitStoredOperator(SplitOperator):
    """`own` reads vectors that hold this rank's states and then its ghosts."""

    def __init__(self, own: StoredOperator, halo: Halo, n_states: int) -> None:
        super().__init__(n_states, own.threads, own.n_states)
        self._own, self._halo, self.ranks = own, halo, halo.ranks
        self._seen = np.empty(own.n_states + len(halo.ghosts))
        ends, self.slack, *sizes = self.ranks.largest(own.ends, own.slack, own.width, own.work + CALL_WORK, own.n_pairs)
        self.ends, (self.width, self.work, self.n_pairs) = bool(ends), map(int, sizes)
        self.discount, self.one_action = own.discount, own.one_action

    def _with_ghosts(self, values: Array) -> Array:
        self._seen[: len(values)] = values
        self._halo.fetch(values, self._seen[len(values) :])
        return self._seen

    def backup(self, values: Array) -> Backups:
        new, choice, extent = self._own.backup(self._with_ghosts(values))
        return Backups(new, choice, self._over_all(extent))

    def expect(self, values: Array) -> Array:
        return self._own.expect(self._with_ghosts(values))

    def own_rewards(self) -> Array:
        return self._own.own_rewards()

    def restrict(self, choice: Array) -> SplitStoredOperator:
        return self if self.one_action else SplitStoredOperator(self._own.restrict(choice), self._halo, self.n_states)

    def recentre(self, values: Array, reach: float) -> SplitStoredOperator:
        return SplitStoredOperator(self._own.recentre(self._with_ghosts(values), reach), self._halo, self.n_states)

    def preconditioner(self, effort: int, budget: float) -> Preconditioner | None:
        """Each rank factors its own block, as if leaving that ended the episode."""
        own, factors, closed = self._own, None, True
        if not own.n_states:
            factors = Factors(np.copy, True, 0)
        elif own.can_spell_out:
            rows = own.storage.unshared_rows(self.threads)
            inside = rows.matrix(len(self._seen))[:, : own.n_states]
            closed = inside.nnz == len(rows.successors)
            rows = Rows(inside.indptr.astype(np.uint32), inside.indices.astype(np.uint32), inside.data, 0, NO_NUMBERS)
            factors = factorize(rows, self.discount, effort, budget * self.work, self.threads)
        facts = (False, not (factors.exact and closed), factors.work) if factors else (True, True, 0)
        lacking, rough, work = self.ranks.largest(*facts)
        return Factors(factors.solve, not rough, int(work)) if factors and not lacking else None


class SplitFreeOperator(SplitOperator, FreeOperator):
    """Each stage reads a vector over all its targets, of which only the pages that are needed take memory."""

    def __init__(self, model: Dynamics, threads: int, policy: Array | None, ranks: Ranks, starts: Array) -> None:
        self.ranks = ranks
        self._starts = {stage: even_starts(stage.n_states, ranks.size) for stage in model.stages}
        self._starts[model.stages[0]] = starts
        super().__init__(model, threads, policy)
        after = [self._starts[stage] for stage in model.stages[1:] + model.stages[:1]]
        self._halos = {stage: self._halo(stage, targets) for stage, targets in zip(model.stages, after, strict=True)}
        self._seen = {stage: np.zeros(stage.n_targets * (1 + (stage.kind == "step"))) for stage in model.stages}

    def _halo(self, stage: Stage, targets: Array) -> Halo:
        reached = np.zeros(2 * stage.n_targets, bool)

        def mark(block: Block) -> None:
            reached[block.storage.rows.successors] = True

        self.model.map_blocks(stage, mark, self.threads, self._chosen(stage), self._states(stage))
        return Halo(self.ranks, targets, ghosts_among(reached[: stage.n_targets], block_at(targets, self.ranks.rank)))

    def _states(self, stage: Stage) -> range:
        return block_at(self._starts[stage], self.ranks.rank)

    def _most_states(self, stage: Stage) -> int:
        return int(np.diff(self._starts[stage]).max())

    def _pass(self, stage: Stage, values: Array, paid: bool) -> Passed:
        halo, seen = self._halos[stage], self._seen[stage]
        seen[halo.block.start : halo.block.stop], seen[halo.ghosts] = values, halo.fetch(values)
        passed = super()._pass(stage, seen, paid)
        ends, slack = self.ranks.largest(passed.ends, passed.slack)
        return passed._replace(ends=bool(ends), slack=slack)
