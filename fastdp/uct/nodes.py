"""Views of the array tree, in the user's labels."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from fastdp.kernels.jit import Array
from fastdp.kernels.tree import EXPANDED, SOLVED
from fastdp.uct.arena import Arena
from fastdp.uct.hosted import fingerprint

MOST_SOUGHT = 20_000  # nodes among which the next search's state is looked for


class MCTSNode:
    """A state in the tree, with the visits `N` and the sum of returns `Q` of the move that leads to it.

    `Q` is for the player who made that move, and at the root for the player to move. Where the move has several
    outcomes, `state` and `children` are those of the one drawn most often, and `outcomes` lists them all.
    """

    def __init__(self, arena: Arena, index: int, parent: MCTSNode | None = None, row: Array | None = None) -> None:
        self._arena, self._index, self.parent = arena, index, parent
        self._record = arena.arrays.nodes[index]
        if row is not None:
            self._place = index, row, False

    @property
    def N(self) -> int:
        return int(self._record["visits"])

    @property
    def Q(self) -> float:
        return self.value * self.N if self.N else 0.0

    @property
    def value(self) -> float:
        """The mean return; exact if `proved`."""
        return self._arena.world.sign * float(self._record["mean"]) + 0.0 if self.N else math.nan

    @property
    def proved(self) -> bool:
        return bool(self._record["flags"] & SOLVED)

    @property
    def action(self) -> Any:
        """The action that leads here from `parent`."""
        return self.parent and self.parent._labels([int(self._record["action"])])[0]

    @property
    def state(self) -> Any:
        return self._arena.world.state(self._place[1])

    @property
    def available_actions(self) -> list[Any]:
        return [] if self._place[2] else self._labels(self._arena.world.legal(self._place[1]))

    @cached_property
    def children(self) -> Children:
        """The nodes of the actions that have been tried."""
        moves = self._moves()
        return Children(
            [
                MCTSNode(self._arena, move, self)
                for move in moves[self._arena.arrays.nodes["visits"][moves] > 0].tolist()
            ]
        )

    @property
    def outcomes(self) -> list[MCTSNode]:
        """A node for each next state that chance has given, likeliest first, with its own mover's `Q`."""
        links, states = self._arena.arrays.links, self._arena.arrays.states
        return [MCTSNode(self._arena, int(links["node"][link]), None, states[link]) for link in self._links()]

    def is_terminal(self) -> bool:
        return not self.available_actions

    def is_fully_expanded(self) -> bool:
        return len(self.children) == len(self.available_actions)

    def best_child(self, c_param: float = 1.4) -> MCTSNode:
        """Return the child with the best UCB1 score."""
        if not self.children:
            raise ValueError("no action has been tried from this node")
        sign, urge = self._arena.world.sign, c_param * math.sqrt(math.log(max(self.N, 1)))
        return max(self.children.values(), key=lambda child: sign * child.value + urge / math.sqrt(child.N))

    def __repr__(self) -> str:
        return f"MCTSNode(action={self.action!r}, N={self.N:,}, value={self.value:.4g})"

    def _labels(self, actions: list[int]) -> list[Any]:
        return self._arena.world.labels(self._place[1], actions)

    def _links(self) -> list[int]:
        links, found = self._arena.arrays.links, [int(self._record["first"])]
        if self.parent is None or self._arena.rules.direct or not self._record["count"]:
            return []
        while (link := int(links["next"][found[-1]])) != found[0]:
            found.append(link)
        return sorted(found, key=lambda link: (-int(links["uses"][link]), link))

    @cached_property
    def _place(self) -> tuple[int | None, Array, bool]:
        """The node that holds this state's moves, its row, and whether the episode has ended."""
        if links := self._links():
            return int(self._arena.arrays.links["node"][links[0]]), self._arena.arrays.states[links[0]], False
        assert self.parent
        row, done = self._arena.world.after(self.parent._place[1], int(self._record["action"]))
        return self._index if self._arena.rules.direct else None, row, done

    def _moves(self) -> Array:
        """The indices of this state's moves, in the order of their actions."""
        nodes, index = self._arena.arrays.nodes, self._index if self._arena.rules.direct else self._place[0]
        if index is None or not nodes[index]["flags"] & EXPANDED:
            return np.empty(0, np.int64)
        first = int(nodes[index]["first"])
        return first + nodes["action"][first : first + int(nodes[index]["count"])].argsort()


class Children(Mapping[Any, MCTSNode]):
    """A mapping from actions, which need not be hashable."""

    def __init__(self, nodes: list[MCTSNode]) -> None:
        self._nodes = nodes

    def __getitem__(self, action: Any) -> MCTSNode:
        return self._by_key[fingerprint(action)]

    def __iter__(self) -> Iterator[Any]:
        return (node.action for node in self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def __repr__(self) -> str:
        return repr(self._nodes)

    def values(self) -> list[MCTSNode]:  # type: ignore[override]
        return self._nodes

    @cached_property
    def _by_key(self) -> dict[Any, MCTSNode]:
        return {fingerprint(node.action): node for node in self._nodes}


@dataclass(frozen=True, eq=False, repr=False)
class Tree:
    """What a search has built. Print it to see its top, or pass it as `tree=` to the next search."""

    model: Any
    roots: list[MCTSNode]  # one for each thread

    @property
    def root(self) -> MCTSNode:
        """The first thread's root."""
        return self.roots[0]

    @property
    def n_nodes(self) -> int:
        """How many nodes are held. Trees from one `search_many` are held, and counted, together."""
        return sum(root._arena.n_nodes for root in self.roots)

    @property
    def nbytes(self) -> int:
        return sum(root._arena.nbytes for root in self.roots)

    def show(self, depth: int = 2, width: int = 4) -> str:
        """List the `width` most visited actions of each state, `depth` moves deep."""

        def lines(node: MCTSNode, level: int) -> Iterator[str]:
            name = "root" if node.parent is None else "  " * level + repr(node.action)
            yield f"{name:<20} {node.N:>12,} visits  {node.value:>10.4g}{'  proved' * node.proved}"
            if level < depth:
                for child in sorted(
                    node.children.values(),
                    key=lambda child: (not (child.proved and node.proved and child.value > 0), -child.N),
                )[:width]:
                    yield from lines(child, level + 1)

        return "\n".join(lines(self.root, 0))

    def __str__(self) -> str:
        return self.show()

    def __repr__(self) -> str:
        return f"Tree({self.n_nodes:,} nodes)"


def find(root: MCTSNode, state: Any) -> int | None:
    """Return the node of `state`, looking at the most visited first."""
    order, world, seen = count(), root._arena.world, set[int]()
    heap = [(0, 0, root)]
    while heap and len(seen) < MOST_SOUGHT:
        node = heapq.heappop(heap)[2]
        if node._index in seen:
            continue
        seen.add(node._index)
        if world.same(node._place[1], state):
            return node._index
        for child in node.children.values():
            for below in [child] if root._arena.rules.direct else child.outcomes:
                if below._record["flags"] & EXPANDED:
                    heapq.heappush(heap, (-below.N, next(order), below))
    return None
