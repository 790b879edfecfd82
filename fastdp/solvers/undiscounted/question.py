"""What the graph leaves open, its reduction to a transient model, and the way back."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastdp.kernels import structure
from fastdp.kernels.jit import NO_INDICES, NO_NUMBERS, NONE, Array, frozen
from fastdp.model.storage import Rows, Storage
from fastdp.operators.graph import EndComponents, Graph, pointers, sorting
from fastdp.operators.stored import StoredOperator
from fastdp.solvers.run import Answer, Method, Run
from fastdp.solvers.undiscounted.estimate import check_finite
from fastdp.solvers.undiscounted.proof import Proved, allowed, prove
from fastdp.solvers.undiscounted.transient import Transient


class Reduced(NamedTuple):
    storage: Storage  # state 0 is the end, and stands for every settled state too
    places: Array  # uint32 (states,): each original state's number here
    pairs: Array  # uint32: the original of each pair; `NONE` for staying in an end component


@dataclass
class Question:
    """Maximise the total of the rewards, over the policies that leave the open states."""

    graph: Graph
    values: Array  # (states,): right where not open
    choice: Array  # uint32 (states,): likewise
    open: Array  # bool (states,)
    alive: Array  # bool (pairs,): what the open states may choose
    rewards: Array  # (pairs,), with the worth of reaching a settled state included
    errors: Array  # (pairs,), or empty
    free: EndComponents  # in which moving about costs nothing, so that each is one state
    stays: Array | None = None  # (components,): what staying in each for ever is worth, if that is allowed
    relative: bool = False  # whether small values must be right to their own size

    def reduce(self) -> Reduced:
        graph, labels = self.graph, self.free.labels
        members = np.flatnonzero(self.open & (labels >= 0))
        heads, leads = np.full(self.free.total, -1), self.open & (labels < 0)
        heads[labels[members]] = members
        present = np.flatnonzero(heads >= 0)
        leads[heads[present]] = True
        index = leads.cumsum(dtype=np.uint32) * leads
        index[members] = index[heads[labels[members]]]

        pairs = np.flatnonzero(self.alive & ~self.free.inside & graph.by_pair(self.open)).astype(np.uint32)
        homes, rewards, errors = (
            index[graph.owner[pairs]],
            self.rewards[pairs],
            self.errors[pairs] if len(self.errors) else None,
        )
        if self.stays is not None:
            pairs, homes = np.append(pairs, np.full(len(present), NONE)), np.append(homes, index[heads[present]])
            rewards = np.append(rewards, self.stays[present])
        if len(members):
            order = sorting(homes)
            pairs, homes, rewards = pairs[order], homes[order], rewards[order]
        room, leaving = len(graph.rows.successors) + len(pairs), np.empty(len(pairs))
        ptr, successors, chances = np.empty(len(pairs) + 1, np.uint32), np.empty(room, np.uint32), np.empty(room)
        structure.fold(
            pairs, homes, *graph.rows.arrays, frozen(graph.endings), index, ptr, successors, chances, leaving
        )
        if not (moves := leaving > 0).all():  # a pair that only ever stays is of no use
            ptr, pairs, homes = np.append(ptr[0], ptr[1:][moves]), pairs[moves], homes[moves]
            rewards, leaving = rewards[moves], leaving[moves]
        with np.errstate(over="ignore"):
            check_finite(rewards := rewards / leaving)
        rows = Rows(ptr, successors[: ptr[-1]], chances[: ptr[-1]], 2 * graph.rows.width + 2, NO_NUMBERS)
        storage = Storage(pointers(homes, int(leads.sum()) + 1), rewards, NO_INDICES, rows, True, 0.0, NO_NUMBERS)
        if errors is not None:
            storage = storage.with_errors(self.errors.take(pairs, mode="clip") * (pairs != NONE) / leaving * 1.01)
        return Reduced(storage, index, pairs)

    def settle_the_worthless(self) -> None:
        """States that can reach no reward, gained or lost, are worth exactly 0."""
        graph, alive = self.graph, self.alive & self.graph.by_pair(self.open)
        pays = (self.rewards != 0) | (self.errors > 0 if len(self.errors) else False)
        if not (alive & ~pays).any() or (self.stays is not None and self.stays.any()):
            return
        worthless = self.open & ~graph.reaching(alive, graph.having(alive & pays))
        if worthless.any():
            alive &= graph.by_pair(worthless)
            self.choice[worthless] = graph.first_pairs(alive)[worthless]
            graph.steer(self.choice, alive, ~self.open, graph.endings)
            self.open = self.open & ~worthless

    def answer(
        self, run: Run, threads: int | None, method: Method | None, initial: Array | None, plain: bool = False
    ) -> Answer:
        """A named `method` makes the iterations, and then the default one finishes and proves what it found."""
        with run.bar:
            followed = None if method is None else self._follow(run, threads, method, initial)
            run.begin(np.zeros_like(self.values) if initial is None else initial)
            answer = self._prove(
                run if method is None else run.aside(reports=True),
                threads,
                initial if followed is None else followed,
                plain,
            )
        if followed is not None:
            run.raw = np.where(self.open, followed, answer.values)
            distance = float(np.abs(followed[self.open] - answer.values[self.open]).max(initial=0)) * (1 + 1e-15)
            run.conclude(answer.error + distance)
            if run.capped and distance + answer.error > run.goal.aim(answer.least_size):
                answer = answer._replace(values=run.raw, error=distance + answer.error)
                run.fail(answer.error)
        else:
            run.raw = answer.values
            run.conclude(answer.error)
        return answer

    def _follow(self, run: Run, threads: int | None, method: Method, initial: Array | None) -> Array:
        graph = self.graph
        alive = self.alive & graph.by_pair(self.open)
        storage = graph.part(alive, self.rewards, NO_NUMBERS)[0]
        return run.follow(
            StoredOperator(storage, 1.0, threads), method, None if initial is None else initial * self.open
        )

    def _prove(self, run: Run, threads: int | None, start: Array | None, plain: bool) -> Answer:
        if not self.rewards.all():
            self.settle_the_worthless()
        values, choice, known = self.values.copy(), self.choice.copy(), self.values[~self.open]
        values[self.open], size = 0.0, float(np.abs(known[np.isfinite(known)]).max(initial=0))
        if not self.open.any():
            run.note("graph", values)
            return Answer(values, choice, 0.0, 0.0, size)
        reduced = self.reduce()
        model = Transient(reduced.storage, run, threads)
        states = np.flatnonzero(self.open)
        places = model.rank[reduced.places[states]]

        def note(name: str, iterate: Array) -> None:
            values[states] = iterate[places]
            run.note(name, values)

        if start is not None:
            given, start = start, np.zeros(reduced.storage.n_states)
            start[places] = given[states]
        proved = prove(model, run, self.relative, start, plain, note)
        if not run.iterations or (values[states] != proved.values[places]).any():
            note("elimination", proved.values)
        values[states], error = proved.values[places] + 0.0, float(proved.errors.max())
        self._judge(run, proved)
        self._expand(reduced.pairs[model.pairs[proved.choice[1:]]], choice)
        return Answer(values, choice, error, 2 * error, max(size, float(np.abs(proved.values).max())))

    def _judge(self, run: Run, proved: Proved) -> None:
        error, size = float(proved.errors.max()), float(np.abs(proved.values).max())
        if (proved.errors <= allowed(run, proved.values, error, self.relative)).all():
            return
        roughly = run.goal.limit(max(size - error, 0.0))
        rough = self.relative and (proved.errors > 1e-6 * (np.abs(proved.values) + 1e-250)).any()
        if run.capped or rough or not error <= roughly or error == math.inf:
            run.fail(error)

    def _expand(self, taken: Array, choice: Array) -> None:
        """In a free component, all make for the one state whose pair leaves it, or stay if none does."""
        graph, taken = self.graph, taken[taken != NONE]
        members = self.open & (self.free.labels >= 0)
        if members.any():
            inside, leavers = self.free.inside & graph.by_pair(members), np.zeros(graph.n_states, bool)
            leavers[graph.owner[taken]] = True
            choice[members] = graph.first_pairs(inside)[members]
            graph.steer(choice, inside, leavers)
        choice[graph.owner[taken]] = taken
