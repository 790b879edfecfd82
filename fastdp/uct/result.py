"""What a search returns, and how the action is chosen."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastdp.kernels.jit import Array
from fastdp.kernels.tree import SOLVED
from fastdp.uct.nodes import MCTSNode, Tree


@dataclass(frozen=True, eq=False, repr=False)
class SearchResult:
    """Values are mean discounted returns for the player to move, or costs if the model minimises."""

    action: Any  # None in a terminal state
    value: float
    simulations: int  # really run by this search
    actions: list[Any]  # the legal ones
    visits: Array  # int64, for each of those; with what `tree=` carried over
    q_values: Array  # float64, for each of those; NaN where unvisited
    proved: bool  # whether the result of best play is certain
    tree: Tree

    @cached_property
    def principal_variation(self) -> list[Any]:
        """The actions that the search expects, following each one's likeliest outcome."""
        line, seen = [], set()
        node = self.tree.root.children.get(self.action) if self.actions else None
        while node is not None and node._index not in seen:
            line.append(node.action)
            seen.add(node._index)
            node = node.children.get(read_result(Tree(None, [node]), 0).action) if node.children else None
        return line or [self.action][: len(self.actions)]

    def __repr__(self) -> str:
        proved = ", proved" * self.proved
        return f"SearchResult(action={self.action!r}, value={self.value:.4g}{proved}, simulations={self.simulations:,})"


def read_result(tree: Tree, simulations: int, temperature: float = 0.0, rng: Any = None) -> SearchResult:
    """Merge the threads' roots, and choose: a proved win if there is one, else the most visited not proved lost."""
    root, world = tree.root, tree.root._arena.world
    blocks = [block for one in tree.roots if len(block := one._arena.arrays.nodes[one._moves()])]
    if not blocks:
        return SearchResult(None, 0.0, simulations, [], np.empty(0, np.int64), np.empty(0), True, tree)
    # Blocks are short, so Python's own loops beat NumPy's here.
    visits, means, solved = zip(
        *map(_merge, *(block[["visits", "mean", "flags"]].tolist() for block in blocks)), strict=True
    )
    exact = [mean for mean, known in zip(means, solved, strict=True) if known]
    best, by_wins = max(exact, default=-math.inf), all(one._arena.arrays.tally.item()[2] > 0 for one in tree.roots)
    proved = len(exact) == len(means) or (by_wins and best > 0)
    if proved:
        fit = [move for move, known in enumerate(solved) if known and means[move] == best]
    else:
        fit = [
            move
            for move, known in enumerate(solved)
            if not (known and (means[move] < best or (by_wins and means[move] < 0)))
        ]
    chosen = max(fit, key=lambda move: (visits[move], means[move] if visits[move] else 0))
    if temperature and visits[chosen]:
        weights = np.array([visits[move] / visits[chosen] for move in fit]) ** (1 / temperature)
        chosen = fit[min(weights.cumsum().searchsorted(rng.random() * weights.sum(), "right"), len(fit) - 1)]
    counts, q = np.array(visits), world.sign * np.array(means) + 0.0
    total = sum(count * mean for count, mean in zip(visits, means, strict=True) if count)
    value = best if proved else total / sum(visits) if any(visits) else math.nan
    actions = root._labels(blocks[0]["action"].tolist())
    return SearchResult(actions[chosen], world.sign * value + 0.0, simulations, actions, counts, q, proved, tree)


def _merge(*records: tuple[int, float, int]) -> tuple[int, float, bool]:
    visits, total, exact = 0, 0.0, None
    for count, mean, flags in records:
        visits, total, exact = visits + count, total + count * mean, mean if flags & SOLVED else exact
    return visits, exact if exact is not None else total / visits if visits else math.nan, exact is not None


def best_action(node: MCTSNode) -> Any:
    return read_result(Tree(None, [node]), 0).action
