"""The search tree as flat arrays, and what is done to it: choose, follow, expand, back up.

A *state* node has a block of *move* nodes, one for each legal action. Where chance has a say, a move has a ring
of links, one for each outcome met, which lead to state nodes. Where it has none the tree is *direct*: a move
node serves as the next state node too, and states are not stored but played out again on the way down.

Every value is for the player who chooses: a state's for its mover, and a move's for the one who makes it.
"""

import math
from typing import NamedTuple

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.instructions import select
from fastdp.kernels.jit import NONE, Array, inline, serial
from fastdp.kernels.sampling import below, scramble

NODE = np.dtype(
    [
        ("mean", "f8"),  # of the returns; exact once the node is solved
        ("visits", "i8"),
        ("weight", "f4"),  # a move's share of the exploration bonus; the spread of a state's returns
        ("first", "u4"),  # of its block of moves, or of its ring of links
        ("action", "i4"),  # of a move; a shared state notes here the last simulation to pass through it
        ("count", "u2"),  # of those moves or links
        ("flags", "u1"),
    ],
    align=True,
)
STATE, EXPANDED, SOLVED, PENDING = 1, 2, 4, 8
MOST_ACTIONS = 2**16 - 1
LINK = np.dtype(
    [
        ("owner", "i8"),  # a move; or negative, to file a shared state under its root
        ("node", "u4"),
        ("next", "u4"),
        ("uses", "i8"),  # how many of the move's returns came this way
        ("credit", "f8"),  # and the sum of what they brought from below
        ("turn", "i1"),  # -1 if the mover changes, or 1
        ("repeats", "?"),  # whether it was drawn more than once
    ],
    align=True,
)
# One level of a path. The return is `reward + factor * (the return below)`.
LEVEL = np.dtype([("node", "u4"), ("move", "u4"), ("link", "u4"), ("reward", "f8"), ("factor", "f8")], align=True)
# `prize` is what a win pays: 0 until one is seen, and `SCORED` once the rewards show that more than who wins matters.
TALLY = np.dtype([("nodes", "i8"), ("links", "i8"), ("prize", "f8")], align=True)
SCORED = -1.0

FADING = 0.1  # the spread is the furthest that a return has been from the mean, and shrinks as visits ** -FADING
REFRESHED = 8  # outcomes of a move that one backup brings up to date
# The default exploration, in spreads of the returns. Where a state takes its best move's value, and not
# the mean, trying poor moves spoils nothing, and so pays more.
UCT_BONUS, SHARED_BONUS, PUCT_BONUS = 0.4, 1.0, 1.5


class Arrays(NamedTuple):
    nodes: Array  # NODE (room,)
    priors: Array  # float32 (room,); empty unless an evaluator guides the search
    links: Array  # LINK (room for links,)
    states: Array  # uint64 (room for links, words): the state that each link leads to
    table: Array  # uint32 (a power of 2,): the links by owner and state, with open addressing
    tally: Array  # TALLY (1,)


class Rules(NamedTuple):
    discount: float
    depth: int  # the most steps in a simulation
    c_param: float  # negative to adapt to the returns
    widening: float  # a move visited n times has room for this times sqrt(n) outcomes
    most_nodes: int
    direct: bool
    shared: bool  # paths to one state share its node
    layered: bool  # but only at equal depths
    proves: bool
    guided: bool  # by priors: PUCT
    solitary: bool  # one player


@inline
def choose(nodes: Array, rules: Rules, node: int, scale: float, doubtful: bool) -> int:
    """The one selection rule: the move with the highest `mean + urge * weight`."""
    first, count, visits = np.uint64(nodes[node].first), np.uint64(nodes[node].count), nodes[node].visits
    if rules.guided:
        urge = (PUCT_BONUS * scale if rules.c_param < 0 else rules.c_param) * math.sqrt(max(visits, 1))
    elif rules.c_param >= 0:
        urge = rules.c_param * math.sqrt(math.log(max(visits, 1)))
    else:
        urge = (SHARED_BONUS if rules.shared and rules.solitary else UCT_BONUS) * scale * math.sqrt(math.sqrt(visits))
        if doubtful and visits & 7 == 7:
            # The returns so far may say nothing of a rare prize, so no move falls far behind sqrt(visits).
            for move in range(first, first + count):
                if float(nodes[move].visits) ** 2 * count < 2 * visits and not nodes[move].flags & SOLVED:
                    return np.uint64(move)
    urge, best, chosen = max(urge, 1e-300), -np.inf, first
    for move in range(first, first + count):
        score = nodes[move].mean + urge * nodes[move].weight
        chosen = select(score > best, np.uint64(move), chosen)
        best = score if score > best else best
    return chosen


@inline
def reserve(tree: Arrays, rules: Rules, move: int) -> None:
    """Weigh a move as if its visit were over, so that the next descent, or a cycle in this one, may turn elsewhere."""
    weight = tree.nodes[move].weight
    if weight > 0:
        step = 1 / tree.priors[move] if rules.guided else 1 / weight**2
        tree.nodes[move].weight = 1 / (1 / weight + step) if rules.guided else 1 / math.sqrt(step + 1)


@inline
def reweigh(tree: Arrays, rules: Rules, move: int) -> None:
    record = tree.nodes[move]
    weight = tree.priors[move] / (1 + record.visits) if rules.guided else math.sqrt(1 / record.visits)
    record.weight = 0 if record.flags & SOLVED else weight


@inline
def has_room(tree: Arrays, rules: Rules, count: int) -> bool:
    return tree.tally[0].nodes + count <= min(len(tree.nodes), rules.most_nodes)


@inline
def add_node(tree: Arrays, action: int, weight: float, flags: int) -> int:
    node = tree.tally[0].nodes
    tree.tally[0].nodes += 1
    record = tree.nodes[node]
    record.mean, record.visits, record.weight, record.first = 0.0, 0, weight, 0
    record.action, record.count, record.flags = action, 0, flags
    return np.uint64(node)


@inline
def expand(tree: Arrays, node: int, actions: Array, count: int, stream: Array) -> None:
    """Give a node its moves, shuffled so that no action is favoured among ties."""
    record = tree.nodes[node]
    record.first, record.count, record.flags = tree.tally[0].nodes, count, record.flags | EXPANDED
    for left in range(count, 0, -1):
        pick = below(stream, left)
        add_node(tree, actions[pick], np.inf, 0)
        actions[pick] = actions[left - 1]


@inline
def guide(tree: Arrays, node: int, priors: Array, value: float) -> None:
    """Give a new block its legal share of the priors. A move not yet tried is taken to be worth the state's value."""
    first, count, total = np.int64(tree.nodes[node].first), tree.nodes[node].count, 0.0
    for move in range(first, first + count):
        if tree.nodes[move].action >= len(priors):
            raise ModelError("the priors have no column for a legal action; give one column for each action")
        total += priors[tree.nodes[move].action]
    for move in range(first, first + count):
        record = tree.nodes[move]
        tree.priors[move] = record.weight = priors[record.action] / total if total > 0 else 1 / count
        record.mean = value


@inline
def _slot(tree: Arrays, owner: int, state: Array) -> int:
    """Return the place in the table that holds this link, or would."""
    slot, mask = scramble(np.uint64(owner)), np.uint64(len(tree.table) - 1)
    for word in state:
        slot = scramble(slot + word)
    while True:
        slot = (slot + np.uint64(1)) & mask
        link = tree.table[slot]
        if link == NONE:
            return slot
        same = tree.links[link].owner == owner
        for word in range(len(state)):
            same &= tree.states[link, word] == state[word]
        if same:
            return slot


@inline
def copy_words(source: Array, target: Array) -> None:
    for word in range(len(source)):
        target[word] = source[word]


@inline
def _add_link(tree: Arrays, owner: int, state: Array, node: int, turn: float) -> int:
    link = tree.tally[0].links
    tree.tally[0].links += 1
    record = tree.links[link]
    record.owner, record.node, record.next, record.turn = owner, node, link, turn
    record.uses, record.credit, record.repeats = 0, 0.0, False
    copy_words(state, tree.states[link])
    if owner >= 0:
        move = tree.nodes[owner]
        if move.count:
            record.next, tree.links[move.first].next = tree.links[move.first].next, link
        move.first, move.count = link, min(move.count + 1, MOST_ACTIONS)
    return link


@inline
def _shelf(rules: Rules, root: int, depth: int) -> int:
    return -1 - np.int64(root) - (depth << 32) * rules.layered


@inline
def follow(tree: Arrays, rules: Rules, root: int, move: int, depth: int, state: Array, turn: float) -> tuple[int, bool]:
    """Return the link of an outcome, or `NONE` if there is no room, and whether it is new."""
    link = tree.table[_slot(tree, np.int64(move), state)]
    if link == NONE:
        return _widen(tree, rules, root, move, depth, state, turn)
    tree.links[link].repeats = True
    return np.int64(link), False


@serial
def _widen(tree: Arrays, rules: Rules, root: int, move: int, depth: int, state: Array, turn: float) -> tuple[int, bool]:
    record, shelf = tree.nodes[move], _shelf(rules, root, depth)
    filed = tree.table[_slot(tree, shelf, state)] if rules.shared else NONE
    if filed == NONE and record.count > rules.widening * math.sqrt(record.visits):
        # Outcomes drawn only once are a fair sample of those not yet drawn, so each stands in for them in turn.
        record.first = tree.links[record.first].next
        if not tree.links[record.first].repeats:
            copy_words(tree.states[record.first], state)
            return np.int64(record.first), False
    if not has_room(tree, rules, 1) or tree.tally[0].links + 2 > min(len(tree.links), rules.most_nodes):
        return np.int64(NONE), False
    node = add_node(tree, 0, 0.0, STATE) if filed == NONE else np.uint64(tree.links[filed].node)
    if rules.shared and filed == NONE:
        tree.table[_slot(tree, shelf, state)] = _add_link(tree, shelf, state, node, turn)
    link = _add_link(tree, np.int64(move), state, node, turn)
    tree.table[_slot(tree, np.int64(move), state)] = link
    return link, True


@inline
def _note(nodes: Array, node: int, value: float) -> None:
    record = nodes[node]
    record.visits += 1
    if not record.flags & SOLVED:
        # An average would fade as a safe favourite takes the visits, and with it all wish to try the others.
        rate, surprise = 1 / record.visits, abs(value - record.mean) * (record.visits > 1)
        record.weight = max(record.weight * (1 - FADING * rate), surprise)
        record.mean += (value - record.mean) * rate


@serial
def _refresh(tree: Arrays, rules: Rules, node: int, move: int, stamp: int) -> None:
    """Shared states learn along other paths too. Restate the move's past returns by what its outcomes are worth now."""
    nodes, record = tree.nodes, tree.nodes[move]
    for _ in range(0 if record.flags & SOLVED else min(record.count, REFRESHED)):
        link = tree.links[record.first]
        credit = link.uses * rules.discount * link.turn * nodes[link.node].mean
        record.mean += (credit - link.credit) / record.visits
        record.first, link.credit = link.next, credit
    here, total, visits, best = nodes[node], 0.0, 0, -np.inf
    if here.flags & SOLVED:
        return
    for other in range(np.int64(here.first), np.int64(here.first) + here.count):
        total, visits = total + nodes[other].visits * nodes[other].mean, visits + nodes[other].visits
        best = max(best, nodes[other].mean) if nodes[other].visits else best
    # In a game, the best of several noisy means misleads more than their average does.
    here.mean = best if rules.solitary else total / visits
    if here.action == stamp and rules.discount == 1:  # or a free cycle would uphold any value that it once had
        here.mean *= 1 - 1 / rules.depth
    here.action = stamp


@inline
def settle(tree: Arrays, node: int) -> tuple[bool, float]:
    """Say whether the solved moves prove a node's value, and what that is."""
    first, best, all_solved = np.int64(tree.nodes[node].first), -np.inf, True
    for move in range(first, first + tree.nodes[node].count):
        if tree.nodes[move].flags & SOLVED:
            best = max(best, tree.nodes[move].mean)
        else:
            all_solved = False
    return all_solved or (best > 0 and tree.tally[0].prize > 0), best


@inline
def weigh_reward(tree: Arrays, rules: Rules, reward: float, done: bool) -> None:
    """One win proves a node only while all that the game pays is one prize at its end."""
    tally = tree.tally[0]
    if done and (tally.prize == 0 or tally.prize == abs(reward)):
        tally.prize = abs(reward)
    elif tally.prize != SCORED:
        _take_proofs_back(tree, rules)


@serial
def _take_proofs_back(tree: Arrays, rules: Rules) -> None:
    tally = tree.tally[0]
    tally.prize = SCORED
    for node in range(tally.nodes):
        record = tree.nodes[node]
        if record.flags & SOLVED:
            record.flags ^= SOLVED
            if not record.flags & STATE:
                reweigh(tree, rules, node)


@inline
def back_up(tree: Arrays, rules: Rules, path: Array, leaf: int, value: float, exact: bool) -> None:
    nodes = tree.nodes
    if leaf != NONE and nodes[leaf].flags & STATE:
        _note(nodes, leaf, value)
    # Of moves that have always paid alike, one that wins at once goes first.
    favour = 1.001 if exact and len(path) and path[len(path) - 1].reward > 0 else 1.0
    exact &= rules.proves
    for depth in range(len(path) - 1, -1, -1):
        level = path[depth]
        move, value = nodes[level.move], level.reward + level.factor * value
        if not rules.direct and level.link != NONE:
            tree.links[level.link].uses += 1
            tree.links[level.link].credit += value - level.reward
        move.visits += 1
        if exact:
            move.mean, move.flags = value, move.flags | SOLVED
            exact, best = settle(tree, level.node)
            value = best if exact else value
        elif not move.flags & SOLVED:
            move.mean += (value - move.mean) * (1 / move.visits)
        reweigh(tree, rules, level.move)
        move.weight, favour = move.weight * favour, 1.0
        if depth == 0 or not rules.direct:
            _note(nodes, level.node, value)
        if rules.shared:
            _refresh(tree, rules, level.node, level.move, np.int32(nodes[path[0].node].visits + 1))
    if not math.isfinite(value):
        raise ModelError("a return is not a finite number; keep rewards and leaf values finite")
    if exact and len(path):
        nodes[path[0].node].mean = value
        nodes[path[0].node].flags |= SOLVED


@serial
def graft(old: Arrays, source: int, tree: Arrays, rules: Rules, moved: Array, depths: Array) -> None:
    """Copy all that is below `source`, breadth first, under a new root. `moved` starts as zeros."""
    root = at = np.int64(_copy_node(old, source, tree, rules))
    depths[0] = 0
    while at < tree.tally[0].nodes:
        record, depth = tree.nodes[at], depths[at - root]
        first, count = np.int64(record.first), np.int64(record.count)
        if record.flags & EXPANDED:
            record.first = tree.tally[0].nodes
            for move in range(first, first + count):
                depths[np.int64(_copy_node(old, move, tree, rules)) - root] = depth + 1
        elif count:
            record.count, link = 0, first
            while record.count == 0 or link != first:
                given = old.links[link]
                if moved[given.node] <= root:
                    moved[given.node] = _copy_node(old, np.int64(given.node), tree, rules)
                    depths[moved[given.node] - root] = depth
                    if rules.shared:
                        _add_link(tree, _shelf(rules, root, depth), old.states[link], moved[given.node], given.turn)
                copy = tree.links[_add_link(tree, at, old.states[link], moved[given.node], given.turn)]
                copy.uses, copy.credit, copy.repeats = given.uses, given.credit, given.repeats
                link = np.int64(given.next)
        at += 1
    record, total, visits = tree.nodes[root], 0.0, 0
    for move in range(np.int64(record.first), np.int64(record.first) + record.count):
        total, visits = total + tree.nodes[move].mean * tree.nodes[move].visits, visits + tree.nodes[move].visits
    solved, best = settle(tree, root) if record.count else (False, 0.0)
    record.mean, record.visits = best if solved else total / max(visits, 1), visits
    record.flags = STATE | record.flags & EXPANDED | SOLVED * solved


@inline
def _copy_node(old: Arrays, node: int, tree: Arrays, rules: Rules) -> int:
    copy = add_node(tree, 0, 0.0, 0)
    tree.nodes[copy] = old.nodes[node]
    if rules.guided:
        tree.priors[copy] = old.priors[node]
    return copy


@serial
def refile(tree: Arrays) -> None:
    """Put every link into an empty table."""
    for link in range(tree.tally[0].links):
        tree.table[_slot(tree, tree.links[link].owner, tree.states[link])] = link
