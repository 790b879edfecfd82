"""Time every public function and command at two sizes, and print a table with the farthest from its yardstick first.

`python bench/survey.py [PART OF A NAME...]`. The yardstick is to go once through the larger of the input and the
output: a SciPy product with the transitions, or a pass in Python over what is given or returned as Python objects.
"First" is what the first calls took beyond the later ones. With `NUMBA_CACHE_DIR` set to an empty folder, that
is the compiling which the rows before it had not done.
"""

import contextlib
import io
import sys
import tempfile
import warnings
from collections import deque
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace

import functions
import gymnasium
import numpy as np
import pandas
from building import timed
from matplotlib.figure import Figure
from scipy import sparse

import fastdp
from fastdp import MDP, cli, learning, plot, problems, textbook

FOLDER = Path(tempfile.mkdtemp())


class Inputs:
    """A stock that three actions push up or down a ring, with jumps."""

    def __init__(self, n):
        rng, self.n = np.random.default_rng(7), n
        self.states, self.actions = np.divmod(np.arange(3 * n), 3)
        moves = (self.states + 2 * self.actions - 2)[:, None] + rng.integers(-3, 4, (3 * n, 4))
        moves[:, 3] += rng.integers(n, size=3 * n) * (rng.random(3 * n) < 0.05)
        self.chances, self.successors = rng.dirichlet(np.ones(4), 3 * n), moves % n
        self.matrix = sparse.csr_array(
            (self.chances.ravel(), self.successors.ravel().astype(np.int32), np.arange(0, 12 * n + 1, 4, np.int32))
        )
        self.rewards, self.target = -rng.random(3 * n) - 0.2 * self.actions, np.arange(n) % 1000 == 0
        self.shuffle, self.ones, self.side = rng.permutation(3 * n), np.ones(n), int(n**0.5)
        self.uniform = np.full((n, 3), 1 / 3)

    def product(self):
        return self.matrix @ self.ones

    @cached_property
    def mdp(self):
        return MDP.from_pairs(self.states, self.actions, self.matrix, self.rewards, discount=0.97)

    @cached_property
    def best(self):
        return fastdp.solve(self.mdp, keep_values=True)

    @cached_property
    def table(self):
        return self.mdp.to_table()

    def walk_table(self):
        deque((outcome for row in self.table.values() for outcomes in row.values() for outcome in outcomes), 0)

    @cached_property
    def frame(self):
        columns = {"state": self.states.repeat(4), "action": self.actions.repeat(4), "reward": self.rewards.repeat(4)}
        return pandas.DataFrame(columns | {"next_state": self.successors.ravel(), "probability": self.chances.ravel()})

    def file(self, suffix):
        path = FOLDER / f"{self.n}.{suffix}"
        if not path.exists():
            {"csv": self.frame.to_csv, "parquet": lambda to: self._parquet(to)}.get(suffix, self.mdp.save)(path)
        return path

    def _parquet(self, path):
        import duckdb

        duckdb.from_df(self.frame).write_parquet(str(path))


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert cli.main(list(map(str, words))) == 0


def drawn(draw, *arguments):
    draw(*arguments, ax=(figure := Figure()).subplots())
    figure.savefig(io.BytesIO())


def read_with(reader, path):
    import duckdb

    return getattr(duckdb, reader)(str(path)).fetchnumpy()


def once_over(mdp):
    return partial(mdp.storage.unshared_rows(None).matrix(mdp.n_states).dot, np.ones(mdp.n_states))


def made(build):
    return build, once_over(build())


def sampled(x, steps):
    """To follow so many random pointers is the least that sampling can cost."""
    return partial(x.chances.ravel().take, np.random.default_rng(0).integers(12 * x.n, size=steps))


def cases(x):
    """Each gives its call and its yardstick, once the inputs are ready."""
    n, solve, once = x.n, fastdp.solve, x.product
    pairs, plain = (
        lambda: (x.states, x.actions, x.matrix, x.rewards),
        lambda: SimpleNamespace(nS=n, nA=3, gamma=0.97, P=x.table),
    )
    step, outcomes = functions.queues(x.side)
    listed = lambda: deque((outcomes(state, action) for state in np.ndindex(x.side, x.side) for action in (0, 1)), 0)  # noqa: E731
    yield "from_pairs", lambda: (partial(MDP.from_pairs, *pairs()), once)
    yield "from_pairs, shuffled", lambda: (partial(MDP.from_pairs, *(one[x.shuffle] for one in pairs())), once)
    yield (
        "from_arrays",
        lambda: (partial(MDP.from_arrays, [x.matrix[a::3] for a in range(3)], x.rewards.reshape(n, 3)), once),
    )
    yield "from_table", lambda: (partial(MDP.from_table, x.table), x.walk_table)
    yield "from_function", lambda: (partial(MDP.from_function, outcomes, range(2), (0, 0)), listed)
    yield "from_frame", lambda: (partial(MDP.from_frame, x.frame), x.frame.copy)
    yield "to_table", lambda: (x.mdp.to_table, lambda: list(zip(*x.frame.to_numpy().T[:4].tolist(), strict=True)))
    yield "replace", lambda: (partial(x.mdp.replace, rewards=x.rewards), x.rewards.copy)
    dynamics = partial(fastdp.Dynamics, lambda s, a, e, params: step(s, a, e), (x.side,) * 2, 2, 4, 0)
    yield "Dynamics.to_mdp", lambda: made(partial(lambda model: model.replace(params=0).to_mdp(), dynamics()))
    for suffix, reader in ("csv", "read_csv"), ("parquet", "read_parquet"):
        yield (
            f"load {suffix}",
            lambda s=suffix, r=reader: (partial(fastdp.load, x.file(s)), partial(read_with, r, x.file(s))),
        )
    for suffix in "npz", "umb":
        yield f"load {suffix}", lambda s=suffix: (partial(fastdp.load, x.file(s)), x.file("npz").read_bytes)
        yield (
            f"save {suffix}",
            lambda s=suffix: (
                partial(x.mdp.save, FOLDER / f"out.{s}"),
                partial((FOLDER / "raw").write_bytes, x.file("npz").read_bytes()),
            ),
        )
    yield "solve", lambda: (partial(solve, x.mdp), once)
    yield "solve, until", lambda: (partial(solve, x.mdp, until=x.target), once)
    yield "solve, logit", lambda: (partial(solve, x.mdp, logit_scale=0.1), once)
    yield "solve, checkpoint", lambda: (lambda: solve(x.mdp, checkpoint=tempfile.mktemp(dir=FOLDER)), once)
    yield "evaluate", lambda: (partial(fastdp.evaluate, x.mdp, x.best), once)
    yield "evaluate, mixed", lambda: (partial(fastdp.evaluate, x.mdp, x.uniform), once)
    yield (
        "evaluate, function",
        lambda: (partial(fastdp.evaluate, x.mdp, lambda s: s % 3), lambda: [s % 3 for s in range(n)]),
    )
    yield "backup", lambda: (partial(fastdp.backup, x.mdp, x.ones), once)
    yield (
        "reach_probability",
        lambda: (partial(fastdp.reach_probability, x.mdp, x.target, avoid=np.roll(x.target, 7)), once),
    )
    yield "solve_horizon, 50", lambda: (partial(fastdp.solve_horizon, x.mdp, 50), lambda: [once() for _ in range(50)])
    yield "solve_average", lambda: (partial(fastdp.solve_average, x.mdp), once)
    yield "markov_chain", lambda: (partial(fastdp.markov_chain, x.mdp, x.best), once)
    yield "stationary_distribution", lambda: (partial(fastdp.stationary_distribution, x.mdp, x.best, 0), once)
    yield "simulate", lambda: (partial(fastdp.simulate, x.mdp, x.best, 0, n // 10, 100), sampled(x, 10 * n))
    yield "q_values", lambda: (x.best.q_values, once)
    yield "optimal_actions", lambda: (partial(x.best.optimal_actions, 5), lambda: x.matrix[15:18] @ x.ones)
    yield "to_frame", lambda: (x.best.to_frame, lambda: pandas.DataFrame({"a": x.best.values, "b": x.best.policy}))
    yield (
        "Solution.save csv",
        lambda: (partial(x.best.save, FOLDER / "a.csv"), partial(x.best.to_frame().to_csv, FOLDER / "b")),
    )
    yield "search", lambda: (partial(fastdp.search, x.mdp, 0, n // 10, depth=100), sampled(x, 10 * n))
    yield (
        "search_many",
        lambda: (partial(fastdp.search_many, x.mdp, range(n // 100 + 1), 10, depth=100), sampled(x, 10 * n)),
    )
    for name in "mc_control", "sarsa", "q_learning", "reinforce", "actor_critic", "mc_prediction", "td_prediction":
        given = lambda name=name: (x.mdp, x.best) if "prediction" in name else (x.mdp,)  # noqa: E731
        yield (
            name,
            lambda f=getattr(learning, name), g=given: (partial(f, *g(), n // 10, max_steps=100), sampled(x, 10 * n)),
        )

    def stepped(env):
        env.reset()
        return [env.step(0)[2] and env.reset() for _ in range(n // 10)]

    yield (
        "to_gymnasium, steps",
        lambda: (partial(stepped, fastdp.to_gymnasium(x.mdp)), partial(stepped, gymnasium.make("Taxi-v4").unwrapped)),
    )
    for name in "value_iteration", "policy_iteration":
        yield f"textbook {name}", lambda f=getattr(fastdp, name): (partial(f, plain()), x.walk_table)
    yield "textbook policy_evaluation", lambda: (partial(fastdp.policy_evaluation, plain(), x.uniform), x.walk_table)
    yield "textbook policy_improvement", lambda: (partial(fastdp.policy_improvement, plain(), x.ones), x.walk_table)
    for name in "ValueIteration", "PolicyIteration":
        yield (
            f"textbook {name}",
            lambda kind=getattr(textbook, name): (
                lambda: kind(textbook.GamblerEnv(2 * x.side)).solve(),
                once_over(problems.gambler(2 * x.side)),
            ),
        )
    sizes = {
        "grid_world": x.side,
        "forest": n,
        "random_sparse": n,
        "gambler": 2 * x.side,
        "car_rental": 2 + x.side // 10,
    }
    for name, size in sizes.items():
        yield f"problems.{name}", partial(made, partial(getattr(problems, name), size))
    empty = partial(drawn, lambda ax: None)
    for draw in plot.values, plot.policy, plot.sweeps, plot.convergence, plot.heat_map:
        yield f"plot.{draw.__name__}", lambda draw=draw: (partial(drawn, draw, x.best), empty)
    yield "fastdp info", lambda: (partial(command, "info", x.file("npz")), x.file("npz").read_bytes)
    yield "fastdp solve --json", lambda: (partial(command, "solve", x.file("npz"), "--json"), x.file("npz").read_bytes)
    yield "fastdp demo", lambda: (partial(command, "demo", "--size", x.side), once_over(problems.grid_world(x.side)))


def main(wanted):
    warnings.simplefilter("ignore")
    rows = []
    for (name, small), (_, large) in zip(cases(Inputs(100)), cases(Inputs(160_000)), strict=True):
        if not wanted or any(part in name for part in wanted):
            ready, (call, _) = timed(small)
            first, quick = ready + timed(call)[0], timed(call, 3)[0]
            call, yardstick = large()
            once, least = timed(call)[0], timed(yardstick, 3)[0]
            slow = min(once, timed(call, 2 if once < 1 else 1)[0])
            extra = max(first - quick, 0) + once - slow  # a large model may need kernels that a small one does not
            rows.append((slow / least, f"| {name} | {extra:.1f} | {1e3 * quick:.2f} | {1e3 * slow:,.1f} |"))
            print(rows[-1][1], round(rows[-1][0]), file=sys.stderr)
    print("| Call | First, s | 100 states, ms | 160,000 states, ms | ÷ yardstick |\n|---|--:|--:|--:|--:|")
    for ratio, row in sorted(rows, reverse=True):
        print(f"{row} {ratio:,.{int(ratio < 10)}f} |")


if __name__ == "__main__":
    main(sys.argv[1:])
