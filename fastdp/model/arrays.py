"""Read a model from arrays and sparse matrices."""

from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels import build
from fastdp.model.given import Form, Given
from fastdp.model.inputs import MAX_STATES, check_size, integers, is_matrix_list, matrices, read_rows


def read_pairs(states: Any, actions: Any, transitions: Any, rewards: Any, rows: Any) -> Given:
    states, actions = integers(states, "states"), integers(actions, "actions")
    rows = None if rows is None else integers(rows, "rows")
    parts, shape = matrices(transitions, "transitions")
    if len(shape) != 2 or shape[1] == 0:
        raise ModelError(f"transitions has shape {shape}; give a matrix with a column for each state")
    check_size(shape[1], MAX_STATES, "states")
    aligned = ("transitions", shape[0]) if rows is None else ("rows", len(rows))
    for name, length in (("actions", len(actions)), aligned):
        if length != len(states):
            raise ModelError(f"states has length {len(states)}, but {name} has {length}; give one for each pair")
    form = Form("pairs", shape[1], (len(states),), shape)
    return Given(form, states, actions, rows, read_rows(parts), form.read_rewards(rewards))


def read_arrays(transitions: Any, rewards: Any, layout: str | None) -> Given:
    if layout not in (None, "sas", "ass"):
        raise ModelError(f'layout is {layout!r}; give "sas" for (S, A, S) or "ass" for (A, S, S)')
    parts, shape = matrices(transitions, "transitions")
    allowed = [layout] if layout else ["ass"] if is_matrix_list(transitions) else ["sas", "ass"]
    fitting = [name for name in allowed if len(shape) == 3 and 0 not in shape and shape[name.index("s")] == shape[2]]
    if not fitting:
        shapes = " or ".join(f"({', '.join(name.upper())})" for name in allowed)
        raise ModelError(f"transitions has shape {shape}; give {shapes}, or use from_pairs for one row per pair")
    if len(fitting) == 2 and shape[0] > 1:
        raise ModelError(
            f"transitions has shape {shape}, which reads both ways; "
            'pass layout="sas" for (state, action, next state) or layout="ass" for (action, state, next state)'
        )
    by_state = fitting[0] == "sas"
    n_states, n_actions = shape[2], shape[1 if by_state else 0]
    check_size(n_states, MAX_STATES, "states")
    form = Form("sas" if by_state else "ass", n_states, (n_states, n_actions), shape)
    outcomes = read_rows(parts)
    states, actions = np.empty((2, n_states * n_actions), np.int64)
    rows = None if by_state else np.empty(len(states), np.uint32)
    build.list_grid(n_states, n_actions, states, actions, np.empty(0, np.uint32) if rows is None else rows)
    return Given(form, states, actions, rows, outcomes, form.read_rewards(rewards))
