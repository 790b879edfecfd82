"""Small models on which solvers are known to go wrong."""

import csv
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import fastdp
from fastdp import MDP
from fastdp.solvers.task import METHODS

TABLES = Path(__file__).parents[2] / "shared" / "cases" / "tables"
FOREST = [[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3]
pytestmark = pytest.mark.parametrize("method", METHODS)


@pytest.mark.parametrize(
    ("mdp", "values"),
    [
        (lambda: MDP.from_arrays(FOREST, [[0, 0], [0, 1], [4, 2]], discount=0.9), [26.244, 29.484, 33.484]),
        (lambda: MDP.from_arrays([[[1]]], [1], discount=0.999), [1000]),
        (lambda: MDP.from_arrays(FOREST, np.zeros(3), discount=0.9), [0, 0, 0]),
        (lambda: MDP.from_arrays(np.full((2, 2, 2), 0.5), [[1, 0], [0, 2]], "sas", discount=0.9), [14.5, 15.5]),
        (lambda: MDP.from_table([[[(1, 1, 0, 0)], [(1, 1, 1, 0)]], [[(1, 1, -5, 1)]]], discount=0.9), [-3.5, -5]),
        (lambda: MDP.from_arrays(np.full((10, 1, 10), 0.1, np.float32), np.ones(10), discount=0.999), [1000] * 10),
    ],
)
def test_closed_forms(method, mdp, values):
    assert fastdp.solve(mdp(), method=method).values == pytest.approx(values, abs=1e-6, rel=0)


def test_frozen_lake(method):
    solution = fastdp.solve(MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"), discount=0.99), method=method)
    assert solution.value(0) == pytest.approx(0.542026, abs=1.5e-6)
    assert method != "policy_iteration" or solution.iterations < 10


def test_taxi_stops_at_done(method):
    name = next(name for name in gymnasium.registry if name.startswith("Taxi"))
    assert fastdp.solve(MDP.from_gymnasium(gymnasium.make(name), discount=0.9), method=method).value(16) == 20


@pytest.mark.skipif(not TABLES.exists(), reason="the outside cases are not beside this checkout")
@pytest.mark.parametrize(
    ("name", "discount", "value"), [("riverswim", 0.99, 56687.648917), ("machine_replacement", 0.9, -5.338297)]
)
def test_published_tables(method, name, discount, value):
    table = {}
    with (TABLES / f"{name}_mdp.csv").open() as file:
        for state, action, successor, probability, reward in list(csv.reader(file))[1:]:
            outcome = float(probability), int(successor), float(reward), False
            table.setdefault(int(state), {}).setdefault(int(action), []).append(outcome)
    assert fastdp.solve(MDP.from_table(table, discount=discount), method=method).value(0) == pytest.approx(
        value, abs=2e-6
    )
