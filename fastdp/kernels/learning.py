"""One loop for every learning method, in any world whose state is an index.

An estimate is linear: `weights[feature, column]`, where a column is an action. With no features, each state is its
own. State values have one column.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastdp.kernels.callbacks import call_python
from fastdp.kernels.jit import Array, Kernel, inline, serial
from fastdp.kernels.sampling import below, first_above, uniform
from fastdp.kernels.worlds import advance

MC_PREDICTION, TD_PREDICTION, MC_CONTROL, SARSA, Q_LEARNING, REINFORCE, ACTOR_CRITIC = range(7)


class Task(NamedTuple):
    method: int
    discount: float
    max_steps: int
    first_visit: bool
    memory: float  # by default the nth step size is (memory + 1) / (memory + n)
    state_ptr: Array  # each state's pairs
    actions: Array
    policy: Array  # running sums by pair, for prediction
    starts: Array  # running sums by state
    ask_start: int  # the address of a Python function that resets a live environment, or 0
    feature_ptr: Array  # CSR by state; empty for a table
    features: Array
    amounts: Array
    step_sizes: Array  # by episode; empty for the default
    least_steps: Array  # by episode: a floor under the default
    policy_steps: Array
    explorations: Array


class Learner(NamedTuple):
    weights: Array  # (features, columns)
    counts: Array  # likewise: how much each has been updated
    preferences: Array  # (features, actions) of a softmax policy
    scale: Array  # (2,): the sum of squared advantages, and their count
    visits: Array  # (max_steps, 2): the state and pair of each step
    rewards: Array  # (max_steps,)
    firsts: Array  # by pair or state: the step of the first visit
    chances: Array  # (actions,)
    words: Array  # the state, and the random stream
    returns: Array  # by episode
    lengths: Array


class Live(NamedTuple):
    """An environment in Python. Its turn is 0 where a time limit cuts the episode off."""

    ask_outcome: int

    def advance(self, state: Array, action: int, stream: Array) -> tuple[float, bool, float]:
        state[0], reward, done, turn = call_python(self.ask_outcome, (action,), (0, 0.0, False, 0.0))
        return reward, done, turn


@inline
def _estimate(task: Task, weights: Array, state: int, column: int) -> float:
    if not len(task.feature_ptr):
        return weights[np.uint64(state), np.uint64(column)]
    total = 0.0
    for entry in range(task.feature_ptr[state], task.feature_ptr[state + 1]):
        total += task.amounts[entry] * weights[task.features[entry], column]
    return total


@inline
def _squared_length(task: Task, state: int) -> float:
    total = 0.0
    for entry in range(task.feature_ptr[state], task.feature_ptr[state + 1]):
        total += task.amounts[entry] ** 2
    return total


@inline
def _default_step(task: Task, episode: int, count: float) -> float:
    return max((task.memory + 1) / (task.memory + count), task.least_steps[episode])


@inline
def _nudge(task: Task, learner: Learner, episode: int, state: int, column: int, target: float) -> float:
    """The one update of a value: move it towards a target. Return how far off it was."""
    error, given = target - _estimate(task, learner.weights, state, column), len(task.step_sizes) > 0
    if not len(task.feature_ptr):
        place = np.uint64(state), np.uint64(column)
        learner.counts[place] += 1
        size = task.step_sizes[episode] if given else _default_step(task, episode, learner.counts[place])
        learner.weights[place] += error * size
        return error
    length = _squared_length(task, state)
    for entry in range(task.feature_ptr[state], task.feature_ptr[state + 1]):
        feature, amount = task.features[entry], task.amounts[entry]
        learner.counts[feature, column] += amount**2 / length
        default = min(_default_step(task, episode, learner.counts[feature, column]), 1.0) / length
        learner.weights[feature, column] += error * amount * (task.step_sizes[episode] if given else default)
    return error


@inline
def _best(task: Task, weights: Array, state: int, stream: Array) -> tuple[int, float]:
    """Return the best pair, drawn among ties, and its value."""
    best, chosen, ties = -np.inf, np.int64(task.state_ptr[state]), 1
    for pair in range(np.int64(task.state_ptr[state]), np.int64(task.state_ptr[state + 1])):
        value = _estimate(task, weights, state, task.actions[np.uint64(pair)])
        if value == best:
            ties += 1
            chosen = pair if below(stream, ties) == 0 else chosen
        else:
            chosen, ties, best = (pair, 1, value) if value > best else (chosen, ties, best)
    return chosen, best


@inline
def _softmax(task: Task, learner: Learner, state: int) -> None:
    first, count, top, total = (
        np.int64(task.state_ptr[state]),
        np.int64(task.state_ptr[state + 1] - task.state_ptr[state]),
        -np.inf,
        0.0,
    )
    for place in range(count):
        learner.chances[place] = _estimate(task, learner.preferences, state, task.actions[first + place])
        top = max(top, learner.chances[place])
    for place in range(count):
        learner.chances[place] = math.exp(learner.chances[place] - top)
        total += learner.chances[place]
    for place in range(count):
        learner.chances[place] /= total


@inline
def _act(task: Task, learner: Learner, episode: int, state: int, stream: Array) -> int:
    first, stop = np.int64(task.state_ptr[state]), np.int64(task.state_ptr[state + 1])
    if task.method <= TD_PREDICTION:
        return np.int64(first_above(task.policy, first, stop, uniform(stream)))
    if task.method < REINFORCE:
        return (
            first + below(stream, stop - first)
            if uniform(stream) < task.explorations[episode]
            else _best(task, learner.weights, state, stream)[0]
        )
    _softmax(task, learner, state)
    pair, left = first, uniform(stream) - learner.chances[0]
    while left >= 0 and pair + 1 < stop:
        pair += 1
        left -= learner.chances[pair - first]
    return pair


@serial
def _climb(task: Task, learner: Learner, episode: int, state: int, pair: int, advantage: float) -> None:
    """The one update of a policy: along the gradient of the log probability, in units of the usual advantage."""
    learner.scale[0], learner.scale[1] = learner.scale[0] + advantage**2, learner.scale[1] + 1
    step, first = (
        task.policy_steps[episode] * advantage / math.sqrt(learner.scale[0] / learner.scale[1] + 1e-300),
        np.int64(task.state_ptr[state]),
    )
    _softmax(task, learner, state)
    for other in range(first, np.int64(task.state_ptr[state + 1])):
        change = step * ((other == pair) - learner.chances[other - first])
        if not len(task.feature_ptr):
            learner.preferences[state, task.actions[other]] += change
            continue
        length = _squared_length(task, state)
        for entry in range(task.feature_ptr[state], task.feature_ptr[state + 1]):
            learner.preferences[task.features[entry], task.actions[other]] += change * task.amounts[entry] / length


@inline
def _update(task: Task, learner: Learner, episode: int, state: int, pair: int, target: float) -> None:
    error = _nudge(
        task,
        learner,
        episode,
        state,
        np.int64(task.actions[pair]) if MC_CONTROL <= task.method <= Q_LEARNING else 0,
        target,
    )
    if task.method >= REINFORCE:
        _climb(task, learner, episode, state, pair, error)


@serial
def _look_back(task: Task, learner: Learner, episode: int, steps: int, later: float) -> None:
    """Update each visit of a finished episode towards its return. `later` is the worth of where it stopped."""
    key = int(task.method == MC_CONTROL)
    for step in range(steps - 1, -1, -1):
        learner.firsts[learner.visits[step, key]] = step
    for step in range(steps - 1, -1, -1):
        later = learner.rewards[step] + task.discount * later
        if not task.first_visit or learner.firsts[learner.visits[step, key]] == step:
            _update(task, learner, episode, learner.visits[step, 0], learner.visits[step, 1], later)


def _learn(world: Any, task: Task, learner: Learner, first: int, stop: int, work: int) -> int:
    """Play and learn from episode `first` until `work` steps are spent, and return the next."""
    words, stream, method = learner.words[:1], learner.words[1:2], task.method
    waits = method in (MC_PREDICTION, MC_CONTROL, REINFORCE)
    for episode in range(first, stop):
        if work <= 0:
            return episode
        words[0] = (
            call_python(task.ask_start, (0,), 0)
            if task.ask_start
            else np.int64(first_above(task.starts, 0, len(task.starts), uniform(stream)))
        )
        state, step, total, factor, later = np.int64(words[0]), 0, 0.0, 1.0, 0.0
        going, pair = task.state_ptr[state] < task.state_ptr[state + 1], -1
        while going:
            pair = _act(task, learner, episode, state, stream) if pair < 0 else pair
            reward, done, turn = advance(world, words, np.int64(task.actions[pair]), stream)
            successor, following, later = np.int64(words[0]), -1, 0.0
            done |= task.state_ptr[successor] == task.state_ptr[successor + 1]
            going = not done and turn != 0 and step + 1 < task.max_steps
            if not done and not (waits and going):  # a time limit is no ending, so what lies beyond it is estimated
                if method in (SARSA, MC_CONTROL):
                    following = _act(task, learner, episode, successor, stream)
                    later = _estimate(task, learner.weights, successor, task.actions[following])
                elif method == Q_LEARNING:
                    later = _best(task, learner.weights, successor, stream)[1]
                else:
                    later = _estimate(task, learner.weights, successor, 0)
            if waits:
                learner.visits[step, 0], learner.visits[step, 1], learner.rewards[step] = state, pair, reward
            else:
                _update(task, learner, episode, state, pair, reward + task.discount * later)
            state, pair, step, total, factor = (
                successor,
                following,
                step + 1,
                total + factor * reward,
                factor * task.discount,
            )
        if waits:
            _look_back(task, learner, episode, step, later)
        learner.returns[episode], learner.lengths[episode], work = total, step, work - step - 1
    return stop


@cache
def loop() -> Kernel:
    return serial(_learn)
