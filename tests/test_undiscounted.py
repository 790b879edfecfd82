"""The criteria without a discount, against a brute force over all policies in exact fractions."""

import os
from fractions import Fraction
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import reference as exact
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from scipy import sparse
from scipy.optimize import linprog

import fastdp
from fastdp import MDP, ModelError, NotConvergedError, evaluate, reach_probability, solve, solve_average
from fastdp.solvers import linear
from fastdp.solvers.task import METHODS
from fastdp.solvers.undiscounted import transient

CASES = Path(__file__).parents[2] / "shared" / "cases"
MODELS = int(os.environ.get("FASTDP_MODELS", "2000"))
INF = np.inf


def models():
    for seed in range(MODELS):
        rng = np.random.default_rng(seed)
        table, sign = exact.random_cyclic_table(rng), -1 if seed % 5 == 0 else 1
        mdp = MDP.from_table(
            [[[(p, to, sign * r, done) for p, to, r, done in one] for one in row] for row in table], minimize=sign < 0
        )
        yield seed, table, exact.exact_pairs(table), mdp, sign


@pytest.fixture(autouse=True)
def alternate_paths(monkeypatch):
    """Small models are eliminated in full. Make every other one take the path of a large one."""
    start, count = transient.Transient.__init__, iter(range(10**9))

    def begin(self, *arguments):
        monkeypatch.setattr(transient, "SMALL_CHAIN", linear.SMALL_CHAIN * (next(count) % 3 > 0))
        start(self, *arguments)

    monkeypatch.setattr(transient.Transient, "__init__", begin)


def check(values, truth, bound, seed):
    for value, true in zip(values.tolist(), truth, strict=True):
        assert value == true if abs(true) == INF else abs(Fraction(value) - true) <= bound, seed


def balanced(model, policy, scale):
    steps, classes, _ = exact.chain_facts(model, policy)
    return any(abs(gain) <= 1e-13 * scale and any(steps[s][0] for s in one) for one, gain in classes.items())


def best_totals(model):
    """By the rules for infinite values: return the totals, and whether they may be refused."""
    facts = [exact.chain_facts(model, policy) for policy in exact.policies(model)]
    rich = {state for _, classes, _ in facts for one, gain in classes.items() if gain > 0 for state in one}
    for _ in model:
        rich |= {s for s, actions in enumerate(model) if any(rich & set(row) for _, row in actions.values())}
    totals = zip(*(exact.exact_totals(model, policy) for policy in exact.policies(model)), strict=True)
    best = [
        INF if s in rich else max((one for one in some if one is not None), default=-INF)
        for s, some in enumerate(totals)
    ]
    both = any({INF, -INF} <= {best[s] for s in row} for actions in model for _, row in actions.values())
    scale = max((abs(reward) for actions in model for reward, _ in actions.values()), default=0)
    return best, both, any(balanced(model, policy, scale) for policy in exact.policies(model))


def test_total_reward():
    refused = 0
    for seed, _, model, mdp, sign in models():
        best, both, unsure = best_totals(model)
        try:
            solution = solve(mdp, method=list(METHODS)[seed % 7 % 5 * (seed % 2)])
        except ModelError:
            assert both or unsure, seed
            refused += 1
            continue
        assert not both and (INF in best or not any(balanced(model, one, 0) for one in exact.policies(model))), seed
        check(sign * solution.values, best, solution.error_bound, seed)
        attained = exact.exact_totals(model, solution.policy.tolist())
        assert all(
            abs(true) == INF or true - got <= solution.policy_loss for true, got in zip(best, attained, strict=True)
        ), seed
        assert all(got == INF for true, got in zip(best, attained, strict=True) if true == INF), seed
        own = evaluate(mdp, solution)
        check(sign * own.values, attained, own.error_bound, seed)
        if seed % 3 == 0 and not unsure:
            improved = exact.exact_totals(
                model, fastdp.policy_improvement(mdp, solution.values).argmax(axis=1).tolist()
            )
            size = max((abs(true) for true in best if abs(true) < INF), default=0)
            assert all(
                abs(true) == INF or true - got <= 1e-4 * size for true, got in zip(best, improved, strict=True)
            ), seed
    assert 0 < refused < MODELS / 8


def test_reach_probability():
    for seed, table, model, mdp, _ in models():
        target, avoid = {seed % len(table)}, {0} if seed % 3 == 0 else set()
        chances = list(
            zip(*(exact.exact_reach(table, policy, target, avoid) for policy in exact.policies(model)), strict=True)
        )
        for best in (min, max):
            solution = reach_probability(mdp, target, best is min, avoid)
            truth, attained = (
                list(map(best, chances)),
                exact.exact_reach(table, solution.policy.tolist(), target, avoid),
            )
            check(solution.values, truth, solution.error_bound, seed)
            for value, true, got in zip(solution.values.tolist(), truth, attained, strict=True):
                assert (
                    abs(value - true) <= (1e-6 * true if true < 1 else 0) and abs(got - true) <= solution.policy_loss
                ), seed


def test_until():
    for seed, table, model, mdp, sign in models():
        target = seed % len(table)
        cut = exact.exact_pairs([[] if state == target else row for state, row in enumerate(table)])
        best, scale = [-INF] * len(table), max((abs(r) for actions in model for r, _ in actions.values()), default=0)
        for policy in exact.policies(cut):
            sure, totals = exact.exact_reach(table, policy, {target}), exact.exact_totals(cut, policy)
            best = [max(old, new) if chance == 1 else old for old, new, chance in zip(best, totals, sure, strict=True)]
        lost = {state for state, total in enumerate(best) if total == -INF}
        safe = [
            {
                a: pair
                for a, pair in actions.items()
                if s not in lost and not any(to in lost or (done and to != target) for _, to, _, done in table[s][a])
            }
            for s, actions in enumerate(cut)
        ]
        best = [INF if total == INF else old for old, total in zip(best, best_totals(safe)[0], strict=True)]
        try:
            solution = solve(mdp, until=[target])
        except ModelError:
            assert any(balanced(safe, policy, scale) for policy in exact.policies(safe)), seed
            continue
        check(sign * solution.values, best, solution.error_bound, seed)
        policy = solution.policy.tolist()
        arrives, attained = exact.exact_reach(table, policy, {target}), exact.exact_totals(cut, policy)
        assert policy[target] == -1 and all(
            chance == 1 for chance, true in zip(arrives, best, strict=True) if true > -INF
        ), seed
        assert all(
            abs(true) == INF or true - got <= solution.policy_loss for true, got in zip(best, attained, strict=True)
        ), seed
        own = evaluate(mdp, solution, until=[target])
        check(
            sign * own.values,
            [got if chance == 1 else -INF for got, chance in zip(attained, arrives, strict=True)],
            own.error_bound,
            seed,
        )


def test_average_reward():
    for seed, _, model, mdp, sign in models():
        best = list(map(max, zip(*(exact.exact_gains(model, policy) for policy in exact.policies(model)), strict=True)))
        solution = solve_average(mdp)
        policy = solution.policy.tolist()
        check(sign * solution.gain, best, solution.error_bound, seed)
        gains = exact.exact_gains(model, policy)
        assert all(true - got <= solution.policy_loss for true, got in zip(best, gains, strict=True)), seed
        if seed % 4 == 0:
            near = 1 - Fraction(1, 10**40)
            bias = [
                float(value - gain / (1 - near))
                for value, gain in zip(exact.exact_values(model, policy, near), gains, strict=True)
            ]
            scale = max((abs(reward) for actions in model for reward, _ in actions.values()), default=0)
            assert sign * solution.bias == pytest.approx(bias, abs=1e-6 * max(*map(abs, bias), scale)), seed


def gambler(goal, heads, most=None):
    pairs = [
        (capital, stake)
        for capital in range(1, goal)
        for stake in range(1, min(capital, goal - capital, most or goal) + 1)
    ]
    capital, stake = np.array(pairs).T
    entries = (
        np.tile([heads, 1 - heads], len(pairs)),
        np.column_stack([capital + stake, capital - stake]).ravel(),
        2 * np.arange(len(pairs) + 1),
    )
    return MDP.from_pairs(
        capital, stake, sparse.csr_array(entries, (len(pairs), goal + 1)), heads * (capital + stake == goal)
    )


@pytest.mark.parametrize("method", METHODS)
def test_known_answers(method):
    lake = MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    solution = solve(lake, method=method)
    assert solution.value(0) == pytest.approx(14 / 17, abs=1e-6) == evaluate(lake, solution, method=method).value(0)
    cliff = next(name for name in gymnasium.registry if name.startswith("CliffWalking-"))
    assert solve(MDP.from_gymnasium(gymnasium.make(cliff)), method=method).value(36) == -13
    assert solve(MDP.from_table([[[(0.9, 0, -10, 0), (0.1, 0, -10, 1)]]]), method=method).value(0) == pytest.approx(
        -100
    )
    play = solve(MDP.from_table([[[(1, 0, 0, 0)], [(0.5, 0, 1, 1), (0.5, 0, 0, 1)]]]), method=method)
    assert (play.value(0), play.action(0)) == (0.5, 1)
    bold = solve(gambler(100, 0.4), method=method, keep_values=True)
    assert bold.values[[1, 25, 50, 75, 99]] == pytest.approx([0.00206562, 0.16, 0.4, 0.64, 0.96433297], abs=1e-8)
    assert bold.optimal_actions(51) == [1, 49] and bold.policy[[50, 51, 64]].tolist() == [50, 1, 11]
    assert (np.abs(bold.history.values[1:] - bold.values).max(axis=1) <= bold.history.error_bound).all()


def test_textbook_grids():
    grid = fastdp.TabularMDP(16, 4, gamma=1)
    for state in range(16):
        for action, (down, right) in enumerate([(-1, 0), (1, 0), (0, -1), (0, 1)]):
            to = 4 * np.clip(state // 4 + down, 0, 3) + np.clip(state % 4 + right, 0, 3)
            grid.P[state][action] = [(1, state, 0, False)] if state in (0, 15) else [(1, to, -1, False)]
    uniform = np.full((16, 4), 0.25)
    assert fastdp.policy_evaluation(grid, uniform)[:8] == pytest.approx([0, -14, -20, -22, -14, -18, -20, -20])
    for values, policy, _ in (fastdp.policy_iteration(grid), fastdp.value_iteration(grid)):
        assert values[:4].tolist() == [0, -1, -2, -3] and fastdp.policy_evaluation(grid, policy) == pytest.approx(
            values
        )
    with pytest.warns(RuntimeWarning, match="max_iter=1"):
        assert fastdp.policy_evaluation(grid, uniform, max_iter=1)[:4].tolist() == [0, -1, -1.25, -1.3125]
    up = np.zeros(16, int)
    assert fastdp.policy_evaluation(grid, up)[[1, 4]].tolist() == [-INF, -1]
    assert solve(grid, method="policy_iteration", initial=evaluate(grid, up)).value(3) == -3


def test_tiny_chances_are_right_to_their_own_size():
    ruin = reach_probability(gambler(1000, 0.4, most=1), [1000])
    assert ruin.values[1:] == pytest.approx((1.5 ** np.arange(1, 1001) - 1) / (1.5**1000 - 1), rel=1e-6, abs=0)
    side, heads = 60, 0.05  # two such walks at once, of which only the first decides
    one = np.diag(np.full(side - 1, heads), 1) + np.diag(np.full(side - 1, 1 - heads), -1)
    ring = (np.roll(np.eye(side), 1, axis=0) + np.roll(np.eye(side), -1, axis=0)) / 2
    moves = (sparse.kron(sparse.csr_array(one), np.eye(side)) + sparse.kron(np.eye(side), sparse.csr_array(ring))) / 2
    level = np.arange(side * side) // side
    wide = reach_probability(MDP.from_arrays([moves], 0 * level, normalize=True), level == side - 1, avoid=level == 0)
    assert wide.values == pytest.approx((19.0**level - 1) / (19.0 ** (side - 1) - 1), rel=1e-6, abs=0)


def test_a_lake_on_which_ties_wander_for_ages():
    lake = MDP.from_gymnasium(gymnasium.make("FrozenLake-v1", desc=generate_random_map(100, 0.95, 1)))
    solution, chances = solve(lake), reach_probability(lake, [9999])
    assert np.abs(solution.values - chances.values)[:-1].max() <= solution.error_bound + chances.error_bound


def walk(n, moves, rewards, **options):
    """A walk on a line, with a chance of going up and of going down for each action."""
    matrices = [sparse.diags_array([[up] * (n - 1), [down] * (n - 1)], offsets=[1, -1]) for up, down in moves]
    return MDP.from_arrays([one + sparse.diags_array(1 - one.sum(axis=1)) for one in matrices], rewards, **options)


@pytest.mark.parametrize("method", ["auto", "policy_iteration", "value_iteration"])
def test_a_poor_first_policy_may_take_for_ever(method):
    length = np.arange(5000.0)
    queue = walk(5000, [(0.3, 0.2), (0.3, 0.35), (0.3, 0.6)], length[:, None] + [0, 3, 10], minimize=True)
    assert solve(queue, until=4999, method=method).values == pytest.approx(
        evaluate(queue, 0 * length, until=4999).values
    )


def test_ties_on_small_plateaus():
    assert solve(fastdp.problems.grid_world(20, 1, step_reward=0)).value(0) == pytest.approx(10, abs=1e-3)
    for n in (200, 1500):
        ruin = walk(n, [(0.3, 0.2), (0.3, 0.6)], np.zeros(n))
        assert reach_probability(ruin, n - 1, avoid=0).values[1:3] == pytest.approx([1 / 3, 5 / 9])
        assert reach_probability(ruin, n - 1, True, avoid=0).values[-3:] == pytest.approx([0.25, 0.5, 1])


def test_a_stake_of_nothing():
    P = {
        c: {k: [(0.4, c + k, 0, False), (0.6, c - k, 0, False)] for k in range(min(c, 300 - c) + 1)} for c in range(301)
    }
    solution = reach_probability(MDP.from_table(P), 300)
    assert solution.value(150) == pytest.approx(0.4) and fastdp.simulate(solution.mdp, solution, 150).lengths.max() == 1


def test_improving_by_hand_never_loses_value():
    lake, policy, best = (
        MDP.from_gymnasium(gymnasium.make("FrozenLake-v1", desc=generate_random_map(20, 0.95, 2))),
        np.zeros(400),
        0,
    )
    for _ in range(25):
        values = fastdp.policy_evaluation(lake, policy)
        assert (values >= best - 1e-4).all()
        policy, best = fastdp.policy_improvement(lake, values), np.maximum(best, values)


def test_a_chain_that_takes_1e47_steps():
    n, up = 100, 0.25
    P = [[[(up, state + 1, 1, False), (1 - up, max(state - 1, 0), 1, False)]] for state in range(n)] + [[]]
    solution = solve(MDP.from_table(P), until=[n])
    assert (
        abs(Fraction(solution.value(0)) - sum(2 * (3 ** (k + 1) - 1) for k in range(n)))
        <= solution.error_bound
        <= 1e-6 * solution.value(0)
    )


@pytest.mark.parametrize("seed", range(3))
def test_larger_models_agree_with_a_linear_program(seed):
    rng, n = np.random.default_rng(seed), 900
    states = np.repeat(np.arange(n), 3)
    successors = np.clip(states[:, None] + rng.integers(-8, 9, (3 * n, 3)), 0, n - 1)
    P = sparse.csr_array(
        (rng.dirichlet([1] * 3, 3 * n).ravel(), successors.ravel(), 3 * np.arange(3 * n + 1)), (3 * n, n)
    )
    costs, own = rng.random(3 * n), sparse.eye_array(n, format="csr")[states]
    mdp = MDP.from_pairs(states, np.tile(np.arange(3), n), P, costs, minimize=True)
    shortest = linprog(-np.ones(n), (own - P)[3:], costs[3:], bounds=[(0, 0)] + [(None, None)] * (n - 1)).x
    assert solve(mdp, until=[0]).values == pytest.approx(shortest, rel=1e-6)
    gain = linprog([-1] + [0] * n, sparse.hstack([np.ones((3 * n, 1)), own - P]), costs, bounds=(None, None)).x[0]
    assert solve_average(mdp).gain == pytest.approx(gain, abs=2e-6)


def test_a_long_chain_of_small_traps():
    """Each state may idle in a cycle of two, so a plain search for end components would peel them off one by one."""
    n = 100_000
    states, inner = np.arange(1, n), np.ones(n - 1)
    walk = sparse.diags_array([inner / 2, inner / 2], offsets=[0, 2], shape=(n - 1, 2 * n + 1))
    moves = sparse.vstack(
        [walk, *(sparse.csr_array((inner, (states - 1, to)), walk.shape) for to in (n + states, states))]
    )
    mdp = MDP.from_pairs(np.r_[states, states, n + states], np.repeat([0, 1, 0], n - 1), moves, np.zeros(3 * n - 3))
    assert reach_probability(mdp, [n]).values[: n + 1] == pytest.approx(np.arange(n + 1) / n, rel=1e-6)


def test_q_values_follow_the_criterion():
    P = {0: {0: [(0.5, 1, 2, False), (0.5, 2, 2, True)], 1: [(1, 1, -1, True)]}, 1: {0: [(1, 0, 5, False)]}, 2: {}}
    mdp = MDP.from_table(P, discount=0.5)
    assert solve(mdp, until=[1]).q_values(0).tolist() == [-INF, -1] and solve(mdp, until=[1]).optimal_actions(1) == []
    assert reach_probability(mdp, lambda state: state == 1, minimize=True).q_values(0).tolist() == [0.5, 1]


@pytest.mark.parametrize("method", METHODS)
def test_a_cap_raises_with_a_true_bound(method):
    mdp = gambler(200, 0.55)
    with pytest.raises(NotConvergedError) as caught:
        solve(mdp, method=method, max_iterations=1)
    assert np.abs(caught.value.solution.values - solve(mdp).values).max() <= caught.value.solution.error_bound


@pytest.mark.parametrize(
    ("P", "message"),
    [
        ([[[(1, 1, 1, 0)]], [[(1, 0, -1, 0)]]], "state 0, action 0: .* cancel"),
        ([[[(0.5, 1, 0, 0), (0.5, 2, 0, 0)]], [[(1, 1, 1, 0)]], [[(1, 2, -1, 0)]]], "state 0, action 0: .* both"),
    ],
)
def test_undefined_totals_are_refused(P, message):
    with pytest.raises(ModelError, match=message):
        solve(MDP.from_table(P))


@pytest.mark.parametrize("path", sorted(CASES.glob("*/*.npz")), ids=lambda path: path.stem)
def test_published_benchmarks(path):
    case = np.load(path)
    first, lowest = case["state_ptr"], case["direction"] == "min"
    states = np.repeat(np.arange(len(first) - 1), np.diff(first))
    moves = sparse.csr_array((case["prob"], case["next_state"], case["pair_ptr"]), (len(states), len(first) - 1))
    mdp = MDP.from_pairs(states, np.arange(len(states)) - first[states], moves, case["pair_reward"], minimize=lowest)
    solution = (
        reach_probability(mdp, case["target"], lowest)
        if "reach" in str(case["kind"])
        else solve(mdp, until=case["target"])
    )
    value, truth = solution.value(int(case["initial"])), float(case["reference"])
    if path.parent.name == "racetrack":
        assert 13.2654 <= value <= 13.2664
    else:
        assert abs(value - truth) <= min(1e-6 * truth, solution.error_bound + 1e-15 * truth)


@pytest.mark.parametrize("options", [{}, {"tol": 0}, {"method": "policy_iteration"}, {"until": [2, 3]}])
def test_a_fair_bet_makes_every_value_zero(options):
    bet = [[(0.5, 2, 1.0, False), (0.5, 3, -1.0, False)], [(1, 2, -1.0, False)]]
    solution = solve(MDP.from_table([bet, [[(1, 0, 0.0, False)]], [], []]), **options)
    assert not solution.values.any() and solution.error_bound < 1e-20


def test_no_policy_that_arrives_earns_an_endless_gain():
    solution = solve(MDP.from_table([[[(1, 1, 1.0, False)], [(1, 0, 2.0, False)]], []]), until=1)
    assert solution.value(0) == solution.policy_loss == INF
