"""Random numbers, and the drawing of a stored model's outcomes."""

from typing import NamedTuple

import numpy as np

from fastdp.kernels.instructions import select
from fastdp.kernels.jit import Array, inline, parallel, serial


class Sampler(NamedTuple):
    """A model laid out for drawing. Rewards are maximised, as in `Storage`."""

    state_ptr: Array  # uint32 (states + 1,)
    actions: Array  # uint32 (pairs,), rising within a state
    rewards: Array  # float64 (pairs,)
    pair_row: Array  # uint32 (pairs,); empty where pair i has row i
    ptr: Array  # uint32 (rows + 1,)
    successors: Array  # uint32 (entries,); states + s means "go to s and end"
    cumulative: Array  # float64 (entries,), rising to 1 within a row
    paid: Array  # float64 (entries up to the last that has its own reward,)


@inline
def scramble(word: int) -> int:
    """The finaliser of SplitMix64."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inline
def bits(stream: Array) -> int:
    """Return 64 random bits. `stream[0]` is the whole state of the generator."""
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    return scramble(stream[0])


@inline
def uniform(stream: Array) -> float:
    return np.int64(bits(stream) >> np.uint64(11)) * 2.0**-53


@inline
def below(stream: Array, count: int) -> int:
    return np.int64(((bits(stream) >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32))


@inline
def first_above(rising: Array, start: int, stop: int, number: float) -> int:
    """Bisect without branches. The last place is returned if nothing is above `number`."""
    at, left = np.uint64(start), np.uint64(stop - start)
    while left > 1:
        half = left >> np.uint64(1)
        at = select(rising[at + half - np.uint64(1)] <= number, at + half, at)
        left -= half
    return at


@inline
def pair_of(sampler: Sampler, state: int, action: int) -> int:
    """Return the pair of an action that the state has."""
    start, stop = sampler.state_ptr[state], sampler.state_ptr[state + 1]
    guess = np.uint64(start + action)
    if guess < stop and sampler.actions[guess] == action:
        return guess
    return first_above(sampler.actions, start, stop, action - 1)


@inline
def draw(sampler: Sampler, pair: int, stream: Array) -> tuple[int, float, bool]:
    """Return a pair's next state, reward and done."""
    row, n_states = (
        np.int64(sampler.pair_row[pair]) if len(sampler.pair_row) else np.int64(pair),
        len(sampler.state_ptr) - 1,
    )
    entry = first_above(sampler.cumulative, sampler.ptr[row], sampler.ptr[row + 1], uniform(stream))
    successor = np.int64(sampler.successors[entry])
    reward = sampler.paid[entry] if entry < len(sampler.paid) else sampler.rewards[pair]
    return successor - n_states * (successor >= n_states), reward, successor >= n_states


@parallel
@serial
def accumulate(chunk: int, start: int, stop: int, ptr: Array, weights: Array, cumulative: Array) -> None:
    """Give each row its running sums, divided by the last."""
    for row in range(np.int64(start), np.int64(stop)):
        total = 0.0
        for entry in range(ptr[row], ptr[row + 1]):
            total += weights[entry]
            cumulative[entry] = total
        for entry in range(ptr[row], ptr[row + 1]):
            cumulative[entry] /= total


@serial
def draw_once(sampler: Sampler, state: int, action: int, stream: Array) -> tuple[int, float, bool]:
    return draw(sampler, pair_of(sampler, state, action), stream)
