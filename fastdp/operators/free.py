"""The operator of a `Dynamics` that is not stored. Each backup calls the user's functions again."""

from __future__ import annotations

from abc import abstractmethod
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels import bellman
from fastdp.kernels.jit import NONE, Array, all_threads
from fastdp.model.dynamics import COMFORTABLE, Dynamics
from fastdp.model.stage import Block, Stage
from fastdp.operators.base import CALL_WORK, Backups, Operator, Vector
from fastdp.operators.host import HostOperator
from fastdp.threads import share_out

KEPT_BYTES = 0.7 * COMFORTABLE  # of blocks that are listed once and kept
EVENT_WORK = 4  # entries of a stored backup that take as long as one call of the user's function


class Passed(NamedTuple):
    """The values before one stage, from those after it."""

    values: Vector
    choice: Vector
    ends: bool
    slack: float


class StagedOperator(Operator):
    """Backs up through a model's stages, last first. A choice is each state's action.

    `policy` is such a choice, or a (states, actions) table of probabilities.
    """

    can_recentre = False

    def __init__(self, model: Dynamics, policy: Vector) -> None:
        self.model, self.discount, self.n_pairs = model, model.discount, model.n_states * model.n_actions
        mixed = policy is not None and policy.ndim == 2
        # A mean reward is right to as many roundings of itself as there are events, which the width must cover too.
        self.width = 3 * sum(stage.n_events for stage in model.stages) + 2 * model.n_actions * mixed
        self.ends, self.slack = True, 0.0  # until a backup has seen every state
        self._follow(policy)

    def _follow(self, policy: Vector) -> None:
        self._policy, self.one_action = policy, policy is not None
        self.work = CALL_WORK + sum(self._work(stage) for stage in self.model.stages)

    def _work(self, stage: Stage) -> int:
        return stage.n_states * (stage.n_actions if self._chosen(stage) is None else 1) * (stage.n_events + 2)

    def _chosen(self, stage: Stage) -> Vector:
        return self._policy if self.one_action and self._policy.ndim == 1 and stage.kind != "chance" else None

    def _table(self, stage: Stage) -> Vector:
        return self._policy if self.one_action and self._policy.ndim == 2 and stage.kind != "chance" else None

    def _states(self, stage: Stage) -> range:
        """Those that this process backs up."""
        return range(stage.n_states)

    def restrict(self, choice: Vector) -> Self:
        if self.one_action:
            return self
        policy = copy(self)
        policy._follow(choice)
        return policy

    def backup(self, values: Vector) -> Backups:
        new, choice = self._through(self.model.stages, values * self.discount, paid=True)
        return Backups(new, choice, self.extent(values, new))

    def expect(self, values: Vector) -> Vector:
        return self._through(self.model.stages, values, paid=False)[0]

    def _through(self, stages: list[Stage], values: Vector, paid: bool) -> tuple[Vector, Vector]:
        choice, slack = None, 0.0
        for stage in reversed(stages):
            values, choice, ends, doubt = self._pass(stage, values, paid)
            self.ends, slack = self.ends if stage.kind == "chance" else ends, slack + doubt
        self.slack = max(self.slack, slack) if paid else self.slack
        return values, choice

    def _pass(self, stage: Stage, values: Vector, paid: bool) -> Passed:
        passed, table, states = self._walk(stage, values, paid), self._table(stage), self._states(stage)
        if stage.kind == "chance" and len(states):
            if passed.ends:
                raise stage.diagnose(states[int(passed.choice.argmax())], 0, *self.model.settings)
            return passed._replace(slack=passed.slack + 2 * self.row_error * float(abs(passed.values).max()))
        if table is not None:  # the choice counts the present actions that have weight
            stray = (passed.choice != NONE) & (passed.choice < (table > 0).sum(axis=1).clip(1, None))
            if stray.any():
                raise ModelError(
                    f"state {stage.states[states[int(stray.argmax())]]!r}: the policy has no weight, or some on an "
                    "action that is absent; give all to the others"
                )
        return passed

    @abstractmethod
    def _walk(self, stage: Stage, values: Vector, paid: bool) -> Passed: ...


class FreeOperator(StagedOperator, HostOperator):
    """On the CPU. Chances, and a policy's pairs, are listed and kept while there is room."""

    def __init__(self, model: Dynamics, threads: int | None, policy: Any = None) -> None:
        HostOperator.__init__(self, model.n_states, threads, len(self._states(model.stages[0])))
        self._sizes = {stage: model.sampled_size(stage) for stage in model.stages}
        self._room, self._kept = KEPT_BYTES, dict[Stage, list[Block]]()
        self._of_policy = dict[Stage, list[Block]]()
        StagedOperator.__init__(self, model, policy)

    def _follow(self, policy: Any) -> None:
        self._policy, self.one_action = policy, policy is not None
        for stage in reversed(self.model.stages):
            (pairs, entries), chosen = self._sizes[stage], self._chosen(stage)
            size = self._most_states(stage) * (28 * pairs + 12 * entries) / (1 if chosen is None else max(pairs, 1))
            if stage not in self._kept and size <= self._room and (chosen is not None or stage.kind == "chance"):
                self._kept[stage] = self.model.map_blocks(stage, Block.copy, self.threads, chosen, self._states(stage))
                self._room -= size
        super()._follow(policy)

    def _most_states(self, stage: Stage) -> int:
        """That any one process backs up."""
        return stage.n_states

    def _work(self, stage: Stage) -> int:
        return super()._work(stage) * (1 if stage in self._kept else EVENT_WORK)

    def restrict(self, choice: Array) -> Self:
        if self.one_action:
            return self
        self._of_policy.clear()  # the last policy's blocks go before the next are made
        self._of_policy |= self._kept
        policy = copy(self)
        policy._kept = self._of_policy
        policy._follow(choice)
        return policy

    def after_decision(self, values: Array) -> Array:
        """Return what the first stage's successors are worth."""
        values = self._through(self.model.stages[1:], values * self.discount, paid=True)[0]
        return np.append(values, np.zeros_like(values))

    def _walk(self, stage: Stage, values: Array, paid: bool) -> Passed:
        states, chosen, table = self._states(stage), self._chosen(stage), self._table(stage)
        out, choice = np.empty(len(states)), np.empty(len(states), np.uint32)

        def call(some: range) -> tuple[bool, float]:
            here = slice(some.start - states.start, some.stop - states.start)
            rule = np.empty((0, 0)) if table is None else table[here]
            sink = values, float(paid), self.tie_share, rule, out[here], choice[here]
            return stage.walk(stage.backer, some, self.model.settings, None if chosen is None else chosen[here], sink)

        def look_up(block: Block) -> tuple[bool, float]:
            part, first = block.storage, block.first - states.start
            listed = part.state_ptr, part.rewards, float(paid), *part.rows.arrays, block.actions
            here = slice(first, first + part.n_states)
            bellman.backup_block(*listed, self.tie_share, values, out[here], choice[here])
            return part.ends, part.slack

        threads = self.threads or all_threads()
        if stage in self._kept:
            if stage.kind == "step" and any(block.storage.ends for block in self._kept[stage]):
                values = self._with_endings(values)
            facts = share_out(self._kept[stage], lambda: look_up, threads)
        else:
            facts = share_out(stage.blocks(states, chosen), lambda: call, threads)
        return Passed(out, choice, any(ends for ends, _ in facts), max((slack for _, slack in facts), default=0.0))

    def _with_endings(self, values: Array) -> Array:
        """An ending is worth 0."""
        return values if len(values) > self.n_states else np.append(values, np.zeros_like(values))
