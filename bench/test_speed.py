"""A pytest-benchmark case for each feature. docs/performance.md says how to save and compare runs."""

import subprocess
import sys
import uuid

import families
import functions
import games
import journeys
import numpy as np
import pandas
import pytest
from compare import NAMED

import fastdp
from fastdp import MDP
from fastdp.compat import mdptoolbox
from fastdp.compat.bettermdptools import Planner
from fastdp.compat.quantecon import DiscreteDP


@pytest.mark.parametrize("name", families.FAMILIES)
def test_build_and_solve(timed, family, name):
    assert timed(family(name).solve).error_bound <= 1e-6


@pytest.mark.parametrize("method", NAMED)
@pytest.mark.parametrize("name", ["scatter", "cave", "household"])
def test_named_method(timed, family, name, method):
    assert timed(family(name, 0.05).solve, method=method).error_bound <= 1e-6


def test_grid_world(timed, scale):
    assert timed(lambda: fastdp.solve(fastdp.problems.grid_world(int(1000 * scale**0.5), 0.999))).error_bound <= 1e-6


@pytest.mark.parametrize("name", ["scatter", "household", "engine", "dense"])
@pytest.mark.parametrize("how", ["scipy_product", "from_pairs"])
def test_build(timed, benchmark, family, name, how):
    model, benchmark.group = family(name), f"build {name}"
    ones = np.ones(model.transitions.shape[1])
    assert timed(model.build if how == "from_pairs" else lambda: model.transitions @ ones) is not None


@pytest.mark.parametrize("name", ["engine", "dense"])
def test_from_arrays(timed, family, name):
    model = family(name)
    n_actions = model.actions.max() + 1
    matrices = [model.transitions[action::n_actions] for action in range(n_actions)]
    given = np.stack([matrix.toarray() for matrix in matrices]) if name == "dense" else matrices
    assert timed(MDP.from_arrays, given, model.rewards.reshape(-1, n_actions)).n_actions == n_actions


def test_from_table(timed, scale):
    grid = fastdp.GridWorldMDP(int(200 * scale**0.5))
    assert timed(MDP.from_table, grid.P).n_states == grid.nS


@pytest.mark.parametrize("name", ["scatter", "cave", "household", "network", "engine"])
def test_estimation_step(timed, family, name):
    model = family(name)
    mdp, rewards = model.build(), model.rewards * (1 + 1e-3 * np.sin(model.actions + 1))
    start = fastdp.solve(mdp, 1e-6)
    assert timed(lambda: fastdp.solve(mdp.replace(rewards=rewards), 1e-6, initial=start)).error_bound <= 1e-6


@pytest.mark.parametrize("threads", [1, None])
def test_backup(timed, family, threads):
    mdp = family("scatter").build()
    assert timed(fastdp.backup, mdp, np.ones(mdp.n_states), threads=threads)[1].min() >= 0


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("name", ["scatter", "cave"])
def test_evaluate(timed, family, name, mixed):
    mdp = family(name).build()
    policy = np.full((mdp.n_states, mdp.n_actions), 1 / mdp.n_actions) if mixed else fastdp.solve(mdp)
    assert timed(fastdp.evaluate, mdp, policy).error_bound <= 1e-6


def python_loops(grid):
    values, change = np.zeros(grid.nS), np.inf
    while change >= 1e-6:
        change = 0
        for state in range(grid.nS):
            q = np.zeros(grid.nA)
            for action in range(grid.nA):
                for probability, successor, reward, done in grid.P[state][action]:
                    q[action] += probability * (reward + grid.gamma * values[successor] * (not done))
            change, values[state] = max(change, abs(q.max() - values[state])), q.max()
    return (values,)


@pytest.mark.parametrize("solver", [fastdp.value_iteration, fastdp.policy_iteration, python_loops])
def test_textbook(benchmark, scale, solver):
    grid, benchmark.group = fastdp.GridWorldMDP(int(100 * scale**0.5)), "textbook"
    slow = solver is python_loops
    values = benchmark.pedantic(solver, (grid,), rounds=1 if slow else 10, warmup_rounds=0 if slow else 1)[0]
    np.testing.assert_allclose(values, fastdp.solve(grid).values, atol=1e-3)


def test_small_solve(timed):
    assert timed(fastdp.solve, fastdp.GridWorldMDP()).error_bound <= 1e-6


@pytest.mark.parametrize(
    "script",
    [["-m", "fastdp", "--help"], ["-c", "import fastdp; fastdp.solve(fastdp.GridWorldMDP())"]],
    ids=["help", "solve"],
)
def test_start_up(timed, script):
    assert timed(subprocess.run, [sys.executable, *script], capture_output=True).returncode == 0


SEARCHED = {
    "connect_four": fastdp.problems.connect_four,
    "tic_tac_toe": fastdp.problems.tic_tac_toe,
    "array_board": lambda: games.array_connect_four(games.step_on_a_copy),
    "python": games.TicTacToe,
    "mdp": lambda: fastdp.problems.grid_world(20, 0.95),
}


@pytest.mark.parametrize("name", SEARCHED)
def test_search(timed, scale, name):
    model, simulations = SEARCHED[name](), int(20_000 * scale)
    result = timed(fastdp.search, model, getattr(model, "start", 0), simulations, seed=0, prove=False)
    assert result.simulations == simulations


def test_search_many(timed, scale):
    def evaluator(states):
        return np.ones((len(states), 7)), np.zeros(len(states))

    game = fastdp.problems.connect_four()
    assert len(timed(fastdp.search_many, game, [game.start] * 256, int(200 * scale), evaluator=evaluator)) == 256


@pytest.mark.parametrize("name", ["maze", "racetrack", "gambler", "protocol"])
def test_undiscounted(timed, scale, name):
    assert timed(journeys.make(name, scale).solve).error_bound <= 1e-6


@pytest.mark.parametrize("name", ["scatter", "cave", "household", "engine", "river"])
@pytest.mark.parametrize("criterion", ["horizon", "average", "logit"])
def test_criterion(timed, family, name, criterion):
    calls = {
        "horizon": lambda mdp: fastdp.solve_horizon(mdp, 100),
        "average": fastdp.solve_average,
        "logit": lambda mdp: fastdp.solve(mdp, logit_scale=0.1),
    }
    assert timed(calls[criterion], family(name).build()).error_bound <= 1e-6


@pytest.mark.parametrize("name", ["scatter", "household", "network"])
@pytest.mark.parametrize("function", [fastdp.stationary_distribution, fastdp.simulate])
def test_a_given_policy(timed, family, name, function):
    mdp = family(name).build()
    assert timed(function, mdp, fastdp.solve(mdp), 0) is not None


@pytest.mark.parametrize("way", ["from_function", "stored", "matrix_free"])
def test_function(timed, scale, way):
    side = int(300 * scale**0.5)
    step, outcomes = functions.queues(side)
    if way == "from_function":
        assert timed(MDP.from_function, outcomes, range(2), (0, 0)).n_states == side**2
        return
    options = {"params": 0, "discount": 0.9, "matrix_free": way == "matrix_free"}
    model = fastdp.Dynamics(
        lambda state, action, event, params: step(state, action, event), (side, side), 2, 4, **options
    )
    assert timed(lambda: fastdp.solve(model.replace(params=0))).error_bound <= 1e-6


def test_staged(timed, scale):
    assert timed(fastdp.solve, functions.three_products(int(40 * scale ** (1 / 3)))).error_bound <= 1e-6


@pytest.mark.parametrize("model", ["stored", "dynamics"])
@pytest.mark.parametrize("keyword", ["device", "comm", "checkpoint"])
def test_scaling(timed, family, scale, tmp_path, keyword, model):
    """One rank shows what `comm=` costs; cluster.py times several."""
    model = family("scatter").build() if model == "stored" else functions.three_products(int(40 * scale ** (1 / 3)))
    option = {
        "device": lambda: "cuda",
        "comm": lambda: pytest.importorskip("mpi4py.MPI").COMM_WORLD,
        "checkpoint": lambda: tmp_path / f"{uuid.uuid4()}.npz",
    }[keyword]
    try:
        assert timed(lambda: fastdp.solve(model, **{keyword: option()})).error_bound <= 1e-6
    except fastdp.DeviceError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("suffix", ["csv", "npz"])
def test_load(timed, scale, tmp_path, suffix):
    rows, path = np.arange(int(50_000 * scale) * 20), tmp_path / f"model.{suffix}"
    columns = {"state": rows // 20, "action": rows // 5 % 4, "next_state": rows * 7 % (len(rows) // 20)}
    frame = pandas.DataFrame(columns | {"probability": 0.2, "reward": np.sin(rows)})
    frame.to_csv(path) if suffix == "csv" else MDP.from_frame(frame).save(path)
    assert timed(fastdp.load, path).n_pairs == len(rows) // 5


@pytest.mark.parametrize("method", ["mc_control", "sarsa", "q_learning", "reinforce", "actor_critic"])
def test_learning(timed, scale, method):
    assert timed(getattr(fastdp.learning, method), fastdp.problems.grid_world(10), int(20_000 * scale), seed=0).steps


@pytest.mark.parametrize(("name", "size"), [("gambler", 2000), ("forest", 10**6), ("random_sparse", 10**5)])
def test_problem(timed, scale, name, size):
    assert timed(lambda: fastdp.solve(getattr(fastdp.problems, name)(int(size * scale)))).error_bound <= 1e-6


@pytest.mark.parametrize("library", ["mdptoolbox", "quantecon", "bettermdptools"])
def test_compat(timed, family, scale, library):
    model, forest = family("scatter"), mdptoolbox.example.forest(int(100_000 * scale), is_sparse=True)
    table = fastdp.GridWorldMDP(int(100 * scale**0.5)).P
    calls = {
        "mdptoolbox": lambda: mdptoolbox.mdp.ValueIteration(*forest, 0.95).run() or True,
        "quantecon": lambda: DiscreteDP(model.rewards, model.transitions, 0.95, model.states, model.actions).solve(),
        "bettermdptools": lambda: Planner(table).value_iteration(0.99),
    }
    assert timed(calls[library])
