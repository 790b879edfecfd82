"""UMB, the exchange format of the Storm and PRISM model checkers.

`umbi` handles the archive and its index. Plain vectors go through NumPy, since umbi takes microseconds an item.
"""

import sys
import tarfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastdp.archive import replacing
from fastdp.errors import ModelError, extra
from fastdp.kernels.jit import Array
from fastdp.model.given import Form, Given
from fastdp.model.inputs import Outcomes
from fastdp.model.mdp import MDP


def _umbi() -> Any:
    if sys.version_info < (3, 12):
        raise ImportError("UMB files need Python 3.12 or later, as umbi does")
    return extra("umbi", "files")


class _File:
    def __init__(self, path: Path) -> None:
        self._tar = _umbi().tar.TarCoder(path)
        self.index = _umbi().umb.index.UmbIndex.from_json(self._tar.read_json("index.json"))
        self.index.validate()

    def indices(self, name: str, default: range) -> Array:
        data = self._tar.read_file(f"{name}.bin", optional=True)
        return np.array(default) if data is None else np.frombuffer(data, "<i8")

    def numbers(self, name: str, kind: Any) -> Array:
        if kind == _double():
            return np.frombuffer(self._tar.read_file(f"{name}.bin"), "<f8")
        return np.array(self._tar.read_vector(f"{name}.bin", kind), float)

    def mask(self, name: str) -> Array:
        bits = np.unpackbits(np.frombuffer(self._tar.read_file(f"{name}.bin"), np.uint8), bitorder="little")
        return (
            bits[: self.index.transition_system.num_states]
            .astype(bool)
            .reshape(self.index.transition_system.num_states)
        )

    def annotations(self, group: str) -> dict[str, tuple[str, Any]]:
        """Return the folder and the description of each, by the name that users know."""
        found = (self.index.annotations or {}).get(group, {})
        return {one.alias or name: (f"annotations/{group}/{name}", one) for name, one in found.items()}


def _double() -> Any:
    return _umbi().binary.SizedType(_umbi().datatypes.NumericPrimitiveType.DOUBLE, 64)


def read(path: Path, reward: str | None, discount: float, minimize: bool, normalize: bool) -> MDP:
    """A state's choices become its actions 0, 1 and so on, and its labels become the model's `sets`."""
    try:
        file = _File(path)
        given, sets = _given(file, path, reward), _sets(file)
    except ModelError:
        raise
    except (tarfile.TarError, EOFError, OSError, ValueError, LookupError, AssertionError, zlib.error) as error:
        raise ModelError(f"{path} is cut off, damaged or not a UMB file ({error!r}); export it again") from None
    return replace(MDP._build(given, discount, minimize, normalize), sets=sets)


def _sets(file: _File) -> dict[str, Array]:
    labels = file.annotations("aps").items()
    sets = {name: file.mask(f"{folder}/states/values") for name, (folder, one) in labels if "states" in one.applies_to}
    return sets | (
        {"initial": file.mask("state-is-initial")} if file.index.transition_system.num_initial_states else {}
    )


def _given(file: _File, path: Path, reward: str | None) -> Given:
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
    n_states, n_pairs, kind = system.num_states, system.num_choices, system.branch_probability_type
    state_ptr = file.indices("state-to-choices", range(n_states + 1))
    ptr, successors = file.indices("choice-to-branches", range(n_pairs + 1)), file.indices("branch-to-target", range(0))
    states = np.repeat(np.arange(n_states), np.diff(state_ptr))
    chances = np.ones(len(successors)) if kind is None else file.numbers("branch-to-probability", kind)
    fits = len(states) == n_pairs == len(ptr) - 1 and ptr[0] == 0 and ptr[-1] == len(chances) == len(successors)
    if not (fits and (np.diff(ptr) >= 0).all() and ((successors >= 0) & (successors < n_states)).all()):
        raise ModelError(f"{path} is damaged: its choices and branches do not fit together; export it again")

    rewards, paid = file.annotations("rewards"), dict[str, Any]()
    if reward not in rewards and (reward is not None or len(rewards) > 1):
        raise ModelError(f"{path} has the rewards {', '.join(map(repr, rewards)) or 'none'}; choose one with reward=")
    if rewards:
        folder, one = rewards[reward or next(iter(rewards))]
        paid = {part: file.numbers(f"{folder}/{part}/values", one.type) for part in one.applies_to}
    by_pair = paid.get("states", np.zeros(n_states))[states] + paid.get("choices", 0)
    by_branch = np.repeat(by_pair, np.diff(ptr)) + paid["branches"] if "branches" in paid else np.empty(0)
    actions = np.arange(n_pairs) - state_ptr[states]
    form = Form("table", n_states, (n_states, int(actions.max(initial=-1)) + 1), None)
    outcomes = Outcomes(ptr.astype(np.uint32), successors.astype(np.uint32), chances, by_branch)
    return Given(form, states, actions, None, outcomes, None if "branches" in paid else by_pair)


def write(mdp: MDP, path: Any) -> None:
    """The format has no endings, labels, discount or action numbers. Its one reward is each pair's mean."""
    umbi, storage = _umbi(), mdp.storage
    if len(storage.rows.endings):
        raise ModelError("UMB cannot hold done outcomes; lead them to a terminal state instead, or save as .npz")
    index, rows, sets = umbi.umb.index, storage.unshared_rows(None), dict(mdp.sets)
    initial = sets.pop("initial", np.arange(mdp.n_states) == 0)
    system = index.TransitionSystem(
        num_players=1,
        num_states=mdp.n_states,
        num_initial_states=int(initial.sum()),
        num_choices=mdp.n_pairs,
        num_branches=len(rows.successors),
        branch_probability_type=_double(),
    )
    described = {"rewards": {"reward": index.AnnotationDescription("reward", None, ["choices"], _double())}}
    if sets:
        described["aps"] = {
            name: index.AnnotationDescription(name, None, ["states"], umbi.binary.BOOL1) for name in sets
        }
    vectors = {
        "state-is-initial": _bits(initial),
        "state-to-choices": storage.state_ptr.astype("<u8"),
        "choice-to-branches": rows.ptr.astype("<u8"),
        "branch-to-target": rows.successors.astype("<u8"),
        "branch-to-probability": rows.probabilities.astype("<f8"),
        "annotations/rewards/reward/choices/values": (mdp.sign * storage.rewards + 0.0).astype("<f8"),
    } | {f"annotations/aps/{name}/states/values": _bits(mask) for name, mask in sets.items()}
    tar = umbi.tar.TarCoder()
    tar.add_json("index.json", index.UmbIndex(1, transition_system=system, annotations=described).to_json())
    for name, vector in vectors.items():
        tar.add_file(f"{name}.bin", vector.tobytes())
    with replacing(path) as draft:
        tar.write(draft, compression=None)  # gzip would take a hundred times as long


def _bits(mask: Array) -> Array:
    return np.packbits(np.pad(mask, (0, -len(mask) % 64)), bitorder="little")
