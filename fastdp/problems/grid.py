"""A slippery grid with a goal and traps."""

from numbers import Real
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import Array
from fastdp.model.given import Form, Given
from fastdp.model.inputs import Outcomes, check_count, integers, numbers
from fastdp.model.mdp import MDP

MAX_SIZE = 18_000  # past this, the transitions outnumber their 32-bit index
MOVES = (-1, 0), (1, 0), (0, -1), (0, 1)  # up, down, left, right
MEANT_AND_SIDEWAYS = (0, 2, 3), (1, 2, 3), (2, 0, 1), (3, 0, 1)


def grid_world(
    size: int = 5,
    discount: float = 0.99,
    *,
    slip: float = 0.1,
    step_reward: float = -1,
    goal_reward: float = 10,
    trap_reward: float = -10,
    traps: Any = None,
) -> MDP:
    """Walk from state 0, the top left of a `size` by `size` grid numbered by rows, to the far corner.

    Actions 0 to 3 go up, down, left and right, and to either side with probability `slip / 2`. A wall keeps
    you in place. Entering the far corner pays `goal_reward` and ends. Landing on a trap pays `trap_reward`
    and goes on. Any other step pays `step_reward`. `traps` lists states or (row, column) cells, or is a mask.
    By default they are the diagonal without its corners.
    """
    size = check_count(size, "size", most=MAX_SIZE)
    if not (isinstance(slip, Real) and 0 <= slip <= 1):
        raise ModelError(f"slip is {slip!r}; give a probability from 0 to 1")
    paid = numbers([step_reward, trap_reward, goal_reward], "the rewards").astype(np.float64)
    n_states, goal = size * size, size * size - 1
    reward_on_entering = np.full(n_states, paid[0])
    reward_on_entering[_trap_states(traps, size)] = paid[1]
    reward_on_entering[goal] = paid[2]

    row, column = np.divmod(np.arange(goal, dtype=np.int32), size)
    neighbours = [
        np.clip(row + down, 0, size - 1) * size + np.clip(column + right, 0, size - 1) for down, right in MOVES
    ]
    successors = np.column_stack(neighbours).view(np.uint32).take(np.ravel(MEANT_AND_SIDEWAYS), axis=1).ravel()
    rewards = reward_on_entering[successors]
    successors[successors == goal] += n_states
    ptr = np.arange(0, len(successors) + 1, 3, dtype=np.uint32)
    chances = np.tile(np.array([1 - slip, slip / 2, slip / 2], np.float64), 4 * goal)
    states, actions = np.repeat(np.arange(goal), 4), np.tile(np.arange(4), goal)
    outcomes = Outcomes(ptr, successors, chances, rewards, ends=True)
    given = Given(Form("table", n_states, (n_states, 4), None), states, actions, None, outcomes, None)
    return MDP._build(given, discount, minimize=False, normalize=False)


def _trap_states(traps: Any, size: int) -> Array:
    if traps is None:
        return np.arange(1, size - 1) * (size + 1)
    given = numbers(list(traps) if isinstance(traps, set | frozenset) else traps, "traps")
    if given.dtype == bool:
        if given.shape not in ((size * size,), (size, size)):
            raise ModelError(f"the mask of traps has shape {given.shape}; give ({size}, {size}) or ({size * size},)")
        return np.flatnonzero(given)
    cells = given.ndim == 2 and given.shape[1] == 2
    indices, limit = integers(given.ravel() if cells else given, "traps"), size if cells else size * size
    if ((indices < 0) | (indices >= limit)).any():
        raise ModelError(
            f"a trap is off the grid; give states below {size * size}, or (row, column) cells below {size}"
        )
    return indices[::2] * size + indices[1::2] if cells else indices
