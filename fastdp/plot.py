"""Pictures of plans, through matplotlib. Each function draws on `ax`, or on a new figure, and returns the axes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastdp.errors import extra
from fastdp.kernels.jit import Array

ARROWS = (-1, 0), (1, 0), (0, -1), (0, 1)  # as (down, right), for up, down, left and right
MOST_ARROWS, MOST_NUMBERS, MOST_TIES = 40, 8, 2000  # cells on a side; and states whose ties are looked up


def _axes(ax: Any) -> Any:
    return extra("matplotlib.pyplot", "plot").subplots(layout="constrained")[1] if ax is None else ax


def _plain(label: Any) -> str:
    return str(label).replace("$", r"\$")


def _named(items: Any, name: str) -> Mapping[Any, Any]:
    return items if isinstance(items, Mapping) else {name: items}


def _legend(ax: Any, lines: list[Any], names: Any) -> None:
    if any(names):
        ax.legend(lines, list(map(_plain, names)), loc="upper right")


def _word(solution: Any) -> str:
    return "gain" if hasattr(solution, "gain") else "cost" if solution.mdp.minimize else "value"


def _by_state(solution: Any) -> tuple[Array, Array]:
    """Return the values or gains, and the policy; of a horizon, its first stage's."""
    if not hasattr(solution, "policy"):
        raise TypeError(f"a {type(solution).__name__} has no values to draw; give what a solver or a learner returns")
    if solution.policy.ndim == 2:
        return solution.values[0], solution.policy[0] if solution.horizon else np.full(solution.mdp.n_states, -1)
    return solution.gain if hasattr(solution, "gain") else solution.values, solution.policy


def _history(solution: Any) -> Any:
    if not hasattr(getattr(solution, "history", None), "change"):
        raise TypeError(f"a {type(solution).__name__} has no iterations to draw; give what solve or evaluate returns")
    return solution.history


def heat_map(solution: Any, shape: tuple[int, int] | None = None, ax: Any = None, *, arrows: Any = None) -> Any:
    """Draw a grid's values, with its policy on them.

    `shape` is (rows, columns); by default the model's own, or a square. `arrows` gives each action's (down, right).
    A `grid_world` has its own, and without them the actions are written out.
    """
    (values, policy), mdp = _by_state(solution), solution.mdp
    shape = shape or getattr(mdp, "grid", None) or getattr(mdp.states, "shape", None) or (math.isqrt(mdp.n_states),) * 2
    if len(shape) != 2 or math.prod(shape) != mdp.n_states:
        raise ValueError(f"{mdp.n_states:,} states do not fill the shape {shape}; give shape=(rows, columns)")
    ax, arrows = _axes(ax), ARROWS if arrows is None and getattr(mdp, "grid", None) else arrows
    values, policy = values.reshape(shape), policy.reshape(shape)
    hidden = ~np.isfinite(values) | ((policy < 0) & bool(getattr(mdp, "grid", None)))
    image = ax.imshow(np.ma.masked_array(values, hidden), cmap="viridis")
    ax.set(facecolor="0.88", xlabel="column", ylabel="row")
    ax.locator_params(integer=True)
    ax.figure.colorbar(image, ax=ax, label=_word(solution), shrink=0.8)
    stride, numbered = math.ceil(max(shape) / MOST_ARROWS), max(shape) <= MOST_NUMBERS
    cells = np.argwhere((policy >= 0) & (np.indices(shape) % stride == 0).all(axis=0))
    colours = np.where(
        hidden | (image.norm(np.nan_to_num(values, posinf=0, neginf=0)).filled(1) > 0.55), "black", "white"
    )
    if arrows is not None and len(cells):
        down, right = 0.5 * stride * np.array(arrows, float)[policy[tuple(cells.T)]].T * (0.8 if numbered else 1.3)
        style = {
            "angles": "xy",
            "scale_units": "xy",
            "scale": 1,
            "pivot": "middle",
            "units": "xy",
            "width": 0.07 * stride,
        }
        ax.quiver(cells[:, 1], cells[:, 0] - 0.12 * numbered, right, down, color=colours[tuple(cells.T)], **style)
    for row, column in cells.tolist() if max(shape) <= 25 else ():
        style = {"ha": "center", "va": "center", "color": colours[row, column], "fontsize": 8 if numbered else 6}
        if arrows is None:
            ax.text(column, row - 0.12 * numbered, _plain(mdp.actions[policy[row, column]]), **style)
        if numbered:
            ax.text(column, row + 0.3, f"{values[row, column]:.3g}", **style)
    marks = {"goal": ("*", "darkorange"), "hole": ("X", "crimson"), "wall": ("s", "0.3")}
    for name, (marker, colour) in marks.items() if stride == 1 else ():
        if name in mdp.sets:
            ax.scatter(
                *np.nonzero(mdp.sets[name].reshape(shape))[::-1], s=(110 / max(shape)) ** 2, marker=marker, color=colour
            )
    for row, column in (
        np.argwhere(mdp.sets["trap"].reshape(shape)).tolist() if "trap" in mdp.sets and stride == 1 else ()
    ):
        ax.fill(
            column + 0.47 * np.array([-1, 1, 1, -1]),
            row + 0.47 * np.array([-1, -1, 1, 1]),
            fill=False,
            color="crimson",
            lw=1.5,
        )
    return ax


def values(solution: Any, ax: Any = None) -> Any:
    """Draw the values of the states that have a choice, by their index."""
    (numbers, actions), ax = _by_state(solution), _axes(ax)
    ax.plot(np.flatnonzero(actions >= 0), numbers[actions >= 0])
    ax.set(xlabel="state", ylabel=_word(solution))
    return ax


def policy(solution: Any, ax: Any = None) -> Any:
    """Draw the action of each state, and more faintly every action that ties with it."""
    actions, ax, mdp = _by_state(solution)[1], _axes(ax), solution.mdp
    states = np.flatnonzero(actions >= 0)
    if hasattr(solution, "optimal_actions") and len(states) <= MOST_TIES:
        ties = [
            (state, mdp.actions.index(one))
            for state in states.tolist()
            for one in solution.optimal_actions(mdp.states[state])
        ]
        if len(ties) > len(states):
            ax.scatter(*np.transpose(ties), s=9, color="0.7", label="just as good")
    ax.scatter(states, actions[states], s=9, label="chosen")
    low, high = ax.get_ylim()
    ax.set(xlabel="state", ylabel="action", ylim=(min(low, high - 2), high + max(0.2 * (high - low), 1)))
    ax.locator_params(integer=True)
    if not isinstance(mdp.actions, range) and mdp.n_actions <= 25:
        ax.set_yticks(range(mdp.n_actions), list(map(_plain, mdp.actions)))
    if len(ax.collections) > 1:
        ax.legend(ncols=2, loc="upper center", frameon=False, columnspacing=0.5, handletextpad=0)
    return ax


def sweeps(solution: Any, ax: Any = None, *, most: int = 7) -> Any:
    """Draw the values after some of the iterations of a solve with `keep_values=True`: the first few, and the last."""
    iterates, ax = _history(solution).values, _axes(ax)
    if iterates is None:
        raise ValueError("the solution has no iterates; solve with keep_values=True")
    states, chosen = (
        np.flatnonzero(solution.policy >= 0),
        np.unique(np.geomspace(1, len(iterates) - 1, most).round().astype(int)),
    )
    colours = extra("matplotlib", "plot").colormaps["viridis"](np.linspace(0.85, 0, len(chosen)))
    for iteration, colour in zip(chosen.tolist(), colours, strict=True):
        ax.plot(states, iterates[iteration][states], color=colour, label=f"{iteration:,}")
    ax.set(xlabel="state", ylabel=_word(solution))
    ax.legend(title="iteration", fontsize="small", loc="best" if len(states) <= MOST_TIES else "upper right")
    return ax


def convergence(solutions: Any, ax: Any = None, *, measure: str = "change") -> Any:
    """Draw each iteration's "change" or "error_bound", for one solution or a dict of them by name."""
    ax, named, lines = _axes(ax), _named(solutions, ""), []
    for solution in named.values():
        sizes = getattr(_history(solution), measure)
        lines += ax.semilogy(
            np.arange(len(sizes)) + 1, np.where(sizes > 0, sizes, np.nan), marker="o" * (len(sizes) < 30), ms=4
        )
    ax.set(xlabel="iteration", ylabel="largest change" if measure == "change" else "error bound")
    ax.xaxis.get_major_locator().set_params(integer=True)
    _legend(ax, lines, named)
    return ax


def learning_curves(runs: Any, ax: Any = None, *, score: Any = None, points: int = 100) -> Any:
    """Draw the median over runs, in a band from the first to the third quartile.

    `runs` is a result of `fastdp.learning`, a list of them, or a dict of those by name. The curve is the mean return
    over `points` stretches of episodes; or `score(snapshot)`, for results with snapshots.
    """
    ax, named, lines = _axes(ax), _named(runs, ""), []
    for group in named.values():
        episodes, curves = zip(
            *(_curve(run, score, points) for run in (group if isinstance(group, list) else [group])), strict=True
        )
        low, middle, high = np.quantile(curves, [0.25, 0.5, 0.75], axis=0)
        lines += ax.plot(episodes[0], middle)
        ax.fill_between(episodes[0], low, high, color=lines[-1].get_color(), alpha=0.2, lw=0)
    ax.set(xlabel="episodes", ylabel="return" if score is None else "score")
    _legend(ax, lines, named)
    return ax


def _curve(run: Any, score: Any, points: int) -> tuple[Array, Array]:
    if score is None:
        stretches = np.array_split(run.returns, min(points, len(run.returns)))
        return np.cumsum(list(map(len, stretches))), np.array([stretch.mean() for stretch in stretches])
    if not run.snapshots:
        raise ValueError("the run has no snapshots to score; learn with snapshots=20")
    return np.array([len(one.returns) for one in run.snapshots]), np.array(list(map(score, run.snapshots)))


def tree(result: Any, ax: Any = None, *, depth: int = 2, width: int = 3) -> Any:
    """Draw the `width` most visited actions of each state, `depth` moves deep. A branch is as thick as its visits."""
    ax, root, leaves = _axes(ax), getattr(getattr(result, "tree", result), "root", result), []

    def draw(node: Any, level: int) -> float:
        children = sorted(node.children.values(), key=lambda child: -child.N)[:width] if level < depth else []
        places = [draw(child, level + 1) for child in children]
        leaves.extend([node] * (not children))
        place = float(np.mean(places)) if children else len(leaves)
        for child, below in zip(children, places, strict=True):
            ax.plot(
                [level, level + 1], [place, below], color="0.6", lw=0.5 + 7 * child.N / max(root.N, child.N), zorder=1
            )
        text = (
            f"{'root' if node.parent is None else _plain(node.action)}: "
            f"{node.value:.3g}{', proved' * node.proved}\n{node.N:,} visits"
        )
        ax.text(
            level,
            place,
            text,
            ha="center",
            va="center",
            fontsize=7,
            bbox={"boxstyle": "round", "fc": "white", "ec": "0.4"},
        )
        return place

    draw(root, 0)
    ax.set(xlim=(-0.3, depth + 0.3), ylim=(len(leaves) + 0.6, 0.4))
    ax.set_axis_off()
    return ax
