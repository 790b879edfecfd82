"""Where a call runs: on this CPU, on a GPU, or across MPI ranks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastdp.errors import DeviceError
from fastdp.model.part import Part
from fastdp.model.ranks import Ranks
from fastdp.solvers.places.base import Place
from fastdp.solvers.places.cluster import Cluster
from fastdp.solvers.places.gpu import Gpu


@contextmanager
def placed(model: Any, threads: int | None, device: str, comm: Any, gather: bool) -> Iterator[Place]:
    comm = model.comm if comm is None and isinstance(model, Part) else comm
    if comm is not None:
        with Ranks(comm) as ranks:
            if device != "cpu":
                raise ValueError(f"comm= solves on each rank's CPU; drop device={device!r}")
            yield Cluster(ranks, threads, gather)
    elif device == "cpu":
        yield Place(threads)
    elif device == "cuda":
        try:
            yield Gpu(threads)
        except MemoryError as error:
            raise DeviceError(f'there is too little free memory ({error}); free some, or use device="cpu"') from None
    else:
        raise ValueError(f'device is {device!r}; give "cpu" or "cuda"')
