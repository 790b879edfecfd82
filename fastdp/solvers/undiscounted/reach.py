"""The chance of reaching a target. The graph finds the states at exactly 0 and 1."""

from __future__ import annotations

import numpy as np

from fastdp.kernels.jit import NO_NUMBERS, NONE, Array
from fastdp.operators.graph import Graph
from fastdp.solvers.undiscounted.question import Question


def highest_chance(graph: Graph, target: Array, avoid: Array, hits: Array, misses: Array) -> Question:
    acts = ~(target | avoid)[graph.owner]
    choice, possible = graph.first_pairs(acts), graph.reaching(acts, target, hits)
    sure, safe = graph.surely_reaching(acts & (misses == 0), target, hits)
    graph.steer(choice, safe, target, hits)
    open = possible & ~sure
    alive = acts & graph.by_pair(open)
    rewards, free = hits + graph.chance_of(sure), graph.end_components(alive)
    return Question(graph, sure.astype(float), choice, open, alive, rewards, NO_NUMBERS, free, relative=True)


def lowest_chance(graph: Graph, target: Array, avoid: Array, hits: Array, misses: Array) -> Question:
    """The values are negated, so that they are maximised."""
    acts = ~(target | avoid)[graph.owner]
    clear = acts & (hits == 0)
    forced = graph.peel(clear, target | (graph.having(acts) & ~graph.having(clear)))
    choice = np.where(forced, graph.first_pairs(acts), graph.first_pairs(clear))
    open = forced & graph.reaching(acts, ~forced, misses)
    sure, alive = forced & ~open, acts & graph.by_pair(open)
    choice[target | avoid] = NONE
    # A policy that could circle for ever would miss, so the open states have no end component.
    rewards, free = -(hits + graph.chance_of(sure)), graph.end_components(np.zeros_like(alive))
    return Question(graph, 0.0 - sure, choice, open, alive, rewards, NO_NUMBERS, free, relative=True)
