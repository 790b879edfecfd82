"""Total reward: class the end components by the sign of their best average reward, and settle what is infinite."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import NONE, Array
from fastdp.operators.graph import EndComponents, Graph
from fastdp.solvers.run import Run
from fastdp.solvers.undiscounted.gains import Gains
from fastdp.solvers.undiscounted.question import Question

Name = Callable[[int], str]  # says which state and action a pair is


def total_reward(graph: Graph, run: Run, name: Name) -> Question:
    storage, alive = graph.storage, graph.everything()
    choice, free = _lowest(graph), graph.end_components(storage.rewards == 0)
    rich = _profitable(graph, alive, free, choice, run, name)
    alive &= ~graph.by_pair(rich)
    havens = (graph.terminal | (free.labels >= 0)) & ~rich
    finite, alive = graph.surely_reaching(alive, havens, graph.endings)
    if rich.any() and (both := (graph.chance_of(rich) > 0) & (graph.chance_of(~finite & ~rich) > 0)).any():
        raise ModelError(
            f"{name(int(both.argmax()))}: this can lead both to endless gain and to endless loss, so its total is "
            "undefined; give a discount below 1, or use solve_average"
        )
    values = np.where(rich, np.inf, np.where(finite, 0.0, -np.inf))
    rewards = storage.rewards, storage.errors
    return Question(graph, values, choice, finite & ~graph.terminal, alive, *rewards, free, np.zeros(free.total))


def total_until(graph: Graph, target: Array, hits: Array, misses: Array, run: Run, name: Name) -> Question:
    """`hits` and `misses` are each pair's chances of ending in the target and elsewhere."""
    storage, choice = graph.storage, _lowest(graph)
    sure, alive = graph.surely_reaching((misses == 0) & ~graph.by_pair(target), target, hits)
    free = graph.end_components(alive & (storage.rewards == 0))
    rich = _profitable(graph, alive, free, choice, run, name)
    if rich.any():  # no policy attains that, so take one that arrives
        graph.steer(choice, alive, target, hits)
    choice[target] = NONE
    values = np.where(rich, np.inf, np.where(sure, 0.0, -np.inf))
    return Question(graph, values, choice, sure & ~target & ~rich, alive, storage.rewards, storage.errors, free)


def _lowest(graph: Graph) -> Array:
    return np.where(graph.terminal, NONE, graph.state_ptr[:-1])


def _profitable(graph: Graph, alive: Array, free: EndComponents, choice: Array, run: Run, name: Name) -> Array:
    """Mark the states that can reach a cycle which gains, and choose for them a policy that does."""
    rewards, circling = graph.storage.rewards, np.zeros(graph.n_states, bool)
    if not (alive & (rewards > 0) & (graph.endings == 0)).any():
        return circling
    found = graph.end_components(alive)
    gaining = found.holding(graph.having(found.inside & (rewards > 0)))
    if not gaining.any():
        return circling
    pure = found if rewards[found.inside].min() >= 0 else graph.end_components(found.inside & (rewards >= 0))
    prizes = pure.inside & (rewards > 0)
    circling = pure.holding(graph.having(prizes))
    graph.steer(choice, pure.inside, None, prizes.astype(float))
    mixed = gaining & ~found.holding(circling)
    if mixed.any():
        gains, states, pairs = _signs(graph, found, mixed, run)
        positive = gains.by_state(gains.least > 0)
        circling[states[positive]], choice[states[positive]] = True, pairs[gains.choice[positive]]
        mixed[states] = gains.by_state((gains.least <= 0) & (gains.most >= 0))
    if mixed.any():
        _refuse_balanced_cycles(graph, found.inside, free, mixed, run, name)
    return graph.steer(choice, alive, circling) if circling.any() else circling


def _signs(graph: Graph, found: EndComponents, states: Array, run: Run) -> tuple[Gains, Array, Array]:
    gains, states, pairs = Gains.within(graph, found, states, run.aside(timed=False))
    while ((gains.least <= 0) & (gains.most >= 0)).any() and gains.narrow(0.0):
        pass
    return gains, states, pairs


def _refuse_balanced_cycles(
    graph: Graph, inside: Array, free: EndComponents, states: Array, run: Run, name: Name
) -> None:
    """The best average in these states is 0. That is harmless only if it is less without the free cycles."""
    storage = graph.storage
    reduced = Question(graph, np.empty(0), np.empty(0), states, inside, storage.rewards, storage.errors, free).reduce()
    rest = Graph(reduced.storage, graph.threads)
    found = rest.end_components(rest.everything())
    if found.total:
        gains, _, pairs = _signs(rest, found, found.labels >= 0, run)
        if (balanced := gains.by_state(gains.most >= 0)).any():
            pair = int(reduced.pairs[pairs[gains.choice[balanced.argmax()]]])
            raise ModelError(
                f"{name(pair)}: a policy can circle from here for ever, with gains and losses that cancel, so the "
                "total has no limit; make circling cost a little, or use a discount below 1 or solve_average"
            )
