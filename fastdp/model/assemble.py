"""From a model as given to a checked one that shares no memory with the caller."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.accurate import UNIT
from fastdp.kernels.jit import NO_NUMBERS, NONE, Array
from fastdp.model.given import Form, Given
from fastdp.model.inputs import Outcomes, read_entries, rows_holding
from fastdp.model.pairs import arrange
from fastdp.model.rows import Means, mean_rewards, store_rows
from fastdp.model.sharing import share_rows
from fastdp.model.storage import FrozenArrays, Storage


@dataclass(frozen=True, eq=False)
class Origin(FrozenArrays):
    """What no backup reads: how the stored pairs relate to what the caller gave."""

    form: Form
    n_actions: int
    actions: Array  # uint32 (pairs,)
    places: (
        Array | None
    )  # (pairs,): each pair's place in a flat array of rewards; None if that is its own, or for a table
    rows: Array | None  # (pairs,): each pair's row among the caller's; None if it is its own
    dropped: Array  # (n, 4): the state, action, place and row of each pair that an infinite reward made absent
    outcomes: Outcomes | None  # the caller's rows that can end or whose reward varies; the others are empty


def assemble(given: Given, minimize: bool, normalize: bool) -> tuple[Storage, Origin]:
    form, outcomes, rewards, means = given.form, given.outcomes, given.rewards, None
    _check_rows(given, minimize)
    if not isinstance(rewards, np.ndarray):
        outcomes, means = _per_transition(outcomes, rewards, minimize, 0.0)
        rewards = means.rewards if given.rows is None else means.rewards[given.rows]
    pairs = arrange(form.n_states, given.states, given.actions, rewards, minimize)
    wanted = _compose(given.rows, pairs.source)
    wanted = None if wanted is None else wanted.astype(np.uint32, copy=False)
    kept, pair_row = share_rows(outcomes, wanted, may_repeat=form.layout != "ass" and given.rows is not None)

    def refuse(row: int, cause: str) -> ModelError:
        pair = int(np.argmax(pair_row == row)) if len(pair_row) else row
        state = np.searchsorted(pairs.state_ptr, pair, side="right") - 1
        return ModelError(f"state {state}, action {pairs.actions[pair]}: {cause}")

    rows = store_rows(outcomes, kept, form.n_states, normalize, refuse)
    ends = len(rows.endings) > 0 or bool((pairs.state_ptr[1:] == pairs.state_ptr[:-1]).any())
    storage = Storage(pairs.state_ptr, pairs.rewards, pair_row, rows, ends, 0.0, NO_NUMBERS)
    storage = storage.with_errors(means.errors_of(wanted)) if means else storage
    tabled = form.layout == "table"
    places = given.states * form.pair_shape[1] + given.actions if tabled and pairs.source is not None else None
    origin = Origin(
        form,
        n_actions=pairs.n_actions if form.layout == "pairs" else form.pair_shape[1],
        actions=pairs.actions,
        places=None if tabled else pairs.source,
        rows=wanted,
        dropped=_describe(
            np.isinf(rewards) if pairs.source is not None else [], given.states, given.actions, places, given.rows
        ),
        outcomes=means and _keep(outcomes, means.varies, storage, wanted),
    )
    return storage, origin


def with_rewards(storage: Storage, origin: Origin, given: Any, minimize: bool) -> tuple[Storage, Origin]:
    """Put other rewards on the same rows. They may make more pairs absent, but can bring none back."""
    read, errors, absent = origin.form.read_rewards(given), NO_NUMBERS, np.inf if minimize else -np.inf
    places = origin.places
    if origin.form.layout == "table":
        places = storage.pair_states() * origin.n_actions + origin.actions
    if isinstance(read, np.ndarray):
        revived = read[origin.dropped[:, 2]] != absent
        rewards = read if places is None else read[places]
        outcomes = origin.outcomes and replace(origin.outcomes, rewards=NO_NUMBERS)
    else:
        revived = ~rows_holding(read, absent)[origin.dropped[:, 3]] if len(origin.dropped) else np.zeros(0, bool)
        # The stored rows stand in for the caller's, so their rounding counts.
        spelt, means = _per_transition(_spell_out(storage, origin), read, minimize, (4 * storage.rows.width + 4) * UNIT)
        rewards = means.rewards if origin.rows is None else means.rewards[origin.rows]
        outcomes, errors = spelt.only(means.varies), means.errors_of(origin.rows)
    if revived.any():
        state, action, _, _ = origin.dropped[revived.argmax()]
        raise ModelError(
            f"state {state}, action {action}: the action was absent, so its row was not kept; "
            f"leave its {'cost' if minimize else 'reward'} at {absent}, or build a new model"
        )
    origin = replace(origin, outcomes=outcomes)
    if np.isfinite(rewards).all():
        signed = np.multiply(rewards, -1.0 if minimize else 1.0, dtype=np.float64)
        return replace(storage, rewards=signed).with_errors(errors), origin

    states, actions = storage.pair_states(), origin.actions.astype(np.int64)
    pairs = arrange(storage.n_states, states, actions, rewards, minimize)
    assert pairs.source is not None
    dropped = np.concatenate([origin.dropped, _describe(np.isinf(rewards), states, actions, places, origin.rows)])
    places, rows = _compose(places, pairs.source), _compose(origin.rows, pairs.source)
    storage = replace(storage, state_ptr=pairs.state_ptr, rewards=pairs.rewards, pair_row=storage.row_of(pairs.source))
    return (
        storage.with_errors(errors[pairs.source] if len(errors) else errors),
        replace(origin, actions=pairs.actions, places=places, rows=rows, dropped=dropped),
    )


def _compose(outer: Array | None, inner: Array | None) -> Array | None:
    """`outer[inner]`, where None is the identity."""
    return outer if inner is None else inner if outer is None else outer[inner]


def _describe(dropped: Any, *columns: Array | None) -> Array:
    which = np.flatnonzero(dropped)
    return np.column_stack([which if column is None else column[which] for column in columns]).astype(np.int64)


def _check_rows(given: Given, minimize: bool) -> None:
    rows, count = given.rows, len(given.outcomes)
    if rows is None or len(rows) == 0 or (rows.min() >= 0 and rows.max() < count):
        return
    outside = (rows < 0) | (rows >= count)
    if isinstance(given.rewards, np.ndarray):
        outside &= given.rewards != (np.inf if minimize else -np.inf)
    if outside.any():
        pair = outside.argmax()
        raise ModelError(
            f"state {given.states[pair]}, action {given.actions[pair]}: row {rows[pair]} is out of range; "
            f"transitions has rows 0 to {count - 1}"
        )


def _per_transition(
    outcomes: Outcomes, matrices: list[Any] | None, minimize: bool, error: float
) -> tuple[Outcomes, Means]:
    """Attach the rewards in `matrices`, if any, to the outcomes, and average them by row."""
    absent = np.inf if minimize else -np.inf
    if matrices is not None:
        outcomes = replace(outcomes, rewards=read_entries(matrices, outcomes))
    means = mean_rewards(outcomes, absent, error)
    if matrices is not None and (empty := outcomes.ptr[1:] == outcomes.ptr[:-1]).any():
        means.rewards[empty & rows_holding(matrices, absent)] = absent
    return outcomes, means


def _spell_out(storage: Storage, origin: Origin) -> Outcomes:
    """Lay the stored rows out as the caller's were."""
    assert origin.form.transition_shape
    stored = np.full(np.prod(origin.form.transition_shape[:-1]), NONE)
    stored[slice(None) if origin.rows is None else origin.rows] = storage.row_of(np.arange(len(storage.rewards)))
    return Outcomes(*storage.rows.gather(stored, None)[0].arrays, NO_NUMBERS)


def _keep(outcomes: Outcomes, varies: Array, storage: Storage, wanted: Array | None) -> Outcomes | None:
    """Keep the outcomes that a stored row and its mean reward do not tell."""
    if len(storage.rows.endings):
        ending = storage.rows.endings > 0
        varies[slice(None) if wanted is None else wanted] |= ending[storage.pair_row] if storage.shared else ending
    given = outcomes.ptr, outcomes.successors, outcomes.probabilities
    if 2 * np.count_nonzero(varies) > len(varies) and all(map(np.array_equal, given, storage.rows.arrays)):
        return Outcomes(*storage.rows.arrays, outcomes.rewards)
    return outcomes.only(varies)
