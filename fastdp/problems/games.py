"""Two board games, as simulators. A state is (the mover's stones, the other player's), each a bit for every cell."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fastdp.kernels.jit import Array
from fastdp.uct.simulator import Simulator

State = tuple[int, int]
OVER = 1 << 62  # among the other player's stones, it marks a game that has ended


class BoardGame(Simulator):
    """The players alternate. The move that wins pays 1, and a draw pays 0."""

    def __init__(self, step: Callable[..., Any], legal: Callable[..., Any], actions: int, cells: Array) -> None:
        super().__init__((0, 0), step, actions, legal=legal, players=2, deterministic=True)
        self._cells = cells

    def board(self, states: Any) -> Array:
        """Return one state or many as int8 grids: 1 for the player to move, -1 for the other, 0 where empty."""
        stones = np.asarray(states, np.int64)[..., None, None] >> self._cells & 1
        return (stones[..., 0, :, :] - stones[..., 1, :, :]).astype(np.int8)

    def show(self, state: State) -> str:
        """Draw the board, with X for the first player."""
        board = self.board(state)
        marks = ".OX" if board.sum() else ".XO"
        return "\n".join(" ".join(marks[cell] for cell in row) for row in board.tolist())


@cache
def tic_tac_toe() -> BoardGame:
    """The actions are the cells 0 to 8, by rows."""
    lines = 0o700, 0o070, 0o007, 0o444, 0o222, 0o111, 0o421, 0o124
    wins = np.array([any(stones & line == line for line in lines) for stones in range(512)])

    def legal(state: State, cell: int) -> bool:
        return (state[0] | state[1]) & (1 << cell | OVER) == 0

    def step(state: State, cell: int) -> tuple[State, float, bool]:
        mine, theirs = state[0] | 1 << cell, state[1]
        won = wins[mine & 511]
        done = won | (mine | theirs == 511)
        return (theirs, mine | OVER * done), 1.0 * won, done

    return BoardGame(step, legal, 9, np.arange(9).reshape(3, 3))


@cache
def connect_four() -> BoardGame:
    """The actions are the columns 0 to 6."""
    # A column has seven bits, from the bottom up. The seventh stays empty, so that no line wraps around.
    cells = 7 * np.arange(7) + np.arange(5, -1, -1)[:, None]
    full = int((1 << cells).sum())

    def legal(state: State, column: int) -> bool:
        return (state[0] | state[1]) & (32 << 7 * column | OVER) == 0

    def fours(stones: int, stride: int) -> int:
        pairs = stones & stones >> stride
        return pairs & pairs >> 2 * stride

    def step(state: State, column: int) -> tuple[State, float, bool]:
        taken = state[0] | state[1]
        taken |= taken + (1 << 7 * column)
        mine = taken ^ state[1]
        won = fours(mine, 1) | fours(mine, 6) | fours(mine, 7) | fours(mine, 8) != 0
        done = won | (taken == full)
        return (state[1], mine | OVER * done), 1.0 * won, done

    return BoardGame(step, legal, 7, cells)
