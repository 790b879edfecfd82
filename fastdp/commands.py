"""What each command of `fastdp` does."""

import json
import math
import sys
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import fastdp
from fastdp.archive import replacing
from fastdp.errors import extra
from fastdp.model.targets import read_states

SHOWN = 12  # states in a summary


def solve(options: Namespace) -> None:
    if options.out and Path(options.out).exists() and Path(options.out).samefile(options.file):
        raise ValueError("--out is the model's own file, and would replace it; choose another name")
    mdp, started = _load(options, None if options.reach else options.minimize), time.perf_counter()
    if not isinstance(mdp, fastdp.MDP):
        raise ValueError(f"{options.file} holds a solution, not a model; see it with fastdp info")
    criterion, solution = _answer(mdp, options)
    facts = {"model": repr(mdp), "criterion": criterion, "error_bound": solution.error_bound}
    facts |= {
        name: getattr(solution, name) for name in ("policy_loss", "iterations", "method") if hasattr(solution, name)
    }
    facts["seconds"] = round(time.perf_counter() - started, 3)
    if options.out:
        solution.save(options.out)
    _report(facts, solution, options.json)


def info(options: Namespace) -> None:
    item = _load(options, options.minimize)
    mdp = getattr(item, "mdp", item)
    facts = {"states": mdp.n_states, "actions": mdp.n_actions, "discount": mdp.discount, "minimize": mdp.minimize}
    if isinstance(mdp, fastdp.MDP):
        facts |= {"pairs": mdp.n_pairs, "transitions": mdp.storage.spelt_out_entries}
        facts["terminal_states"] = int(np.count_nonzero(np.diff(mdp.storage.state_ptr) == 0))
    facts |= {"first_states": list(mdp.states[:6]), "first_actions": list(mdp.actions[:6])}
    facts |= {"sets": {name: int(mask.sum()) for name, mask in mdp.sets.items()}} if mdp.sets else {}
    _report(
        facts | ({} if item is mdp else {"error_bound": item.error_bound}), None if item is mdp else item, options.json
    )


def experiment(options: Namespace) -> None:
    figure = extra("matplotlib.figure", "plot").Figure((11, 4.5), layout="constrained")
    from fastdp.experiments import EXPERIMENTS

    with replacing(path := options.out or f"{options.name}.png") as draft:
        rows = list(EXPERIMENTS[options.name](figure))
        cells = [
            list(rows[0]),
            *([f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row.values()] for row in rows),
        ]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for line in cells:
            print("  ".join(map(str.ljust, line, widths)).rstrip())
        figure.savefig(draft, dpi=110, format=draft.suffix[1:] or "png")
    print(f"\nsaved {path}")


def _load(options: Namespace, minimize: bool | None) -> Any:
    if not all("=" in one for one in options.column):
        raise ValueError("write --column as ROLE=HEADER, as in --column state=From")
    columns = dict(one.split("=", 1) for one in options.column)
    settings = {name: getattr(options, name) for name in ("normalize", "sheet", "encoding", "reward")}
    return fastdp.load(options.file, minimize=minimize, columns=columns, **settings)


def _answer(mdp: Any, options: Namespace) -> tuple[str, Any]:
    common = {"tol": options.tol, "seconds": options.seconds, "threads": options.threads}
    if options.avoid and not options.reach:
        raise ValueError("--avoid goes with --reach")
    if options.discount not in (None, 1) and (options.reach or options.until or options.average):
        raise ValueError("--reach, --until and --average have no discount; drop --discount")
    if options.reach:
        target, avoid = _states(mdp, options.reach), _states(mdp, options.avoid or [])
        return f"{'lowest' if options.minimize else 'highest'} chance of reaching the target", fastdp.reach_probability(
            mdp, target, bool(options.minimize), avoid, **common
        )
    word = "cost" if mdp.minimize else "reward"
    if options.average:
        return f"average {word}", fastdp.solve_average(mdp, **common)
    discount = mdp.discount if options.discount is None else options.discount
    if options.horizon is not None:
        settings = {"discount": discount, "first_only": not options.out, "threads": options.threads}
        return f"{word} over {options.horizon:,} stages, at discount {discount}", fastdp.solve_horizon(
            mdp, options.horizon, **settings
        )
    if options.until:
        return f"total {word} until the target", fastdp.solve(
            mdp, method=options.method, until=_states(mdp, options.until), **common
        )
    solution = fastdp.solve(mdp, method=options.method, discount=discount, logit_scale=options.logit_scale, **common)
    return (
        f"total {word}, without a discount"
        if discount == 1
        else f"{word} at discount {discount}{', logit choice' * bool(options.logit_scale)}",
        solution,
    )


def _states(mdp: Any, words: list[str]) -> Any:
    """A word is a state's label as it prints, or the name of a set."""
    labels = {} if isinstance(mdp.states, range) else {str(label): label for label in mdp.states}
    return read_states(mdp, [labels.get(word, int(word) if word.isdecimal() else word) for word in words], "the target")


def _report(facts: dict[str, Any], solution: Any, as_json: bool) -> None:
    initial = solution.mdp.sets.get("initial") if solution else None
    if as_json:
        columns = {name: _finite(column) for name, column in solution.columns().items()} if solution else {}
        facts = dict(zip(facts, _finite(list(facts.values())), strict=True)) | columns
        print(
            json.dumps(facts | ({} if initial is None else {"initial": np.flatnonzero(initial).tolist()}), default=str)
        )
        return
    for name, fact in facts.items():
        print(
            f"{name.replace('_', ' '):<16} {fact:.1e}"
            if name in ("error_bound", "policy_loss")
            else f"{name.replace('_', ' '):<16} {fact}"
        )
    if solution is None:
        return
    mdp = solution.mdp
    states = [
        mdp.states[index]
        for index in (range(mdp.n_states) if initial is None else np.flatnonzero(initial).tolist())[:SHOWN]
    ]
    width = max(5, *(len(str(state)) for state in states))
    print(f"\n{'state':<{width}} {'value':>16}  action")
    for state in states:
        action = solution.action(state) if len(solution.policy) else None
        print(f"{state!s:<{width}} {solution.value(state):>16.9g}  {'-' if action is None else action}")
    if mdp.n_states > len(states):
        print(f"and {mdp.n_states - len(states):,} more states, which --json lists")


def _finite(items: list[Any]) -> list[Any]:
    """JSON has no infinities, so they go as text."""
    return [str(item) if isinstance(item, float) and not math.isfinite(item) else item for item in items]


def demo(options: Namespace) -> None:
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
