"""The loops of the search, over any world.

Each does a bounded amount of work and returns, so that Python can look at the clock, hear Ctrl-C and make room.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastdp.kernels import tree as ops
from fastdp.kernels.jit import NONE, Array, Kernel, generic, inline, serial
from fastdp.kernels.tree import EXPANDED, PENDING, SOLVED, STATE, Arrays, Rules
from fastdp.kernels.worlds import advance, compile_for, keep, list_actions, roll_out

# The search from one root: its budgets, and how much of each is spent. `idle` counts simulations since it last grew.
JOB = np.dtype(
    [(name, "i8") for name in ("root", "simulations", "nodes", "patience", "done", "grown", "idle", "waiting")]
)
LEAF = np.dtype([(name, "i8") for name in ("job", "node", "start", "stop")])  # `path[start:stop]` leads to it
SPARE_LINKS = 256  # to have free before a simulation begins
HEARING = 16  # simulations for each of the root's moves
NEW, ENDED, CIRCLED, TAKEN = range(4)  # how a descent ends


class Desk(NamedTuple):
    """What one thread works with."""

    jobs: Array  # JOB (roots,)
    starts: Array  # uint64 (roots, words): their states
    path: Array  # LEVEL
    leaves: Array  # LEAF (batch,)
    states: Array  # uint64 (batch, words): the leaves' states
    stream: Array
    spare: int  # nodes to have free before a simulation begins
    rolls: bool  # whether a leaf is played on from, or only valued
    stops: bool  # whether a proof at the root ends the job


@generic
def _descend(
    world: Any, tree: Arrays, rules: Rules, root: int, state: Array, path: Array, stream: Array
) -> tuple[int, int, int]:
    """Walk from the root to a leaf, growing the tree. Return how that ended, the last node, and its depth."""
    nodes, node, depth, scale = tree.nodes, np.uint64(root), 0, 0.0
    while node != NONE:
        here = nodes[node]
        if here.flags & PENDING:
            return TAKEN, node, depth
        if depth == rules.depth:
            endless = rules.shared and not rules.layered and here.visits > 0
            return CIRCLED if endless else NEW, node, depth
        if not here.flags & EXPANDED:
            if rules.guided or (depth and not here.visits):
                break
            count = list_actions(world, state)
            if depth and not ops.has_room(tree, rules, count):
                break
            ops.expand(tree, node, world.legal, count, stream)
        if not here.count:
            return ENDED, node, depth
        if here.flags & STATE:  # its own spread counts for more as its visits grow
            scale += (here.weight - scale) * (here.visits / (here.visits + 8) if depth else 1.0)
        move = ops.choose(
            nodes, rules, node, scale if scale > 0 else abs(here.mean) + 1, depth == 0 or not rules.direct
        )
        level, depth = path[depth], depth + 1
        level.node, level.move, level.link, level.factor = node, move, NONE, 0.0
        if nodes[move].flags & SOLVED:
            level.reward = nodes[move].mean
            return ENDED, np.uint64(NONE), depth
        if rules.shared or rules.guided:
            ops.reserve(tree, rules, move)
        level.reward, done, turn = advance(world, state, np.int64(nodes[move].action), stream)
        if level.reward != 0 and rules.proves:
            ops.weigh_reward(tree, rules, level.reward, done)
        if done:
            return ENDED, np.uint64(NONE), depth
        node = move
        if not rules.direct:
            level.link, new = ops.follow(tree, rules, root, move, depth, state, turn)
            node = np.uint64(NONE)
            if level.link != NONE:
                node, turn = np.uint64(tree.links[level.link].node), float(tree.links[level.link].turn)
            if new:
                keep(world, state)
        level.factor = rules.discount * turn
    return NEW, node, depth


@inline
def is_over(tree: Arrays, desk: Desk, index: int) -> bool:
    job = desk.jobs[index]
    root = tree.nodes[job.root]
    # A win may not be the best there is, so the other moves get a hearing before it is accepted.
    heard = tree.tally[0].prize <= 0 or root.visits >= HEARING * root.count
    if desk.stops and ((root.flags & SOLVED and heard) or (root.flags & EXPANDED and not root.count)):
        return True
    return job.done + job.waiting >= job.simulations or job.grown >= job.nodes or job.idle >= job.patience


@inline
def is_cramped(tree: Arrays, rules: Rules, desk: Desk) -> bool:
    tally = tree.tally[0]
    if len(tree.nodes) - tally.nodes < desk.spare:
        return True
    return not rules.direct and len(tree.links) - tally.links < SPARE_LINKS


@inline
def _count(job: Any, simulations: int, grown: int) -> None:
    job.done, job.grown, job.idle = job.done + simulations, job.grown + grown, 0 if grown else job.idle + simulations


def _simulate(world: Any, tree: Arrays, rules: Rules, desk: Desk, upto: int, work: int) -> int:
    """Bring each job to `upto` simulations, in turn. Return how many are not over, or -1 if it paused first."""
    state, going = desk.states[0], 0
    for index in range(len(desk.jobs)):
        job = desk.jobs[index]
        while not is_over(tree, desk, index):
            if job.done >= upto:
                going += 1
                break
            if work <= 0 or is_cramped(tree, rules, desk):
                return -1
            ops.copy_words(desk.starts[index], state)
            before, value, steps = tree.tally[0].nodes, 0.0, 0
            ending, leaf, depth = _descend(world, tree, rules, job.root, state, desk.path, desk.stream)
            if ending == NEW:
                value, steps = roll_out(world, state, (rules.depth - depth) * desk.rolls, rules.discount, desk.stream)
                if value != 0 and rules.proves and rules.discount == 1 and steps < (rules.depth - depth) * desk.rolls:
                    ops.weigh_reward(tree, rules, value, True)
            elif ending == CIRCLED:
                value = tree.nodes[leaf].mean
            ops.back_up(tree, rules, desk.path[:depth], leaf, value, ending == ENDED)
            _count(job, 1, tree.tally[0].nodes - before)
            work -= 1 + depth + steps
    return going


def _gather(world: Any, tree: Arrays, rules: Rules, desk: Desk, work: int) -> int:
    """Find leaves for the evaluator, one from each job in turn. Return how many, or -1 if every job is over."""
    found, used, before_pass, going = 0, 0, -1, False
    while before_pass < found:
        before_pass = found
        for index in range(len(desk.jobs)):
            job, effort = desk.jobs[index], work
            # A tree's waiting leaves are chosen blind, so they stay few beside its visits.
            while 8 * job.waiting <= tree.nodes[job.root].visits and not is_over(tree, desk, index):
                going = True
                if found == len(desk.leaves) or used + rules.depth > len(desk.path) or is_cramped(tree, rules, desk):
                    return found
                state, path, before = desk.states[found], desk.path[used:], tree.tally[0].nodes
                ops.copy_words(desk.starts[index], state)
                ending, node, depth = _descend(world, tree, rules, job.root, state, path, desk.stream)
                if ending == TAKEN:
                    for level in path[:depth]:
                        ops.reweigh(tree, rules, level.move)
                    break
                if ending == NEW:
                    count = list_actions(world, state)
                    fresh = node != NONE and not tree.nodes[node].flags & EXPANDED
                    if fresh and (not depth or ops.has_room(tree, rules, count)):
                        ops.expand(tree, node, world.legal, count, desk.stream)
                        tree.nodes[node].flags |= PENDING * (count > 0)
                    ending = NEW if count else ENDED
                _count(job, ending != NEW, tree.tally[0].nodes - before)
                if ending == NEW:
                    keep(world, state)
                    leaf = desk.leaves[found]
                    leaf.job, leaf.node, leaf.start, leaf.stop = index, node, used, used + depth
                    found, used, job.waiting = found + 1, used + depth, job.waiting + 1
                    break
                ops.back_up(
                    tree,
                    rules,
                    path[:depth],
                    node,
                    tree.nodes[node].mean if ending == CIRCLED else 0.0,
                    ending == ENDED,
                )
                effort -= 1 + depth
                if effort <= 0:
                    break
    return found if going else -1


@serial
def scatter(tree: Arrays, rules: Rules, desk: Desk, priors: Array, values: Array) -> None:
    """Hand the evaluator's answers to the leaves that wait for them. A root's own is not a simulation."""
    for index in range(len(values)):
        leaf = desk.leaves[index]
        if leaf.node != NONE and tree.nodes[leaf.node].flags & PENDING:
            tree.nodes[leaf.node].flags ^= PENDING
            ops.guide(tree, leaf.node, priors[index], values[index])
        ops.back_up(tree, rules, desk.path[leaf.start : leaf.stop], np.uint64(leaf.node), values[index], False)
        desk.jobs[leaf.job].waiting -= 1
        _count(desk.jobs[leaf.job], leaf.stop > leaf.start, 0)


@cache
def loops(kind: type) -> tuple[Kernel, Kernel]:
    return compile_for(kind, _simulate), compile_for(kind, _gather)
