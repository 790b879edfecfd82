"""Robots that fetch from shelves and deliver to packing stations."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from fastdp.errors import ModelError
from fastdp.kernels.jit import Array
from fastdp.model.compiling import with_item
from fastdp.model.dynamics import Dynamics
from fastdp.model.inputs import check_count, check_discount, check_probability
from fastdp.problems.grid import neighbours, read_map

SMALL, LARGE = ["S..S", ".#..", "...P"], ["S.S..S.S", "........", ".##..##.", "........", "...PP..."]
WAIT = 4  # the other actions go up, down, left and right
State = tuple[int, ...]


class Warehouse(Dynamics):
    """Has a `start`, the rule `greedy(state)`, and `estimate(state)`: the value if no robot were in another's way."""

    start: State
    greedy: Callable[[State], Any]
    estimate: Callable[[State], float]
    moves_a_step: int  # how many decisions make one step of time


def warehouse(
    robots: int = 2,
    floor: Any = None,
    discount: float = 0.95,
    *,
    slip: float = 0.1,
    delivery_reward: float = 100,
    step_reward: float = -1,
    in_turn: bool | None = None,
) -> Warehouse:
    """`floor` is a map of `.`, walls `#`, shelves `S` and packing stations `P`. By default it grows at four robots.

    A robot loads on entering a shelf, and delivers on entering a station. Its move fails with probability `slip`, or if
    another robot is there; they move in order. A state has each robot's cell, counted without the walls, then whether
    each is loaded, and then whose turn it is. An action has a move for each robot, unless they choose `in_turn`, as
    four or more do by default. Each decision then has a share of the step's reward and discount.
    """
    robots, slip = check_count(robots, "robots", most=64), check_probability(slip, "slip")
    in_turn = robots >= 4 if in_turn is None else in_turn
    moves, goals, distances = _survey(read_map((SMALL if robots < 4 else LARGE) if floor is None else floor, ".#SP"))
    free = np.flatnonzero(~goals.any(axis=0))[::-1]
    if len(free) < robots or not np.isfinite(distances).all():
        raise ModelError(
            "the floor needs a shelf and a station that every cell can reach, and a plain cell for each robot"
        )
    turn, share = 2 * robots, robots if in_turn else 1
    paid, prize = step_reward / share, float(delivery_reward)

    def is_free(state: State, cell: int) -> bool:
        for robot in range(robots):  # noqa: SIM110
            if state[robot] == cell:
                return False
        return True

    def move(state: State, robot: int, action: int, slipped: int) -> tuple[float, State, float]:
        cell, loaded = moves[state[robot], action], state[robots + robot]
        if action == WAIT or not is_free(state, cell):
            return 1.0 - slipped, state, 0.0
        if slipped:
            return slip, state, 0.0
        arrived = goals[loaded, cell]
        return (
            1 - slip,
            with_item(with_item(state, robot, cell), robots + robot, loaded ^ arrived),
            prize * loaded * arrived,
        )

    def step_of_one(state: State, action: int, slipped: int) -> tuple[float, State, float, bool]:
        robot = state[turn]
        chance, after, reward = move(state, robot, action, slipped)
        blocked = action != WAIT and not is_free(state, moves[state[robot], action])
        return chance, with_item(after, turn, (robot + 1) % robots), -np.inf if blocked else paid + reward, False

    def step_of_all(state: State, actions: State, slips: State) -> tuple[float, State, float, bool]:
        chance, total = 1.0, paid
        for robot in range(robots):
            if actions[robot] != WAIT and moves[state[robot], actions[robot]] == state[robot]:
                return 1.0, state, -np.inf, False
            one, state, reward = move(state, robot, actions[robot], slips[robot])
            chance, total = chance * one, total + reward
        return chance, state, total, False

    def nearest(state: State, robot: int) -> int:
        """Step to the free neighbour that is nearest the robot's goal."""
        best, chosen = np.inf, WAIT
        for action in range(WAIT):
            cell = moves[state[robot], action]
            if is_free(state, cell) and distances[state[robots + robot], cell] < best:
                best, chosen = distances[state[robots + robot], cell], action
        return chosen

    waiting = (WAIT,) * robots

    def greedy_of_all(state: State) -> State:
        actions = waiting
        for robot in range(robots):
            actions = with_item(actions, robot, nearest(state, robot))
            state = move(state, robot, actions[robot], 0)[1]
        return actions

    shape, discount = (len(moves),) * robots + (2,) * robots + (share,), check_discount(discount) ** (1 / share)
    model = (
        Warehouse(step_of_one, shape, 5, 2, discount=discount)
        if in_turn
        else Warehouse(step_of_all, shape, (5,) * robots, (2,) * robots, discount=discount)
    )
    model.start, model.moves_a_step = (*free[:robots].tolist(), *[0] * (robots + 1)), share
    # A lone robot delivers after so many steps, and then after each round trip.
    onward, deliveries = (1 - slip) * discount**share / (1 - slip * discount**share + 1e-12), goals[1] == 1
    to_go = np.stack([distances[0] + distances[1][goals[0] == 1].min(), distances[1]])
    alone = prize * onward**to_go / discount**share / max(1 - onward ** to_go[0][deliveries].min(), 1e-3)
    upkeep = paid / max(1 - discount, 1e-3)

    def estimate(state: State) -> float:
        total = upkeep
        for robot in range(robots):
            total += alone[state[robots + robot], state[robot]] * discount ** ((robot - state[turn]) % share)
        return total

    model.estimate = estimate
    model.greedy = (lambda state: nearest(state, state[turn])) if in_turn else greedy_of_all
    return model


def _survey(cells: Array) -> tuple[Array, Array, Array]:
    """For the open cells: where each action leads; and, empty and loaded, whether each is a goal and how far one is."""
    kept = cells.ravel() != b"#"
    moves = (kept.cumsum() - 1)[np.column_stack([neighbours(cells), np.arange(cells.size)])[kept]]
    goals, size = np.stack([cells.ravel()[kept] == b"S", cells.ravel()[kept] == b"P"]).astype(np.int64), len(moves)
    graph = sparse.csr_array((np.ones(moves.size), (np.repeat(np.arange(size), 5), moves.ravel())), (size, size))
    return (
        moves,
        goals,
        np.stack([dijkstra(graph, indices=np.flatnonzero(one), unweighted=True, min_only=True) for one in goals]),
    )
