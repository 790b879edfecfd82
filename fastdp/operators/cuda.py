"""What fastdp asks of a GPU: CuPy's arrays and sparse matrices, and the running of a numba kernel."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, NamedTuple

from fastdp.errors import DeviceError
from fastdp.kernels import ptx

BLOCK = 128  # threads


class Device(NamedTuple):
    name: str
    arrays: ModuleType
    sparse: ModuleType
    load: Callable[[Any], Callable[..., None]]  # a numba overload -> run(workers, *its arguments after the first)
    workers: int  # enough to keep it busy


def cuda() -> Device:
    try:
        import cupy
        import cupyx.scipy.sparse
    except ImportError as error:
        raise DeviceError(
            f'device="cuda" needs CuPy ({error}); install it with pip install ".[gpu]" in fastdp\'s folder'
        ) from None
    try:
        return Device(f"cuda:{cupy.cuda.runtime.getDevice()}", cupy, cupyx.scipy.sparse, _load, 2**20)
    except RuntimeError as error:
        raise DeviceError(
            f'CuPy finds no GPU that it can use ({error}); check nvidia-smi, or use device="cpu"'
        ) from None


def translated(compiled: Any) -> str:
    if ptx.llvm.llvm_version_info < (20,):
        raise DeviceError('a Dynamics on a GPU needs numba 0.62 or later; run pip install ".[gpu]" in fastdp\'s folder')
    try:
        return ptx.translate(compiled, _libdevice)
    except ptx.UnsupportedError as error:
        raise DeviceError(
            f"the model's function cannot run on a GPU: {error}. Or pass model.to_mdp(), which lists it on the CPU"
        ) from None


def _libdevice() -> str:
    try:
        from cuda.pathfinder import find_bitcode_lib

        return str(find_bitcode_lib("device"))
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            f"mathematical functions need CUDA's libdevice ({error}); run pip install \".[gpu]\" in fastdp's folder"
        ) from None


def _load(compiled: Any) -> Callable[..., None]:
    import cupy

    with TemporaryDirectory() as folder:  # CuPy takes PTX only from a file
        (path := Path(folder, "kernel.ptx")).write_text(translated(compiled))
        kernel = cupy.RawModule(path=str(path)).get_function(ptx.ENTRY)
    return lambda workers, *given: kernel((-(-workers // BLOCK),), (BLOCK,), (*ptx.flattened((workers, given)),))
