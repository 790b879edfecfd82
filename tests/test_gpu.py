"""What is particular to the GPU. test_operators.py has its answers."""

import math
import sys

import numpy as np
import pytest

import fastdp
from fastdp import DeviceError, Dynamics
from fastdp.operators import cuda, device

LARGE = np.ones(200_000)


def test_transitions_are_uploaded_once(stand_in, monkeypatch):
    mdp = fastdp.problems.grid_world(4)
    fastdp.solve(mdp, device="cuda")
    monkeypatch.setattr(device, "Transitions", None)
    assert fastdp.solve(mdp.replace(rewards=np.ones(16), discount=0), device="cuda").value(0) == 1


def test_nothing_falls_back_to_the_cpu(stand_in, monkeypatch):
    mdp = fastdp.problems.grid_world(4)
    with pytest.raises(ValueError, match="cuda"):
        fastdp.solve(mdp, device="gpu")
    with pytest.raises(ValueError, match="infinite terminal"):
        fastdp.solve_horizon(mdp, 3, {0: -np.inf}, device="cuda")
    monkeypatch.setattr(device.DeviceStoredOperator, "backup", lambda *_: np.empty(2**55))
    with pytest.raises(DeviceError, match="too little free memory"):
        fastdp.solve(mdp, device="cuda")


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(DeviceError, match="needs CuPy"):
        fastdp.solve(fastdp.problems.grid_world(4), device="cuda")


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda s, a, e: (1.0, s, np.arange(s + 1).sum(), False), "makes a list, an array"),
        (lambda s, a, e: (1.0, s, LARGE[s], False), "pass that in params"),
    ],
)
def test_a_function_that_needs_the_cpu_is_refused(stand_in, step, cause):
    with pytest.raises(DeviceError, match=cause):
        fastdp.solve(Dynamics(step, 3, 1, discount=0.5), device="cuda")


def test_mathematics_means_the_same(place):
    def step(s, a, e, params):
        x = params[0] * (s + 1)
        reward = math.exp(-x) + math.log(x) + x**1.5 + x % 0.3 + math.lgamma(x) + math.gamma(x) + math.erf(x) + round(x)
        return 1.0, s, reward + np.sin(x) + np.tanh(x) + math.sqrt(x) + math.log1p(x) + params[1] * params[2], False

    if place:
        try:
            cuda._libdevice()
        except DeviceError as error:
            pytest.skip(str(error))
    params = 0.37, True, np.float32(0.5)
    solution = fastdp.solve(Dynamics(step, 9, 1, params=params, discount=0, matrix_free=True), **place)
    assert solution.values == pytest.approx([step(s, 0, 0, params)[2] for s in range(9)], rel=1e-6)
