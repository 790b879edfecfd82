"""The operator of a `Dynamics` that is not stored. Each backup lists the outcomes again, a block at a time."""

from __future__ import annotations

from copy import copy
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels import bellman
from fastdp.kernels.jit import Array, all_threads
from fastdp.model.dynamics import COMFORTABLE, Dynamics
from fastdp.model.stage import Block, Stage
from fastdp.operators.base import Backups, Operator
from fastdp.operators.host import HostOperator
from fastdp.threads import share_out

KEPT_BYTES = 0.7 * COMFORTABLE  # of blocks that are listed once and kept


class FreeOperator(HostOperator):
    """A choice is each state's action. `policy` is such a choice, or a (states, actions) table of probabilities."""

    can_recentre = False

    def __init__(self, model: Dynamics, threads: int | None, policy: Any = None) -> None:
        super().__init__(model.n_states, threads)
        self.model, self.discount, self.n_pairs = model, model.discount, model.n_states * model.n_actions
        # A mean reward is right to as many roundings of itself as there are events, which the width must cover too.
        self.width = 3 * sum(stage.n_events for stage in model.stages) + 2 * model.n_actions * (np.ndim(policy) == 2)
        self.ends, self.slack = True, 0.0  # until a backup has seen every state
        self._sizes = {stage: model.sampled_size(stage) for stage in model.stages}
        self._room, self._kept = KEPT_BYTES, dict[Stage, list[Block]]()
        self._of_policy = dict[Stage, list[Block]]()
        for stage in model.stages[1:]:
            self._keep_if_small(stage, None)
        self._follow(policy)

    def _follow(self, policy: Any) -> None:
        self._chosen: Array | None = policy if np.ndim(policy) == 1 else None
        self._table: Array | None = policy if np.ndim(policy) == 2 else None
        self.one_action, first = policy is not None, self.model.stages[0]
        self._keep_if_small(first, self._chosen)
        share = {first: first.n_actions if self._chosen is None else 1}
        self.work = sum(
            stage.n_states * share.get(stage, 1) * (stage.n_events + 2) * (1 if stage in self._kept else 8)
            for stage in self.model.stages
        )

    def _keep_if_small(self, stage: Stage, chosen: Array | None) -> None:
        pairs, entries = self._sizes[stage]
        size = stage.n_states * (28 * pairs + 12 * entries) / (1 if chosen is None else max(pairs, 1))
        if size <= self._room and (chosen is not None or stage.kind == "chance"):
            self._kept[stage], self._room = (
                self.model.map_blocks(stage, Block.copy, self.threads, chosen),
                self._room - size,
            )

    def restrict(self, choice: Array) -> Operator:
        if self.one_action:
            return self
        self._of_policy.clear()  # the last policy's blocks go before the next are made
        self._of_policy |= self._kept
        policy = copy(self)
        policy._kept = self._of_policy
        policy._follow(choice)
        return policy

    def backup(self, values: Array) -> Backups:
        new, choice = self._through(self.model.stages, values * self.discount, paid=True)
        return Backups(new, choice, self.extent(values, new))

    def expect(self, values: Array) -> Array:
        return self._through(self.model.stages, values, paid=False)[0]

    def after_decision(self, values: Array) -> Array:
        """Return what the first stage's successors are worth."""
        values = self._through(self.model.stages[1:], values * self.discount, paid=True)[0]
        return np.append(values, np.zeros_like(values))

    def _through(self, stages: list[Stage], values: Array, paid: bool) -> tuple[Array, Any]:
        choice, slack = None, 0.0
        for stage in reversed(stages):
            values, choice, ends, doubt = self._stage(stage, values, paid)
            if stage.kind == "chance":
                if ends:
                    raise stage.diagnose(
                        stage.states[int(choice.argmax())], 0, self.model.params, self.model.sign, self.model.normalize
                    )
                doubt += 2 * self.row_error * float(np.abs(values).max())
            else:
                self.ends = ends
            slack += doubt
        self.slack = max(self.slack, slack) if paid else self.slack
        return values, choice

    def _stage(self, stage: Stage, values: Array, paid: bool) -> tuple[Array, Array, bool, float]:
        out, choice, first_stage = np.empty(stage.n_states), np.empty(stage.n_states, np.uint32), stage.kind != "chance"
        if stage.kind == "step":
            values = np.append(values, np.zeros_like(values))  # an ending is worth 0

        def use(block: Block) -> tuple[bool, float]:
            part, here = block.storage, slice(block.first, block.first + block.storage.n_states)
            if first_stage and self._table is not None:
                out[here], slack = _mixed(block, self._table[here], values, paid)
                return part.ends, slack
            bellman.backup_block(
                part.state_ptr,
                part.rewards,
                float(paid),
                *part.rows.arrays,
                block.actions,
                self.tie_share,
                values,
                out[here],
                choice[here],
            )
            return part.ends, part.slack

        if stage in self._kept:
            facts = share_out(self._kept[stage], lambda: use, self.threads or all_threads())
        else:
            facts = self.model.map_blocks(stage, use, self.threads, self._chosen if first_stage else None)
        return out, choice, any(ends for ends, _ in facts), max(slack for _, slack in facts)


def _mixed(block: Block, table: Array, values: Array, paid: bool) -> tuple[Array, float]:
    part, states = block.storage, block.storage.pair_states()
    weights = table[states, block.actions]
    stray = np.bincount(states[weights > 0], minlength=len(table)) < np.maximum(np.count_nonzero(table, axis=1), 1)
    if (stray := stray & (np.diff(part.state_ptr) > 0)).any():
        raise ModelError(
            f"state number {block.first + stray.argmax()}: the policy has no weight, or some on an action "
            "that is absent; give all to the others"
        )
    terms = weights * (part.rewards * paid + part.rows.matrix(len(values)) @ values)
    totals = np.maximum(np.bincount(states, weights, len(table)), 0.5)
    doubt = part.slack + (part.rows.error + 1e-15 * table.shape[1]) * np.bincount(
        states, weights * np.abs(part.rewards)
    ).max(initial=0)
    return np.bincount(states, terms, len(table)) / totals, float(doubt)
