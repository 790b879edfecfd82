"""Play whole episodes under a policy, in any world."""

from functools import cache
from typing import Any

import numpy as np

from fastdp.kernels.jit import Array, Kernel
from fastdp.kernels.sampling import scramble
from fastdp.kernels.tree import copy_words
from fastdp.kernels.worlds import advance, compile_for, number, pick


def _play(
    world: Any,
    plan: Array,
    resting: Array,
    starts: Array,
    seed: int,
    first: int,
    stop: int,
    max_steps: int,
    discount: float,
    words: Array,
    returns: Array,
    lengths: Array,
    ended: Array,
    offsets: Array,
    states: Array,
    actions: Array,
    rewards: Array,
    work: int,
) -> int:
    """Play episodes from `first` until `work` steps are spent, and return the next. Each has its own random stream.

    `plan` has a row of actions for all steps, or one for each; if it is empty, the world picks. With `offsets`, the
    steps are written down from there, and the last state after them.
    """
    state, stream = words[1 : 1 + starts.shape[1]], words[:1]
    for episode in range(first, stop):
        if work <= 0:
            return episode
        copy_words(starts[episode], state)
        stream[0] = scramble(np.uint64(seed) + np.uint64(episode))
        total, factor, step, done, at = 0.0, 1.0, 0, False, offsets[episode] if len(offsets) else 0
        while not done:
            action = plan[min(step, len(plan) - 1), number(world, state)] if len(plan) else pick(world, state, stream)
            done = action < 0 or (len(resting) > 0 and resting[state[0]])
            if done or step == max_steps:
                break
            if len(offsets):
                copy_words(state, states[at + step])
            reward, done, _ = advance(world, state, action, stream)
            if len(offsets):
                actions[at + step], rewards[at + step] = action, reward
            total, factor, step = total + factor * reward, factor * discount, step + 1
        if len(offsets):
            copy_words(state, states[at + step])
        returns[episode], lengths[episode], ended[episode], work = total, step, done, work - step - 1
    return stop


@cache
def player(kind: type) -> Kernel:
    return compile_for(kind, _play)
