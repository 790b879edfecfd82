"""Every bound is true, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import distance, exact_optimum, exact_pairs, exact_q, exact_values, random_table

import fastdp
from fastdp import MDP, NotConvergedError
from fastdp.solvers.task import METHODS

DISCOUNTS = [0.0, 1e-9, 0.3, 0.5, 0.9, 0.99, 0.999, 0.9999]


def check(solution, model, discount, optimum, sign=1):
    assert distance(sign * solution.values, optimum) <= solution.error_bound
    followed = exact_values(model, solution.policy.tolist(), discount)
    assert max(best - value for best, value in zip(optimum, followed, strict=True)) <= solution.policy_loss


@pytest.mark.parametrize("block", range(8))
def test_every_method_on_random_models(block):
    for seed in range(250 * block, 250 * (block + 1)):
        rng = np.random.default_rng(seed)
        table, discount, sign = random_table(rng), DISCOUNTS[seed % 8], rng.choice([1, -1]).item()
        mdp, model = MDP.from_table(table, discount=discount, minimize=sign < 0), exact_pairs(table, sign)
        optimum = exact_optimum(model, discount)
        size, tol = float(max(map(abs, optimum))), 0 if seed % 5 == 0 else None
        initial = rng.normal(size=len(table)) * 10.0 ** rng.integers(-3, 6) if seed % 7 == 0 else None
        for method in METHODS:
            solution = fastdp.solve(mdp, tol, method, initial=initial)
            check(solution, model, discount, optimum, sign)
            assert solution.error_bound <= max(1e-6 * min(1, size), 1e-9 * size, 1e-16), (seed, method)
            for state, actions in enumerate(model):
                q = exact_q(actions, optimum, discount)
                assert {a for a in q if q[a] == optimum[state]} <= set(solution.optimal_actions(state))


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=150, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**32), discount=st.floats(0, 0.9999), cap=st.integers(1, 5))
def test_a_capped_answer_has_a_true_bound(method, seed, discount, cap):
    table = random_table(np.random.default_rng(seed))
    try:
        solution = fastdp.solve(MDP.from_table(table, discount=discount), method=method, max_iterations=cap)
    except NotConvergedError as error:
        solution = error.solution
    assert solution.iterations <= cap
    check(solution, exact_pairs(table), discount, exact_optimum(exact_pairs(table), discount))


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=150, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**32), discount=st.sampled_from(DISCOUNTS), mixes=st.booleans())
def test_evaluate(method, seed, discount, mixes):
    rng = np.random.default_rng(seed)
    table = random_table(rng)
    model, probabilities = exact_pairs(table), np.zeros((len(table), len(table[0])))
    for state, actions in enumerate(model):
        if actions:
            taken = list(actions) if mixes else [rng.choice(list(actions))]
            probabilities[state, taken] = rng.dirichlet(np.ones(len(taken)))
    policy = [{a: probabilities[state, a] for a in actions} for state, actions in enumerate(model)]
    given_policy = probabilities if mixes else probabilities.argmax(axis=1)
    result = fastdp.evaluate(MDP.from_table(table, discount=discount), given_policy, tol=0, method=method)
    assert distance(result.values, exact_values(model, policy, discount)) <= result.error_bound


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("penalty", [[(1.0, 0, -1e300, False)], [(0.5, 0, 1e12, False), (0.5, 1, -3e12, False)]])
def test_a_dominated_penalty_does_not_widen_the_bound(method, penalty):
    table = [[penalty, [(0.3, 0, 1.0, False), (0.7, 1, 0.5, False)]], [[(1.0, 0, 0.1, False)], penalty]]
    solution = fastdp.solve(MDP.from_table(table, discount=0.999), tol=0, method=method)
    assert solution.error_bound < 1e-10
    check(solution, exact_pairs(table), 0.999, exact_optimum(exact_pairs(table), 0.999))


@pytest.mark.parametrize("discount", [0.99999, 1 - 1e-8, 1 - 1e-11])
def test_discounts_very_near_one(discount):
    table = [
        [[(0.1, 0, 1.0, False), (0.9, 1, 2.0, False)], [(1.0, 2, 0.0, False)]],
        [[(1.0, 2, 1.0, False)]],
        [[(1.0, 0, 3.0, False)]],
    ]
    solution = fastdp.solve(MDP.from_table(table, discount=discount))
    check(solution, exact_pairs(table), discount, exact_optimum(exact_pairs(table), discount))
    assert solution.error_bound <= max(1e-6, 1e-13 / (1 - discount))


def test_a_tolerance_that_cannot_be_proved_raises():
    mdp = MDP.from_table([[[(1.0, 0, 1e9, False)]]], discount=0.9)
    with pytest.raises(NotConvergedError, match="rounding") as caught:
        fastdp.solve(mdp, tol=1e-9)
    solution = caught.value.solution
    assert distance(solution.values, [10**9 / (1 - Fraction(0.9))]) <= solution.error_bound < 1e-3


def test_relative_tolerance():
    mdp = fastdp.problems.grid_world(12, step_reward=-1e6)
    solution = fastdp.solve(mdp, rtol=1e-3, method="value_iteration")
    assert 1 < solution.error_bound <= 1e-3 * np.abs(fastdp.solve(mdp).values).max()


def test_rewards_that_cancel():
    table = [[[(0.1, 0, 9e9, False), (0.9, 0, -1e9, False)]]]
    solution = fastdp.solve(MDP.from_table(table, discount=0.999))
    assert solution.error_bound < 1e-10
    assert distance(solution.values, exact_optimum(exact_pairs(table), 0.999)) <= solution.error_bound


def test_values_that_overflow_are_refused():
    with pytest.raises(fastdp.ModelError, match="overflow"):
        fastdp.solve(MDP.from_table([[[(1.0, 0, 1e308, False)]]], discount=0.9))


@pytest.mark.parametrize("penalty", [1e9, 1e12, 1e200])
def test_a_dominated_gamble_does_not_widen_the_bound_after_replace(penalty):
    rewards = np.array([[penalty, -3 * penalty], [0, 1]])
    mdp = MDP.from_pairs([0, 0], [0, 1], [[0.5, 0.5], [0, 1]], [0, 0], discount=0.9).replace(rewards=rewards)
    for solution in fastdp.solve(mdp), fastdp.evaluate(mdp, [1, None]), fastdp.evaluate(mdp, [[0, 1], [0, 0]]):
        assert abs(solution.value(0) - 1) <= solution.error_bound < 1e-6
        assert solution.optimal_actions(0) == [1]


@pytest.mark.parametrize("weight", [1e-320, 1e-200, 1, 1e300])
@pytest.mark.parametrize("reward", [5e-324, 1e-309, 1e-150, 5.3, 5e10])
def test_extreme_weights_and_rewards(weight, reward):
    table = [[[(weight, 0, reward, False), (2 * weight, 0, 4 * reward, False)]]]
    solution = fastdp.solve(MDP.from_table(table, discount=0.999, normalize=True))
    assert distance(solution.values, exact_optimum(exact_pairs(table), 0.999)) <= solution.error_bound
