"""Models to time, as plain arrays. `scale` multiplies their size, roughly.

`auto` is tuned on TUNED alone. HELD_OUT is only ever used to check it.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, stats


class Arrays(NamedTuple):
    """Pairs sorted by state, with rewards to maximise."""

    states: np.ndarray
    actions: np.ndarray
    transitions: sparse.csr_matrix
    rewards: np.ndarray
    discount: float
    tol: float | None = 1e-6

    def build(self):
        from fastdp import MDP

        return MDP.from_pairs(*self[:4], discount=self.discount)

    def solve(self, **options):
        from fastdp import solve

        return solve(self.build(), self.tol, **options)


def tabulate(targets, chances, rewards, discount, allowed=None):
    """From (states, actions, outcomes) targets and chances, and (states, actions) rewards and mask."""
    states, actions = np.nonzero(np.ones(targets.shape[:2], bool) if allowed is None else allowed)
    chances, rewards = np.broadcast_to(chances, targets.shape), np.broadcast_to(rewards, targets.shape[:2])
    pairs = np.repeat(np.arange(len(states), dtype=np.int32), targets.shape[2])
    entries = chances[states, actions].ravel(), (pairs, targets[states, actions].ravel().astype(np.int32))
    matrix = sparse.csr_matrix(entries, shape=(len(states), len(targets)), dtype=float)
    matrix.eliminate_zeros()
    return Arrays(states, actions, matrix, rewards[states, actions].astype(float), discount)


def compass(side):
    """Each cell's neighbour to the north, east, south and west, or itself at the edge."""
    cells = np.pad(np.arange(side * side).reshape(side, side), 1, mode="edge")
    return np.stack([cells[:-2, 1:-1], cells[1:-1, 2:], cells[2:, 1:-1], cells[1:-1, :-2]], -1).reshape(-1, 4)


def shuffled(family):
    def build(scale, rng):
        model = family(scale, rng)
        name = rng.permutation(model.transitions.shape[1])
        pairs = np.argsort(name[model.states], kind="stable")
        matrix = model.transitions[pairs][:, np.argsort(name)]
        matrix.sort_indices()
        return Arrays(name[model.states[pairs]], model.actions[pairs], matrix, model.rewards[pairs], *model[4:])

    return build


def discounted(family, discount, tol=1e-6):
    return lambda scale, rng: family(scale, rng)._replace(discount=discount, tol=tol)


def scatter(scale, rng):
    """Every action leads to a few states drawn at random."""
    n = int(200_000 * scale)
    chances = rng.exponential(size=(n, 6, 6))
    return tabulate(
        rng.integers(n, size=(n, 6, 6)), chances / chances.sum(-1, keepdims=True), rng.normal(size=(n, 6)), 0.98
    )


def dense(scale, rng):
    """Every action can lead anywhere."""
    n = int(2000 * scale**0.5)
    chances = rng.random((n, 4, n)) ** 3
    return tabulate(
        np.broadcast_to(np.arange(n), chances.shape), chances / chances.sum(-1, keepdims=True), rng.random((n, 4)), 0.99
    )


def cave(scale, rng):
    """A slippery walk between rocks to the nearest of three exits."""
    side = int(400 * scale**0.5)
    here, moves = np.arange(side * side), compass(side)
    moves = np.where((rng.random(len(here)) < 0.15)[moves], here[:, None], moves)
    exits = rng.choice(here, 3)
    moves[exits] = exits[:, None]
    targets = np.stack([moves, np.roll(moves, 1, axis=1), np.roll(moves, -1, axis=1)], -1)
    return tabulate(targets, [0.7, 0.15, 0.15], np.where(np.isin(here, exits), 0, -1)[:, None], 0.998)


def terrain(scale, rng):
    """The cheapest route over rough ground, with no chance in it."""
    side = int(500 * scale**0.5)
    moves, costs = compass(side), rng.lognormal(0, 0.7, side * side)
    home = rng.integers(side * side)
    moves[home], costs[home] = home, 0
    return tabulate(moves[..., None], 1.0, -costs[:, None], 0.9995)


def islands(scale, rng):
    """Many separate models of twelve states."""
    n = 12 * int(20_000 * scale)
    targets = (np.arange(n) // 12 * 12)[:, None, None] + rng.integers(12, size=(n, 3, 3))
    return tabulate(targets, rng.dirichlet([1, 1, 1], (n, 3)), rng.random((n, 3)), 0.995)


def network(scale, rng):
    """Send each arrival to one of two queues, or turn it away."""
    side = int(250 * scale**0.5)
    north, east, south, west = compass(side).T
    here = np.arange(side * side)
    targets = np.stack([np.column_stack([joined, north, west]) for joined in (south, east, here)], 1)
    waiting = here // side + 1.3 * (here % side)
    load = rng.uniform(0.47, 0.5)
    return tabulate(
        targets, [load, 0.55 * (1 - load), 0.45 * (1 - load)], -waiting[:, None] / side - [0, 0, 1.5], 0.999
    )


def household(scale, rng):
    """Choose next year's assets under a persistent wage."""
    levels, wages = int(600 * scale**0.5), 7
    assets, wage = np.linspace(0, 4.5, levels) ** 2, np.exp(np.linspace(-0.6, 0.6, wages))
    chain = rng.uniform(0.1, 0.2) ** np.abs(np.subtract.outer(range(wages), range(wages)))
    chain /= chain.sum(1, keepdims=True)
    spent = (1.02 * assets[:, None] + wage).reshape(-1, 1) - assets
    targets = np.broadcast_to(np.arange(levels * wages).reshape(levels, wages), (*spent.shape, wages))
    return tabulate(targets, np.tile(chain, (levels, 1))[:, None], np.log(np.maximum(spent, 1e-9)), 0.97, spent > 0.01)


def engine(scale, rng):
    """Keep an engine that wears, or replace it."""
    n = int(600_000 * scale)
    worn = np.minimum(np.arange(n)[:, None] + [0, 1, 2], n - 1)
    costs = np.column_stack([np.arange(n) * rng.uniform(0.002, 0.003), np.full(n, 60)])
    return tabulate(np.stack([worn, np.broadcast_to(worn[0], worn.shape)], 1), [0.35, 0.6, 0.05], -costs, 0.999)


def seasons(scale, rng):
    """Order stock through the 52 weeks of a year, so that every cycle has that period."""
    shelf = int(1200 * scale) + 40
    week, stock = np.divmod(np.arange(52 * shelf), shelf)
    ordered = stock[:, None] + [0, 10, 20, 30, 40]
    chances = stats.binom.pmf(np.arange(13), 12, 0.5 + 0.35 * np.sin(np.arange(52) / 8.3 + rng.random())[:, None])[
        week, None
    ]
    left = np.maximum(ordered[..., None] - np.arange(13), 0)
    profit = ((3 * (ordered[..., None] - left) - 0.03 * left) * chances).sum(-1) - [0, 22, 32, 42, 52]
    return tabulate(
        ((week + 1) % 52 * shelf)[:, None, None] + np.minimum(left, shelf - 1), chances, profit, 0.998, ordered < shelf
    )


def web(scale, rng):
    """A random directed graph with a reward on each edge, and no chance in it."""
    n = int(200_000 * scale)
    return tabulate(rng.integers(n, size=(n, 4, 1)), 1.0, rng.random((n, 4)), 0.995)


def prices(scale, rng):
    """Four states, each with a million prices to choose from."""
    price = np.linspace(0, 1, int(1_000_000 * scale))
    sold = np.exp(-np.outer(rng.uniform(1, 5, 4), price))
    targets = np.broadcast_to(np.array([[1, 0], [2, 0], [3, 1], [3, 2]])[:, None], (*sold.shape, 2))
    return tabulate(targets, np.stack([sold, 1 - sold], -1), price * sold, 0.99)


def pendulum(scale, rng):
    """Swing a weak pendulum up and hold it, on an interpolated grid."""
    side = int(300 * scale**0.5)
    angle, spin = (
        axis.reshape(-1, 1) for axis in np.mgrid[0 : 2 * np.pi : (side + 1) * 1j, -8 : 8 : side * 1j][:, :-1]
    )
    torque = np.linspace(-2, 2, 5) * rng.uniform(0.9, 1.1)
    faster = np.clip(spin + 0.05 * (15 * np.sin(angle) + 3 * torque), -8, 7.999)
    i, u = np.divmod((angle + 0.05 * faster) / (2 * np.pi) * side, 1)
    j, w = np.divmod((faster + 8) / 16 * (side - 1), 1)
    targets = np.stack([(i + di) % side * side + j + dj for di in (0, 1) for dj in (0, 1)], -1)
    chances = np.stack([a * b for a in (1 - u, u) for b in (1 - w, w)], -1)
    costs = np.minimum(angle, 2 * np.pi - angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
    return tabulate(targets, chances, -costs, 0.995)


def river(scale, rng):
    """Swim against a current to a large prize, or drift down to a small one."""
    n = int(20_000 * scale) + 10
    reach = np.clip(np.arange(n)[:, None] + [-1, 0, 1], 0, n - 1)
    rewards = np.zeros((n, 2))
    rewards[0, 0], rewards[-1, 1] = 0.001, rng.uniform(1, 2)
    return tabulate(np.stack([reach, reach], 1), [[1, 0, 0], [0.05, 0.55, 0.4]], rewards, 0.9999)


def bandits(scale, rng):
    """Work on one of three projects, each of which then rises or falls a step."""
    side = int(50 * scale ** (1 / 3))
    levels, steps = np.indices((side,) * 3).reshape(3, -1).T, side ** np.arange(3)[::-1]
    moved = np.clip(levels[..., None] + [-1, 1], 0, side - 1) - levels[..., None]
    rising = rng.uniform(0.3, 0.7, (3, side))[np.arange(3), levels]
    targets = np.arange(side**3)[:, None, None] + moved * steps[:, None]
    return tabulate(targets, np.stack([1 - rising, rising], -1), rng.random((3, side))[np.arange(3), levels], 0.99)


TUNED = {
    **{family.__name__: family for family in (scatter, dense, cave, terrain, islands, network, household, engine, web)},
    "network_shuffled": shuffled(network),
    "cave_0.5": discounted(cave, 0.5),
    "engine_0.5": discounted(engine, 0.5),
    "network_0.99999": discounted(network, 0.99999, tol=None),
}
HELD_OUT = {
    **{family.__name__: family for family in (seasons, prices, pendulum, river, bandits)},
    "cave_shuffled": shuffled(cave),
    "engine_shuffled": shuffled(engine),
    "pendulum_shuffled": shuffled(pendulum),
    "bandits_shuffled": shuffled(bandits),
    "scatter_0.5": discounted(scatter, 0.5),
    "pendulum_0.5": discounted(pendulum, 0.5),
    "seasons_0.99999": discounted(seasons, 0.99999, tol=None),
    "scatter_0.99999": discounted(scatter, 0.99999, tol=None),
}
FAMILIES = TUNED | HELD_OUT


def make(name, scale=1.0, seed=0):
    return FAMILIES[name](scale, np.random.default_rng(seed))
