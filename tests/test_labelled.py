"""pandas objects are read by their labels, wherever they are given."""

import numpy as np
import pandas
import pytest
from pandas import DataFrame, Series

import fastdp
from fastdp import MDP, ModelError, evaluate, solve

ROWS = {"state": list("aabbcc"), "action": ["go", "stay"] * 3, "next_state": ["b", "a", "c", "b", "end", "c"]}
CHAIN = MDP.from_frame(ROWS | {"probability": [1] * 6, "reward": [1, 0] * 3}, discount=0.9)


@pytest.mark.parametrize("form", [Series, dict, lambda marks: Series(marks | {"b": None}, dtype="boolean")])
def test_a_mask(form):
    mask = form({"c": True, "end": False, "a": False})
    assert fastdp.reach_probability(CHAIN, mask).values.tolist() == [1, 1, 1, 0]
    assert fastdp.reach_probability(CHAIN, Series(["end"]), avoid=mask).values.tolist() == [0, 0, 0, 1]


def test_values_starts_rewards_and_features():
    prize = Series({"c": 100, "b": 0, "a": 0})
    assert fastdp.solve_horizon(CHAIN, 1, prize[:1]).values[-1].tolist() == [0, 0, 100, 0]
    assert fastdp.simulate(CHAIN, lambda _: "go", prize / 100, 5).returns.tolist() == [1] * 5
    assert solve(CHAIN.replace(rewards=prize)).values == pytest.approx([810, 900, 1000, 0])
    paid = DataFrame({"stay": 0 * prize, "go": prize})
    assert solve(CHAIN.replace(rewards=paid)).values == pytest.approx([81, 90, 100, 0])
    with pytest.raises(ModelError, match="state 'a'"):
        CHAIN.replace(rewards=prize[:2])
    features = DataFrame({"worth": {"end": 0, "c": 1, "b": 1.9, "a": 2.71}})
    learned = fastdp.learning.td_prediction(CHAIN, lambda _: "go", 500, features=features, seed=0)
    assert learned.values == pytest.approx([2.71, 1.9, 1, 0], abs=0.02)
    assert solve(CHAIN, initial=learned, order=["c", "b", "a", "end"]).value("a") == pytest.approx(2.71)


def test_policies():
    actions = Series({"c": "stay", "b": "go", "a": "go"})
    for policy in actions, pandas.get_dummies(actions)[["stay", "go"]], Series(["go", "go", "stay", None]):
        assert evaluate(CHAIN, policy).values == pytest.approx([1.9, 1, 0, 0])


def test_a_saved_policy_is_read_back_in_any_order(tmp_path):
    (best := solve(shop := fastdp.problems.perishable_inventory())).save(tmp_path / "policy.csv")
    policy = pandas.read_csv(tmp_path / "policy.csv", index_col="state").action.sort_values()
    assert evaluate(shop, policy).values == pytest.approx(best.values)


@pytest.mark.parametrize(
    ("index", "cause"), [(["End", "c", "b", "a"], "'End', and there is no such state"), (list("abca"), "'a' twice")]
)
def test_a_wrong_label_is_named(index, cause):
    with pytest.raises(ModelError, match=cause):
        fastdp.backup(CHAIN, Series(1.0, index))


def test_row_numbers_are_not_taken_for_states():
    ring = MDP.from_function(lambda s, a: [(1, (s + a) % 3, s * a, False)], [-1, 0, 1], [2, 1, 0], discount=0.9)
    frame = (best := solve(ring)).to_frame()
    for column in frame.action, frame.action.iloc[[1, 2, 0]]:
        with pytest.raises(ModelError, match="may mean states or their places"):
            evaluate(ring, column)
    with pytest.raises(ModelError, match="looks like a mask"):
        solve(ring, until=Series([0, 1, 0], ring.states))
    assert evaluate(ring, frame.set_index("state").action).values == pytest.approx(best.values)
    best = solve(cars := fastdp.problems.car_rental(4))
    assert evaluate(cars, best.to_frame().action).values == pytest.approx(best.values)


def test_plain_numbers():
    forest = fastdp.problems.forest(3)
    rewards = DataFrame({"wait": [0, 0, 9], "cut": [0, 1, 2]}, ["young", "grown", "old"])
    assert (solve(forest.replace(rewards=rewards)).values == solve(forest.replace(rewards=rewards.values)).values).all()
    assert evaluate(forest, Series({2: 1, 0: 0, 1: 0})).policy.tolist() == [0, 0, 1]


@pytest.mark.parametrize("free", [False, True])
def test_terminal_states_may_be_left_out_or_blank(free):
    def step(state, action, event):
        return float(state < 2), min(state + 1, 2), 1.0, False

    model = fastdp.Dynamics(step, 3, 1, discount=0.5, matrix_free=free)
    for policy in {0: 0, 1: 0, 2: -1}, Series({0: 0, 1: 0}), Series([0, 0, np.nan]):
        assert evaluate(model, policy).values == pytest.approx([1.5, 1, 0])


@pytest.mark.parametrize("name", ["forest", "random_sparse", "car_rental", "gambler", "blackjack", "windy_grid"])
def test_a_ready_model_takes_rewards_by_state_and_action(name):
    mdp = getattr(fastdp.problems, name)()
    rewards = np.random.default_rng(0).random((mdp.n_states, mdp.n_actions))
    q = solve(mdp.replace(rewards=rewards, discount=0)).q_values()
    assert (q == rewards).sum() == mdp.n_pairs
