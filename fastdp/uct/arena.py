"""The memory of one thread's trees, which grows between calls of the kernels."""

from __future__ import annotations

import numpy as np

from fastdp.kernels import tree as ops
from fastdp.kernels.jit import NONE, Array
from fastdp.kernels.tree import LINK, NODE, SCORED, STATE, TALLY, Arrays, Rules
from fastdp.uct.world import World


class Arena:
    def __init__(self, world: World, rules: Rules) -> None:
        self.world, self.rules = world, rules
        tally = np.zeros(8, TALLY)[:1]  # a cache line of its own
        tally["prize"] = 0.0 if world.players == 2 else SCORED
        nothing = np.empty(0, NODE), np.empty(0, np.float32), np.empty(0, LINK), np.empty((0, world.words), np.uint64)
        self.arrays = Arrays(*nothing, np.empty(0, np.uint32), tally)

    @property
    def n_nodes(self) -> int:
        return self.arrays.tally.item()[0]

    @property
    def n_links(self) -> int:
        return self.arrays.tally.item()[1]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    def make_room(self, nodes: int, links: int) -> None:
        """Have at least this many free. Pages that are never touched cost nothing."""
        tree, n_nodes, n_links = self.arrays, self.n_nodes, self.n_links
        if len(tree.nodes) < n_nodes + nodes:
            room = max(n_nodes + nodes, min(2 * n_nodes, self.rules.most_nodes) + nodes)
            priors = _grown(tree.priors, n_nodes, room) if self.rules.guided else tree.priors
            tree = tree._replace(nodes=_grown(tree.nodes, n_nodes, room), priors=priors)
        if not self.rules.direct and len(tree.links) < n_links + links:
            room = 1 << (n_links + links - 1).bit_length()
            tree = tree._replace(links=_grown(tree.links, n_links, room), states=_grown(tree.states, n_links, room))
            tree = tree._replace(table=np.full(2 * room, NONE))
            ops.refile(tree)
        self.arrays = tree

    def add_root(self) -> int:
        self.make_room(1, 0)
        root = self.n_nodes
        self.arrays.nodes[root] = 0.0, 0, 0.0, 0, 0, 0, STATE
        self.arrays.tally["nodes"] += 1
        return root

    def graft(self, old: Arena, node: int, spread: float, scratch: dict[Arena, Array]) -> int:
        """Copy all that is below a node of an earlier search, and return the new root. Call `refile` after the last."""
        self.make_room(old.n_nodes + 1, 2 * old.n_links + 1)
        root, n_links = self.n_nodes, self.n_links
        if old not in scratch:
            scratch[old] = np.zeros((2, old.n_nodes + 1), np.int64)
        tally, prize = self.arrays.tally, old.arrays.tally["prize"]
        tally["prize"] = prize if tally["prize"] in (0, prize) else SCORED
        ops.graft(old.arrays, node, self.arrays, self.rules, *scratch[old])
        self.arrays.nodes["weight"][root] = spread
        self.world.adopt(old.world, self.arrays.states[n_links : self.n_links])
        return root

    def refile(self) -> None:
        self.arrays.table[:] = NONE
        ops.refile(self.arrays)

    def trim(self) -> None:
        """Give back what only a running search needs."""
        nodes, priors, links, states, _, tally = self.arrays
        for array, size in (
            (nodes, self.n_nodes),
            (priors, self.n_nodes),
            (links, self.n_links),
            (states, self.n_links),
        ):
            array.resize((min(size, len(array)), *array.shape[1:]), refcheck=False)
        self.arrays = Arrays(nodes, priors, links, states, np.empty(0, np.uint32), tally)


def _grown(array: Array, used: int, room: int) -> Array:
    grown = np.empty((room, *array.shape[1:]), array.dtype)
    grown[:used].view(np.uint8)[:] = array[:used].view(np.uint8)
    return grown
