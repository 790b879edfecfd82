"""Keep a simulator's state, which is any nest of tuples, numbers and arrays, as a row of 64-bit words."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastdp.errors import ModelError
from fastdp.kernels.jit import Array
from fastdp.model.compiling import adapter

MOST_BYTES = 2**17


class Part(NamedTuple):
    """A number or an array within the state."""

    offset: int  # in bytes
    example: Array


class Layout:
    """Made from an example state. `read(words)` and `write(words, state)` are for compiled code."""

    def __init__(self, example: Any) -> None:
        self.parts: list[Part] = []
        self.words = 0
        self._nest = self._place(example)
        if not 0 < 8 * self.words <= MOST_BYTES:
            raise ModelError(f"the state takes {8 * self.words:,} bytes; it may take from 1 to {MOST_BYTES:,}")
        self.kind = numba.typeof(self.decode(self.encode(example)))
        self.read, self.write = _reader(self), _writer(self)

    def _place(self, example: Any) -> Any:
        if isinstance(example, tuple):
            return _like(example, map(self._place, example))
        array = np.asarray(example) if isinstance(example, Real | np.ndarray | np.bool_) else np.empty(0, object)
        if array.dtype.kind not in "biuf":
            raise ModelError(
                f"the state holds {example!r}; a Simulator's state is made of numbers, NumPy arrays of numbers, and "
                "tuples of those. For other states, search an object with get_available_actions, step and is_terminal"
            )
        self.parts.append(Part(8 * self.words, array))
        self.words += -(-array.nbytes // 8)
        return len(self.parts) - 1

    def encode(self, state: Any) -> Array:
        row = np.zeros(self.words, np.uint64)
        try:
            for (offset, example), given in zip(self.parts, _flatten(self._nest, state), strict=True):
                cast = np.asarray(given, example.dtype)
                if cast.shape != example.shape or (example.dtype.kind != "f" and (cast != given).any()):
                    raise ValueError
                row.view(np.uint8)[offset : offset + cast.nbytes] = np.frombuffer(cast.tobytes(), np.uint8)
        except (TypeError, ValueError, OverflowError):
            raise ModelError(f"the state {state!r} does not have the form and types of the simulator's start") from None
        return row

    def decode(self, row: Array) -> Any:
        return self.decode_all(row[None])[0]

    def decode_all(self, rows: Array) -> Any:
        """Return array states stacked, and others in a list."""
        data = rows.view(np.uint8)
        columns = [
            data[:, offset : offset + example.nbytes].copy().view(example.dtype).reshape(-1, *example.shape)
            for offset, example in self.parts
        ]

        def gather(nest: Any) -> Any:
            if isinstance(nest, tuple):
                items = zip(*map(gather, nest), strict=True) if nest else [()] * len(rows)
                return list(items if type(nest) is tuple else map(nest._make, items))  # type: ignore[attr-defined]
            column = columns[nest]
            return (
                column if column.ndim > 1 else column.tolist() if column.dtype in (bool, int, float) else list(column)
            )

        return gather(self._nest)

    def mismatch(self, kind: Any, wanted: Any = None) -> str | None:
        """Say why a value of this numba type cannot be stored as a state."""
        wanted = self.kind if wanted is None else wanted
        if isinstance(wanted, types.BaseTuple) and isinstance(kind, types.BaseTuple) and len(kind) == len(wanted):
            return next(filter(None, map(self.mismatch, kind, wanted)), None)
        given, kept = (getattr(one, "dtype", one) if isinstance(one, types.Array) else one for one in (kind, wanted))
        numeric = all(isinstance(one, types.Boolean | types.Integer | types.Float) for one in (given, kept))
        if not numeric or getattr(kind, "ndim", 0) != getattr(wanted, "ndim", 0):
            return f"{kind} where the start has {wanted}; give them the same form"
        if _breadth(given) > _breadth(kept):
            return f"{kind} where the start has {wanted}; write the start's number in the wider type, as in 0.0"
        return None


def _breadth(kind: Any) -> int:
    return isinstance(kind, types.Integer) + 2 * isinstance(kind, types.Float)


def _like(example: tuple[Any, ...], items: Any) -> tuple[Any, ...]:
    return example._make(items) if hasattr(example, "_make") else tuple(items)


def _flatten(nest: Any, state: Any) -> Iterator[Any]:
    if isinstance(nest, tuple):
        for inner, item in zip(nest, state, strict=True):
            yield from _flatten(inner, item)
    else:
        yield state


def _at(context: Any, builder: Any, base: Any, part: Part) -> tuple[Any, Any]:
    """Return the type and value of an array that views one part of the words at `base`."""
    example, number = part.example, numba.from_dtype(part.example.dtype)
    kind, shape = types.Array(number, max(example.ndim, 1), "C"), example.shape or (1,)
    data = builder.gep(builder.bitcast(base, cgutils.voidptr_t), [cgutils.intp_t(part.offset)])
    array = context.make_array(kind)(context, builder)
    sizes, strides = (list(map(cgutils.intp_t, some)) for some in (shape, np.empty(shape, example.dtype).strides))
    data = builder.bitcast(data, context.get_data_type(number).as_pointer())
    context.populate_array(array, data=data, shape=sizes, strides=strides, itemsize=example.itemsize, meminfo=None)
    return kind, array


def _reader(layout: Layout) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        base, parts = context.make_array(signature.args[0])(context, builder, args[0]).data, iter(layout.parts)

        def build(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [build(item) for item in kind])
            array = _at(context, builder, base, next(parts))[1]
            return (
                array._getvalue() if isinstance(kind, types.Array) else context.unpack_value(builder, kind, array.data)
            )

        return build(layout.kind)

    return intrinsic(lambda context, words: (layout.kind(words), emit))


def _writer(layout: Layout) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def unpack(kind: Any, value: Any) -> Iterator[tuple[Any, Any]]:
            if isinstance(kind, types.BaseTuple):
                for index, item in enumerate(kind):
                    yield from unpack(item, builder.extract_value(value, index))
            else:
                yield kind, value

        # A new array may be a view of any old one, so all are read before one is written.
        base, staged = context.make_array(signature.args[0])(context, builder, args[0]).data, []
        spare = cgutils.alloca_once(builder, ir.ArrayType(ir.IntType(64), layout.words))
        items = list(zip(layout.parts, unpack(signature.args[1], args[1]), strict=True))
        for part, (kind, value) in items:
            if part.example.ndim:
                (view, target), (_, copy) = (_at(context, builder, where, part) for where in (base, spare))
                arguments = value, target._getvalue(), copy._getvalue()
                _stage.compile((kind, view, view))
                stage = _stage.overloads[kind, view, view]
                context.add_linking_libs([stage.library])
                staged.append(
                    (context.call_internal(builder, stage.fndesc, stage.signature, arguments), target, copy, part)
                )
        for moved, target, copy, part in staged:
            with builder.if_then(moved):
                cgutils.memcpy(builder, target.data, copy.data, cgutils.intp_t(part.example.size))
        for part, (kind, value) in items:
            if not part.example.ndim:
                view, target = _at(context, builder, base, part)
                context.pack_value(builder, view.dtype, context.cast(builder, value, kind, view.dtype), target.data)

    return intrinsic(lambda context, words, state: (types.void(words, state), emit))


@adapter
def _stage(array: Array, target: Array, copy: Array) -> bool:
    """Copy an array, unless it is the target changed in place."""
    if array.shape != target.shape:
        raise ModelError("step returned an array whose shape is not that of the start's; keep the shape fixed")
    if array.ctypes.data == target.ctypes.data and array.strides == target.strides:
        return False
    source, flat = array.flat, copy.flat
    for index in range(copy.size):
        flat[index] = source[index]
    return True
