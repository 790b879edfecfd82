"""Read a policy in any of its forms, and turn it into a model with one action."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastdp.errors import ModelError
from fastdp.kernels import build
from fastdp.kernels.accurate import REWARD_ERROR
from fastdp.kernels.jit import NO_INDICES, NO_NUMBERS, NONE, Array, frozen, split
from fastdp.model.inputs import MAX_ENTRIES, Outcomes, check_size, integers, numbers
from fastdp.model.labelled import by_label, is_labelled
from fastdp.model.labels import Model, naming, number_of
from fastdp.model.mdp import MDP
from fastdp.model.rows import mean_rewards
from fastdp.model.sampler import running_sums
from fastdp.model.storage import Rows, Storage

MAX_TABLE = 2**31  # cells in a dense (states, actions) table


class Policy(NamedTuple):
    pairs: Array  # (states,): the pair taken, or the likeliest one; `NONE` in a terminal state
    weights: Array | None  # (pairs,), not yet divided by their sums; None if the policy is deterministic

    @property
    def rule(self) -> Array:
        """For a matrix-free model, whose pairs are actions and whose weights are a (states, actions) table."""
        return self.pairs if self.weights is None else self.weights

    def chain(self, storage: Storage, threads: int | None) -> Storage:
        """Return the model in which each state has only the policy's mixture of actions."""
        if self.weights is not None:
            return _mix(storage, self.weights)
        chain, acts = storage.restrict(self.pairs, threads), self.pairs != NONE
        if storage.slack:
            chain = chain.with_errors(storage.errors.take(self.pairs, mode="clip") * acts)
        if not storage.ends and acts.all():
            return chain
        # Unlike a solver's working copy, this is a model in its own right, and needs its endings.
        endings = np.ones(len(chain.rows))
        taken = storage.rows.endings[storage.row_of(self.pairs[acts])] if len(storage.rows.endings) else 0.0
        endings[chain.row_of(np.flatnonzero(acts))] = taken
        return replace(chain, ends=True, rows=replace(chain.rows, endings=endings))

    def _weights(self, storage: Storage) -> Array:
        if self.weights is not None:
            return self.weights
        weights = np.zeros(len(storage.rewards))
        weights[self.pairs[self.pairs != NONE]] = 1
        return weights

    def running_sums(self, storage: Storage) -> Array:
        """Return each pair's probability added to those before it in its state, to draw from."""
        return running_sums(storage.state_ptr, self._weights(storage))

    def matrix(self, storage: Storage) -> Any:
        """Return each state's probability of each pair."""
        weights, states = self._weights(storage), storage.pair_states()
        pairs = np.flatnonzero(weights)
        shares = weights[pairs] / np.bincount(states, weights)[states[pairs]]
        return sparse.csr_array((shares, (states[pairs], pairs)), (storage.n_states, len(weights)))


def check_table_size(shape: tuple[int, ...], mend: str) -> None:
    if math.prod(shape) > MAX_TABLE:
        raise ModelError(f"a table of shape {shape} is past the limit of {MAX_TABLE:,} cells; {mend}")


def actions_of(mdp: Model, pairs: Array, out: Array | None = None) -> Array:
    """Turn each state's choice into its action, or -1. A choice is a pair, or in a matrix-free model the action."""
    actions = np.empty(len(pairs), np.int64) if out is None else out
    if isinstance(mdp, MDP):
        build.look_up_actions(split(len(pairs)), frozen(pairs), mdp.origin.actions, actions)
    else:
        actions[:] = pairs.view(np.int32)
    return actions


def policy_array(mdp: Model, policy: Any, asked: Array | None = None) -> Array:
    """Return a policy in any form as (S,) action numbers or (S, A) probabilities. A function is `asked` of a mask."""
    if hasattr(policy, "horizon"):
        raise ModelError("a finite-horizon solution has a policy for each stage; give one, as in solution.policy[0]")
    if isinstance(getattr(policy, "mdp", None), Model) and not mdp.numbers_like(policy.mdp):
        policy = partial(_choice_of, policy)
    policy = policy.probabilities if getattr(policy, "logit_scale", None) else getattr(policy, "policy", policy)
    if is_labelled(policy) and policy.ndim == 1 and not (isinstance(mdp.actions, range) and policy.dtype.kind in "iuf"):
        policy = dict(zip(mdp.states, by_label(mdp, policy, "the policy", None), strict=False))
    elif is_labelled(policy):
        policy = by_label(mdp, policy, "the policy", -1 if policy.ndim == 1 else 0)
    if callable(policy) or isinstance(policy, Mapping):
        policy = _tabulate(mdp, policy if callable(policy) else policy.get, asked)
    if sparse.issparse(policy):
        check_table_size(policy.shape, "give one action for each state")
        policy = policy.toarray()
    array = numbers(policy, "a policy that is not a function or a dict")
    if array.shape not in ((mdp.n_states,), (mdp.n_states, mdp.n_actions)):
        raise ModelError(
            f"the policy has shape {array.shape}; give ({mdp.n_states},) actions "
            f"or ({mdp.n_states}, {mdp.n_actions}) probabilities"
        )
    return array


def _choice_of(solution: Any, state: Any) -> Any:
    if not getattr(solution, "logit_scale", None):
        return solution.action(state)
    chances = solution.probabilities[solution.mdp.index(state)]
    return {solution.mdp.actions[action]: chances[action] for action in np.flatnonzero(chances).tolist()}


def read_policy(mdp: MDP, policy: Any, spread: bool = False, ignored: Array | None = None) -> Policy:
    """Read (S,) actions, (S, A) probabilities, a function or mapping from states to either, or a solution.

    With `spread`, weight on an absent action goes to the state's other actions. What the policy says of the
    `ignored` states, a mask, does not matter. A solution's policy stops at its own targets.
    """
    acts = np.diff(mdp.storage.state_ptr) > 0
    with naming(mdp.states, mdp.actions):
        array = policy_array(mdp, policy, acts if ignored is None else acts & ~ignored)
        if hasattr(policy, "error_bound") and array.ndim == 1 and (stops := acts & (array < 0)).any():
            pairs = _read_array(mdp, array, spread, stops).pairs
            return Policy(np.where(stops, NONE, pairs), None)
        return _read_array(mdp, array, spread, ignored)


def _read_array(mdp: MDP, array: Array, spread: bool, ignored: Array | None) -> Policy:
    if ignored is not None and array.shape in ((mdp.n_states,), (mdp.n_states, mdp.n_actions)):
        states, array = np.flatnonzero(ignored & (np.diff(mdp.storage.state_ptr) > 0)), array.copy()
        lowest = mdp.origin.actions[mdp.storage.state_ptr[states]]
        array[states] = lowest if array.ndim == 1 else np.equal.outer(lowest, np.arange(mdp.n_actions))
    if array.shape == (mdp.n_states, mdp.n_actions):
        return _stochastic(mdp, array.astype(np.float64, copy=False), spread)
    if array.dtype.kind == "f":  # None, for a terminal state, has become NaN
        array = np.where(np.diff(mdp.storage.state_ptr) > 0, array, -1)
    actions, pairs = integers(array, "policy"), np.empty(mdp.n_states, np.uint32)
    state = build.find_pairs(mdp.storage.state_ptr, mdp.origin.actions, actions, pairs)
    if state < 0:
        return Policy(pairs, None)
    if spread and actions.min() >= -1 and actions.max() < mdp.n_actions:
        return _stochastic(mdp, np.equal.outer(np.maximum(actions, 0), np.arange(mdp.n_actions)).astype(float), spread)
    raise _absent(mdp, state, actions[state])


def read_choice(mdp: Model, chosen: Any) -> int | Array | None:
    """Read what a policy gives for one state: an action's label, probabilities, or a dict of them. None if neither."""
    chosen = chosen.item() if isinstance(chosen, np.ndarray) and chosen.ndim == 0 else chosen
    if (
        number := number_of(mdp.actions, int(chosen) if isinstance(chosen, float) and chosen.is_integer() else chosen)
    ) is not None:
        return number
    if isinstance(chosen, Mapping) and None not in (places := [number_of(mdp.actions, label) for label in chosen]):
        return np.bincount(np.array(places, int), numbers(list(chosen.values()), "the policy"), mdp.n_actions)
    listed = isinstance(chosen, Sequence | np.ndarray) and not isinstance(chosen, str) and len(chosen) == mdp.n_actions
    return numbers(chosen, "the policy").astype(float).reshape(mdp.n_actions) if listed else None


def _tabulate(mdp: Model, choose: Any, asked: Array | None) -> Array:
    """Ask for each state's action, or its probabilities. Where terminal states are not known, any may be blank."""
    actions, table = np.full(mdp.n_states, -1), None
    counted = mdp.n_actions if isinstance(mdp.actions, range) else 0
    for state, label in enumerate(mdp.states) if asked is None else compress(enumerate(mdp.states), asked.tolist()):
        if type(chosen := choose(label)) is int and 0 <= chosen < counted:  # the usual case, ten times as quick
            actions[state] = chosen
            continue
        row = read_choice(mdp, chosen)
        blank = chosen is None or (isinstance(chosen, Real) and (chosen == -1 or math.isnan(chosen)))
        if row is None and (asked is not None or not blank):
            raise ModelError(
                f"state {state}: the policy gives {'nothing' if chosen is None else repr(chosen)}; give an action, "
                f"such as {', '.join(map(repr, mdp.actions[:6]))}, or {mdp.n_actions} probabilities"
            )
        if not isinstance(row, np.ndarray):
            actions[state] = -1 if row is None else row
            continue
        if table is None:
            check_table_size((mdp.n_states, mdp.n_actions), "give one action for each state")
            table = np.zeros((mdp.n_states, mdp.n_actions))
        table[state] = row
    return actions if table is None else table + np.equal.outer(actions, np.arange(mdp.n_actions))


def _absent(mdp: MDP, state: int, action: int) -> ModelError:
    present = mdp.origin.actions[mdp.storage.state_ptr[state] : mdp.storage.state_ptr[state + 1]]
    listed = f"{[mdp.actions[one] for one in present[:12].tolist()]}{' and more' * (len(present) > 12)}"
    where = f"state {state}, action {action}" if action >= 0 else f"state {state}"
    return ModelError(f"{where}: the policy takes an action that is absent; choose among {listed}")


def check_probabilities(table: Array, acts: Array) -> None:
    invalid = ~((table >= 0) & (table < np.inf)) & acts[:, None]
    if invalid.any():
        state, action = np.argwhere(invalid)[0]
        raise ModelError(
            f"state {state}, action {action}: the policy's probability is {table[state, action]}; give 0 to 1"
        )
    with np.errstate(all="ignore"):
        sums = table.sum(axis=1)
    if (wrong := acts & (np.abs(sums - 1) > build.ROW_SUM_TOLERANCE)).any():
        raise ModelError(
            f"state {wrong.argmax()}: the policy's probabilities sum to {sums[wrong.argmax()]:.9g}; make it 1"
        )


def read_any_policy(model: Model, policy: Any, ignored: Array | None = None) -> Policy:
    """Also for a matrix-free model, where it is a backup that finds an absent action."""
    if isinstance(model, MDP):
        return read_policy(model, policy, ignored=ignored)
    with naming(model.states, model.actions):
        array = policy_array(model, policy)
        if array.ndim == 2:
            check_probabilities(array, acts := np.asarray(array.any(axis=1)))
            return Policy(
                np.where(acts, array.argmax(axis=1), NONE).astype(np.uint32), np.array(array, float, order="C")
            )
        actions = integers(np.nan_to_num(array, nan=-1), "policy")
        if (outside := (actions < -1) | (actions >= model.n_actions)).any():
            raise ModelError(
                f"state {outside.argmax()}: the policy's action is {actions[outside.argmax()]}; give 0 to "
                f"{model.n_actions - 1}"
            )
        return Policy(actions.astype(np.uint32), None)


def _stochastic(mdp: MDP, table: Array, spread: bool) -> Policy:
    states, state_ptr = mdp.storage.pair_states(), mdp.storage.state_ptr
    acts = np.diff(state_ptr) > 0
    check_probabilities(table, acts)
    weights = table[states, mdp.origin.actions]
    taken = np.bincount(states[weights > 0], minlength=mdp.n_states)
    if spread:
        weights[taken[states] == 0] = 1.0
    elif (wrong := acts & (taken < np.count_nonzero(table, axis=1))).any():
        state = int(wrong.argmax())
        present = mdp.origin.actions[state_ptr[state] : state_ptr[state + 1]]
        raise _absent(mdp, state, np.setdiff1d(np.flatnonzero(table[state]), present)[0])
    pairs = np.full(mdp.n_states, NONE)
    if acts.any():
        likeliest = np.maximum.reduceat(weights, state_ptr[:-1][acts])[(acts.cumsum() - 1)[states]]
        first = np.where(weights == likeliest, np.arange(len(weights)), len(weights))
        pairs[acts] = np.minimum.reduceat(first, state_ptr[:-1][acts])
    return Policy(pairs, None if np.count_nonzero(weights) == np.count_nonzero(acts) else weights)


def _mix(storage: Storage, weights: Array) -> Storage:
    n_states, rows, states = storage.n_states, storage.rows, storage.pair_states()
    check_size(storage.spelt_out_entries, MAX_ENTRIES, "transitions once the policy mixes its rows")
    means = mean_rewards(Outcomes(storage.state_ptr, NO_INDICES, weights, storage.rewards), -np.inf, REWARD_ERROR)
    by_pair = Policy(NO_INDICES, weights).matrix(storage)
    pairs, shares = by_pair.indices, by_pair.data
    mixture = sparse.csr_array((shares, storage.row_of(pairs), by_pair.indptr), (n_states, len(rows)))
    mixed = mixture @ rows.matrix(
        max(n_states, int(rows.successors.max(initial=0)) + 1)
    )  # a rank's rows lead beyond it
    endings = NO_NUMBERS
    if storage.ends:
        endings = (mixture @ rows.endings if len(rows.endings) else 0.0) + (np.diff(storage.state_ptr) == 0)
    most_mixed = int(np.bincount(states[pairs]).max())
    width = max(int(np.diff(mixed.indptr).max()), 1) + 2 * (rows.width + most_mixed)
    mixed_rows = Rows(mixed.indptr.astype(np.uint32), mixed.indices.astype(np.uint32), mixed.data, width, endings)
    state_ptr = np.arange(n_states + 1, dtype=np.uint32)
    errors = means.errors
    if storage.slack:
        errors = 1.01 * np.bincount(states[pairs], shares * storage.errors[pairs], n_states) + (
            errors if len(errors) else 0
        )
    return Storage(state_ptr, means.rewards, NO_INDICES, mixed_rows, storage.ends, 0.0, NO_NUMBERS).with_errors(errors)
