"""The `fastdp` command. It imports the solvers only once it has work for them."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module

import fastdp

EXIT_CODES = "Exit codes: 0 solved; 1 not converged, or out of memory; 2 bad input; 130 interrupted."


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may have letters that the terminal lacks
    try:
        getattr(import_module("fastdp.commands"), options.command)(options)
    except (ValueError, OSError, ImportError, MemoryError, fastdp.NotConvergedError) as error:
        print(f"fastdp: {error}", file=sys.stderr)
        return 1 if isinstance(error, MemoryError | fastdp.NotConvergedError) else 2
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fastdp", description=fastdp.__doc__, epilog=EXIT_CODES)
    parser.add_argument("--version", action="version", version=f"fastdp {fastdp.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, epilog=EXIT_CODES)

    solve = command("solve", "solve the model in a file, and print a summary")
    info = command("info", "check a file, and say what it holds")
    demo = command("demo", "build a slippery grid world, solve it, and print the start state's value")
    experiment = command("experiment", "run a classic experiment, print its table and save its figure")
    experiment.add_argument(
        "name", choices=["convergence", "discount", "tic-tac-toe", "async", "gambler", "learning", "warehouse"]
    )
    experiment.add_argument("--out", metavar="FILE", help="the figure (default: NAME.png)")
    for reader in (solve, info):
        reader.add_argument(
            "file", help="a table of transitions (.csv, .tsv, .parquet, .xlsx), a .umb, or a saved .npz"
        )
        reader.add_argument("--json", action="store_true", help="print JSON")
        group = reader.add_argument_group("reading")
        group.add_argument(
            "--minimize",
            action="store_true",
            default=None,
            help="the numbers are costs; with --reach, find the lowest chance",
        )
        group.add_argument("--normalize", action="store_true", help="rescale rows whatever they sum to")
        group.add_argument(
            "--column", action="append", default=[], metavar="ROLE=HEADER", help="as in state=From; may be repeated"
        )
        group.add_argument("--sheet", help="which sheet of a workbook")
        group.add_argument("--encoding", default="utf-8", choices=["utf-8", "utf-16", "latin-1"])
        group.add_argument("--reward", help="which reward of a UMB file")

    group = solve.add_argument_group("criterion", "By default, the best discounted or total reward.")
    group.add_argument("--discount", type=float, help="(default: a saved model's own, else 1)")
    criterion = group.add_mutually_exclusive_group()
    criterion.add_argument(
        "--until", nargs="+", metavar="STATE", help="the best total over policies that surely reach these"
    )
    criterion.add_argument("--reach", nargs="+", metavar="STATE", help="the highest chance of reaching these")
    criterion.add_argument("--horizon", type=int, metavar="STAGES", help="the best plan for so many stages")
    criterion.add_argument("--average", action="store_true", help="the best reward per step")
    criterion.add_argument("--logit-scale", type=float, metavar="SCALE", help="logit choice")
    group.add_argument("--avoid", nargs="+", metavar="STATE", help="with --reach, states that must not come first")
    solve.add_argument("--seconds", type=float, help="a cap on the time")
    solve.add_argument(
        "--out",
        metavar="FILE",
        help="write each state's value and action (.csv, .tsv, .xlsx), or the whole solution (.npz)",
    )

    demo.add_argument("--size", type=int, default=1000, help="cells on a side (default: %(default)s)")
    demo.add_argument("--discount", type=float, default=0.999, help="(default: %(default)s)")
    for solver in (solve, demo):
        solver.add_argument("--method", default="auto", help="as in fastdp.solve (default: %(default)s)")
        solver.add_argument("--tol", type=float, help="the largest error bound to accept (default: 1e-6)")
        solver.add_argument("--threads", type=int, help="(default: one for each core)")
    return parser
