"""Put the rows and columns of a pandas Series or DataFrame in the model's order."""

from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import Array
from fastdp.model.labels import Labels, Model, number_of


def is_labelled(given: Any) -> bool:
    return hasattr(given, "iloc")


def by_label(mdp: Model, given: Any, name: str, fill: Any, by_action: bool = True) -> Any:
    """Return a pandas object as an array, with `fill` for what it leaves out. Return anything else as it is."""
    if not is_labelled(given):
        return given
    array = given.to_numpy()
    axes = [("state", mdp.states), ("action", mdp.actions)][: array.ndim if by_action else 1]
    for axis, ((kind, labels), index) in enumerate(zip(axes, given.axes, strict=False)):
        if (places := _places(labels, index, f"{name}'s {('index', 'header')[axis]}", kind)) is not None:
            shape = (*array.shape[:axis], len(labels), *array.shape[axis + 1 :])
            placed = np.full(shape, fill, np.result_type(array, np.asarray(fill)))
            placed.swapaxes(0, axis)[places] = array.swapaxes(0, axis)
            array = placed
    return array


def _places(labels: Labels, index: Any, name: str, kind: str) -> Array | None:
    """Return the number of each entry, or None if the index has nothing to match and the order is all there is."""
    numbered = index.name is None and index.dtype.kind in "iu" and len(index) == len(labels)
    counts = numbered and np.array_equal(index, np.arange(len(labels)))
    if counts and number_of(labels, 0) is None:  # spares matching a default index label by label
        return None
    places, plain = _numbers(labels, index), isinstance(labels, range)
    if (places < 0).any():
        if counts or (plain and (places < 0).all() and index.dtype.kind not in "iuf"):
            return None
        stray = index[[int(places.argmin())]].tolist()[0]
        raise ModelError(f"{name} has {stray!r}, and there is no such {kind}; mend it, or give .to_numpy() in order")
    if (repeats := np.bincount(places, minlength=1)).max() > 1:
        raise ModelError(f"{name} has {labels[int(repeats.argmax())]!r} twice; give each {kind} once")
    if numbered and index.min() == 0 and index.max() == len(labels) - 1 and (places != index).any():
        raise ModelError(
            f"{name} has numbers that may mean {kind}s or their places, and those differ in this model; "
            f'name it, as in .rename_axis("{kind}"), or give .to_numpy()'
        )
    return places


def _numbers(labels: Labels, index: Any) -> Array:
    """-1 stands for no match. A label may be given as it prints, which is how a CSV file has it."""
    if isinstance(labels, range) and index.dtype.kind in "iu" and not index.hasnans:
        return np.where((index >= 0) & (index < len(labels)), index.to_numpy(np.int64), -1)
    entries = [int(one) if isinstance(one, float) and one.is_integer() else one for one in index.tolist()]
    numbers = [number_of(labels, one) for one in entries]
    printed: dict[Any, int] = {str(label): number for number, label in enumerate(labels)} if None in numbers else {}
    found = [printed.get(one, -1) if number is None else number for one, number in zip(entries, numbers, strict=True)]
    return np.array(found, np.int64)
