"""The one loop over the outcomes of a user's function, and the two things that are done with them.

`walker` visits each pair of some states, checks it, and hands its outcomes to a sink. `LIST` writes them down as
CSR, and `BACK_UP` takes their expectation on the spot. A successor `s + n`, where n counts the targets, ends in s.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import int64, uint64

from fastdp.kernels.accurate import TINY, UNIT
from fastdp.kernels.build import ROW_SUM_TOLERANCE
from fastdp.kernels.jit import Array, Kernel, inline

STATE, ACTION, FINISHED, ENDS, SLACK = range(5)  # the columns of a worker's report; the first two are where it stands
ALL_BARRED, NONE_CHOSEN = -1, -2  # faults of a state, which stand in the place of the action
Listed = tuple[int, int, int, float]  # pairs and entries so far, and the last entry's successor and probability
Summed = tuple[float, float, float, int, float]  # the pair's expectation, and the state's result so far


class Sink(NamedTuple):
    """Each function takes a running tuple and the sink's arguments, and returns the next tuple."""

    start: Any
    add: Kernel  # an outcome
    close: Kernel  # a pair
    finish: Kernel  # a state; also returns the error that it adds to the rewards'


@inline
def _list_outcome(so_far: Listed, out: Any, successor: int, chance: float) -> Listed:
    (pair, at, last, mass), successors, chances = so_far, out[5], out[6]
    mass, at = mass * (successor == last) + chance, at + (successor != last)  # neighbouring repeats are merged
    successors[uint64(at - 1)], chances[uint64(at - 1)] = successor, mass
    return pair, at, successor, mass


@inline
def _list_pair(so_far: Listed, out: Any, row: int, action: int, reward: float, error: float, total: float) -> Listed:
    (pair, at, _, _), (_, actions, rewards, errors, ptr, _, chances) = so_far, out
    for entry in range(int64(ptr[pair]), at if total != 1 else 0):
        chances[entry] /= total
    actions[pair], rewards[pair], errors[pair], ptr[pair + 1] = action, reward, error, at
    return pair + 1, at, -1, 0.0


@inline
def _list_state(so_far: Listed, out: Any, row: int) -> tuple[Listed, float]:
    out[0][row + 1] = so_far[0]
    return so_far, 0.0


@inline
def _sum_outcome(so_far: Summed, out: Any, successor: int, chance: float) -> Summed:
    (expected, best, bar, chosen, size), values = so_far, out[0]
    return expected + (chance * values[uint64(successor)] if successor < len(values) else 0.0), best, bar, chosen, size


@inline
def _sum_pair(so_far: Summed, out: Any, row: int, action: int, reward: float, error: float, total: float) -> Summed:
    """Under a table of probabilities, `best` and `bar` add up values and weights, and `chosen` counts the weights."""
    (expected, best, bar, chosen, size), (_, paid, tie_share, table, _, _) = so_far, out
    q = paid * reward + expected / total
    if len(table):
        weight = table[row, action]
        return 0.0, best + weight * q, bar + weight, max(chosen, 0) + (weight > 0), size + weight * abs(reward)
    if chosen < 0 or q > bar:
        return 0.0, q, q + tie_share * abs(q), action, size
    return 0.0, max(best, q), bar, chosen, size


@inline
def _sum_state(so_far: Summed, out: Any, row: int) -> tuple[Summed, float]:
    (_, best, bar, chosen, size), (_, _, tie_share, table, new, choice) = so_far, out
    new[row], choice[row] = best / max(bar, 0.5) if len(table) else best, chosen
    return (0.0, 0.0, 0.0, -1, 0.0), 2 * tie_share * size


LIST = Sink((0, 0, -1, 0.0), _list_outcome, _list_pair, _list_state)
BACK_UP = Sink((0.0, 0.0, 0.0, -1, 0.0), _sum_outcome, _sum_pair, _sum_state)


def walker(
    outcome: Kernel, digits_of: Kernel, sizes: tuple[int, ...], n_actions: int, n_events: int, sink: Sink
) -> Kernel:
    """Return the loop, to be compiled. `sizes` is the shape of the targets."""
    tolerance, share = ROW_SUM_TOLERANCE + n_events * 2 * UNIT, 1.01 * (2 * n_events + 2) * UNIT
    start, add, close, finish = sink

    def walk(
        worker: int,
        reports: Array,
        first: int,
        stop: int,
        params: Any,
        sign: float,
        normalize: bool,
        chosen: Array,
        out: Any,
    ) -> None:
        """Take this worker's share of the states. `chosen` and `out` count them from `first`. A fault ends the walk."""
        so_far, ends, slack, added = start, False, 0.0, 0.0
        for row in range(worker, stop - first, len(reports)):
            digits, barred, acts = digits_of(first + row), False, False
            lowest = int64(chosen[row]) if len(chosen) else n_actions
            reports[worker, STATE] = first + row
            # A chosen action comes first. If it is absent, the state must be terminal.
            for turn in range(-1 if lowest < n_actions else 0, n_actions):
                action = lowest if turn < 0 else turn
                reports[worker, ACTION], before = action, so_far
                total, paid, size, usual, sound, varies = 0.0, 0.0, 0.0, 0.0, True, False
                for event in range(n_events):
                    chance, to, inside, reward, done = outcome(digits, action, event, params)
                    if chance == 0:
                        continue
                    reward *= sign
                    if reward == -np.inf:
                        barred, total, sound = True, 0.0, True
                        break
                    successor = int(done)
                    for axis in range(len(sizes)):
                        successor = successor * sizes[axis] + to[axis]
                    so_far = add(so_far, out, successor * inside, chance)
                    varies |= (reward != usual) & (total != 0)
                    total, paid, size = total + chance, paid + chance * reward, size + abs(chance * reward)
                    usual, sound, ends = reward, sound & inside & (chance > 0), ends | done
                if total == 0 and sound:
                    so_far = before
                    continue
                if not (sound and size < np.inf and (total < np.inf if normalize else abs(total - 1) <= tolerance)):
                    return
                reward, error = (paid / total, share * size / total + TINY) if varies else (usual, 0.0)
                so_far, acts = close(so_far, out, row, action, reward, error, total), True
                slack = max(slack, error - share * abs(reward))
                if turn < 0:
                    break
                if len(chosen):
                    reports[worker, ACTION] = lowest if lowest < n_actions else NONE_CHOSEN
                    return
            if barred and not acts:
                reports[worker, ACTION] = ALL_BARRED
                return
            so_far, error = finish(so_far, out, row)
            ends, added = ends | (not acts), max(added, error)
        reports[worker, FINISHED], reports[worker, ENDS], reports[worker, SLACK] = 1, ends, slack + added

    return walk
