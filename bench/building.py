"""Time models given as functions and files: `python bench/building.py PART...`.

`fastdp:M:L` and `mdpax:M:L[:BATCH]` solve the perishable inventory of shelf life M and lead time L, from parameters to
answer with compiling counted, so run each in a process of its own. mdpax needs only its own package.
"""

import importlib
import resource
import sys
import tempfile
import time
from pathlib import Path


def timed(call, repeats=1):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return min(times), result


def peak():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB at the peak"


def fastdp(life, lead):
    from fastdp import problems, solve

    seconds, solution = timed(lambda: solve(problems.perishable_inventory(int(life), int(lead), "fifo")))
    print(f"{solution}: {seconds:.2f} s, {peak()}")


def mdpax(life, lead, batch=1024):
    importlib.import_module("jax").config.update("jax_enable_x64", True)
    from mdpax.problems.perishable_inventory.de_moor_single_product import DeMoorSingleProductPerishable as Problem
    from mdpax.solvers.value_iteration import ValueIteration

    def run():
        problem = Problem(max_useful_life=int(life), lead_time=int(lead), issue_policy="fifo")
        return (
            ValueIteration(problem, gamma=0.99, epsilon=1e-4, verbose=0, max_batch_size=int(batch))
            .solve()
            .values.block_until_ready()
        )

    print(f"mdpax: {timed(run)[0]:.2f} s, {peak()}")


def staged():
    import functions

    from fastdp import solve

    seconds, solution = timed(lambda: solve(functions.three_products()))
    print(f"{solution}: {seconds:.0f} s, {peak()}")


def function(side=500):
    import functions

    from fastdp import MDP, Dynamics

    step, outcomes = functions.queues(side)
    model = Dynamics(lambda state, served, event, params: step(state, served, event), (side, side), 2, 4, params=0)
    compiled = timed(lambda: model.replace(params=0).to_mdp(), 5)[0]
    explored, mdp = timed(lambda: MDP.from_function(outcomes, range(2), (0, 0)), 3)
    alone = timed(lambda: all(outcomes(state, action) for state in mdp.states for action in range(2)), 3)[0]
    print(f"from_function: {explored:.2f} s, {explored / alone:.2f} times the function's own time")
    print(f"Dynamics: {compiled:.3f} s, {explored / compiled:.0f} times as fast")


def table(rows=10_000_000):
    import duckdb

    from fastdp import load

    with tempfile.TemporaryDirectory() as folder:
        for kind, prefix in (("numbers", ""), ("names", "'s' || ")):
            path = str(Path(folder) / "table.csv")
            columns = f"{prefix}(i // 20) state, i // 5 % 4 as action, {prefix}(hash(i) % {rows // 20}) next_state"
            duckdb.sql(
                f"select {columns}, 0.2 probability, hash(i + 1) % 10000 / 100 reward from range({rows}) t(i)"
            ).to_csv(path)
            library = timed(lambda path=path: len(duckdb.read_csv(path).fetchnumpy()), 2)[0]
            ours = timed(lambda path=path: load(path).n_states, 2)[0]
            print(f"{rows:,} rows of {kind}: {ours:.2f} s, {ours / library:.2f} times DuckDB's reading")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["function", "table"]:
        name, *arguments = part.split(":")
        {one.__name__: one for one in (fastdp, mdpax, staged, function, table)}[name](*arguments)
