"""A schedule is a number, or a function of the share of the episodes that is over, from 0 to 1."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastdp.kernels.jit import NO_NUMBERS, Array, frozen

KNOTS = 4096  # the most times that a schedule is asked


def linear(start: float, end: float, until: float = 1.0) -> Callable[[float], float]:
    """Go evenly from `start` to `end` over the share `until` of the episodes, and then stay there."""
    if not 0 < until <= 1:
        raise ValueError(f"until is {until!r}; give a share of the episodes, above 0 and at most 1")
    return lambda share: start + (end - start) * min(share / until, 1.0)


def exponential(start: float, end: float, until: float = 1.0) -> Callable[[float], float]:
    """Like `linear`, by equal factors."""
    if not (start > 0 and end > 0):
        raise ValueError("an exponential schedule needs a start and an end above 0")
    power = linear(0, 1, until)
    return lambda share: start * (end / start) ** power(share)


def by_episode(schedule: Any, episodes: int, name: str, most: float = np.inf) -> Array:
    if schedule is None:
        return NO_NUMBERS
    shares = np.linspace(0, 1, min(episodes, KNOTS))
    try:
        values = np.array(
            [float(schedule(share)) for share in shares.tolist()] if callable(schedule) else [float(schedule)]
        )
    except TypeError:
        values = np.full(1, np.nan)
    if not ((values >= 0) & (values <= most) & (values < np.inf)).all():
        raise ValueError(
            f"{name} must be a number from 0{f' to {most:g}' if most < np.inf else ' up'}, or a schedule that gives one"
        )
    return frozen(values[np.arange(episodes) * len(values) // episodes])
