"""Ready-made models and games."""

from fastdp.problems.games import connect_four, tic_tac_toe
from fastdp.problems.grid import grid_world
from fastdp.problems.inventory import perishable_inventory

__all__ = ["connect_four", "grid_world", "perishable_inventory", "tic_tac_toe"]
