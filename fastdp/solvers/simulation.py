"""Sample a policy's episodes."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.episodes import player
from fastdp.kernels.jit import NO_NUMBERS, NONE, PAUSE_WORK, Array, all_threads, frozen
from fastdp.kernels.worlds import Stored
from fastdp.model.inputs import check_count, optional_count
from fastdp.model.mdp import MDP, as_mdp
from fastdp.model.policies import Policy, actions_of, check_table_size, read_policy
from fastdp.model.sampler import random_generator
from fastdp.model.targets import read_start
from fastdp.solvers.horizon import HorizonSolution

LONGEST = 1_000_000  # steps in an episode, by default
NEGLIGIBLE = 1e-9  # the share of a discounted return that may be left out


class Trajectory(NamedTuple):
    states: list[Any]  # one more than the steps
    actions: list[Any]
    rewards: Array


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """With `minimize=True` the returns and rewards are costs."""

    returns: Array  # float64 (episodes,), discounted
    lengths: Array  # int64 (episodes,): the steps taken
    ended: Array  # bool (episodes,): whether the model itself ended each
    truncated: np.int64  # how many were cut off by the cap on steps
    trajectories: Sequence[Trajectory] | None

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def standard_error(self) -> float:
        """Of the mean; NaN for one episode."""
        return float(self.returns.std(ddof=1)) / math.sqrt(len(self.returns)) if len(self.returns) > 1 else math.nan

    def __repr__(self) -> str:
        mean = f"mean={self.mean:.6g}, standard_error={self.standard_error:.2g}"
        return f"Simulation({len(self.returns):,} episodes, {mean}, truncated={self.truncated:,})"


def simulate(
    mdp: Any,
    policy: Any,
    start: Any = None,
    episodes: int = 1000,
    max_steps: int | None = None,
    seed: Any = None,
    *,
    trajectories: bool = False,
    threads: int | None = None,
) -> Simulation:
    """Play episodes under a policy. A seed gives the same ones on any number of threads.

    Args:
        mdp: The model.
        policy: Any that `evaluate` takes; or the result of `solve_horizon`, which is followed stage by stage.
        start: A state, or a distribution as an array or a dict; the first state by default.
        episodes: How many.
        max_steps: A cap on each. By default 1,000,000, or fewer once the discount leaves out under 1e-9 of a return.
        seed: An integer or a NumPy generator.
        trajectories: Keep each episode's states, actions and rewards.
        threads: How many to use; all by default.
    """
    mdp, rng = as_mdp(mdp), random_generator(seed)
    episodes, max_steps = (
        check_count(optional_count(episodes, "episodes"), "episodes"),
        optional_count(max_steps, "max_steps"),
    )
    start = mdp.states[0] if start is None else start
    starts = (
        np.full(episodes, mdp.index(start))
        if mdp.has_state(start)
        else rng.choice(mdp.n_states, episodes, p=read_start(mdp, start))
    )
    enough = math.ceil(math.log(NEGLIGIBLE) / math.log(max(mdp.discount, NEGLIGIBLE))) if mdp.discount < 1 else math.inf
    plan, sums, resting = np.empty((0, 0), np.int64), NO_NUMBERS, np.empty(0, bool)
    if isinstance(policy, HorizonSolution):
        plan, enough = _read_plan(mdp, policy), policy.horizon
        max_steps = min(max_steps or policy.horizon, policy.horizon)
    else:
        followed = read_policy(mdp, policy)
        resting = _resting(mdp, followed) if max_steps is None else resting
        if followed.weights is None:
            plan = actions_of(mdp, followed.pairs)[None]
        else:
            sums = followed.running_sums(mdp.storage)
    steps = int(min(enough, LONGEST)) if max_steps is None else max_steps
    world = Stored(np.empty(0, np.int32), mdp.sampler, sums, NO_NUMBERS, 0, 0)
    returns, lengths, ended = np.empty(episodes), np.empty(episodes, np.int64), np.empty(episodes, bool)
    fixed = world, frozen(plan, np.int64), frozen(resting), frozen(starts, np.int64), int(rng.integers(2**62))

    def play(*record: Array) -> None:
        _in_threads(fixed, (steps, mdp.discount), (returns, lengths, ended, *record), episodes, threads)

    play(*(np.empty(0, kind) for kind in (np.int64, np.int64, np.int64, float)))
    kept = None
    if trajectories:  # the lengths are now known, and the same seeds play the same episodes
        offsets = np.append(0, (lengths + 1).cumsum())
        check_table_size((int(offsets[-1]),), "keep the trajectories of fewer or shorter episodes")
        kept = Trajectories(mdp, offsets, *(np.empty(offsets[-1], kind) for kind in (np.int64, np.int64, float)))
        play(offsets, kept.states, kept.actions, kept.rewards)
    complete = steps >= enough and (max_steps is None or isinstance(policy, HorizonSolution))
    return Simulation(
        mdp.sign * returns + 0.0, lengths, ended, np.int64(0 if complete else episodes - ended.sum()), kept
    )


@dataclass(frozen=True, eq=False, repr=False)
class Trajectories(Sequence[Trajectory]):
    """Held flat, and put into labels when one is asked for."""

    mdp: MDP
    offsets: Array
    states: Array
    actions: Array
    rewards: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, episode: Any) -> Any:
        if isinstance(episode := range(len(self))[episode], range):
            return [self[one] for one in episode]
        mdp, (first, stop) = self.mdp, self.offsets[episode : episode + 2]
        states = [mdp.states[state] for state in self.states[first:stop].tolist()]
        actions = [mdp.actions[action] for action in self.actions[first : stop - 1].tolist()]
        return Trajectory(states, actions, mdp.sign * self.rewards[first : stop - 1] + 0.0)


def _read_plan(mdp: MDP, solution: HorizonSolution) -> Array:
    if len(solution.policy) != solution.horizon or solution.horizon == 0:
        raise ModelError("the solution does not have a policy for every stage; solve without first_only=True")
    for row in solution.policy:
        read_policy(mdp, row)
    return solution.policy


def _resting(mdp: MDP, policy: Policy) -> Array:
    """Mark the states that the policy never leaves and that pay nothing, as tables without `done` have."""
    sampler, states = mdp.sampler, np.flatnonzero(policy.pairs != NONE)
    pairs = policy.pairs[states] if policy.weights is None else np.flatnonzero(policy.weights)
    owners = states if policy.weights is None else mdp.storage.pair_states()[pairs]
    rows = sampler.pair_row[pairs] if len(sampler.pair_row) else pairs
    first, resting = sampler.ptr[rows], np.zeros(mdp.n_states, bool)
    rests = (sampler.successors[first] == owners) & (sampler.cumulative[first] == 1) & (sampler.rewards[pairs] == 0)
    resting[states], resting[owners[~rests]] = True, False
    return resting


def _in_threads(
    fixed: tuple[Any, ...], rules: tuple[int, float], outputs: tuple[Array, ...], episodes: int, threads: int | None
) -> None:
    play, halt = player(fixed[0].__class__), threading.Event()

    def work(first: int, stop: int, once: bool = False) -> int:
        words = np.zeros(16, np.uint64)[8:]
        while first < stop and not halt.is_set():
            first = play(*fixed, first, stop, *rules, words, *outputs, PAUSE_WORK // (40 if once else 1))
            if once:
                break
        return first

    begun = work(0, episodes, once=True)  # a small job is over before a thread would have started
    cuts = (
        np.linspace(begun, episodes, min(optional_count(threads, "threads") or all_threads(), all_threads()) + 1)
        .astype(int)
        .tolist()
    )
    with ThreadPoolExecutor(len(cuts)) as pool:
        try:
            others = [pool.submit(work, *part) for part in pairwise(cuts[1:]) if part[0] < part[1]]
            work(*cuts[:2])
            for other in others:
                other.result()
        finally:
            halt.set()
