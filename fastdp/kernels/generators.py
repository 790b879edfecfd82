"""Hand a NumPy generator to compiled code as plain numbers, which need no reference counting."""

import ctypes
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

GENERATOR = numba.typeof(np.random.default_rng(0))
_BIT_GENERATOR = numba.typeof(np.random.PCG64(0))
_FIELDS = "state_address", "fnptr_next_uint64", "fnptr_next_uint32", "fnptr_next_double"
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def addresses(rng: np.random.Generator) -> tuple[int, ...]:
    """They hold for as long as `rng` lives."""
    # The capsule points at NumPy's `bitgen_t`: the state, and then these three functions.
    return tuple((ctypes.c_int64 * 4).from_address(_capsule_pointer(rng.bit_generator.capsule, b"BitGenerator")))


@intrinsic
def generator_at(context: Any, where: Any) -> Any:
    """Undo `addresses`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        generator = cgutils.create_struct_proxy(GENERATOR)(context, builder)
        source = cgutils.create_struct_proxy(_BIT_GENERATOR)(context, builder)
        for name, address in zip(_FIELDS, cgutils.unpack_tuple(builder, args[0]), strict=True):
            setattr(source, name, address)
        source.state = source.state_address
        generator.bit_generator = source._getvalue()
        return generator._getvalue()

    return GENERATOR(where), emit
