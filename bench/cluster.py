"""Time a solve on one thread for each rank: `mpiexec -n 2 python bench/cluster.py CASE`. Needs the extra `mpi`.

The cases are `perishable:M:L`, `products:LEVELS`, `queues:SIDE` and `saved:PATH`. Without mpiexec, add `alone` to
solve without `comm=`. Compiling is left out. Memory is the growth of the process's peak.
"""

import resource
import sys
import time

import functions
from mpi4py import MPI

import fastdp


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main(case, alone=None):
    comm, (name, *arguments) = None if alone else MPI.COMM_WORLD, case.split(":")
    build = {
        "perishable": lambda life, lead: fastdp.problems.perishable_inventory(int(life), int(lead)),
        "products": lambda levels: functions.three_products(int(levels)),
        "queues": lambda side: fastdp.Dynamics(functions.queues(int(side))[0], (int(side),) * 2, 2, 4, discount=0.95),
        "saved": lambda path: fastdp.load(path, comm=comm),
    }[name]
    fastdp.solve(fastdp.problems.grid_world(40, 0.999), comm=comm)
    model = None if name == "saved" else build(*arguments)
    for stage in getattr(model, "stages", ()):
        model.sampled_size(stage)
        stage.compiled_backer(model.settings)
    before, started = peak(), time.perf_counter()
    solution = fastdp.solve(model or build(*arguments), comm=comm, gather=False, threads=1)
    seconds, grown = time.perf_counter() - started, MPI.COMM_WORLD.gather(round((peak() - before) / 1e6))
    if grown:
        print(f"{case}: {seconds:.2f} s, MB for each rank {grown}, {solution}")


if __name__ == "__main__":
    main(*sys.argv[1:])
