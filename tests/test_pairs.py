"""Each way of giving a model, with each thing that can be done to one. A pair works, or is refused with a reason."""

import functools
from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas
import pytest
from matplotlib.figure import Figure

import fastdp
from fastdp import MDP, Dynamics, ModelError, learning, plot

DISCOUNT, GOAL = 0.9, 3


def outcome(state, action, event):
    """A corridor whose last state absorbs. Walking costs 1 and works half the time; running costs 3 and always does."""
    moves = state < GOAL and (action == 1 or event == 1)
    return 0.5, state + moves, -(1.0 + 2 * action) * (state < GOAL), False


TABLE = [[[outcome(state, action, event) for event in (0, 1)] for action in (0, 1)] for state in range(4)]
ROWS = pandas.DataFrame(
    [(s, a, to, p, r) for s in range(4) for a in (0, 1) for p, to, r, _ in TABLE[s][a]],
    columns=["state", "action", "next_state", "probability", "reward"],
)
P, R = np.zeros((4, 2, 4)), np.zeros((4, 2))
np.add.at(P, (ROWS.state, ROWS.action, ROWS.next_state), ROWS.probability)
R[ROWS.state, ROWS.action] = ROWS.reward


class Corridor(gymnasium.Env):
    P, observation_space, action_space = TABLE, gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(2)


def through(folder, name, write):
    write(folder / name)
    return fastdp.load(folder / name, DISCOUNT)


def decide(state, action):
    return (state, action), 0.0


def chance(post, event):
    probability, successor, reward, _ = outcome(post[0], post[1], event)
    return probability, successor, reward


@functools.cache
def compiled(way):
    if way == "staged":
        return Dynamics.staged(decide, [(chance, 2)], 4, 2, discount=DISCOUNT, post_shape=(4, 2))
    return Dynamics(outcome, 4, 2, 2, discount=DISCOUNT, matrix_free=way == "matrix-free" or None)


WAYS = {
    "arrays": lambda _: MDP.from_arrays(P, R, discount=DISCOUNT),
    "pairs": lambda _: MDP.from_pairs(*np.divmod(range(8), 2), P.reshape(8, 4), R.ravel(), discount=DISCOUNT),
    "table": lambda _: MDP.from_table(TABLE, discount=DISCOUNT),
    "object": lambda _: SimpleNamespace(nS=4, nA=2, gamma=DISCOUNT, P=TABLE),
    "gymnasium": lambda _: MDP.from_gymnasium(Corridor(), discount=DISCOUNT),
    "function": lambda _: MDP.from_function(lambda s, a: TABLE[s][a], [0, 1], 0, discount=DISCOUNT),
    "frame": lambda _: MDP.from_frame(ROWS, discount=DISCOUNT),
    "csv": lambda folder: through(folder, "model.csv", ROWS.to_csv),
    "xlsx": lambda folder: through(folder, "model.xlsx", ROWS.to_excel),
    "npz": lambda folder: through(folder, "model.npz", MDP.from_arrays(P, R).save),
    **{way: lambda _, way=way: compiled(way) for way in ("dynamics", "matrix-free", "staged")},
}


def iterated(discount, steps=500, choose=lambda q: q.max(axis=1)):
    return functools.reduce(lambda values, _: choose(R + discount * P @ values), range(steps), np.zeros(4))


BEST, WALK = iterated(DISCOUNT), [0, 0, 0, 0]


def reloaded(item, folder):
    item.save(folder / "saved.npz")
    return fastdp.load(folder / "saved.npz")


def drawn(model, _):
    answers = fastdp.solve(model), fastdp.solve_horizon(model, 500), fastdp.solve_average(model)
    for answer in answers:
        plot.policy(answer, Figure().subplots())
        plot.heat_map(answer, ax=Figure().subplots())
    return np.concatenate([plot.values(answer, Figure().subplots()).lines[0].get_ydata() for answer in answers])


def first_step(model, _):
    env = fastdp.to_gymnasium(model, start=0)
    env.reset(seed=0)
    return env.step(1)[:2]


# What is done, what it must give, and how nearly.
USES = {
    "solve": (lambda m, _: fastdp.solve(m).values, BEST, 1e-6),
    "gauss_seidel": (lambda m, _: fastdp.solve(m, method="gauss_seidel").values, BEST, 1e-6),
    "total": (lambda m, _: fastdp.solve(m, discount=1).values, [-6, -4, -2, 0], 1e-6),
    "until": (lambda m, _: fastdp.solve(m, until=[2]).values, [-4, -2, 0, -np.inf], 1e-6),
    "reach": (lambda m, _: fastdp.reach_probability(m, [2]).values, [1, 1, 1, 0], 0),
    "horizon": (lambda m, _: fastdp.solve_horizon(m, 3, discount=1).values[0], iterated(1, 3), 1e-12),
    "average": (lambda m, _: fastdp.solve_average(m).gain, [0] * 4, 1e-6),
    "average of a policy": (lambda m, _: fastdp.solve_average(m, policy=np.full((4, 2), 0.5)).gain, [0] * 4, 1e-6),
    "logit": (
        lambda m, _: fastdp.solve(m, logit_scale=1).values,
        iterated(DISCOUNT, choose=lambda q: np.logaddexp(*q.T)),
        1e-6,
    ),
    "evaluate": (lambda m, _: fastdp.evaluate(m, lambda _: 1).values, [-8.13, -5.7, -3, 0], 1e-6),
    "backup": (lambda m, _: fastdp.backup(m, [0, 1, 2, 3], discount=1)[0], [-0.5, 0.5, 1.5, 3], 1e-12),
    "q_values": (lambda m, _: fastdp.solve(m).q_values(), R + DISCOUNT * P @ BEST, 1e-6),
    "chain": (lambda m, _: fastdp.markov_chain(m, WALK).toarray(), P[:, 0], 0),
    "stationary": (lambda m, _: fastdp.stationary_distribution(m, WALK), [0, 0, 0, 1], 0),
    "simulate": (lambda m, _: fastdp.simulate(m, WALK, 0, 4000, 100, seed=0, discount=1).mean, -6, 0.2),
    "search": (lambda m, _: fastdp.search(m, 2, 3000, seed=0).action, 0, 0),
    "learn": (lambda m, _: learning.q_learning(m, 3000, seed=0).values, BEST, 0.3),
    "predict": (lambda m, _: learning.td_prediction(m, WALK, 3000, seed=0).values, BEST, 0.3),
    "textbook": (lambda m, _: fastdp.value_iteration(m)[0], BEST, 1e-6),
    "to_gymnasium": (first_step, (1, -3), 0),
    "plot": (drawn, [*BEST, *BEST, 0, 0, 0, 0], 1e-6),
    "to_frame": (lambda m, _: fastdp.solve(m).to_frame().value.to_numpy(), BEST, 1e-6),
    "save the answer": (lambda m, folder: reloaded(fastdp.solve(m), folder).values, BEST, 1e-6),
    "save the model": (
        lambda m, folder: fastdp.solve(reloaded(m if hasattr(m, "save") else fastdp.solve(m).mdp, folder)).values,
        BEST,
        1e-6,
    ),
    "checkpoint": (lambda m, folder: fastdp.solve(m, checkpoint=folder / "run").values, BEST, 1e-6),
}
NEED_THE_GRAPH = (
    "gauss_seidel",
    "total",
    "until",
    "reach",
    "logit",
    "chain",
    "stationary",
    "learn",
    "predict",
    "textbook",
    "to_gymnasium",
)
REFUSED = {("matrix-free", use): "needs the model's stored graph" for use in NEED_THE_GRAPH}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("way", WAYS)
def test_pair(way, use, tmp_path):
    model, (do, expected, tolerance) = WAYS[way](tmp_path), USES[use]
    if (way, use) in REFUSED:
        with pytest.raises(ModelError, match=REFUSED[way, use]):
            do(model, tmp_path)
    else:
        np.testing.assert_allclose(do(model, tmp_path), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("model", [Corridor, fastdp.problems.tic_tac_toe, lambda: TABLE, lambda: "model.csv"])
def test_what_is_no_model_is_told_the_way_in(model):
    with pytest.raises(ModelError, match=r"from_gymnasium|from_table"):
        fastdp.solve(model())
