"""Time a GPU against all the machine's cores, and print a Markdown table. Needs the extra `gpu`."""

import argparse
import time

import families
import numpy as np

import fastdp
from fastdp.operators.device import on_device
from fastdp.operators.stored import StoredOperator


def best_of(count, call):
    times = []
    for _ in range(count):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def row(name, model):
    mdp, backups, solves = model.build(), [], []
    for device in "cpu", "cuda":
        with on_device(StoredOperator(mdp.storage, mdp.discount, None), device) as operator:
            values = operator.vector(np.random.default_rng(0).random(mdp.n_states))
            backups.append(best_of(10, lambda: operator.backup(values)))  # noqa: B023
        solves.append(best_of(3, lambda: fastdp.solve(mdp, device=device)))  # noqa: B023
    first = best_of(1, lambda: fastdp.solve(model.build(), device="cuda"))
    cells = [f"{1000 * seconds:.2f}" for seconds in backups] + [f"{seconds:.3f}" for seconds in (*solves, first)]
    print(f"| {name} | {mdp.n_states:,} | {model.transitions.nnz:,} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=["scatter", "dense", "household", "islands", "cave"])
    parser.add_argument("--scale", type=float, default=8.0)
    options = parser.parse_args()
    print(
        "| Family | States | Entries | Backup, CPU ms | GPU ms | Solve, CPU s | GPU s | With building and upload, s |"
    )
    print("|---|" + "--:|" * 7)
    for name in options.families:
        row(name, families.make(name, options.scale))


if __name__ == "__main__":
    main()
