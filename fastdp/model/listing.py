"""Store a `Dynamics` as an `MDP`, and decide for a solver which of the two it gets."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fastdp.errors import ModelError
from fastdp.kernels.jit import NO_INDICES, NO_NUMBERS, Array, all_threads
from fastdp.model.assemble import Origin
from fastdp.model.dynamics import COMFORTABLE, Dynamics
from fastdp.model.given import Form
from fastdp.model.inputs import MAX_ENTRIES, Outcomes, check_count, check_size
from fastdp.model.labels import Outline
from fastdp.model.mdp import MDP
from fastdp.model.rows import store_rows
from fastdp.model.sharing import share_rows
from fastdp.model.stage import Block, Stage
from fastdp.model.storage import Rows, Storage
from fastdp.model.table import read_table
from fastdp.threads import share_out


def as_model(model: Any, discount: float | None = None) -> MDP | Dynamics:
    """Like `as_mdp`, but leave a `Dynamics` as it is if it is to be solved matrix-free."""
    model = model if isinstance(model, Dynamics) and model.is_matrix_free else as_mdp(model)
    return model if discount is None else model.replace(discount=discount)


def as_mdp(model: Any) -> MDP:
    """Accept an `MDP` or a `Dynamics`, or read afresh any object with `nS`, `nA`, `gamma` and the table `P`."""
    if isinstance(model, MDP):
        return model
    if isinstance(model, Dynamics):
        if model.matrix_free:
            raise ModelError(
                "this needs the model's stored graph, and matrix_free=True forbids it; pass model.to_mdp()"
            )
        return stored(model)
    if isinstance(model, Outline):
        raise ModelError(
            "this needs the whole model, of which this process has only a block or the labels; a model that is split "
            "among ranks is for discounted solve and evaluate, and solve_horizon"
        )
    if hasattr(model, "action_space") and not hasattr(model, "gamma"):
        raise ModelError(
            "this needs a model, and got an environment; read its table with MDP.from_gymnasium(env, discount=...), "
            "or search it live through Simulator.from_env(env)"
        )
    missing = [name for name in ("nS", "nA", "gamma", "P") if not hasattr(model, name)]
    if missing:
        raise ModelError(
            f"{type(model).__name__} is not a model: it lacks {', '.join(missing)}. Give an object with nS, nA, gamma "
            "and P, a Dynamics, or an MDP from MDP.from_pairs, from_arrays, from_table, from_function or fastdp.load. "
            "A Simulator is for search alone"
        )
    sizes = check_count(model.nS, "nS"), check_count(model.nA, "nA")
    return MDP._build(read_table(model.P, *sizes), model.gamma, minimize=False, normalize=False)


def stored(model: Dynamics) -> MDP:
    if "mdp" not in model.known:
        memory = (
            os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 16 * COMFORTABLE
        )
        if model.stored_bytes() > memory / 3:
            raise ModelError(
                "this needs the model's stored graph, which would take about "
                f"{model.stored_bytes() / 1e9:,.0f} GB, over "
                "a third of the memory. Discounted solve and evaluate, solve_horizon, solve_average, search and "
                "simulate do without it"
            )
        storage, actions = listed(model, model.stages[0])
        storage, outcomes = _with_chances(model, storage) if len(model.stages) > 1 else tidied(storage, model.n_states)
        form = Form("table", model.n_states, (model.n_states, model.n_actions), None)
        origin = Origin(form, model.n_actions, actions, None, None, np.empty((0, 4), np.int64), outcomes)
        model.known["mdp"] = MDP(storage, origin, model.discount, model.minimize, model.states, model.actions)
    mdp = model.known["mdp"]
    return mdp if mdp.discount == model.discount else mdp.replace(discount=model.discount)


def listed(
    model: Dynamics, stage: Stage, states: range | None = None, threads: int | None = None
) -> tuple[Storage, Array]:
    """Return the pairs of some states, or of all, and their actions."""
    blocks: list[Any] = model.map_blocks(stage, Block.copy, threads, None, states)
    sizes = np.array(
        [(0, 0, 0), *((part.n_states, len(actions), len(part.rows.successors)) for _, part, actions in blocks)]
    )
    starts, ends = sizes.cumsum(axis=0).tolist(), any(block.storage.ends for block in blocks)
    n_states, n_pairs, n_entries = starts[-1]
    check_size(max(n_pairs, n_entries), MAX_ENTRIES, "transitions")
    state_ptr, ptr, actions, successors = (
        np.zeros(size, np.uint32) for size in (n_states + 1, n_pairs + 1, n_pairs, n_entries)
    )
    rewards, errors, chances = np.empty(n_pairs), np.empty(n_pairs), np.empty(n_entries)

    def move(place: int) -> None:
        (_, part, taken), blocks[place] = blocks[place], None
        states, pairs, entries = map(slice, starts[place], starts[place + 1])
        state_ptr[1:][states], ptr[1:][pairs] = part.state_ptr[1:] + pairs.start, part.rows.ptr[1:] + entries.start
        actions[pairs], rewards[pairs], errors[pairs] = taken, part.rewards, part.errors
        successors[entries], chances[entries] = part.rows.successors, part.rows.probabilities

    share_out(range(len(blocks)), lambda: move, threads or all_threads())
    storage = Storage(
        state_ptr,
        rewards,
        NO_INDICES,
        Rows(ptr, successors, chances, stage.n_events, NO_NUMBERS),
        ends,
        0.0,
        NO_NUMBERS,
    )
    if stage.kind == "chance" and ends:
        raise stage.diagnose(int(np.diff(state_ptr).argmin()), 0, *model.settings)
    return storage.with_errors(errors) if errors.any() else storage, actions


def tidied(storage: Storage, n_states: int) -> tuple[Storage, Outcomes | None]:
    """Share equal rows, and take the endings out of them."""
    ends = storage.ends and storage.rows.successors.max(initial=0) >= n_states
    outcomes = Outcomes(*storage.rows.arrays, NO_NUMBERS, bool(ends))
    kept, pair_row = share_rows(outcomes, None, may_repeat=False)
    if kept is not None or ends:
        rows = store_rows(outcomes, kept, n_states, True, lambda row, cause: ModelError(cause))
        storage = replace(storage, pair_row=pair_row, rows=replace(rows, width=rows.width + storage.rows.width))
    return storage, outcomes if ends else None


def _with_chances(model: Dynamics, decisions: Storage) -> tuple[Storage, None]:
    """Pairs that lead to one post-decision state share its row, which is the product of the chances."""
    used, pair_row = np.unique(decisions.rows.successors, return_inverse=True)
    matrix, width = sparse.eye_array(model.stages[0].n_targets, format="csr")[used], 0
    rewards, sizes, errors = np.zeros((3, len(used)))
    for stage in model.stages[1:]:
        chance = listed(model, stage)[0]
        rewards, sizes = rewards + matrix @ chance.rewards, sizes + matrix @ np.abs(chance.rewards)
        errors = errors + matrix @ chance.errors if chance.slack else errors
        width += 2 * stage.n_events + int(np.diff(matrix.indptr).max(initial=0))
        matrix = matrix @ chance.rows.matrix(stage.n_targets)
    width += int(np.diff(matrix.indptr).max(initial=0))
    rows = Rows(matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data, width, NO_NUMBERS)
    storage = replace(
        decisions, rewards=decisions.rewards + rewards[pair_row], pair_row=pair_row.astype(np.uint32), rows=rows
    )
    return storage.with_errors((1.01 * errors + rows.error * sizes)[pair_row] if sizes.any() else NO_NUMBERS), None
