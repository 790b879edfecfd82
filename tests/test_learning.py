"""Learning against exact answers, the ready-made problems against published ones, and the pictures."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from matplotlib.figure import Figure

import fastdp
from fastdp import MDP, ModelError, evaluate, experiments, learning, plot, problems, solve, textbook
from fastdp.cli import main

CONTROL = learning.mc_control, learning.sarsa, learning.q_learning, learning.reinforce, learning.actor_critic
WINDY = problems.windy_grid()


@pytest.mark.parametrize("features", [None, np.eye(16)], ids=["table", "linear"])
@pytest.mark.parametrize("method", CONTROL)
def test_control_comes_within_two_percent(method, features):
    earned = [evaluate(WINDY, run).value(0) for run in method(WINDY, runs=5, seed=0, features=features)]
    assert np.median(earned) >= 0.98 * solve(WINDY).value(0)


@pytest.mark.parametrize("policy", [solve, lambda mdp: np.full((16, 4), 0.25)], ids=["best", "random"])
@pytest.mark.parametrize(
    ("method", "options"),
    [
        (learning.mc_prediction, {}),
        (learning.mc_prediction, {"first_visit": False}),
        (learning.td_prediction, {}),
        (learning.td_prediction, {"features": np.eye(16) + 0.1}),
    ],
)
def test_prediction_comes_within_two_percent(method, options, policy):
    truth = evaluate(WINDY, policy(WINDY)).values
    errors = [np.abs(run.values - truth).max() for run in method(WINDY, policy(WINDY), runs=5, seed=0, **options)]
    assert np.median(errors) <= 0.02 * np.ptp(truth)


def test_each_update_is_the_textbooks():
    chain = MDP.from_table([[[(1, 1, 1, False)]], [[(1, 0, 2, True)]]], discount=0.5)
    options = {"episodes": 2, "start": 0, "step_size": 0.5}
    assert learning.td_prediction(chain, [0, 0], **options).values.tolist() == [1, 1.5]
    assert learning.mc_prediction(chain, [0, 0], **options).values.tolist() == [1.5, 1.5]
    assert (
        learning.q_learning(chain, **options).q_values.tolist()
        == learning.sarsa(chain, **options).q_values.tolist()
        == [[1], [1.5]]
    )
    loop = MDP.from_table([[[(1, 0, 1, False)]]])
    visits = [
        learning.mc_prediction(loop, [0], 1, first_visit=first, max_steps=201).value(0) for first in (True, False)
    ]
    assert visits == pytest.approx([201, 101])


@pytest.mark.parametrize("method", CONTROL)
@pytest.mark.parametrize("live", [False, True])
def test_a_time_limit_is_no_ending(method, live):
    mdp = MDP.from_table([[[(1, 0, 1, False)]]], discount=0.5, minimize=not live)
    model, options = (fastdp.to_gymnasium(mdp, max_steps=1), {"discount": 0.5}) if live else (mdp, {"max_steps": 1})
    assert method(model, 200, step_size=0.5, **options).value(0) == pytest.approx(2)


def test_a_live_environment_with_tuples():
    learnt = learning.q_learning(gymnasium.make("Blackjack-v1"), discount=1, seed=0)
    assert (learnt.action((20, 10, 0)), learnt.action((12, 10, 0))) == (0, 1)
    again = learning.sarsa(gymnasium.make("FrozenLake-v1"), 50, discount=0.9, seed=0, runs=2)
    assert (again[0].lengths == learning.sarsa(gymnasium.make("FrozenLake-v1"), 50, discount=0.9, seed=0).lengths).all()


def test_seeds_schedules_and_absent_actions():
    mdp = problems.gambler(8)
    options = {"exploration": learning.linear(1, 0.2, until=0.5), "seed": 1, "runs": 3, "snapshots": 4}
    runs = learning.q_learning(mdp, 40_000, **options)
    assert (runs[2].returns == learning.q_learning(mdp, 40_000, threads=1, **options)[2].returns).all()
    assert runs[0].q_values == pytest.approx(solve(mdp).q_values(), abs=0.2) and len(runs[0].snapshots) == 4
    with pytest.raises(ValueError, match="exploration"):
        learning.sarsa(mdp, exploration=2)
    with pytest.raises(ModelError, match="diverged"):
        learning.q_learning(mdp, 1000, features=np.full((9, 1), 100.0), step_size=1)


@pytest.mark.parametrize("make", [problems.windy_grid, problems.blackjack, lambda: problems.car_rental(3, max_move=1)])
def test_to_gymnasium(make):
    mdp = make().replace(discount=0.5)
    env, returns = fastdp.to_gymnasium(mdp, mdp.states[0], max_steps=15), []
    check_env(env, skip_render_check=True)
    solution = solve(mdp)
    for seed in range(300):
        (state, _), total, factor, over = env.reset(seed=seed), 0, 1, False
        while not over:
            state, reward, ended, cut, _ = env.step(solution.policy[state])
            total, factor, over = total + factor * reward, factor / 2, ended or cut
        returns.append(total)
    assert abs(np.mean(returns) - solution.values[0]) < 4 * np.std(returns) / 300**0.5


def test_published_answers():
    assert solve(problems.forest()).values == pytest.approx([26.244, 29.484, 33.484])
    assert solve(problems.gambler()).values[[1, 25, 99]] == pytest.approx([0.00206562, 0.16, 0.96433297], abs=1e-8)
    jack = solve(problems.car_rental())
    assert [jack.action(state) for state in ((20, 0), (0, 20), (10, 10))] == [5, -4, 0]
    assert (jack.value((0, 0)), jack.value((20, 20))) == pytest.approx((421.4, 637), abs=0.1)
    cards = solve(problems.blackjack())
    assert [
        min(total for total in range(12, 22) if cards.action((total, shown, False)) == "stick")
        for shown in (1, 2, 4, 7)
    ] == [17, 13, 12, 17]
    assert problems.random_sparse(50, 3, 2).n_pairs == 150


def test_a_grid_from_a_map():
    mdp = problems.grid_world("S # G\n. T .", 1, slip=0)
    assert solve(mdp).values.tolist() == [-2, 0, 0, -1, 9, 10] and mdp.grid == (2, 3)
    with pytest.raises(ModelError, match="line 2"):
        problems.grid_world(["S.", "G"])


def test_the_gamblers_wrappers():
    env = textbook.GamblerEnv(100, 0.4)
    by_hand, solvers = textbook.PolicyIteration(env), [textbook.ValueIteration(env), textbook.PolicyIteration(env)]
    by_hand.policy_evaluation()
    while not by_hand.policy_improvement():
        by_hand.policy_evaluation()
    for solver in solvers:
        solver.solve()
        assert solver.policy[[0, 50, 100]].tolist() == [0, 50, 0] and solver.history[-1] == pytest.approx(
            solver.V, abs=1e-7
        )
    for solver in (by_hand, *solvers):
        assert solver.V[[25, 50, 100]] == pytest.approx([0.16, 0.4, 1], abs=1e-6)


def test_the_warehouse():
    together, in_turn = problems.warehouse(2), problems.warehouse(2, in_turn=True)
    best = solve(together)
    assert (
        evaluate(together, together.greedy).value(together.start)
        < best.value(together.start)
        < together.estimate(together.start)
    )
    assert solve(in_turn).value(in_turn.start) == pytest.approx(best.value(together.start), rel=0.05)
    played = fastdp.simulate(
        together,
        np.isfinite(q := best.q_values()) / np.isfinite(q).sum(axis=1)[:, None],
        together.start,
        5,
        300,
        0,
        trajectories=True,
    )
    assert all(state[0] != state[1] for one in played.trajectories for state in one.states)


def test_the_pictures_show_the_numbers():
    solution, ax = solve(WINDY, keep_values=True), lambda: Figure().subplots()
    assert plot.heat_map(solution, ax=ax()).images[0].get_array()[0, 0] == solution.value(0)
    for drawn in (plot.values(solution, ax()), plot.sweeps(solution, ax())):
        assert drawn.lines[-1].get_ydata()[0] == pytest.approx(solution.value(0), abs=1e-4)
    assert [51, 49] in plot.policy(solve(problems.gambler()), ax()).collections[0].get_offsets().tolist()
    assert plot.convergence({"$a$": solution}, ax()).get_legend().texts[0].get_text() == r"\$a\$"
    assert len(plot.learning_curves(learning.sarsa(WINDY, 500, runs=3), ax()).lines[0].get_xdata()) == 100
    assert len(plot.tree(fastdp.search(WINDY, 0), ax(), depth=1).texts) == 4


def test_experiments(tmp_path, capsys):
    for name in ("convergence", "discount", "async", "gambler"):
        assert main(["experiment", name, "--out", str(tmp_path / "a.png")]) == 0
        assert (tmp_path / "a.png").read_bytes()[1:4] == b"PNG" and "False" not in capsys.readouterr().out
    assert len(list(experiments.tic_tac_toe(Figure(), games=2))) == 16
    assert len(list(experiments.learn(Figure(), runs=1))) == 10
    two = list(experiments.warehouse(Figure(), steps=2, episodes=1))[1]
    assert two["search"] >= 0.95 * two["optimal"]


def test_default_steps_forget_early_guesses():
    cliff = MDP.from_gymnasium(gymnasium.make("CliffWalking-v1"), discount=1)
    assert learning.sarsa(cliff, seed=0).value(36) == pytest.approx(-17, abs=2)
    forest, game = problems.forest(10, 0.96), problems.gambler()
    assert evaluate(forest, learning.sarsa(forest, seed=0)).value(0) == pytest.approx(solve(forest).value(0))
    assert evaluate(game, learning.q_learning(game, seed=0)).value(50) > 0.3
    for method, discount, steps in ((learning.td_prediction, 0.999, None), (learning.mc_prediction, 0.99, 10)):
        forest = problems.forest(discount=discount)
        assert method(forest, [0] * 3, max_steps=steps, seed=0).values == pytest.approx(solve(forest).values, rel=0.02)


def test_an_environment_starts_anywhere_that_has_an_action():
    env = fastdp.to_gymnasium(problems.gambler(4))
    assert {env.reset(seed=seed)[0] for seed in range(50)} == {1, 2, 3}
