"""Time constructor plus solve beside each original, at the same accuracy. Needs the extras `test` and `peers`."""

import contextlib
import io
import warnings

import families
import gymnasium
import mdptoolbox.mdp
import numpy as np
import quantecon.markov
from bettermdptools.algorithms.planner import Planner as TheirPlanner
from building import timed
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

from fastdp.compat import mdptoolbox as toolbox
from fastdp.compat.bettermdptools import Planner
from fastdp.compat.quantecon import DiscreteDP


def compare(name, run, ours, theirs, repeats=2):
    with contextlib.redirect_stdout(io.StringIO()):
        quick, slow = timed(lambda: run(ours), 3)[0], timed(lambda: run(theirs), repeats)[0]
    print(f"| {name} | {1000 * quick:,.1f} | {1000 * slow:,.1f} | {slow / quick:.1f} |", flush=True)


def main():
    warnings.simplefilter("ignore")
    print("| Case | fastdp, ms | Original, ms | Ratio |\n|---|--:|--:|--:|")
    rng = np.random.default_rng(0)
    models = {
        "forest, 2,000 sparse": toolbox.example.forest(2000, is_sparse=True),
        "1,000 dense": (rng.multinomial(2**16, np.full(1000, 1e-3), (4, 1000)) / 2**16, rng.random((1000, 4))),
        "forest, 10": toolbox.example.forest(10),
    }
    for name, model in models.items():
        solvers = toolbox.mdp.PolicyIteration, mdptoolbox.mdp.PolicyIteration  # its only class with right values
        compare(f"pymdptoolbox: {name}", lambda solver, model=model: solver(*model, 0.95).run(), *solvers, repeats=1)
    for name in ("scatter", "household", "engine"):
        model = families.make(name, 0.5)
        arguments = model.rewards, model.transitions, model.discount, model.states, model.actions

        def run(kind, arguments=arguments):
            return kind(*arguments).solve("mpi", epsilon=2e-6, max_iter=None if kind is DiscreteDP else 10**6)

        compare(f"QuantEcon: {name}", run, DiscreteDP, quantecon.markov.DiscreteDP)
    for name, env in (
        ("Taxi", gymnasium.make("Taxi-v4")),
        ("FrozenLake, 50 x 50", gymnasium.make("FrozenLake-v1", desc=generate_random_map(50, seed=0))),
    ):
        compare(
            f"bettermdptools: {name}",
            lambda kind, env=env: kind(env.unwrapped.P).value_iteration(0.99),
            Planner,
            TheirPlanner,
            1,
        )


if __name__ == "__main__":
    main()
