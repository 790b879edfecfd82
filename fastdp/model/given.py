"""A model as the caller gave it, read but not yet checked: what every way in produces."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import Array
from fastdp.model.inputs import Outcomes, matrices


@dataclass(frozen=True)
class Form:
    """How the caller laid the model out, and so which shapes of rewards fit it."""

    layout: Literal["pairs", "sas", "ass", "table"]
    n_states: int
    pair_shape: tuple[int, ...]  # (pairs,) or (states, actions)
    transition_shape: tuple[int, ...] | None

    def read_rewards(self, rewards: Any) -> Array | list[Any]:
        """Return a reward for each pair, flat, or else the matrices that hold one for each transition."""
        parts, shape = matrices(rewards, "rewards")
        if shape == self.transition_shape:
            return parts
        per_state = self.layout != "pairs" and shape == (self.n_states,)
        if shape == self.pair_shape or per_state:
            array = parts[0] if isinstance(parts[0], np.ndarray) else parts[0].toarray()
            return np.repeat(array, self.pair_shape[1]) if per_state else array.reshape(-1)
        fits = [f"{self.pair_shape} for pairs"]
        fits += [f"({self.n_states},) for states"] * (self.layout != "pairs")
        fits += [f"{self.transition_shape} for transitions"] * (self.transition_shape is not None)
        raise ModelError(f"rewards has shape {shape}; give {', or '.join(fits)}")


@dataclass(frozen=True)
class Given:
    form: Form
    states: Array  # int64 (pairs,)
    actions: Array  # int64 (pairs,)
    rows: Array | None  # (pairs,); None where pair i has row i
    outcomes: Outcomes
    rewards: Array | list[Any] | None  # as `Form.read_rewards` returns them; None where the outcomes have them
