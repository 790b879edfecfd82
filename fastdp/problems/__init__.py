"""Ready-made models and games."""

from typing import TYPE_CHECKING

from fastdp.lazy import lazy

if TYPE_CHECKING:
    from fastdp.problems.classics import blackjack as blackjack
    from fastdp.problems.classics import car_rental as car_rental
    from fastdp.problems.classics import forest as forest
    from fastdp.problems.classics import gambler as gambler
    from fastdp.problems.classics import random_sparse as random_sparse
    from fastdp.problems.games import connect_four as connect_four
    from fastdp.problems.games import tic_tac_toe as tic_tac_toe
    from fastdp.problems.grid import grid_world as grid_world
    from fastdp.problems.grid import windy_grid as windy_grid
    from fastdp.problems.inventory import perishable_inventory as perishable_inventory
    from fastdp.problems.robots import warehouse as warehouse

_HOMES = {
    "classics": ["blackjack", "car_rental", "forest", "gambler", "random_sparse"],
    "games": ["connect_four", "tic_tac_toe"],
    "grid": ["grid_world", "windy_grid"],
    "inventory": ["perishable_inventory"],
    "robots": ["warehouse"],
}
__getattr__, __dir__, __all__ = lazy(globals(), _HOMES)
