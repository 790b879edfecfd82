"""One suite for every operator. The GPU's runs on NumPy and SciPy everywhere, and on CuPy where there is a GPU."""

import sys

import numpy as np
import pytest
from reference import distance, exact_optimum, exact_pairs, exact_values, random_table
from scipy import sparse

import fastdp
from fastdp import MDP, DeviceError
from fastdp.operators import device

METHODS = ["auto", "value_iteration", "policy_iteration", "modified_policy_iteration"]


@pytest.fixture(params=["cpu", "arrays", "cuda"])
def place(request, monkeypatch):
    if request.param == "arrays":
        monkeypatch.setattr(device, "cuda", lambda: device.Device("arrays", np, sparse))
    elif request.param == "cuda":
        try:
            device.cuda()
        except DeviceError as error:
            pytest.skip(str(error))
    return "cpu" if request.param == "cpu" else "cuda"


@pytest.mark.parametrize("method", METHODS)
def test_bounds_are_true(place, method):
    for seed in range(40 if place == "cpu" or device.cuda().name == "arrays" else 9):  # a GPU is slow on tiny models
        table, discount = random_table(np.random.default_rng(seed)), [0.0, 0.5, 0.9][seed % 3]
        mdp, model = MDP.from_table(table, discount=discount), exact_pairs(table)
        solution, optimum = (
            fastdp.solve(mdp, 0 if seed % 2 else None, method, device=place),
            exact_optimum(model, discount),
        )
        followed = exact_values(model, solution.policy.tolist(), discount)
        assert distance(solution.values, optimum) <= solution.error_bound
        assert max(best - value for best, value in zip(optimum, followed, strict=True)) <= solution.policy_loss
        result = fastdp.evaluate(mdp, solution, method=method, device=place)
        assert distance(result.values, followed) <= result.error_bound


def ragged(shared):
    rng, n = np.random.default_rng(0), 2000
    states = np.repeat(np.arange(n), np.minimum(rng.geometric(0.2, n) - 1, 40))
    count = 50 if shared else len(states)
    matrix = sparse.csr_array(
        (rng.random(5 * count), rng.integers(n, size=5 * count), np.arange(count + 1) * 5), (count, n)
    )
    rows = rng.integers(count, size=len(states)) if shared else None
    return MDP.from_pairs(
        states, np.arange(len(states)), matrix, rng.normal(size=len(states)), rows, discount=0.99, normalize=True
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "build", [lambda: ragged(False), lambda: ragged(True), lambda: fastdp.problems.grid_world(25, 0.999)]
)
def test_larger_models_agree_and_repeat(place, method, build):
    mdp = build()
    truth = fastdp.solve(mdp, tol=0)
    solution, again = (fastdp.solve(mdp, method=method, device=place, keep_values=True) for _ in range(2))
    assert np.abs(solution.values - truth.values).max() <= solution.error_bound + truth.error_bound <= 1.01e-6
    assert (truth.values - fastdp.evaluate(mdp, solution, tol=0).values).max() <= solution.policy_loss + 1e-10
    assert (solution.history.values == again.history.values).all()
    assert fastdp.solve(mdp, method=method, device=place, initial=truth).iterations == 1


def test_horizons_agree(place):
    mdp = ragged(shared=False)
    truth, solution = fastdp.solve_horizon(mdp, 20), fastdp.solve_horizon(mdp, 20, device=place)
    assert np.abs(solution.values - truth.values).max() <= solution.error_bound + truth.error_bound
    assert (solution.policy == truth.policy).all()


@pytest.mark.parametrize("place", ["arrays", "cuda"], indirect=True)
def test_transitions_are_uploaded_once(place, monkeypatch):
    mdp = fastdp.problems.grid_world(4)
    fastdp.solve(mdp, device=place)
    monkeypatch.setattr(device, "Transitions", None)
    assert fastdp.solve(mdp.replace(rewards=np.ones(16), discount=0), device=place).value(0) == 1


@pytest.mark.parametrize("place", ["arrays"], indirect=True)
def test_what_a_gpu_cannot_do_is_refused(place, monkeypatch):
    mdp = fastdp.problems.grid_world(4)
    with pytest.raises(ValueError, match="Gauss-Seidel"):
        fastdp.solve(mdp, method="gauss_seidel", device=place)
    with pytest.raises(ValueError, match="cuda"):
        fastdp.solve(mdp, device="gpu")
    monkeypatch.setattr(device.DeviceOperator, "backup", lambda *_: np.empty(2**55))
    with pytest.raises(DeviceError, match="too little free memory"):
        fastdp.solve(mdp, device=place)


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(DeviceError, match="needs CuPy"):
        fastdp.solve(fastdp.problems.grid_world(4), device="cuda")
