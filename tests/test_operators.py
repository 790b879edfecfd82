"""One suite for every back end: the CPU, the GPU's code on NumPy, a GPU where there is one, and MPI ranks."""

import functools

import numpy as np
import pytest
from reference import distance, exact_optimum, exact_pairs, exact_values, random_table
from scipy import sparse

import fastdp
from fastdp import MDP, Dynamics, ModelError, NotConvergedError
from fastdp.solvers import checkpoint

METHODS = ["auto", "value_iteration", "policy_iteration", "modified_policy_iteration"]


def agree(ours, theirs):
    return np.abs(ours.values - theirs.values).max() <= ours.error_bound + theirs.error_bound


@pytest.mark.parametrize("method", METHODS)
def test_bounds_are_true(place, method):
    for seed in range(12 if place else 40):  # the others are slow on tiny models
        table, discount = random_table(np.random.default_rng(seed)), [0.0, 0.5, 0.9][seed % 3]
        mdp, model = MDP.from_table(table, discount=discount), exact_pairs(table)
        solution, optimum = fastdp.solve(mdp, 0 if seed % 2 else None, method, **place), exact_optimum(model, discount)
        followed = exact_values(model, solution.policy.tolist(), discount)
        assert distance(solution.values, optimum) <= solution.error_bound
        assert max(best - value for best, value in zip(optimum, followed, strict=True)) <= solution.policy_loss
        result = fastdp.evaluate(mdp, solution, method=method, **place)
        assert distance(result.values, followed) <= result.error_bound


@pytest.mark.parametrize("method", METHODS)
def test_one_state_leaves_other_ranks_with_none(place, method):
    mdp = MDP.from_arrays([[[1.0], [1.0]]], [[3.0, 1.0]], discount=0.5, minimize=True)
    solution = fastdp.solve(mdp, method=method, **place)
    assert abs(solution.value(0) - 2) <= solution.error_bound and solution.action(0) == 1
    assert fastdp.evaluate(mdp, [[0.5, 0.5]], method=method, **place).values == pytest.approx([4])
    assert fastdp.solve_horizon(mdp, 2, **place).values.tolist() == [[1.5], [1], [0]]


def ragged(shared):
    rng, n = np.random.default_rng(0), 2000
    states = np.repeat(np.arange(n), np.minimum(rng.geometric(0.2, n) - 1, 40))
    count = 50 if shared else len(states)
    matrix = sparse.csr_array(
        (rng.random(5 * count), rng.integers(n, size=5 * count), np.arange(count + 1) * 5), (count, n)
    )
    rows, actions = rng.integers(count, size=len(states)) if shared else None, np.arange(len(states)) % 40
    return MDP.from_pairs(states, actions, matrix, rng.normal(size=len(states)), rows, discount=0.99, normalize=True)


STORED = [lambda: ragged(False), lambda: ragged(True), lambda: fastdp.problems.grid_world(25, 0.999)]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("build", STORED)
def test_larger_models_agree_and_repeat(place, method, build):
    mdp = build()
    truth = fastdp.solve(mdp, tol=0)
    solution, again = (fastdp.solve(mdp, method=method, keep_values=True, **place) for _ in range(2))
    assert agree(solution, truth) and solution.error_bound <= 1e-6
    assert (truth.values - fastdp.evaluate(mdp, solution, tol=0).values).max() <= solution.policy_loss + 1e-10
    assert (solution.history.values == again.history.values).all()
    assert solution.history.values.shape == (solution.iterations + 1, mdp.n_states)
    assert fastdp.solve(mdp, method=method, initial=truth, **place).iterations == 1


@pytest.mark.parametrize("build", STORED)
def test_stochastic_policies_and_horizons_agree(place, build):
    mdp = build()
    mixed = fastdp.solve(mdp, logit_scale=1.0).probabilities
    assert agree(fastdp.evaluate(mdp, mixed, **place), fastdp.evaluate(mdp, mixed))
    terminal = np.random.default_rng(0).random(mdp.n_states)
    truth, solution = fastdp.solve_horizon(mdp, 20, terminal), fastdp.solve_horizon(mdp, 20, terminal, **place)
    assert agree(solution, truth) and (solution.policy == truth.policy).all()


def machine(state, action, event, params):
    """Has endings, absent actions, a terminal state, and rewards that depend on the outcome."""
    wear, spares = state
    if action == 1 and spares == 0:
        return 1.0, state, np.inf, False
    chance = params["chances"][event] * (state != (6, 1))
    after = (0, spares - 1) if action == 1 else (min(wear + event, 6), min(spares + action // 2, 4))
    return chance, after, params["price"] * action + wear**2 / (1 + event), wear == 5 and event == 2


def decide(state, order):
    return (state[0], min(state[1] + order, 8)), -0.5 * order


def demand(state, asked):
    return 0.25, (state[0], max(state[1] - asked, 0)), 1.5 * min(state[1], asked)


def season(state, event):
    return 0.5, ((state[0] + event) % 2, min(state[1], 5)), -0.1 * state[1]


@functools.cache
def dynamics(kind):
    if kind == "staged":
        return Dynamics.staged(decide, [(demand, 4), (season, 2)], (2, 6), 4, discount=0.9, post_shape=(2, 9))
    params = {"chances": np.array([0.5, 0.3, 0.2]), "price": 2.0}
    return Dynamics(machine, (7, 5), 3, 3, params, 0.95, minimize=True, matrix_free=kind == "free")


@pytest.mark.parametrize("kind", ["stored", "free", "staged"])
def test_dynamics_agree(place, kind):
    model = dynamics(kind)
    mdp = model.to_mdp()
    truth, mixed = fastdp.solve(mdp, tol=0), fastdp.solve(mdp, logit_scale=1.0).probabilities
    for method in METHODS:
        solution = fastdp.solve(model, method=method, **place)
        assert agree(solution, truth) and (solution.policy == truth.policy).all()
    assert np.allclose(solution.q_values(), truth.q_values())
    for policy in truth, mixed, truth.action, lambda state: 0 if state[0] < 5 else mixed[model.index(state)]:
        if kind != "free" or not callable(policy) or policy == truth.action:
            assert agree(fastdp.evaluate(model, policy, **place), fastdp.evaluate(mdp, policy))
    assert agree(fastdp.solve_horizon(model, 9, sum, **place), fastdp.solve_horizon(mdp, 9, sum))


def test_a_fault_in_some_states_is_named(place):
    model = dynamics("free")
    with pytest.raises(ModelError, match=r"state \(\d, \d\), action \d, event 2: step raised IndexError"):
        fastdp.solve(model.replace(params={"chances": np.array([0.5, 0.5]), "price": 2.0}), **place)
    policy = fastdp.solve(model).policy
    policy[model.index((5, 0))] = 1
    for given in policy, np.equal.outer(policy, range(3)):
        with pytest.raises(ModelError, match=r"state \(5, 0\).*absent"):
            fastdp.evaluate(model, given, **place)


def test_caps_keep_a_true_bound(place):
    mdp = ragged(False)
    for cap in {"seconds": 0}, {"max_iterations": 3}:
        with pytest.raises(NotConvergedError) as caught:
            fastdp.solve(mdp, method="value_iteration", **cap, **place)
        assert agree(caught.value.solution, fastdp.solve(mdp))


def test_what_only_the_cpu_solves_is_refused(place):
    mdp = fastdp.problems.grid_world(4)
    for options in {"method": "gauss_seidel"}, {"discount": 1}, {"until": [15]}, {"logit_scale": 1.0}:
        if place:
            with pytest.raises(ValueError, match=r"one (CPU|process)"):
                fastdp.solve(mdp, **options, **place)
        else:
            assert fastdp.solve(mdp, **options).error_bound <= 1e-6


class Killed(Exception):
    pass


@pytest.fixture
def killed_at(monkeypatch):
    """Save at every chance, and die after some saves."""

    def run(count, call):
        saves, write = iter(range(count - 1)), checkpoint.Checkpoint.write

        def write_and_die(self, *arguments, **arrays):
            write(self, *arguments, **arrays)
            if next(saves, None) is None:
                raise Killed

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(checkpoint.Checkpoint, "due", lambda _: True)
            patch.setattr(checkpoint.Checkpoint, "write", write_and_die)
            call()

    return run


@pytest.mark.parametrize("build", [lambda: ragged(True), lambda: dynamics("free"), lambda: dynamics("stored")])
def test_a_checkpoint_is_taken_up_on_any_back_end(place, build, folder, killed_at):
    model, path = build(), folder / "run"
    solve = functools.partial(fastdp.solve, model, method="value_iteration")
    killed_at(4, lambda: solve(checkpoint=path, **place))
    fresh, resumed = solve(**place), solve(checkpoint=path, **place)
    assert agree(resumed, fresh) and resumed.iterations == fresh.iterations - 8
    if "comm" not in place or place["comm"].rank == 0:
        assert solve(checkpoint=path).iterations == 1
    other = dynamics("staged") if isinstance(model, Dynamics) else ragged(False)
    for call, what in [
        (lambda **options: fastdp.solve(other, **options), "model"),
        (functools.partial(solve, discount=0.5), "model"),
        (functools.partial(fastdp.evaluate, model, fresh), "policy"),
        (functools.partial(fastdp.solve_horizon, model, 3), "kind of problem"),
    ]:
        with pytest.raises(ModelError, match=f"checkpoint of another {what}"):
            call(checkpoint=path, **place)


@pytest.mark.parametrize("first_only", [False, True])
def test_a_horizon_goes_on_from_its_checkpoint(place, first_only, folder, killed_at):
    models = [ragged(False).replace(discount=discount) for discount in (0.5, 1.0)]
    stages = [models[stage // 2 % 2] for stage in range(9)]
    solve = functools.partial(fastdp.solve_horizon, first_only=first_only, **place)
    killed_at(2, lambda: solve(stages, checkpoint=folder / "run"))
    with pytest.raises(ModelError, match="another model"):
        solve([*stages[:-2], models[0], stages[-1]], checkpoint=folder / "run")
    with pytest.raises(ModelError, match="another terminal value"):
        solve(stages, terminal={3: 1.0}, checkpoint=folder / "run")
    fresh = solve(stages)
    for _ in range(2):
        resumed = solve(stages, checkpoint=folder / "run")
        assert (resumed.values == fresh.values).all() and (resumed.policy == fresh.policy).all()
        assert resumed.error_bound == fresh.error_bound


def test_a_dynamics_is_known_by_its_outcomes(place, folder):
    prizes = np.ones(500)
    before = Dynamics(step := lambda s, a, e: (1.0, s, prizes[s], False), 500, 1, matrix_free=True)
    prizes[333] = 2
    fastdp.solve_horizon(before, 4, checkpoint=folder / "run", **place)
    with pytest.raises(ModelError, match="another model"):
        fastdp.solve_horizon(Dynamics(step, 500, 1, matrix_free=True), 4, checkpoint=folder / "run", **place)
