"""Greedy policies for given values, where a plain backup will not do: with infinities, and without a discount."""

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import NONE, Array
from fastdp.model.storage import Storage
from fastdp.operators.graph import Graph
from fastdp.solvers.undiscounted.estimate import Estimate, Gaps


def _score(storage: Storage, discount: float, values: Array) -> tuple[Gaps, Array]:
    """Return each pair's Q-value with its rounding, and each state's best."""
    q = storage.rewards + (discount * storage.expect(values) if discount else 0.0)
    if np.isnan(q).any():
        raise ModelError(
            f"state {storage.pair_states()[np.isnan(q).argmax()]}: an action can lead to both infinite values"
        )
    best = Gaps(q, np.zeros_like(q)).choose(storage, None)[1]
    return Gaps(q, storage.rows.error / 4 * np.abs(q, where=np.isfinite(q), out=np.zeros_like(q))), best


def backup_with_infinities(storage: Storage, discount: float, values: Array) -> tuple[Array, Array]:
    scores, best = _score(storage, discount, values)
    return best, scores.choose(storage, None)[0]


def advancing_choice(storage: Storage, values: Array) -> Array:
    """Without a discount, idling ties with the best move. Take the lowest best pair, unless that never gets anywhere.

    The values are only so accurate, so the ties are widened step by step for the states that are still stuck.
    """
    (q, rounding), best = scores = _score(storage, 1.0, values)
    graph, choice, finite = Graph(storage, None), scores[0].choose(storage, None)[0], np.isfinite(best)
    size = float(np.abs(best).max(where=finite, initial=0))
    widest = min(1e-5 * size, max(4e-6, 1e-11 * size))
    taken, tied = np.zeros(graph.n_pairs, bool), q + rounding >= graph.by_pair(best)
    taken[choice[choice != NONE]] = True
    # Staying for free attains a value of 0, as in the absorbing state of a table without `done`.
    rests = graph.end_components((storage.rewards == 0) & graph.by_pair(np.abs(best) <= widest) & taken).labels >= 0
    rests &= ~graph.reaching(tied, graph.terminal, graph.endings)
    # A pair that pays nothing and leads only to equal values may drift for ages, even if it can arrive.
    drifts = (
        Estimate.of(np.where(np.isfinite(values), values, 0.0)).check(storage, None).errors
        <= storage.rows.error * widest
    )
    arrives = graph.reaching(taken & ~(drifts & (graph.endings == 0)), graph.terminal | rests | ~finite, graph.endings)
    for tie in (1e-12 * size, 1e-4 * widest, widest):
        if arrives.all():
            break
        arrives = graph.steer(choice, q + 2 * rounding + tie >= graph.by_pair(best), arrives, graph.endings)
    return choice
