"""The `fastdp` command. It imports the solvers only once it has work for them."""

import argparse
import sys
import time
from collections.abc import Sequence

import fastdp


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="fastdp", description=fastdp.__doc__)
    parser.add_argument("--version", action="version", version=f"fastdp {fastdp.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    summary = "build a slippery grid world, solve it, and print the start state's value"
    demo = commands.add_parser("demo", help=summary, description=summary)
    demo.add_argument("--size", type=int, default=1000, help="cells on a side (default: %(default)s)")
    demo.add_argument("--discount", type=float, default=0.999, help="(default: %(default)s)")
    demo.add_argument("--method", default="auto", help="as in fastdp.solve (default: %(default)s)")
    demo.add_argument("--tol", type=float, help="the largest error bound to accept (default: 1e-6)")
    demo.add_argument("--threads", type=int, help="(default: one for each core)")
    demo.set_defaults(command=_demo)
    options = parser.parse_args(arguments)
    try:
        options.command(options)
    except (ValueError, MemoryError, fastdp.NotConvergedError) as error:
        print(f"fastdp: {error}", file=sys.stderr)
        return 2 if isinstance(error, ValueError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _demo(options: argparse.Namespace) -> None:
    settings = {"tol": options.tol, "method": options.method, "threads": options.threads}
    started = time.perf_counter()
    print("loading the kernels; the first run compiles them", file=sys.stderr)
    fastdp.solve(fastdp.problems.grid_world(min(options.size, 100), options.discount), progress=False, **settings)
    loaded = time.perf_counter()
    loading = loaded - started
    mdp = fastdp.problems.grid_world(options.size, options.discount)
    built = time.perf_counter()
    solution = fastdp.solve(mdp, progress=sys.stderr.isatty(), **settings)
    solved = time.perf_counter()
    print(f"model        {options.size} x {options.size} grid, {mdp.n_states:,} states, discount {mdp.discount}")
    print(f"start value  {solution.value(0):.7f}")
    print(f"error bound  {solution.error_bound:.1e}")
    print(f"method       {solution.method}, {solution.iterations:,} iterations")
    print(f"time         {solved - built:.2f} s to solve, {built - loaded:.2f} s to build, {loading:.2f} s to load")
