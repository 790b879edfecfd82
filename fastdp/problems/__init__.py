"""Ready-made models and games."""

from fastdp.problems.games import connect_four, tic_tac_toe
from fastdp.problems.grid import grid_world

__all__ = ["connect_four", "grid_world", "tic_tac_toe"]
