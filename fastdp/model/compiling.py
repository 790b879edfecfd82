"""Compile a user's plain functions, with the helpers that they call, and say why if that cannot be done."""

import inspect
import re
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AbstractTemplate, infer
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import lower_builtin, overload

from fastdp.errors import ModelError
from fastdp.kernels.jit import OPTIONS, Kernel
from fastdp.model.inputs import numbers

# Users' code may allocate, and gets Python's errors for a bad index or a division by zero.
USER_OPTIONS = {
    "_nrt": True,
    "forceinline": True,
    "boundscheck": True,
    "no_cfunc_wrapper": True,
    "error_model": "python",
}
NUMBER = numba.types.Boolean | numba.types.Integer | numba.types.Float
_KNOWN_TO_NUMBA = {"numpy", "numba", "random", "scipy"}


@overload(float, strict=False)
def _float_of_bool(x: Any) -> Any:
    """`float(won)` is a natural reward, and numba lacks it."""
    return (lambda x: 1.0 * x) if isinstance(x, numba.types.Boolean) else None


def with_item(items: tuple[int, ...], place: int, value: int) -> tuple[int, ...]:
    """Return a tuple of integers with one item changed. Unlike slicing, this compiles when `place` is a variable."""
    changed = list(items)
    changed[place] = value
    return tuple(changed)


@overload(with_item, strict=False, jit_options={"forceinline": True})
def _with_item(items: Any, place: Any, value: Any) -> Any:
    def change(items: Any, place: Any, value: Any) -> Any:
        if not -len(items) <= place < len(items):
            raise IndexError("with_item: the place is out of range")
        return tuple_setitem(items, place + len(items) * (place < 0), np.int64(value))

    return change


@cache
def _record(names: tuple[str, ...]) -> Any:
    return namedtuple("Params", names)


@infer
class _FieldByName(AbstractTemplate):
    """A dict of params becomes a named tuple, which `params["price"]` must still read.

    An overload could return an array only by counting references.
    """

    key = "static_getitem"

    def generic(self, arguments: Any, _: Any) -> Any:
        record, name = arguments
        if isinstance(record, numba.types.BaseNamedTuple) and isinstance(name, str) and name in record.fields:
            return record[record.fields.index(name)](record, numba.types.literal(name))
        return None


@lower_builtin("static_getitem", numba.types.BaseNamedTuple, numba.types.StringLiteral)
def _field_by_name(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    record, name = signature.args
    field = builder.extract_value(values[0], record.fields.index(name.literal_value))
    return impl_ret_borrowed(context, builder, signature.return_type, field)


def freeze_params(params: Any) -> Any:
    """Return a copy that compiled code can read, and that nobody can change."""
    if params is None or isinstance(params, int | float | np.number | np.bool_):
        return params
    if isinstance(params, tuple):
        items = map(freeze_params, params)
        return params._make(items) if hasattr(params, "_make") else tuple(items)
    fields = vars(params) if is_dataclass(params) or isinstance(params, SimpleNamespace) else params
    try:
        if isinstance(fields, Mapping):
            return _record(tuple(sorted(fields)))(**{name: freeze_params(value) for name, value in fields.items()})
    except (TypeError, ValueError) as error:
        raise ModelError(f"params cannot be compiled: {error}") from None
    array = numbers(params, "params").copy()
    array.setflags(write=False)
    return array


def adapter(function: Kernel, **options: Any) -> Any:
    """Compile the code between a kernel and a user's function, which must free what that allocates."""
    return numba.njit(function, **OPTIONS | {"_nrt": True, "forceinline": True} | options)


def parameters(function: Any, role: str) -> list[str]:
    """Name those that fastdp should fill: all without a default, and `rng` or `params` even with one."""
    found = inspect.signature(_plain(function, role)).parameters.values()
    return [one.name for one in found if one.default is one.empty or one.name in ("rng", "params")]


def compile_function(function: Any, role: str, *argument_types: Any, counted: bool = True) -> tuple[Any, Any]:
    """Return the function compiled with the values that its globals have now, and the type of its result.

    Unless references must be `counted`, that is left out of a function that allocates nothing: it can double the time.
    """
    function = _plain(function, role)
    try:
        inspect.signature(function).bind(*argument_types)
    except TypeError as error:
        raise ModelError(
            f"{role} is called with {len(argument_types)} arguments, which {function.__name__} does not take: {error}"
        ) from None
    if not counted:
        with suppress(ModelError):
            result = result_type(compiled := _snapshot(function, {}, False), role, *argument_types)
            if not any(re.search("NRT_MemInfo_(alloc|new)", code) for code in compiled.inspect_llvm().values()):
                return compiled, result
    compiled = _snapshot(function, {}, True)
    return compiled, result_type(compiled, role, *argument_types)


def compile_typed(function: Any, role: str, returns: Any, *argument_types: Any) -> Kernel:
    compiled, result = compile_function(function, role, *argument_types)
    if not isinstance(result, returns):
        raise ModelError(f"{role} returns {result}; make it return {'a number' if returns is NUMBER else 'an integer'}")
    return compiled


def result_type(compiled: Any, role: str, *argument_types: Any) -> Any:
    function = compiled.py_func
    try:
        return numba.typeof(compiled).get_call_type(compiled.typingctx, argument_types, {}).return_type
    except (NumbaError, UnsupportedBytecodeError) as error:
        raise ModelError(
            f"{role} (the function {function.__name__}) cannot be compiled: {_reason(error)}\n"
            "Compiled code may use numbers, tuples, NumPy arrays, math, and other such functions."
        ) from error


def _plain(function: Any, role: str) -> FunctionType:
    function = getattr(function, "py_func", function)
    if not isinstance(function, FunctionType):
        raise ModelError(f"{role} is a {type(function).__name__}; give a plain function, written with def or lambda")
    return function


def _snapshot(function: FunctionType, seen: dict[FunctionType, Any], counted: bool) -> Any:
    """numba freezes globals when it first compiles a function, so each use compiles copies of it and its helpers."""
    if function in seen:
        return seen[function]
    scope = {"__name__": function.__module__, "__builtins__": __builtins__}
    cells = tuple(CellType() for _ in function.__closure__ or ())
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    seen[function] = numba.njit(copy, **USER_OPTIONS | {"_nrt": counted})

    def frozen(value: Any) -> Any:
        plain = value if isinstance(value, ModuleType) else getattr(value, "py_func", value)
        if (
            isinstance(plain, FunctionType)
            and plain is not with_item
            and (plain.__module__ or "").partition(".")[0] not in _KNOWN_TO_NUMBA
        ):
            return _snapshot(plain, seen, counted)
        return tuple(map(frozen, value)) if type(value) in (list, tuple) else value

    scope |= {
        name: frozen(function.__globals__[name]) for name in _names(function.__code__) if name in function.__globals__
    }
    for cell, given in zip(cells, function.__closure__ or (), strict=True):
        cell.cell_contents = frozen(given.cell_contents)
    return seen[function]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _reason(error: Exception) -> str:
    """The first lines of numba's message that say something, and the line of the user's code."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("Failed in ")]
    cause = " ".join(lines[:2] if lines[0].endswith(":") else lines[:1])
    place = re.search(r'File "(.*?)", line (\d+)', text)
    return f"{cause} ({place[1]}, line {place[2]})" if place else cause


def constant(value: Any) -> Callable[..., Any]:
    """Return a compiled function that ignores its arguments."""
    return numba.njit(lambda *_: value, **USER_OPTIONS)
