"""Gymnasium in both directions: learn from a live environment, and offer a model as one."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from fastdp.errors import ModelError, extra
from fastdp.kernels.jit import Array, frozen
from fastdp.kernels.sampling import draw_once
from fastdp.model.inputs import optional_count
from fastdp.model.labels import Grid, Labels, Names, number_of
from fastdp.model.listing import as_mdp
from fastdp.model.mdp import MDP
from fastdp.model.policies import check_table_size
from fastdp.model.targets import read_start


class Teacher:
    """A live environment, as the kernel calls it. `outline` is a model with only its states and actions."""

    def __init__(self, env: Any, discount: float | None, start: Any) -> None:
        if discount is None or start is not None:
            raise ValueError("a live environment needs discount=, and chooses its own start")
        self.env = env
        self.seed: int | None = None  # for the next reset
        self.timed = getattr(getattr(env, "spec", None), "max_episode_steps", None) is not None
        states, actions = _labels(env.observation_space, "observation"), _labels(env.action_space, "action")
        check_table_size((len(states), len(actions)), "use smaller spaces")
        pairs = np.divmod(np.arange(len(states) * len(actions)), len(actions))
        nowhere = sparse.eye_array(1, len(states))
        blank = MDP.from_pairs(*pairs, nowhere, np.zeros(len(pairs[0])), np.zeros(len(pairs[0]), int))
        self.outline = MDP(blank.storage, blank.origin, 1.0, False, states, actions)
        self.reset, self.step = self._reset, self._step  # bound once, so that their addresses last

    def _number(self, observation: Any) -> int:
        label = tuple(observation.tolist()) if isinstance(observation, np.ndarray) and observation.ndim else observation
        number = number_of(self.outline.states, label.item() if isinstance(label, np.ndarray) else label)
        if number is None:
            raise ModelError(f"the observation {observation!r} is outside {self.env.observation_space}; mend the space")
        return number

    def _reset(self, _: int) -> int:
        (observation, _), self.seed = self.env.reset(seed=self.seed), None
        return self._number(observation)

    def _step(self, action: int) -> tuple[int, float, bool, float]:
        label = self.outline.actions[action]
        observation, reward, terminated, truncated, _ = self.env.step(
            np.array(label) if hasattr(self.env.action_space, "nvec") else label
        )
        return (
            0 if terminated else self._number(observation),
            float(reward),
            bool(terminated),
            0.0 if truncated else 1.0,
        )


def _labels(space: Any, name: str) -> Labels:
    kind = type(space).__name__
    if kind == "Discrete":
        return Names(range(int(space.start), int(space.start + space.n))) if space.start else range(int(space.n))
    if kind == "MultiDiscrete" and space.nvec.ndim == 1 and not space.start.any():
        return Grid(tuple(space.nvec.tolist()))
    if kind == "Tuple" and all(type(part).__name__ == "Discrete" and not part.start for part in space.spaces):
        return Grid(tuple(int(part.n) for part in space.spaces))
    raise ModelError(f"the {name} space is {space}; give a Discrete one, or a Tuple or MultiDiscrete counted from 0")


def to_gymnasium(mdp: Any, start: Any = None, max_steps: int | None = None) -> Any:
    """Return a Gymnasium environment whose observations and actions are the model's numbers. Costs are negated.

    `start` is a state or a distribution; by default, any state that has an action. `info["action_mask"]` marks the
    actions that are present, and an absent one counts as the lowest of those. After `max_steps` an episode is cut off.
    """
    mdp = as_mdp(mdp)
    return _environment_class()(mdp, start_sums(mdp, start), optional_count(max_steps, "max_steps") or math.inf)


def start_sums(mdp: MDP, start: Any) -> Array:
    """Return the running sums of the chances of starting in each state. By default all that have an action share."""
    acts = np.diff(mdp.storage.state_ptr) > 0
    chances = acts + 0.0 if start is None else read_start(mdp, start)
    if chances[~acts].any() or not chances.any():
        raise ModelError("an episode cannot start in a terminal state; give a start that has an action")
    sums = chances.cumsum()
    return frozen(sums / sums[-1])


@cache
def _environment_class() -> Any:
    gymnasium = extra("gymnasium", "gymnasium")

    class Environment(gymnasium.Env):  # type: ignore[name-defined]
        def __init__(self, mdp: MDP, starts: Any, max_steps: float) -> None:
            self.mdp, self._starts, self._max_steps, self.state, self._steps = mdp, starts, max_steps, -1, 0
            self.observation_space, self.action_space = map(gymnasium.spaces.Discrete, (mdp.n_states, mdp.n_actions))

        def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
            super().reset(seed=seed)
            self.state, self._steps = (
                int(self._starts.searchsorted(self.np_random.random() * self._starts[-1], "right")),
                0,
            )
            return self.state, self._info()

        def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
            if self.state < 0 or not len(present := self._present()):
                raise gymnasium.error.ResetNeeded("the episode is over, or has not begun; call reset")
            if not 0 <= action < self.mdp.n_actions or action % 1:
                raise ModelError(f"there is no action {action!r}; give 0 to {self.mdp.n_actions - 1}")
            stream = np.array([self.np_random.bit_generator.random_raw()], np.uint64)
            self.state, reward, done = draw_once(
                self.mdp.sampler, self.state, int(action if action in present else present[0]), stream
            )
            self._steps += 1
            return self.state, reward, done or not len(self._present()), self._steps >= self._max_steps, self._info()

        def _present(self) -> Any:
            return self.mdp.origin.actions[slice(*self.mdp.storage.state_ptr[self.state : self.state + 2])]

        def _info(self) -> dict[str, Any]:
            mask = np.zeros(self.mdp.n_actions, np.int8)
            mask[self._present()] = 1
            return {"action_mask": mask}

    return Environment
