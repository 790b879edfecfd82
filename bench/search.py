"""Measure the search beside OpenSpiel's C++: `python bench/search.py [speed] [python] [batches] [regret] [match]`."""

import argparse
import statistics
import time

import games
import gymnasium
import numpy as np
import pyspiel

import fastdp

SIMULATIONS = 100_000


def bot(name, simulations, solve, seed):
    rollouts = pyspiel.RandomRolloutEvaluator(1, seed)
    return pyspiel.MCTSBot(pyspiel.load_game(name), rollouts, 2**0.5, simulations, 10_000, solve, seed, False)


def rates(*runs, repeats=9):
    """Return the median rate of each `run(seed) -> simulations`. They take turns, so that noise strikes all alike."""
    found = [[] for _ in runs]
    for seed in range(repeats + 1):
        for run, measured in zip(runs, found, strict=True):
            started = time.perf_counter()
            measured.append(run(seed) / (time.perf_counter() - started))
    return [statistics.median(measured[1:]) for measured in found]


def speed(options):
    def compare(label, name, game):
        start = pyspiel.load_game(name).new_initial_state()
        peer, one, two = rates(
            lambda seed: bot(name, SIMULATIONS, False, seed).mcts_search(start).explore_count,
            lambda seed: fastdp.search(game, game.start, SIMULATIONS, seed=seed).simulations,
            lambda seed: fastdp.search(game, game.start, 2 * SIMULATIONS, seed=seed, threads=2).simulations,
        )
        tree = fastdp.search(game, game.start, SIMULATIONS, seed=0).tree
        print(f"{label}: {one:,.0f} a second, {one / peer:.1f} times OpenSpiel's {peer:,.0f}; two threads", end=" ")
        print(f"{two / one:.2f} times one; {tree.nbytes / tree.n_nodes:.0f} bytes a node, {tree.n_nodes:,} nodes")

    compare("connect four", "connect_four", fastdp.problems.connect_four())
    compare("tic-tac-toe", "tic_tac_toe", fastdp.problems.tic_tac_toe())
    for step in (games.step_in_place, games.step_on_a_copy):
        compare(f"connect four on an array, {step.__name__}", "connect_four", games.array_connect_four(step))


def python(options):
    def compare(env, simulations):
        usual, lean, ours = rates(
            lambda seed: games.python_uct(env, simulations).visits,
            lambda seed: games.python_uct(env, simulations, lean=True).visits,
            lambda seed: fastdp.MCTS(1.4, simulations, env.players, seed).search(env.start, env).N,
        )
        print(f"{type(env).__name__}, {simulations:,} simulations: {ours:,.0f} a second,", end=" ")
        print(f"{ours / usual:.2f} times the usual UCT and {ours / lean:.2f} times a lean one")

    for env in (games.TicTacToe(), games.Corridor()):
        for simulations in (100, 1000, 20_000):
            compare(env, simulations)


def batches(options):
    game, rng, sizes = fastdp.problems.connect_four(), np.random.default_rng(0), []
    roots = [game.state_after(rng.integers(7, size=6).tolist()) for _ in range(256)]
    priors, values = rng.random((256, 7)), rng.uniform(-1, 1, 256)

    def evaluator(states):
        sizes.append(len(states))
        return priors[: len(states)], values[: len(states)]

    def run(seed):
        sizes.clear()
        fastdp.search_many(game, roots, simulations, seed=seed, evaluator=evaluator)
        return sum(sizes)

    for simulations in (50, 200, 800):
        print(
            f"256 roots, {simulations} simulations: {1e6 / rates(run)[0]:.2f} microseconds a leaf,",
            f"batches of {np.mean(sizes):.0f}",
        )


def regret(options):
    mdp = fastdp.MDP.from_gymnasium(gymnasium.make("FrozenLake8x8-v1"), discount=0.95)
    q = fastdp.solve(mdp).q_values()
    states = np.flatnonzero(q.max(axis=1) > 1e-6).tolist()
    losses = [
        q[state].max() - q[state, fastdp.search(mdp, state, 30_000, seed=seed).action]
        for seed in range(5)
        for state in states
    ]
    print(f"FrozenLake 8 x 8: mean regret {np.mean(losses):.5f} over {len(states)} states and 5 seeds")


def match(options):
    game, peer_game = fastdp.problems.connect_four(), pyspiel.load_game("connect_four")

    def play(seed, timed):
        state, peer, seconds = peer_game.new_initial_state(), bot("connect_four", options.simulations, True, seed), []
        rng = np.random.default_rng(seed)
        while not state.is_terminal():
            if state.current_player() == seed % 2:
                budget = (
                    {"seconds": seconds[-1] if seconds else opening} if timed else {"simulations": options.simulations}
                )
                state.apply_action(fastdp.search(game, game.state_after(state.history()), seed=rng, **budget).action)
            else:
                started = time.perf_counter()
                state.apply_action(peer.step(state))
                seconds.append(time.perf_counter() - started)
        return (state.returns()[seed % 2] + 1) / 2

    first = bot("connect_four", options.simulations, True, 0)
    opening = (
        options.simulations / rates(lambda seed: first.mcts_search(peer_game.new_initial_state()).explore_count)[0]
    )
    for timed in (False, True):
        scores = [play(seed, timed) for seed in range(options.games)]
        error = np.std(scores) / len(scores) ** 0.5
        print(f"score at equal {'time' if timed else 'simulations'}: {np.mean(scores):.3f} +- {error:.3f}", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, python, batches, regret, match)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--games", type=int, default=400)
    parser.add_argument("--simulations", type=int, default=2000, help="OpenSpiel's, for each move of a match")
    chosen = parser.parse_args()
    for name in chosen.parts:
        parts[name](chosen)
