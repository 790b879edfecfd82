"""Time a GPU against all the machine's cores. Needs the extra `gpu`. Run each case in a process of its own.

`stored:FAMILY:SCALE` times a backup and a solve of a stored model. `perishable:M:L` solves the inventory of shelf life
M and lead time L twice, the first time with compiling counted. `products:LEVELS` solves LEVELS ** 3 states.
`python building.py mdpax:M:L` times mdpax, on the GPU if JAX has one.
"""

import sys
import time

import families
import functions
import numpy as np

import fastdp
from fastdp.solvers.places import Gpu, Place


def best_of(count, call):
    times = []
    for _ in range(count):
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return min(times), result


def compare(mdp):
    for device, place in ("cpu", Place()), ("cuda", Gpu(None)):
        upload, operator = best_of(1, lambda: place.operator(mdp))  # noqa: B023
        values = operator.vector(np.random.default_rng(0).random(mdp.n_states))
        backup = best_of(20, lambda: operator.backup(values))[0]  # noqa: B023
        seconds, solution = best_of(3, lambda: fastdp.solve(mdp, device=device))  # noqa: B023
        print(f"{device}: set-up {upload:.2f} s, backup {1000 * backup:.2f} ms, solve {seconds:.3f} s, {solution}")


def stored(family, scale):
    print(mdp := families.make(family, float(scale)).build())
    compare(mdp)


def solve_twice(build):
    first, solution = best_of(1, lambda: fastdp.solve(build(), device="cuda"))
    print(f"{solution}: {first:.2f} s with compiling, value {solution.values[0]:.6f}")
    again = best_of(1, lambda: fastdp.solve(solution.mdp, device="cuda"))[0]
    place = Gpu(None)
    operator = place.operator(solution.mdp)
    values = operator.zeros()
    print(f"again {again:.2f} s, backup {1000 * best_of(2, lambda: operator.backup(values))[0]:.1f} ms")


def perishable(life, lead):
    solve_twice(lambda: fastdp.problems.perishable_inventory(int(life), int(lead)))


def products(levels):
    solve_twice(lambda: functions.three_products(int(levels)))


if __name__ == "__main__":
    for case in sys.argv[1:] or ["stored:scatter:8"]:
        name, *arguments = case.split(":")
        {one.__name__: one for one in (stored, perishable, products)}[name](*arguments)
