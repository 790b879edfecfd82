"""Three processor instructions that numba has no name for."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


@intrinsic
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, with one rounding."""
    real = types.float64
    return real(real, real, real), lambda context, builder, signature, args: builder.fma(*args)


@intrinsic
def select(context: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no` for integers, never as a branch: which action is best is hard to predict."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return yes(condition, yes, yes), emit


@intrinsic
def prefetch(context: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the cache. An index out of range does no harm."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address, flag = builder.bitcast(builder.gep(data, [args[1]]), ir.IntType(8).as_pointer()), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        read, keep, not_code = flag(0), flag(3), flag(1)
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind), [address, read, keep, not_code]
        )

    return types.void(array, types.uint64), emit
