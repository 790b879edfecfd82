"""Perishable inventory, after De Moor, Gijsbrechts and Boute (2022)."""

from typing import Any

import numpy as np
from scipy.special import gammainc

from fastdp.errors import ModelError
from fastdp.model.compiling import with_item
from fastdp.model.dynamics import Dynamics
from fastdp.model.inputs import check_count


def perishable_inventory(
    shelf_life: int = 2,
    lead_time: int = 1,
    issue: str = "fifo",
    discount: float = 0.99,
    *,
    max_order: int = 10,
    max_demand: int = 100,
    mean_demand: float = 4.0,
    demand_variation: float = 0.5,
    order_cost: float = 3.0,
    shortage_cost: float = 5.0,
    waste_cost: float = 7.0,
    holding_cost: float = 1.0,
) -> Dynamics:
    """Order each day against a gamma demand, rounded to whole units. The rewards are the costs, negated.

    A state is the `lead_time - 1` orders on their way, newest first, and then the stock by age, freshest first.
    `issue` is "fifo" to sell the oldest units first, or "lifo". `demand_variation` is the deviation over the mean.
    """
    shelf_life, piped = check_count(shelf_life, "shelf_life", most=40), check_count(lead_time, "lead_time", most=40) - 1
    if issue not in ("fifo", "lifo") or not (mean_demand > 0 and demand_variation > 0):
        raise ModelError('give issue="fifo" or "lifo", and a mean_demand and a demand_variation above 0')
    last, fifo, events = piped + shelf_life - 1, issue == "fifo", check_count(max_demand, "max_demand") + 1
    below = gammainc(demand_variation**-2, (np.arange(events - 1) + 0.5) / (mean_demand * demand_variation**2))
    params = np.diff(below, prepend=0, append=1), *map(float, (order_cost, shortage_cost, waste_cost, holding_cost))

    def step(state: Any, order: int, demand: int, params: Any) -> tuple[float, Any, float, bool]:
        chances, ordering, shortage, waste, holding = params
        short, held = demand, 0
        for turn in range(shelf_life):
            age = last - turn if fifo else piped + turn
            sold = min(short, state[age])
            state, short, held = with_item(state, age, state[age] - sold), short - sold, held + state[age] - sold
        cost = ordering * order + shortage * short + waste * state[last] + holding * (held - state[last])
        return chances[demand], (order,) + state[:-1], -cost, False  # noqa: RUF005

    orders = check_count(max_order, "max_order") + 1
    return Dynamics(step, (orders,) * (last + 1), orders, events, params, discount)
