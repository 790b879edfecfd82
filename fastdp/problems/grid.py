"""A slippery grid with goals, traps and walls."""

import textwrap
from dataclasses import replace
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import Array
from fastdp.model.given import Form, Given
from fastdp.model.inputs import Outcomes, check_count, check_probability, integers, numbers
from fastdp.model.mdp import MDP

MAX_SIZE = 18_000  # past this, the transitions outnumber their 32-bit index
MOVES = (-1, 0), (1, 0), (0, -1), (0, 1)  # up, down, left, right
MEANT_AND_SIDEWAYS = (0, 2, 3), (1, 2, 3), (2, 0, 1), (3, 0, 1)
SETS = {"initial": b"S", "goal": b"G", "trap": b"T", "hole": b"H", "wall": b"#"}


def grid_world(
    size: Any = 5,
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

    In place of `size`, give a map as text or a list of lines: `.` or `F` floor, `#` wall, `S` start, `G` goal, `T`
    trap, and `H` a hole, which pays like a trap and ends.
    """
    slip, paid = (
        check_probability(slip, "slip"),
        numbers([step_reward, trap_reward, goal_reward], "the rewards").astype(np.float64),
    )
    drawn = isinstance(size, str | list | tuple)
    if drawn and traps is not None:
        raise ModelError("a map has its traps in it, as T; drop traps=")
    cells = read_map(size, ".F#SGTH") if drawn else _square(check_count(size, "size", most=MAX_SIZE), traps)
    sets = {name: mask for name, mark in SETS.items() if (mask := cells.ravel() == mark).any()}
    n_states, ending = cells.size, np.isin(cells.ravel(), [b"G", b"H"])
    reward_on_entering = paid[np.isin(cells.ravel(), [b"T", b"H"]) + 2 * (cells.ravel() == b"G")]

    open_cells = np.flatnonzero(~ending & (cells.ravel() != b"#"))
    successors = neighbours(cells)[open_cells].view(np.uint32).take(np.ravel(MEANT_AND_SIDEWAYS), axis=1).ravel()
    rewards = reward_on_entering[successors]
    successors[ending[successors]] += n_states
    ptr = np.arange(0, len(successors) + 1, 3, dtype=np.uint32)
    chances = np.tile(np.array([1 - slip, slip / 2, slip / 2], np.float64), 4 * len(open_cells))
    states, actions = np.repeat(open_cells, 4), np.tile(np.arange(4), len(open_cells))
    outcomes = Outcomes(ptr, successors, chances, rewards, ends=True)
    given = Given(Form("table", n_states, (n_states, 4), None), states, actions, None, outcomes, None)
    return replace(MDP._build(given, discount, minimize=False, normalize=False), sets=sets, grid=cells.shape)


def windy_grid(
    discount: float = 0.9,
    *,
    slip: float = 0.2,
    step_reward: float = -0.1,
    goal_reward: float = 10,
    trap_reward: float = -10,
) -> MDP:
    """A 4 by 4 `grid_world`, with treasure in the far corner and a trap diagonally from the start. Both end."""
    return grid_world(
        ["S...", ".H..", "....", "...G"],
        discount,
        slip=slip,
        step_reward=step_reward,
        goal_reward=goal_reward,
        trap_reward=trap_reward,
    )


def read_map(text: Any, marks: str) -> Array:
    """Return a map's cells as single bytes. Spaces between them are passed over."""
    if not isinstance(text, str) and not all(isinstance(line, str) for line in text):
        raise ModelError(f"{text!r} is no map; give text, or a list of lines of text, or for a square its one size")
    lines = ["".join(line.split()) for line in (textwrap.dedent(text).splitlines() if isinstance(text, str) else text)]
    lines = list(filter(None, lines))
    for number, line in enumerate(lines, 1):
        if len(line) != len(lines[0]) or set(line) - set(marks):
            raise ModelError(
                f"line {number} of the map is {line!r}; give {len(lines[0])} cells, each one of {' '.join(marks)}"
            )
    if not lines:
        raise ModelError("the map is empty; give a line for each row")
    return np.frombuffer("".join(lines).encode(), "S1").reshape(len(lines), -1)


def neighbours(cells: Array) -> Array:
    """Return each cell's neighbour in the four directions, or itself at an edge or a wall."""
    (rows, columns), here, walls = cells.shape, np.arange(cells.size, dtype=np.int32), cells.ravel() == b"#"
    row, column = np.divmod(here, columns)
    found = np.column_stack(
        [np.clip(row + down, 0, rows - 1) * columns + np.clip(column + right, 0, columns - 1) for down, right in MOVES]
    )
    return np.where(walls[found], here[:, None], found) if walls.any() else found


def _square(size: int, traps: Any) -> Array:
    cells = np.full(size * size, b".")
    cells[0] = b"S"
    cells[_trap_states(traps, size)], cells[-1] = b"T", b"G"
    return cells.reshape(size, size)


def _trap_states(traps: Any, size: int) -> Array:
    if traps is None:
        return np.arange(1, size - 1) * (size + 1)
    given = numbers(list(traps) if isinstance(traps, set | frozenset) else traps, "traps")
    if given.dtype == bool:
        if given.shape not in ((size * size,), (size, size)):
            raise ModelError(f"the mask of traps has shape {given.shape}; give ({size}, {size}) or ({size * size},)")
        return np.flatnonzero(given)
    if given.shape == (size, size) and size > 2:
        raise ModelError("traps looks like a mask of numbers; give it as booleans, or list the cells")
    cells = given.ndim == 2 and given.shape[1] == 2
    indices, limit = integers(given.ravel() if cells else given, "traps"), size if cells else size * size
    if ((indices < 0) | (indices >= limit)).any():
        raise ModelError(
            f"a trap is off the grid; give states below {size * size}, or (row, column) cells below {size}"
        )
    return indices[::2] * size + indices[1::2] if cells else indices
