"""Models without a discount, each with a question about reaching a target. `scale` multiplies their size, roughly."""

from typing import NamedTuple

import numpy as np
from families import Arrays, compass, tabulate
from scipy import sparse


class Journey(NamedTuple):
    model: Arrays  # whose rewards are costs if `least`
    target: np.ndarray
    chance: bool  # whether the question is the chance of arriving, or the total until then
    least: bool

    def solve(self):
        import fastdp

        mdp = fastdp.MDP.from_pairs(*self.model[:4], minimize=self.least)
        return (
            fastdp.reach_probability(mdp, self.target, self.least)
            if self.chance
            else fastdp.solve(mdp, until=self.target)
        )


def _rocky_moves(side, rng):
    here, moves = np.arange(side * side), compass(side)
    moves = np.where((rng.random(len(here)) < 0.2)[moves] & (moves > 0), here[:, None], moves)
    return np.stack([moves, np.roll(moves, 1, axis=1), np.roll(moves, -1, axis=1)], -1)


def maze(scale, rng):
    """The fewest slippery steps between rocks to a corner."""
    side = int(400 * scale**0.5)
    targets = _rocky_moves(side, rng)
    targets[:, 0, 0] = np.where(np.arange(side * side) < 4 * side, compass(side)[:, 0], targets[:, 0, 0])
    targets[:side, 3, 0] = compass(side)[:side, 3]
    return Journey(tabulate(targets, [0.8, 0.1, 0.1], 1, 1), np.array([0]), False, True)


def lake(scale, rng):
    """The best chance of crossing ice with holes in it, where much idling is safe."""
    side = int(330 * scale**0.5)
    moves, holes = compass(side), rng.random(side * side) < 0.1
    moves[holes] = np.flatnonzero(holes)[:, None]
    targets = np.stack([moves, np.roll(moves, 1, axis=1), np.roll(moves, -1, axis=1)], -1)
    return Journey(tabulate(targets, [1 / 3] * 3, 0, 1), np.array([side * (side + 1) // 2]), True, False)


def racetrack(scale, rng):
    """Accelerate round a bend in the fewest moves. The throttle may stick, and a crash is a new start."""
    side, top = max(int(48 * scale**0.5), 8), 5
    shape = side, side, 2 * top + 1, 2 * top + 1
    x, y, vx, vy = (axis.reshape(-1, 1, 1) for axis in np.indices(shape))
    push = np.array([(ax, ay) for ax in (-1, 0, 1) for ay in (-1, 0, 1)])[:, None, :] * np.array([1, 0])[:, None]
    vx, vy = np.clip(vx + push[..., 0], 0, 2 * top), np.clip(vy + push[..., 1], 0, 2 * top)
    x, y = x + vx - top, y + vy - top
    crashed = (
        (np.minimum(x, y) < 0)
        | (np.maximum(x, y) >= side)
        | ((abs(x - side // 2) < max(top, side // 5)) & (y < 0.6 * side) & (side > 20))
    )
    targets = np.where(
        crashed, np.ravel_multi_index((0, 0, top, top), shape), np.ravel_multi_index((x, y, vx, vy), shape, mode="clip")
    )
    place = np.indices(shape).reshape(4, -1)
    return Journey(
        tabulate(targets, [0.9, 0.1], 1, 1), np.flatnonzero((place[0] >= side - 3) & (place[1] < 3)), False, True
    )


def gambler(scale, rng, heads=0.49):
    """The best chance of a fortune, with stakes up to 20."""
    goal = max(int(100_000 * scale), 50)
    capital, stake = np.arange(goal + 1)[:, None], np.arange(1, 21)
    room = np.minimum(capital, goal - capital)
    targets = np.stack([capital + np.minimum(stake, room), capital - np.minimum(stake, room)], -1)
    return Journey(
        tabulate(targets, [heads, 1 - heads], 0, 1, stake <= np.maximum(room, 1)), np.array([goal]), True, False
    )


def protocol(scale, rng):
    """The worst expected time through thousands of rounds, each a small knot of retries."""
    size, rounds = 40, max(int(4000 * scale), 3)
    n = size * rounds
    first = (np.arange(n) // size * size)[:, None, None]
    within, onward = first + rng.integers(size, size=(n, 3, 2)), first + size + rng.integers(3 * size, size=(n, 3, 1))
    targets = np.minimum(np.concatenate([within, onward], -1), n - 1)
    chances = rng.dirichlet([3, 3, 1], (n, 3))
    return Journey(tabulate(targets, chances, rng.integers(3, size=(n, 3)), 1), np.array([n - 1]), False, False)


def from_file(path):
    """Read arrays as `state_ptr`, `pair_ptr`, `next_state`, `prob`, `pair_reward`, `target`, `kind` and `direction`."""
    case = np.load(path)
    first = case["state_ptr"]
    states = np.repeat(np.arange(len(first) - 1), np.diff(first))
    moves = sparse.csr_matrix((case["prob"], case["next_state"], case["pair_ptr"]), (len(states), len(first) - 1))
    model = Arrays(states, np.arange(len(states)) - first[states], moves, case["pair_reward"], 1.0)
    return Journey(model, np.flatnonzero(case["target"]), "reach" in str(case["kind"]), case["direction"] == "min")


JOURNEYS = {family.__name__: family for family in (maze, racetrack, gambler, protocol, lake)}


def make(name, scale=1.0, seed=0):
    return JOURNEYS[name](scale, np.random.default_rng(seed)) if name in JOURNEYS else from_file(name)
