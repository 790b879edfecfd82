"""Measure how fast this machine reads memory, and how much of that a backup reaches, on one thread and on all."""

import timeit

import families
import numpy as np

from fastdp.kernels import vectors
from fastdp.kernels.jit import all_threads, split
from fastdp.operators.stored import StoredOperator


def seconds(call):
    return min(timeit.repeat(call, number=1, repeat=15))


def main():
    counts = sorted({1, all_threads()})
    data = np.ones(2**27)
    peak = [
        data.nbytes / seconds(lambda n=n: vectors.dot(split(len(data), n), data, data, np.empty(n))) for n in counts
    ]
    print("| Reading | " + " | ".join(f"GB/s on {n}" for n in counts) + " | Speed-up | Share of bandwidth |")
    print("|---|" + "--:|" * (len(counts) + 2))

    def report(name, rates):
        cells = [f"{rate / 1e9:.1f}" for rate in rates]
        print(f"| {name} | {' | '.join(cells)} | {rates[-1] / rates[0]:.2f} | {rates[-1] / peak[-1]:.0%} |")

    report("Summing 1 GB", peak)
    for name in "dense", "cave", "engine", "scatter":
        storage = families.make(name, 4).build().storage
        values = np.random.default_rng(0).random(storage.n_states)
        touched = sum(array.nbytes for array in storage.arrays) + 20 * storage.n_states
        operators = [StoredOperator(storage, 0.9, n) for n in counts]
        report(
            f"A backup of {name}, scale 4",
            [touched / seconds(lambda one=one, v=values: one.backup(v)) for one in operators],
        )


if __name__ == "__main__":
    main()
