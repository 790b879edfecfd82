"""The best average reward from each state, where that may differ between them.

Most models have one gain, which `Gains` finds on the whole model. Otherwise each end component has its own, and
a state's gain is the total reward of a transient model in which staying in a component pays its gain once.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastdp.kernels.jit import NO_NUMBERS, NONE, Array
from fastdp.model.policies import Policy
from fastdp.model.storage import Storage
from fastdp.operators.graph import Graph
from fastdp.solvers.run import Goal, Run
from fastdp.solvers.undiscounted.estimate import Estimate
from fastdp.solvers.undiscounted.gains import Gains
from fastdp.solvers.undiscounted.question import Question

SHARPER = 0.05  # of the aim, which each step of the general case may use up


class Average(NamedTuple):
    gain: Array
    choice: Array
    error: float
    loss: float


def best_average(storage: Storage, run: Run, threads: int | None) -> Average:
    gains = Gains(storage, run, threads)
    while not (done := _met(gains, run, 1.0)) and not run.capped:
        before = gains.errors[0]
        if not (done := not gains.narrow(_aim(gains, run))):
            run.count()
        if done or gains.errors[0] > before / 4:
            break
    whole = Average(
        np.full(storage.n_states, gains.middle[0]), gains.choice, float(gains.errors[0]), 2 * float(gains.errors[0])
    )
    return whole if done or run.capped else min(_by_components(storage, run, threads), whole, key=lambda one: one.error)


def bias_of(chain: Storage, run: Run, threads: int | None) -> Array:
    """Solve gain + h = reward + P h for a model with one action, so that h averages 0 in the long run."""
    gain = best_average(chain, run.aside(Goal(0.0)), threads).gain
    rest = _flatten(replace(chain, rewards=chain.rewards - gain), run, threads, 0.0).bias.high
    return rest - best_average(replace(chain, rewards=rest), run.aside(Goal(rtol=1e-12)), threads).gain


def _aim(gains: Gains, run: Run) -> float:
    return run.goal.aim(float(np.abs(gains.middle).max()))


def _met(gains: Gains, run: Run, share: float) -> bool:
    return bool(
        gains.errors.max() <= share * run.goal.aim(max(float((np.abs(gains.middle) - gains.errors).max()), 0.0))
    )


def _flatten(storage: Storage, run: Run, threads: int | None, aim: float) -> Gains:
    """Find the bias of a model whose gain is 0 everywhere, to within the error of the gains taken out of it."""
    gains = Gains(storage, run, threads)
    while gains.errors[0] > aim and not run.out_of_time and gains.narrow(aim):
        pass
    return gains


def _by_components(storage: Storage, run: Run, threads: int | None) -> Average:
    graph = Graph(storage, threads)
    found, error = graph.end_components(graph.everything()), 0.0
    stays, circling = np.zeros(found.total), np.full(graph.n_states, NONE)
    if found.total:
        gains, states, pairs = Gains.within(graph, found, found.labels >= 0, run)
        while not _met(gains, run, SHARPER) and not run.capped and gains.narrow(SHARPER * _aim(gains, run)):
            run.count()
        stays, circling[states], error = gains.middle, pairs[gains.choice], float(gains.errors.max())
    zeros, lowest = np.zeros(graph.n_states), graph.first_pairs(graph.everything())
    question = Question(
        graph, zeros, lowest, ~graph.terminal, graph.everything(), np.zeros(graph.n_pairs), NO_NUMBERS, found, stays
    )
    answer = question.answer(
        run.aside(Goal(SHARPER * run.goal.aim(float(np.abs(stays).max(initial=0))))), threads, None, None
    )
    leaves = graph.having(np.isin(np.arange(graph.n_pairs), answer.pairs, kind="table") & ~found.inside)
    choice = np.where((found.labels >= 0) & ~found.holding(leaves), circling, answer.pairs)
    safe = Average(answer.values, choice, (error + answer.error) * (1 + 1e-15), 2 * (error + answer.error))
    return (
        safe if graph.n_pairs <= np.count_nonzero(~graph.terminal) or run.capped else _with_best_bias(graph, safe, run)
    )


def _with_best_bias(graph: Graph, safe: Average, run: Run) -> Average:
    """The gain is blind to what is earned on the way. Among the pairs that keep it, make the most of that too."""
    storage, threads = graph.storage, graph.threads
    kept = Estimate.of(safe.gain).check(storage, threads, np.zeros(graph.n_pairs))
    alive = kept.gaps + kept.errors >= -2 * safe.error
    alive[safe.choice[safe.choice != NONE]] = True
    part, pairs = graph.part(alive, storage.rewards - graph.by_pair(safe.gain), NO_NUMBERS)
    aim = max(run.goal.aim(float(np.abs(safe.gain).max())), 4 * safe.error)
    best = _flatten(part, run, threads, aim).choice
    choice = np.where(graph.terminal, NONE, pairs.take(best, mode="clip")).astype(np.uint32)
    earned = best_average(Policy(choice, None).chain(storage, threads), run.aside(), threads)
    loss = float((safe.gain - earned.gain).max()) + safe.error + earned.error
    return safe._replace(choice=choice, loss=max(loss, 0.0)) if loss <= 4 * aim + earned.error else safe
