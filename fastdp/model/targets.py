"""Read what is given state by state (sets, values and starts), and find where a model's episodes end."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from fastdp.errors import ModelError
from fastdp.kernels.build import ROW_SUM_TOLERANCE
from fastdp.kernels.jit import Array
from fastdp.model.inputs import numbers
from fastdp.model.labelled import by_label, is_labelled
from fastdp.model.labels import Model
from fastdp.model.mdp import MDP


def read_states(mdp: Model, given: Any, name: str) -> Array:
    """Return as a mask a mask, a collection of states, one state, named sets, or a function of the state."""
    if callable(given):
        return np.fromiter(map(given, mdp.states), bool, mdp.n_states)
    if isinstance(given, Mapping):
        given = [state for state, marked in given.items() if marked]
    elif is_labelled(given) and given.ndim == 1 and set(map(type, marks := given.dropna())) <= {bool, np.bool_}:
        given = by_label(mdp, marks, name, False).astype(bool)
    given = given.item() if isinstance(given, np.ndarray) and given.ndim == 0 else given
    items: Any = [given] if mdp.has_state(given) or isinstance(given, str) or not isinstance(given, Iterable) else given
    items = np.asarray(items) if hasattr(items, "__array__") else list(items)
    mask, array = np.zeros(mdp.n_states, bool), isinstance(items, np.ndarray)
    if len(items) and (items.dtype == bool if array else all(isinstance(one, bool | np.bool_) for one in items)):
        if np.shape(items) not in (mask.shape, getattr(mdp.states, "shape", None)):
            raise ModelError(f"{name} is a mask of shape {np.shape(items)}; give one of shape {mask.shape}")
        return np.array(items).ravel()
    if mdp.sets and not array:
        for one in (named := [one for one in items if isinstance(one, str) and not mdp.has_state(one)]):
            if one not in mdp.sets:
                raise ModelError(f"there is no state or set {one!r}; the sets are {', '.join(mdp.sets)}")
            mask |= mdp.sets[one]
        items = [one for one in items if one not in named]
    if len(items) == mdp.n_states > 2 and all(isinstance(one, Real) and one in (0, 1) for one in items):
        raise ModelError(f"{name} looks like a mask of 0s and 1s; give it as booleans, or list the states")
    mask[mdp.indices(items)] = True
    return mask


def read_values(mdp: Model, given: Any, name: str, infinite: tuple[float, ...] = ()) -> Array:
    """Read an array, a solution, a function of the state, or a dict that is 0 elsewhere, as rewards."""
    if isinstance(getattr(given, "mdp", None), Model):
        if not hasattr(given, "values"):
            raise ModelError(f"{name} is an answer without values; give its .bias, or some other numbers")
        given = given.values if mdp.numbers_like(given.mdp) else given.value
    if isinstance(given := by_label(mdp, given, name, 0.0, by_action=False), Mapping):
        given = np.bincount(mdp.indices(list(given)), numbers(list(given.values()), name), mdp.n_states)
    values = numbers(list(map(given, mdp.states)) if callable(given) else given, name)
    if values.shape not in ((mdp.n_states,), getattr(mdp.states, "shape", None)):
        raise ModelError(f"{name} has shape {values.shape}; give one value for each state, ({mdp.n_states},)")
    values = np.multiply(values.ravel(), mdp.sign, dtype=np.float64)
    if not (finite := np.isfinite(values)).all() and not (finite := finite | np.isin(values, infinite)).all():
        state = int(finite.argmin())
        raise ModelError(f"state {mdp.states[state]!r}: {name} is {mdp.sign * values[state]}; give finite values")
    return values


def read_start(mdp: Model, start: Any) -> Array:
    """Return a state, or a distribution over states, as a distribution."""
    start = by_label(mdp, start, "start", 0.0, by_action=False)
    if isinstance(start, str) and start in mdp.sets and not mdp.has_state(start):
        return mdp.sets[start] / mdp.sets[start].sum()
    if mdp.has_state(start) or not isinstance(start, list | np.ndarray | dict):
        start = {start: 1.0} if mdp.index(start) >= 0 else start
    if isinstance(start, dict):
        start = np.bincount(mdp.indices(list(start)), numbers(list(start.values()), "start"), mdp.n_states)
    chances = numbers(start, "start").astype(np.float64)
    if chances.shape != (mdp.n_states,) or not (chances.min() >= 0 and abs(chances.sum() - 1) <= ROW_SUM_TOLERANCE):
        raise ModelError(
            f"start is neither a state nor a distribution; give {mdp.n_states} probabilities that sum to 1"
        )
    return chances / chances.sum()


def ending_matrix(mdp: MDP) -> Any:
    """Return each pair's chance of ending in each state."""
    kept, n_states = mdp.origin.outcomes, mdp.n_states
    if not (kept and len(mdp.storage.rows.endings)):
        return sparse.csr_array((mdp.n_pairs, n_states))
    rows = np.repeat(np.arange(len(kept)), np.diff(kept.ptr))
    ends = (kept.successors >= n_states) & (kept.successors < 2 * n_states) & (kept.probabilities > 0)
    with np.errstate(all="ignore"):  # the rows of absent actions may hold anything
        chances = kept.probabilities[ends] / np.bincount(rows, kept.probabilities)[rows[ends]]
    matrix = sparse.csr_array((chances, (rows[ends], kept.successors[ends] - n_states)), (len(kept), n_states))
    return matrix if mdp.origin.rows is None else matrix[mdp.origin.rows]


def hits_and_misses(mdp: MDP, target: Array) -> tuple[Array, Array]:
    """Return each pair's chances of ending in the target, and elsewhere."""
    matrix = ending_matrix(mdp)
    return matrix @ target.astype(float), matrix @ (~target).astype(float)
