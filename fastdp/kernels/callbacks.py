"""Call Python from a kernel. Unlike a ctypes callback, this lets exceptions and Ctrl-C through."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def call_python(context: Any, address: Any, arguments: Any, like: Any) -> Any:
    """Call the object whose `id` is `address` on a tuple of numbers. The result has the type of `like`."""
    returned = types.unliteral(like)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        python = context.get_python_api(builder)
        lock = python.gil_ensure()

        def leave_if(failed: Any) -> None:
            with cgutils.if_unlikely(builder, failed):
                python.gil_release(lock)
                context.call_conv.return_exc(builder)

        values = cgutils.unpack_tuple(builder, args[1])
        boxed = [python.from_native_value(kind, value) for kind, value in zip(arguments, values, strict=True)]
        result = python.call_function_objargs(builder.inttoptr(args[0], python.pyobj), boxed)
        for item in boxed:
            python.decref(item)
        leave_if(cgutils.is_null(builder, result))
        native = python.to_native_value(returned, result)
        python.decref(result)
        leave_if(native.is_error)
        python.gil_release(lock)
        return native.value

    return returned(types.int64, arguments, returned), emit
