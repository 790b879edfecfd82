"""Models as functions, for the benchmarks."""

import numpy as np
from scipy import stats

import fastdp


def three_products(levels=171, orders=5, demands=20, **options):
    """Three products share the cost of a delivery. 171 levels make 5 million states."""
    chances = stats.poisson.pmf(np.arange(demands), np.array([[1.5], [2.0], [2.5]]) * demands / 20)

    def decide(stock, order, params):
        after = stock[0] + 2 * order[0], stock[1] + 2 * order[1], stock[2] + 2 * order[2]
        units = order[0] + order[1] + order[2]
        return after, -np.inf if max(after) >= levels else -2.0 * units - 4.0 * (units > 0)

    def demand_for(product):
        def chance(stock, demand, params):
            left = max(stock[product] - demand, 0)
            cost = 0.05 * left + 6.0 * max(demand - stock[product], 0)
            return params[product, demand], fastdp.with_item(stock, product, left), -cost

        return chance, demands

    shape, chances = (levels,) * 3, chances / chances.sum(axis=1, keepdims=True)
    return fastdp.Dynamics.staged(
        decide, list(map(demand_for, range(3))), shape, (orders,) * 3, chances, 0.9, **options
    )


def queues(side):
    """Two queues and one server, as one function for both `Dynamics` and `from_function`."""

    def step(state, served, event):
        first, second = state
        if event == 0:
            return 0.2, (min(first + 1, side - 1), second), -1.0 * (first + 2 * second), False
        if event == 1:
            return 0.2, (first, min(second + 1, side - 1)), -1.0 * (first + 2 * second), False
        after = (max(first - 1, 0), second) if served == 0 else (first, max(second - 1, 0))
        return 0.3, after if event == 2 else state, -1.0 * (first + 2 * second), False

    def outcomes(state, served):
        return [step(state, served, event) for event in range(4)]

    return step, outcomes
