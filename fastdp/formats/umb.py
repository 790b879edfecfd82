"""UMB, the exchange format of the Storm and PRISM model checkers, through `umbi`."""

import sys
import tarfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastdp.archive import replacing
from fastdp.errors import ModelError, extra
from fastdp.model.given import Form, Given
from fastdp.model.inputs import Outcomes
from fastdp.model.mdp import MDP


def _umbi() -> Any:
    if sys.version_info < (3, 12):
        raise ImportError("UMB files need Python 3.12 or later, as umbi does")
    return extra("umbi", "files")


def read(path: Path, reward: str | None, discount: float, minimize: bool, normalize: bool) -> MDP:
    """A state's choices become its actions 0, 1 and so on, and its labels become the model's `sets`."""
    umbi = _umbi()
    try:
        file = umbi.umb.read(path)
    except (tarfile.TarError, EOFError, OSError, ValueError, LookupError, AssertionError) as error:
        raise ModelError(f"{path} is cut off, damaged or not a UMB file ({error!r}); export it again") from None
    system = file.index.transition_system
    if (
        system.time != "discrete"
        or system.num_players > 1
        or system.num_observations
        or "interval" in str(system.branch_probability_type).lower()
    ):
        raise ModelError(
            f"{path} has continuous time, several players, observations or intervals; give an MDP or a Markov chain"
        )
    counts = system.num_states, system.num_choices
    state_ptr, ptr = (
        np.array(given or range(count + 1))
        for given, count in zip((file.state_to_choices, file.choice_to_branches), counts, strict=True)
    )
    states, successors = (
        np.repeat(np.arange(counts[0]), np.diff(state_ptr)),
        np.array(file.branch_to_target or [], np.uint32),
    )
    chances = np.array(file.branch_to_probability or np.ones(len(successors)), float)
    if (
        len(states) != counts[1]
        or len(ptr) != counts[1] + 1
        or (np.diff(ptr) < 0).any()
        or not ptr[-1] - ptr[0] == len(chances) == len(successors)
    ):
        raise ModelError(f"{path} is damaged: its choices and branches do not fit together; export it again")

    rewards = _annotations(file, "rewards")
    if reward not in rewards and (reward is not None or len(rewards) > 1):
        raise ModelError(f"{path} has the rewards {', '.join(map(repr, rewards)) or 'none'}; choose one with reward=")
    paid: dict[str, Any] = rewards[reward] if reward else next(iter(rewards.values()), {})
    by_pair = np.array(paid.get("states", np.zeros(counts[0])), float)[states] + np.array(paid.get("choices", 0), float)
    by_branch = (
        np.repeat(by_pair, np.diff(ptr)) + np.array(paid["branches"], float) if "branches" in paid else np.empty(0)
    )
    actions = np.arange(counts[1]) - state_ptr[states]
    form = Form("table", counts[0], (counts[0], int(actions.max(initial=-1)) + 1), None)
    given = Given(
        form,
        states,
        actions,
        None,
        Outcomes(ptr.astype(np.uint32), successors, chances, by_branch),
        None if "branches" in paid else by_pair,
    )
    sets = {
        name: np.array(marks["states"], bool) for name, marks in _annotations(file, "aps").items() if "states" in marks
    }
    initial = {"initial": np.array(file.state_is_initial, bool)} if any(file.state_is_initial) else {}
    return replace(MDP._build(given, discount, minimize, normalize), sets=sets | initial)


def _annotations(file: Any, group: str) -> dict[str, Any]:
    found = (file.annotations or {}).get(group, {})
    return {file.index.annotations[group][name].alias or name: values for name, values in found.items()}


def write(mdp: MDP, path: Any) -> None:
    """The format has no endings, labels, discount or action numbers. Its one reward is each pair's mean."""
    umbi, storage = _umbi(), mdp.storage
    if len(storage.rows.endings):
        raise ModelError("UMB cannot hold done outcomes; lead them to a terminal state instead, or save as .npz")
    index, kinds, sized = umbi.umb.index, umbi.datatypes, umbi.binary.SizedType
    real, flag, rows = (
        sized(kinds.NumericPrimitiveType.DOUBLE, 64),
        sized(kinds.PrimitiveType.BOOL, 1),
        storage.unshared_rows(None),
    )
    initial, sets = (
        mdp.sets.get("initial", np.arange(mdp.n_states) == 0),
        {name: mask for name, mask in mdp.sets.items() if name != "initial"},
    )
    system = index.TransitionSystem(
        num_players=1,
        num_states=mdp.n_states,
        num_initial_states=int(initial.sum()),
        num_choices=mdp.n_pairs,
        num_branches=len(rows.successors),
        branch_probability_type=real,
    )
    described = {"rewards": {"reward": index.AnnotationDescription("reward", None, ["choices"], real)}}
    values = {"rewards": {"reward": {"choices": (mdp.sign * storage.rewards + 0.0).tolist()}}}
    if sets:
        described["aps"] = {name: index.AnnotationDescription(name, None, ["states"], flag) for name in sets}
        values["aps"] = {name: {"states": mask.tolist()} for name, mask in sets.items()}
    file = umbi.umb.ExplicitUmb(
        index.UmbIndex(1, transition_system=system, annotations=described), initial.tolist(), storage.state_ptr.tolist()
    )
    file.choice_to_branches, file.branch_to_target, file.branch_to_probability = (
        array.tolist() for array in rows.arrays
    )
    file.annotations = values
    with replacing(path) as draft:
        umbi.umb.write(file, draft)
