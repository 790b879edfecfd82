"""Explore a model that is given as Python functions. Built-ins handle the outcomes, a batch at a time."""

import math
import sys
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, islice, pairwise
from operator import itemgetter, not_
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.model.given import Form, Given
from fastdp.model.inputs import MAX_ENTRIES, Outcomes
from fastdp.model.labels import Labels, Names, keep_numbers
from fastdp.model.table import OUTCOME

MAX_STATES = 5_000_000
OUTCOMES_A_STATE, BYTES_A_STATE = 40, 400  # on average, at the limit of states
WIDEST = 10_000_000  # actions of a state, or outcomes of an action
BATCH = 2048
PROBABILITY, SUCCESSOR, REWARD, DONE = map(itemgetter, range(4))


def _numbering() -> defaultdict[Any, int]:
    """A dict that gives each new key the next number."""
    numbers: defaultdict[Any, int] = defaultdict()
    numbers.default_factory = numbers.__len__
    return numbers


class _Explorer:
    def __init__(self, starts: Iterable[Any], max_states: int) -> None:
        self.numbers, self.max_states, self.bytes = _numbering(), max_states, 0
        for start in starts:
            self.numbers[start]
        self.queue, self.waiting = list(self.numbers), set[Any]()  # the second have been met only as endings
        self.successors, self.probabilities, self.rewards, self.endings = array("I"), array("d"), array("d"), array("q")

    def take(self, batch: list[Any], stops: Any) -> None:
        """Take the outcomes of some pairs, which end at `stops`, counted over all batches."""
        numbers, known, before = self.numbers, len(self.numbers), len(self.successors)
        if set(map(len, batch)) - {4}:
            raise TypeError
        chances = list(map(PROBABILITY, batch))
        if not all(chances):  # an outcome that cannot happen may hold anything
            batch = [one if one[0] != 0 else (0, self.queue[0], 0, False) for one in batch]
        self.probabilities.fromlist(chances)
        self.rewards.fromlist(rewards := list(map(REWARD, batch)))
        successors = list(map(SUCCESSOR, batch))
        if not abs(sum(rewards)) < math.inf:  # an absent action leads nowhere
            for start, stop in pairwise(one - before for one in stops):
                if math.inf in map(abs, rewards[start:stop]):
                    successors[start:stop] = [self.queue[0]] * (stop - start)
        self.successors.fromlist(list(map(numbers.__getitem__, successors)))
        new = list(islice(reversed(numbers), len(numbers) - known))[::-1] if len(numbers) > known else []
        if new:
            self.bytes += len(new) * sys.getsizeof(new[-1])
        if self.waiting or any(map(DONE, batch)):
            done = list(map(DONE, batch))
            if set(done) - {False, True}:
                raise TypeError
            self.endings.extend(compress(range(before, before + len(batch)), done))
            self.waiting.update(new)
            new = list(dict.fromkeys(filter(self.waiting.__contains__, compress(successors, map(not_, done)))))
            self.waiting.difference_update(new)
        self.queue += new
        most = max(self.max_states, MAX_STATES)
        if (
            len(numbers) > self.max_states
            or self.bytes > BYTES_A_STATE * most
            or len(self.successors) > min(OUTCOMES_A_STATE * most, MAX_ENTRIES)
        ):
            raise ModelError(
                f"exploring has met {len(numbers):,} states and {len(self.successors):,} outcomes, and more "
                "still come, "
                f"such as {next(reversed(numbers))!r:.200}. The limit is max_states={self.max_states:,}, and memory to "
                "match. Bound the state, raise max_states, or use Dynamics or search"
            )


def explore(
    outcomes: Callable[[Any, Any], Any], actions: Any, start: Any, max_states: int
) -> tuple[Given, Labels, Labels]:
    try:
        explorer = _Explorer(start if isinstance(start, list | set | range | Iterator) else [start], max_states)
    except TypeError as error:
        raise ModelError(f"a start is not hashable ({error}); use tuples, numbers or strings as states") from None
    if not explorer.queue:
        raise ModelError("start is empty; give a state, or a list of states")
    if not callable(actions):
        actions = (lambda fixed: lambda state: fixed)(list(range(actions) if isinstance(actions, int) else actions))
    queue, action_numbers, at, total = explorer.queue, _numbering(), 0, 0
    chosen, stops, counts = array("I"), array("q", [0]), array("q")
    while at < len(queue):
        batch: list[Any] = []
        labels: list[Any] = []
        first, first_pair = at, len(stops) - 1
        while at < len(queue) and len(batch) < BATCH:
            state, at = queue[at], at + 1
            listed = actions(state)
            listed = (
                listed
                if type(listed) in (list, tuple, range)
                else list(islice(() if listed is None else listed, WIDEST))
            )
            for action in listed:
                given = outcomes(state, action)
                batch += given if type(given) is list else islice(given or (), WIDEST)
                stops.append(total + len(batch))
            labels += listed
            counts.append(len(listed))
        try:
            chosen.fromlist(list(map(action_numbers.__getitem__, labels)))
            explorer.take(batch, stops[first_pair:])
        except (TypeError, LookupError, OverflowError):
            states = np.repeat(np.arange(first, at), counts[first:]).tolist()
            raise _malformed(
                [queue[one] for one in states], labels, np.array(stops[first_pair:]) - total, batch
            ) from None
        total += len(batch)
    return _as_given(explorer, list(action_numbers), np.array(chosen, np.int64), np.array(stops), counts)


def _as_given(
    explorer: _Explorer, labels: list[Any], chosen: Any, stops: Any, counts: Any
) -> tuple[Given, Labels, Labels]:
    n_states, present = len(explorer.numbers), stops[1:] > stops[:-1]
    explored = (
        np.fromiter(map(explorer.numbers.__getitem__, explorer.queue), np.int64)
        if explorer.endings
        else np.arange(n_states)
    )
    actions: Labels = Names(labels)
    if keep_numbers(labels):
        chosen, actions = np.array(labels, np.int64)[chosen], range(max(labels, default=-1) + 1)
    successors = np.frombuffer(explorer.successors, np.uint32)
    successors[np.array(explorer.endings)] += n_states
    ptr, chances = np.append(0, stops[1:][present]).astype(np.uint32), np.frombuffer(explorer.probabilities)
    rows = Outcomes(ptr, successors, chances, np.frombuffer(explorer.rewards), bool(explorer.endings))
    form = Form("table", n_states, (n_states, len(actions)), None)
    return (
        Given(form, np.repeat(explored, counts)[present], chosen[present], None, rows, None),
        Names(explorer.numbers),
        actions,
    )


def _malformed(states: list[Any], actions: list[Any], stops: Any, batch: list[Any]) -> ModelError:
    for state, action, start, stop in zip(states, actions, stops, stops[1:], strict=False):
        for outcome in [(0, 0, 0, False), *batch[start:stop]]:
            try:
                probability, successor, reward, done = outcome
                hash(action), array("d", [probability])
                if probability != 0:
                    hash(successor), array("d", [reward]), {False: 0, True: 1}[done]
            except (TypeError, ValueError, LookupError, OverflowError) as error:
                return ModelError(
                    f"state {state!r}, action {action!r}: found {outcome!r} ({error}); yield tuples {OUTCOME}, with "
                    "hashable states and actions, such as tuples in place of lists"
                )
    return ModelError(f"outcomes must yield tuples {OUTCOME}")
