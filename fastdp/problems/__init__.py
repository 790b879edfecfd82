"""Ready-made models."""

from fastdp.problems.grid import grid_world

__all__ = ["grid_world"]
