"""Models and solutions, to and from the native file. docs/files.md is the specification."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, replace
from numbers import Integral
from typing import Any

import numpy as np

from fastdp import archive
from fastdp.errors import ModelError
from fastdp.kernels.jit import Array
from fastdp.model.assemble import Origin
from fastdp.model.given import Form
from fastdp.model.inputs import Outcomes, check_discount
from fastdp.model.labels import Grid, Labels, Model, Names, Outline
from fastdp.model.mdp import MDP
from fastdp.model.part import Part, cut, even_work, make_part
from fastdp.model.ranks import Ranks, block_at
from fastdp.model.storage import Rows, Storage
from fastdp.solvers.criteria import AverageSolution
from fastdp.solvers.horizon import HorizonSolution
from fastdp.solvers.solution import History, Scoring, Solution

# The class of each kind of answer, with its fields that go in the header and those that are arrays.
ANSWERS = {
    "solution": (Solution, ("error_bound", "policy_loss", "iterations", "method", "logit_scale"), ("values", "policy")),
    "horizon": (HorizonSolution, ("horizon", "error_bound"), ("values", "policy")),
    "average": (AverageSolution, ("error_bound", "policy_loss", "iterations"), ("gain", "policy")),
}
HISTORY = "change", "error_bound", "seconds", "step", "values"
ROWS, OUTCOMES = ("ptr", "successors", "probabilities", "endings"), ("ptr", "successors", "probabilities", "rewards")
ORIGIN = "actions", "places", "rows", "dropped"


def write(item: Any, path: Any) -> None:
    kind = next((name for name, (cls, _, _) in ANSWERS.items() if isinstance(item, cls)), "model")
    model = item if kind == "model" else item.mdp
    header = {"kind": kind, "discount": model.discount, "minimize": model.minimize, "sets": list(model.sets)}
    header |= {"states": _pack_labels(model.states), "actions": _pack_labels(model.actions)}
    arrays = {f"set.{place}": mask for place, mask in enumerate(model.sets.values())}
    if isinstance(model, MDP):
        storage, origin, header["grid"] = model.storage, model.origin, model.grid
        header |= {
            "width": storage.rows.width,
            "form": astuple(origin.form),
            "done": bool(origin.outcomes and origin.outcomes.ends),
        }
        arrays |= _fields(storage, "", ("state_ptr", "rewards", "pair_row", "errors")) | _fields(
            storage.rows, "rows.", ROWS
        )
        arrays |= _fields(origin, "pairs.", ORIGIN) | _fields(origin.outcomes, "outcomes.", OUTCOMES)
    if kind != "model":
        header["answer"] = {name: getattr(item, name) for name in ANSWERS[kind][1]}
        arrays |= _fields(item, "answer.", ANSWERS[kind][2])
    if kind == "solution":
        arrays |= _fields(item.history, "history.", HISTORY) | {"history.step": item.history.step.astype(str)}
        header["scoring"] = item.scoring[1:]
        if isinstance(model, MDP) and item.scoring.rewards is not model.storage.rewards:
            arrays["scoring.rewards"] = item.scoring.rewards
    archive.write(path, header, arrays)


def read(path: Any) -> Any:
    header, arrays = archive.read(path)
    if header.get("kind") == "checkpoint":
        raise ModelError(f"{path} is a checkpoint; go on from it by passing checkpoint= to the call that made it")
    with _trusting(path):
        return _unpack(header, arrays)


def read_part(path: Any, ranks: Ranks) -> Part:
    """Read only this rank's block. The ranks share out the work of checking the file for damage."""
    with archive.opened(path) as (header, arrays):
        if header.get("kind") != "model":
            raise ModelError(f"{path} holds a {header.get('kind')}, and comm= reads only a model; leave it out")
        ranks.agree(file=[array.checksum for array in arrays.values()])
        for array in list(arrays.values())[ranks.rank :: ranks.size]:
            array.verify()
        ranks.numbers()
        with _trusting(path):
            whole, storage = _outline(header, {}), _storage(header, arrays)
            if storage.n_states != whole.n_states:
                raise ValueError("its arrays do not fit together")
            starts = even_work(storage, ranks.size)
            storage, actions = cut(storage, arrays["pairs.actions"], block_at(starts, ranks.rank))
            _check(storage, actions, whole)
    return make_part(whole, ranks, starts, storage, actions)


@contextmanager
def _trusting(path: Any) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{path} is damaged ({error!r}); copy or save it again") from None


def _fields(item: Any, prefix: str, names: tuple[str, ...]) -> dict[str, Array]:
    return {prefix + name: getattr(item, name) for name in names if getattr(item, name, None) is not None}


def _outline(header: dict[str, Any], sets: dict[str, Array]) -> Outline:
    labels = _labels(header["states"]), _labels(header["actions"])
    return Outline(check_discount(header["discount"]), header["minimize"], *labels, sets)


def _unpack(header: dict[str, Any], arrays: dict[str, Any]) -> Any:
    model: Model = _outline(header, {name: arrays[f"set.{place}"] for place, name in enumerate(header["sets"])})
    if "form" in header:
        grid = tuple(header["grid"]) if header.get("grid") else None
        model = MDP(*_stored(header, arrays, model), **vars(model), grid=grid)
    if header["kind"] == "model":
        return model
    cls, _, names = ANSWERS[header["kind"]]
    fields = header["answer"] | {name: arrays[f"answer.{name}"] for name in names}
    if any(fields[name].shape[-1] != model.n_states for name in names):
        raise ValueError("the answer does not fit the model")
    if cls is Solution:
        arrays["history.step"] = arrays["history.step"].astype(object)
        rewards = arrays.get("scoring.rewards", model.storage.rewards if isinstance(model, MDP) else np.empty(0))
        history: list[Any] = [arrays.get(f"history.{name}") for name in HISTORY]
        fields |= {"history": History(*history), "scoring": Scoring(rewards, *header["scoring"])}
    return cls(mdp=model, **fields)


def _storage(header: dict[str, Any], arrays: dict[str, Any]) -> Storage:
    """Put the arrays together without reading them."""
    ptr, successors, chances, endings = (arrays[f"rows.{name}"] for name in ROWS)
    state_ptr, rewards, pair_row, errors = (arrays[name] for name in ("state_ptr", "rewards", "pair_row", "errors"))
    rows = Rows(ptr, successors, chances, header["width"], endings)
    return Storage(state_ptr, rewards, pair_row, rows, len(endings) > 0, 0.0, errors)


def _check(storage: Storage, actions: Array, model: Model) -> None:
    """Kernels trust their indices, so no file may bring a bad one."""
    rows, pair_row, n_pairs = storage.rows, storage.pair_row, len(storage.rewards)
    sound = _is_csr(storage.state_ptr, actions, storage.rewards, model.n_actions) and _is_csr(
        *rows.arrays, model.n_states
    )
    sound &= len(rows.endings) in (0, len(rows)) and len(storage.errors) in (0, n_pairs)
    sound &= (len(pair_row) == n_pairs and pair_row.max() < len(rows)) if len(pair_row) else len(rows) == n_pairs
    if not (sound and pair_row.dtype == np.uint32 and np.isfinite(storage.rewards).all()):
        raise ValueError("its arrays do not fit together")


def _stored(header: dict[str, Any], arrays: dict[str, Any], model: Model) -> tuple[Storage, Origin]:
    storage, (actions, places, rows, dropped) = (
        _storage(header, arrays),
        (arrays.get(f"pairs.{name}") for name in ORIGIN),
    )
    _check(storage, arrays["pairs.actions"], model)
    kept = [arrays[f"outcomes.{name}"] for name in OUTCOMES] if "outcomes.ptr" in arrays else None
    sound = not kept or (_is_csr(kept[0], kept[1], kept[2], 2**32) and len(kept[3]) in (0, len(kept[1])))
    if not sound or storage.n_states != model.n_states or actions is None or dropped is None:
        raise ValueError("its arrays do not fit together")
    storage = replace(storage, ends=storage.ends or bool((np.diff(storage.state_ptr) == 0).any()))
    form = Form(*(tuple(part) if isinstance(part, list) else part for part in header["form"]))  # type: ignore[arg-type]
    outcomes = Outcomes(kept[0], kept[1], kept[2], kept[3], header["done"]) if kept else None
    return storage.with_errors(storage.errors), Origin(form, model.n_actions, actions, places, rows, dropped, outcomes)


def _is_csr(ptr: Array, indices: Any, numbers: Array, limit: int) -> bool:
    typed = (ptr.dtype, indices.dtype, numbers.dtype, ptr.ndim, indices.ndim) == (
        np.uint32,
        np.uint32,
        np.float64,
        1,
        1,
    )
    fits = typed and ptr[0] == 0 and (ptr[1:] >= ptr[:-1]).all() and indices.shape == numbers.shape == (ptr[-1],)
    return bool(fits and (len(indices) == 0 or int(indices.max()) < limit))


def _pack_labels(labels: Labels) -> Any:
    return (
        labels.stop
        if isinstance(labels, range)
        else {"shape": labels.shape}
        if isinstance(labels, Grid)
        else list(map(_pack, labels))
    )


def _labels(packed: Any) -> Labels:
    return (
        range(packed)
        if isinstance(packed, int)
        else Grid(tuple(packed["shape"]))
        if isinstance(packed, dict)
        else Names(map(_label, packed))
    )


def _pack(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    if label is None or isinstance(label, str | Integral | float):
        return label
    if isinstance(label, tuple):
        return list(map(_pack, label))
    if isinstance(label, frozenset | bytes):
        return {"set" if isinstance(label, frozenset) else "bytes": list(map(_pack, label))}
    raise ModelError(
        f"the label {label!r} cannot be saved; labels may be integers, floats, strings, bytes, None, and "
        "tuples and frozensets of those"
    )


def _label(packed: Any) -> Any:
    if isinstance(packed, dict):
        return frozenset(map(_label, packed["set"])) if "set" in packed else bytes(packed["bytes"])
    return tuple(map(_label, packed)) if isinstance(packed, list) else packed
