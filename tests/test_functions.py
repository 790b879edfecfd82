"""Models as functions, against the same models as tables."""

import csv
import itertools
from pathlib import Path

import numpy as np
import pytest
import reference as exact

import fastdp
from fastdp import MDP, Dynamics, ModelError, NotConvergedError, evaluate, search, simulate, solve
from fastdp.model import stage
from fastdp.operators import free
from fastdp.problems import perishable_inventory

POLICIES = Path(__file__).parents[2] / "shared" / "cases" / "perishable"


def named(table, **options):
    def outcomes(state, action):
        return ((p, f"s{to}", r, done) for p, to, r, done in table[int(state[1:])][action[0]])

    return MDP.from_function(
        outcomes,
        lambda state: [(a,) for a in range(len(table[0]))],
        [f"s{s}" for s in reversed(range(len(table)))],
        **options,
    )


def test_a_function_gives_the_tables_answers_in_its_own_labels():
    for seed in range(100):
        table = exact.random_table(np.random.default_rng(seed))
        solution, model = solve(mdp := named(table, discount=0.9)), exact.exact_pairs(table)
        values = [solution.value(f"s{state}") for state in range(len(table))]
        assert exact.distance(values, exact.exact_optimum(model, 0.9)) <= solution.error_bound
        followed = evaluate(mdp, solution.action)
        assert (
            np.abs(followed.values - solution.values).max()
            <= solution.policy_loss + followed.error_bound + solution.error_bound
        )


def test_labels_carry_through():
    def outcomes(place, move):
        yield 0.0, [], None, None
        yield 1.0, "home" if move == "north" else place + "!", -1, move == "north"

    mdp = MDP.from_function(outcomes, lambda place: ["south", "north"][len(place) > 2 :], "a")
    assert (mdp.states, mdp.actions) == (("a", "a!", "home", "a!!"), ("south", "north"))
    solution = solve(mdp, until={"home"})
    assert solution.to_frame().to_numpy().tolist()[1] == ["a!", -1, "north"] and search(mdp, "a", 50).action == "north"
    assert simulate(mdp, solution, "a", 1, trajectories=True).trajectories[0][:2] == (["a", "home"], ["north"])
    assert fastdp.solve_horizon(mdp, 1, {"a!": 5}).action("a") == "south"
    with pytest.raises(ModelError, match=r"state 'a!!', action 'south'.*north"):
        evaluate(mdp, lambda place: "south")
    assert solve(MDP.from_function(lambda s, a: [(1, s, a, True)], [7, 3], 0)).policy.tolist() == [7]


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        (lambda s, a: [(0.5, s, 0, False)], r"state \(\), action 'go': the probabilities sum to 0.5"),
        (lambda s, a: [(1, [s], 0, False)], r"state \(\), action 'go'.*unhashable"),
        (lambda s, a: [(1, s, 0)], "yield tuples"),
        (lambda s, a: [(1, (*s, 0), 0, False)], "max_states=1,000"),
    ],
)
def test_a_faulty_function_is_named(outcomes, message):
    with pytest.raises(ModelError, match=message):
        MDP.from_function(outcomes, ["go"], (), max_states=1000)


def test_answers_pass_between_models_by_label():
    def make(start):
        return MDP.from_function(lambda s, a: [(1, s, s == a, False)], start, start, discount=0.5)

    first, second = make(["a", "b"]), make(["b", "a"])
    assert evaluate(second, solve(make(["a", "b", "c"]))).values.tolist() == [2, 2]
    with pytest.raises(ModelError, match="numbers its states"):
        fastdp.solve_horizon([first, second])


def test_an_absent_action_is_not_explored():
    assert MDP.from_function(lambda s, a: [(1, s + a, -np.inf if s + a > 3 else 1, False)], 2, 0).n_states == 4


def test_integer_arithmetic_that_compiles_wrongly_is_caught():
    with pytest.raises(ModelError, match="64 bits"):
        Dynamics(lambda state, action, event: (1.0, state, 2**-state, False), 3, 1)


def looked_up(state, action, event, params):
    chance, to, reward, done = params[state, action, event]
    return chance, to, reward, done != 0


def as_array(table):
    array = np.zeros((6, 3, 5, 4))
    for state, action in itertools.product(range(len(table)), range(len(table[0]))):
        array[state, action, : len(table[state][action])] = np.reshape(table[state][action], (-1, 4))
    return array


@pytest.fixture(scope="module")
def lookup():
    return Dynamics(looked_up, 6, 3, 5, np.zeros((6, 3, 5, 4)))


@pytest.mark.parametrize(("matrix_free", "room"), [(False, 0), (True, 0), (True, 1e9)])
def test_bounds_are_true(lookup, matrix_free, room, monkeypatch):
    monkeypatch.setattr(stage, "BLOCK_EVENTS", 50)
    monkeypatch.setattr(free, "KEPT_BYTES", room)
    for seed in range(60):
        rng, sign = np.random.default_rng(seed), -1 if seed % 4 == 0 else 1
        table = exact.random_table(rng)
        table += [[[]] * len(table[0])] * (6 - len(table))
        model, truth = lookup.replace(params=as_array(table), discount=0.8), exact.exact_pairs(table, sign)
        model.matrix_free, model.minimize = matrix_free, sign < 0
        try:
            solution = solve(model, method=["auto", "value_iteration", "policy_iteration"][seed % 3])
        except NotConvergedError as error:  # rewards of 1e9 that cancel
            solution = error.solution
        optimum, followed = exact.exact_optimum(truth, 0.8), exact.exact_values(truth, solution.policy.tolist(), 0.8)
        assert exact.distance(sign * solution.values, optimum) <= solution.error_bound, seed
        assert max(best - got for best, got in zip(optimum, followed, strict=True)) <= solution.policy_loss
        assert (
            evaluate(model, np.maximum(solution.policy, 0), tol=0).values == evaluate(model, solution, tol=0).values
        ).all()
        weights = rng.random((6, 3)) * np.isfinite(solution.q_values())
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)
        mixed = evaluate(model, weights, tol=0)
        mixture = [{a: weights[s, a] for a in actions} for s, actions in enumerate(truth)]
        assert exact.distance(sign * mixed.values, exact.exact_values(truth, mixture, 0.8)) <= mixed.error_bound, seed
        ours, theirs = (
            fastdp.solve_horizon(one, 3) for one in (model, MDP.from_table(table, discount=0.8, minimize=sign < 0))
        )
        assert np.abs(ours.values - theirs.values).max() <= ours.error_bound + theirs.error_bound
    assert len(lookup.stages[0].function.signatures) == 1


def test_every_criterion_takes_a_dynamics(lookup):
    for seed in range(40):
        table = exact.random_cyclic_table(np.random.default_rng(seed))
        model, mdp = lookup.replace(params=as_array(table)), MDP.from_table(table)
        for ask in (lambda one: fastdp.reach_probability(one, [0]).values, lambda one: fastdp.solve_average(one).gain):
            assert ask(model)[: len(table)] == pytest.approx(ask(mdp), rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(("issue", "value", "number"), [("lifo", -1603.597427, 1), ("fifo", -1510.470057, 2)])
def test_perishable_inventory(issue, value, number):
    solution = solve(perishable_inventory(issue=issue))
    assert solution.value((0, 0)) == pytest.approx(value, abs=2e-6)
    for path in POLICIES.glob(f"*exp{number}*"):
        for fresh, *orders in list(csv.reader(path.read_text().splitlines()))[1:]:
            assert [solution.action((int(fresh), old)) for old in range(9)] == list(map(int, orders))


def decide(stock, order):
    after = stock[0] + order[0], stock[1] + order[1]
    return after, -np.inf if max(after) > 4 else -0.7 * (order[0] + order[1]) - (order[0] + order[1] > 0)


def first_demand(stock, demand):
    return (demand + 1) / 6, (max(stock[0] - demand, 0), stock[1]), 2.0 * min(stock[0], demand)


def second_demand(stock, demand):
    return 0.5, [stock[0], min(max(stock[1] - 2 * demand, 0), 3)], 3.0 * min(stock[1], 2 * demand) - 0.1 * stock[0]


def whole_step(stock, order, demands):
    after, cost = decide(stock, order)
    p, after, first = first_demand(after, demands[0])
    q, last, second = second_demand(after, demands[1])
    return p * q, np.array(last), cost + first + second, False


def test_the_staged_form_is_the_flat_one():
    flat = Dynamics(whole_step, (5, 4), (3, 3), (3, 2), discount=0.9)
    staged = Dynamics.staged(
        decide, [(first_demand, 3), (second_demand, 2)], (5, 4), (3, 3), discount=0.9, post_shape=(5, 5)
    )
    average, truth = fastdp.solve_average(staged), solve(flat, tol=0)
    assert average.gain == pytest.approx(fastdp.solve_average(flat).gain)
    assert average.bias + average.gain == pytest.approx(
        fastdp.backup(staged.replace(discount=1), average.bias)[0], abs=1e-6
    )
    for solution in (solve(staged), solve(staged.to_mdp())):
        assert np.abs(solution.values - truth.values).max() <= solution.error_bound + truth.error_bound
        assert solution.q_values() == pytest.approx(truth.q_values()) and solution.optimal_actions(
            (0, 1)
        ) == truth.optimal_actions((0, 1))
    for model, policy in ((staged, truth), (flat, truth.action)):
        played = simulate(model, policy, (1, 1), 300, seed=0, trajectories=True)
        assert abs(played.mean - truth.value((1, 1))) < 4 * played.standard_error
        assert played.trajectories[0].actions == list(map(truth.action, played.trajectories[0].states[:-1]))
    assert search(staged, (0, 0), seed=0).action == truth.action((0, 0))


def test_search_and_simulate_at_any_size():
    def step(state, action, event):
        return 0.5, fastdp.with_item(state, action, min(state[action] + event, 999)), event * (action == 7), False

    model, start = Dynamics(step, (1000,) * 8, 8, 2, discount=0.5), (5,) * 8
    assert search(model, start, 500, seed=0, rollout=lambda state: 7).action == 7
    assert simulate(model, lambda state: 7, start, seed=0).mean == pytest.approx(1, abs=0.1)
    with pytest.raises(ModelError, match="use search"):
        solve(model)


PRIZE = 1.0


def test_a_new_dynamics_sees_a_changed_global(monkeypatch):
    def step(state, action, event):
        return 1, state, PRIZE, True

    first = Dynamics(step, 1, 1)
    monkeypatch.setitem(globals(), "PRIZE", 2.0)
    assert (solve(first).value(0), solve(Dynamics(step, 1, 1)).value(0)) == (1, 2)


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ((0.5, 6, 0, 0), "state 4, action 2, event 3: the next state 6.0 is outside"),
        ((0.5, -1, 0, 0), "outside"),
        ((0.5, 0.5, 0, 0), "outside"),
        ((0.4, 0, 0, 0), "state 4, action 2: .* sum to 0.9"),
        ((-0.5, 0, 0, 0), "event 3: the probability is -0.5"),
        ((0.5, 0, np.nan, 0), "event 3: the reward is nan"),
    ],
)
def test_a_faulty_outcome_is_named(lookup, outcome, message):
    params = np.zeros((6, 3, 5, 4))
    params[4, 2, 0, 0], params[4, 2, 1], params[4, 2, 3] = 0.5, (0, 1e9, np.nan, 0), outcome
    model = lookup.replace(params=params, discount=0.5)
    for call in (solve, lambda model: search(model, 4), lambda model: simulate(model, lambda state: 2, 4)):
        with pytest.raises(ModelError, match=message):
            call(model)


def test_what_cannot_be_done_matrix_free_says_so(lookup):
    params = np.zeros((6, 3, 5, 4))
    params[:, 0, 0, 0], params[:, 0, 0, 1], params[0, 0, 0, 2] = 1, range(6), 1
    model = lookup.replace(params=params)
    model.matrix_free = True
    with pytest.raises(ModelError, match="stored graph"):
        solve(model)
    with pytest.raises(NotConvergedError, match="stored graph"):
        fastdp.solve_average(model)
    with pytest.raises(ModelError, match="absent"):
        evaluate(model, np.ones(6), discount=0.5)
    with pytest.raises(ModelError, match="event 2: step raised IndexError"):
        solve(lookup.replace(params=np.zeros((6, 3, 2, 4))))
