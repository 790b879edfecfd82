"""Set a learning task up, run it, and read what was learnt."""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fastdp.errors import ModelError
from fastdp.kernels import learning as kernels
from fastdp.kernels.jit import NO_INDICES, NO_NUMBERS, PAUSE_WORK, Array, frozen
from fastdp.kernels.learning import Learner, Task
from fastdp.kernels.worlds import Stored
from fastdp.learning.environment import Teacher, start_sums
from fastdp.learning.schedules import by_episode, exponential
from fastdp.model.inputs import numbers, optional_count, thread_count
from fastdp.model.labelled import by_label
from fastdp.model.listing import as_mdp
from fastdp.model.mdp import MDP
from fastdp.model.policies import check_table_size, read_policy
from fastdp.model.sampler import random_generator
from fastdp.threads import share_out

EPISODES, ENDLESS_EPISODES, LIVE_EPISODES = 200_000, 20_000, 5_000
LONGEST = 1000  # steps in an episode, by default
HEAD_START = 100  # without a discount, Q-learning would pass a lucky first estimate round its cycles for ages
LEAST_STEP = exponential(0.1, 0.001)  # values of a policy that changes must forget those of its past


@dataclass(frozen=True)
class Options:
    episodes: int | None = None
    step_size: Any = None
    features: Any = None
    start: Any = None
    max_steps: int | None = None
    discount: float | None = None
    seed: Any = None
    runs: int | None = None
    threads: int | None = None
    snapshots: int | None = None

    def __post_init__(self) -> None:
        for name in ("episodes", "max_steps", "runs", "threads", "snapshots"):
            object.__setattr__(self, name, optional_count(getattr(self, name), name, 10**9))


@dataclass(frozen=True, eq=False, repr=False)
class Learned:
    """Estimates, with no bound. With `minimize=True` they are costs."""

    mdp: MDP
    values: Array  # (states,)
    policy: Array  # (states,): greedy for what was learnt, or the likeliest action; -1 in a terminal state
    q_values: Array | None  # (states, actions), from the methods that learn them; the worst infinity where absent
    probabilities: Array | None  # (states, actions), of a softmax policy
    weights: Array  # (features,) of the values, or (features, actions) of the Q-values
    returns: Array  # (episodes,), discounted: the learning curve
    lengths: Array  # (episodes,)
    snapshots: tuple[Learned, ...] = ()  # what had been learnt at even intervals

    @property
    def steps(self) -> int:
        return int(self.lengths.sum())

    def value(self, state: Any) -> float:
        return float(self.values[self.mdp.index(state)])

    def action(self, state: Any) -> Any:
        return self.mdp.action_label(self.policy[self.mdp.index(state)])

    def __repr__(self) -> str:
        return f"Learned({self.mdp.n_states:,} states, {len(self.returns):,} episodes, {self.steps:,} steps)"


def train(
    method: int,
    model: Any,
    options: Options,
    policy: Any = None,
    first_visit: bool = False,
    exploration: Any = 0,
    policy_step: Any = 0,
) -> Any:
    teacher = Teacher(model, options.discount, options.start) if hasattr(model, "action_space") else None
    mdp = teacher.outline if teacher else as_mdp(model)
    mdp = mdp if options.discount is None else mdp.replace(discount=options.discount)
    episodes, features = (
        options.episodes or (LIVE_EPISODES if teacher else EPISODES if mdp.storage.ends else ENDLESS_EPISODES),
        _read_features(mdp, options.features),
    )
    check_table_size((mdp.n_states, mdp.n_actions), "use a smaller model")
    followed = read_policy(mdp, policy) if method <= kernels.TD_PREDICTION else None
    horizon = min(1 / (1 - mdp.discount), LONGEST) if mdp.discount < 1 else 100.0
    # Without endings, an episode lasts until the discount has left little. A live environment has its own limit.
    longest = LONGEST if mdp.storage.ends or teacher else min(round(10 * horizon), LONGEST)
    overlapping = features is not None and features.nnz > mdp.n_states
    max_steps = options.max_steps or (100 * LONGEST if teacher and teacher.timed else longest)
    if method == kernels.MC_PREDICTION and not overlapping:
        horizon //= max_steps  # the plain mean, unless it would keep the first guesses at what lies beyond the limit
    on_policy = method in (kernels.MC_CONTROL, kernels.SARSA)
    if mdp.discount == 1 and kernels.MC_CONTROL <= method <= kernels.Q_LEARNING:
        horizon = 5.0  # nothing shrinks the bias of taking the best of noisy estimates, so they must settle sooner
    task = Task(
        method=method,
        discount=mdp.discount,
        max_steps=max_steps,
        first_visit=bool(first_visit),
        memory=2 * horizon if overlapping else horizon,
        state_ptr=mdp.storage.state_ptr,
        actions=mdp.origin.actions,
        policy=followed.running_sums(mdp.storage) if followed else NO_NUMBERS,
        starts=start_sums(mdp, options.start),
        ask_start=id(teacher.reset) if teacher else 0,
        feature_ptr=NO_INDICES if features is None else frozen(features.indptr, np.uint32),
        features=NO_INDICES if features is None else frozen(features.indices, np.uint32),
        amounts=NO_NUMBERS if features is None else frozen(features.data),
        step_sizes=by_episode(options.step_size, episodes, "step_size"),
        least_steps=by_episode(LEAST_STEP if on_policy else 0, episodes, "step_size"),
        policy_steps=by_episode(policy_step, episodes, "policy_step"),
        explorations=by_episode(exploration or 0, episodes, "exploration", 1),
    )
    if followed and (followed.pairs[np.diff(task.state_ptr) > 0] >= mdp.n_pairs).any():
        raise ModelError("the policy takes no action in its target's states; give it one there")
    world = (
        kernels.Live(id(teacher.step))
        if teacher
        else Stored(np.empty(0, np.int32), mdp.sampler, NO_NUMBERS, NO_NUMBERS, 0, 0)
    )
    halt, reader = threading.Event(), _Reader(mdp, task, features, followed and followed.pairs)

    def run(rng: np.random.Generator) -> Learned:
        learner, done, taken = _learner(mdp, task, features, episodes, rng), 0, []
        if teacher:
            teacher.seed = int(rng.integers(2**32))
        for stop in np.linspace(0, episodes, (options.snapshots or 1) + 1)[1:].round().astype(int).tolist():
            while done < stop and not halt.is_set():
                done = kernels.loop()(world, task, learner, done, stop, PAUSE_WORK // 2)
            taken.append(reader.read(learner, done))
        return replace(taken[-1], snapshots=tuple(taken)) if options.snapshots else taken[-1]

    streams = random_generator(options.seed).spawn(options.runs or 1)
    results = share_out(streams, lambda: run, 1 if teacher else thread_count(options.threads), halt)
    return results if options.runs else results[0]


def _read_features(mdp: MDP, given: Any) -> Any:
    if given is None:
        return None
    given = list(map(given, mdp.states)) if callable(given) else given
    given = by_label(mdp, given, "features", np.nan, by_action=False)
    given = given if sparse.issparse(given) else numbers(given, "features")
    if given.ndim != 2 or given.shape[0] != mdp.n_states:
        raise ModelError(f"features has shape {given.shape}; give a row for each of the {mdp.n_states} states")
    features = sparse.csr_array(given, dtype=np.float64, copy=True)
    features.sum_duplicates()
    features.eliminate_zeros()
    if not np.isfinite(features.data).all():
        state = np.searchsorted(features.indptr, np.isfinite(features.data).argmin(), "right") - 1
        raise ModelError(
            f"state {mdp.states[int(state)]!r}: features must be finite numbers; give them for every state"
        )
    return features


def _learner(mdp: MDP, task: Task, features: Any, episodes: int, rng: np.random.Generator) -> Learner:
    rows, by_action = (
        mdp.n_states if features is None else features.shape[1],
        kernels.MC_CONTROL <= task.method <= kernels.Q_LEARNING,
    )
    weights, kept = (
        np.zeros((rows, max(mdp.n_actions, 1) if by_action else 1)),
        task.max_steps if task.method in (kernels.MC_PREDICTION, kernels.MC_CONTROL, kernels.REINFORCE) else 0,
    )
    preferences = np.zeros((rows * (task.method >= kernels.REINFORCE), mdp.n_actions))
    episode = (
        np.empty((kept, 2), np.int64),
        np.empty(kept),
        np.empty(max(mdp.n_pairs, mdp.n_states), np.int64),
        np.empty(mdp.n_actions + 16),
    )
    words = rng.integers(2**64, size=24, dtype=np.uint64)[8:]
    return Learner(
        weights,
        np.full_like(weights, HEAD_START if task.method == kernels.Q_LEARNING and mdp.discount == 1 else 0),
        preferences,
        np.zeros(16),
        *episode,
        words,
        np.empty(episodes),
        np.empty(episodes, np.int64),
    )


class _Reader:
    def __init__(self, mdp: MDP, task: Task, features: Any, followed: Any) -> None:
        self.mdp, self.method, self.features = mdp, task.method, features
        self.present = np.zeros((mdp.n_states, max(mdp.n_actions, 1)), bool)
        self.present[mdp.storage.pair_states(), mdp.origin.actions] = True
        self.acts = self.present.any(axis=1)
        self.followed = (
            None if followed is None else np.append(mdp.origin.actions, 0).take(followed, mode="clip").astype(np.int64)
        )

    def _by_state(self, weights: Array) -> Array:
        return weights if self.features is None else self.features @ weights

    def read(self, learner: Learner, episodes: int) -> Learned:
        if not (np.isfinite(learner.weights).all() and np.isfinite(learner.preferences).all()):
            raise ModelError("the estimates have diverged; lower step_size, scale the features, or check the rewards")
        sign, table, weights, q, chances = (
            self.mdp.sign,
            self._by_state(learner.weights),
            learner.weights[:, 0],
            None,
            None,
        )
        values, policy = table[:, 0], self.followed
        if self.method >= kernels.REINFORCE:
            preferences = np.where(self.present, self._by_state(learner.preferences), -np.inf)
            chances = np.exp(preferences - np.where(self.acts, preferences.max(axis=1), 0)[:, None])
            chances, policy = chances / np.maximum(chances.sum(axis=1, keepdims=True), 1), preferences.argmax(axis=1)
        elif self.method >= kernels.MC_CONTROL:
            table, weights = np.where(self.present, table, -math.inf), learner.weights
            values, policy, q = table.max(axis=1), table.argmax(axis=1), sign * table + 0.0
        assert policy is not None
        curve = sign * learner.returns[:episodes] + 0.0, learner.lengths[:episodes]
        return Learned(
            self.mdp,
            np.where(self.acts, sign * values + 0.0, 0),
            np.where(self.acts, policy, -1),
            q,
            chances,
            sign * weights + 0.0,
            *curve,
        )
