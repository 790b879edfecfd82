"""Sample a policy's episodes."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.episodes import player
from fastdp.kernels.jit import NO_NUMBERS, NONE, PAUSE_WORK, Array, frozen
from fastdp.kernels.worlds import Stored
from fastdp.model.dynamics import Dynamics
from fastdp.model.inputs import check_count, optional_count, thread_count
from fastdp.model.listing import as_mdp
from fastdp.model.mdp import MDP
from fastdp.model.policies import Policy, actions_of, check_table_size, read_any_policy, read_choice, read_policy
from fastdp.model.sampled import SampledDynamics, label_of, words_of
from fastdp.model.sampler import random_generator
from fastdp.model.targets import read_start
from fastdp.solvers.horizon import HorizonSolution
from fastdp.threads import share_out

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
    discount: float | None = None,
    trajectories: bool = False,
    threads: int | None = None,
) -> Simulation:
    """Play episodes under a policy. A seed gives the same ones on any number of threads.

    Args:
        mdp: The model.
        policy: Any that `evaluate` takes; or the result of `solve_horizon`, which is followed stage by stage.
        start: A state, or a distribution as an array or a dict; by default the set "initial", or the first state.
        episodes: How many.
        max_steps: A cap on each. By default 1,000,000, or fewer once the discount leaves out under 1e-9 of a return.
        seed: An integer or a NumPy generator.
        discount: Used in place of the model's.
        trajectories: Keep each episode's states, actions and rewards.
        threads: How many to use; all by default.
    """
    mdp, rng = mdp if isinstance(mdp, Dynamics) else as_mdp(mdp), random_generator(seed)
    mdp = mdp if discount is None else mdp.replace(discount=discount)
    episodes, cap = (
        check_count(optional_count(episodes, "episodes"), "episodes"),
        optional_count(max_steps, "max_steps"),
    )
    if start is None:
        start = "initial" if "initial" in mdp.sets and not mdp.has_state("initial") else mdp.states[0]
    if mdp.has_state(start):
        starts = np.tile(_words(mdp, start), (episodes, 1))
    else:
        drawn, places = np.unique(rng.choice(mdp.n_states, episodes, p=read_start(mdp, start)), return_inverse=True)
        starts = np.array([_words(mdp, mdp.states[state]) for state in drawn.tolist()])[places]
    enough = math.ceil(math.log(NEGLIGIBLE) / math.log(max(mdp.discount, NEGLIGIBLE))) if mdp.discount < 1 else math.inf
    if staged := isinstance(policy, HorizonSolution):
        enough, cap = policy.horizon, min(cap or policy.horizon, policy.horizon)
    steps, seed = cap or int(min(enough, LONGEST)), int(rng.integers(2**62))
    returns, lengths, ended = np.empty(episodes), np.empty(episodes, np.int64), np.empty(episodes, bool)
    episodes_of = _Player(mdp, policy, cap is None, trajectories, rng)

    def play(offsets: Array, room: int) -> list[Array]:
        record = [np.empty((room, starts.shape[1]), np.uint64), np.empty(room, np.int64), np.empty(room)]
        episodes_of.play(starts, seed, (steps, mdp.discount), (returns, lengths, ended, offsets, *record), threads)
        return record

    play(np.empty(0, np.int64), 0)
    kept = None
    if trajectories:  # the lengths are now known, and the same seeds play the same episodes
        offsets = np.append(0, (lengths + 1).cumsum())
        check_table_size((int(offsets[-1]),), "keep the trajectories of fewer or shorter episodes")
        kept = Trajectories(mdp, offsets, *play(offsets, int(offsets[-1])))
    complete = steps >= enough and (max_steps is None or staged)
    return Simulation(
        mdp.sign * returns + 0.0, lengths, ended, np.int64(0 if complete else episodes - ended.sum()), kept
    )


def _words(mdp: Any, state: Any) -> Array:
    return words_of(mdp, state) if isinstance(mdp, Dynamics) else np.array([mdp.index(state)], np.uint64)


@dataclass(frozen=True, eq=False, repr=False)
class Trajectories(Sequence[Trajectory]):
    """Held flat, and put into labels when one is asked for."""

    mdp: Any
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
        states = [
            label_of(mdp.shape, words) if isinstance(mdp, Dynamics) else mdp.states[words[0]]
            for words in self.states[first:stop]
        ]
        actions = [mdp.actions[action] for action in self.actions[first : stop - 1].tolist()]
        return Trajectory(states, actions, mdp.sign * self.rewards[first : stop - 1] + 0.0)


class _Player:
    """A policy, as the kernel follows it: by a table of actions, by running sums, or by asking Python."""

    def __init__(self, mdp: Any, policy: Any, rests: bool, remembers: bool, rng: np.random.Generator) -> None:
        self.mdp, self.plan, self.sums, self.resting = mdp, np.empty((0, 0), np.int64), NO_NUMBERS, np.empty(0, bool)
        self._choose: Any = None
        self._rng, self._asked = rng, list[int]()
        self.remembers = remembers
        if isinstance(policy, HorizonSolution):
            if policy.horizon == 0:
                raise ModelError("a plan for no stages has nothing to follow; give a horizon of 1 or more")
            if len(policy.policy) != policy.horizon:
                raise ModelError("the solution does not have a policy for every stage; solve without first_only=True")
            if not mdp.numbers_like(policy.mdp):
                raise ModelError("the plan is for a model that numbers its states or actions otherwise; solve this one")
            for row in policy.policy:
                (read_policy if isinstance(mdp, MDP) else read_any_policy)(mdp, row)
            self.plan = policy.policy
        elif isinstance(mdp, MDP):
            followed = read_policy(mdp, policy)
            self.resting = _resting(mdp, followed) if rests else self.resting
            if followed.weights is None:
                self.plan = actions_of(mdp, followed.pairs)[None]
            else:
                self.sums = followed.running_sums(mdp.storage)
        elif callable(policy) or isinstance(policy, Mapping):
            self._choose = policy if callable(policy) else policy.get
        elif (array := read_any_policy(mdp, policy).rule).ndim == 1:
            self.plan = actions_of(mdp, array)[None]
        else:
            self._choose = lambda state: array[mdp.index(state)]

    def play(
        self, starts: Array, seed: int, rules: tuple[int, float], outputs: tuple[Array, ...], threads: int | None
    ) -> None:
        fixed, halt = (frozen(self.plan, np.int64), frozen(self.resting), frozen(starts), seed), threading.Event()
        # A Python policy may have randomness of its own, so a second playing repeats its first answers.
        self._replay = iter(self._asked) if len(outputs[3]) else None

        def work(first: int, stop: int, once: bool = False) -> int:
            (world, _), words = self._world(), np.zeros(starts.shape[1] + 24, np.uint64)[8:]
            while first < stop and not halt.is_set():
                first = player(world.__class__)(
                    world, *fixed, first, stop, *rules, words, *outputs, PAUSE_WORK // (40 if once else 4)
                )
                if once:
                    break
            return first

        begun, threads = work(0, len(starts), once=True), 1 if self._choose else thread_count(threads)
        cuts = np.linspace(begun, len(starts), threads + 1).astype(int).tolist()  # a small job is over by now
        parts = [part for part in pairwise(cuts) if part[0] < part[1]]
        share_out(parts, lambda: lambda part: work(*part), threads, halt)

    def _world(self) -> tuple[Any, Any]:
        """Also return what must live as long as it does."""
        if isinstance(self.mdp, MDP):
            return Stored(np.empty(0, np.int32), self.mdp.sampler, self.sums, NO_NUMBERS, 0, 0), None
        own = SampledDynamics(self.mdp, (0, 0, 0, 0))
        return own.world(ask_action=self._choose and (lambda _: self._ask(label_of(self.mdp.shape, own.asked)))), own

    def _ask(self, state: Any) -> int:
        if self._replay:
            return next(self._replay)
        assert self._choose
        action = read_choice(self.mdp, chosen := self._choose(state))
        if isinstance(action, np.ndarray) and action.min() >= 0 and abs(action.sum() - 1) <= 1e-6:
            action = int(action.cumsum().searchsorted(self._rng.random() * action.cumsum()[-1], "right"))
        if not isinstance(action, int):
            raise ModelError(
                f"state {state!r}: the policy gives {chosen!r}; give an action, or {self.mdp.n_actions} probabilities"
            )
        if self.remembers:
            self._asked.append(action)
        return action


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
