"""All that passes between MPI ranks.

Every exchange begins with a meeting, at which each rank says what it is about to do. A rank that fails goes to the
next meeting and says that instead. So an error on one is raised on all, and none is left waiting.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from fastdp.errors import DeviceError, ModelError
from fastdp.kernels.jit import Array

MOST_NUMBERS = 5  # that a rank can bring to a meeting
OUT_OF_STEP = "the ranks are not making the same call; give all the same function, models and options"
Purpose = IntEnum("Purpose", "FAILED DONE NUMBERS OBJECTS ARRAYS")


class Ranks:
    """A context, within which all ranks must make the same calls in the same order."""

    def __init__(self, comm: Any) -> None:
        if not (hasattr(comm, "Alltoallv") and comm):
            raise TypeError(
                f"comm is {comm!r}; give a communicator of mpi4py that has this rank, such as MPI.COMM_WORLD"
            )
        self.comm, self.rank, self.size = comm, int(comm.Get_rank()), int(comm.Get_size())
        self._parted = False

    def __enter__(self) -> Ranks:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        if not self._parted:
            self._meet(Purpose.DONE if error is None else Purpose.FAILED, error=error)

    def numbers(self, *mine: float) -> Array:
        """Return a row for each rank. Each sums them up itself, so all get the same bits."""
        return self._meet(Purpose.NUMBERS, mine)

    def largest(self, *mine: float) -> list[float]:
        return list(self.numbers(*mine).max(axis=0).tolist())

    def objects(self, mine: Any) -> list[Any]:
        everyone: list[Any] = []
        self._meet(Purpose.OBJECTS, then=lambda: everyone.extend(self.comm.allgather(mine)))
        return everyone

    def agree(self, **mine: Any) -> None:
        first, *others = self.objects({name: repr(value) for name, value in mine.items()})
        for rank, theirs in enumerate(others, 1):
            if first.keys() != theirs.keys():
                raise RuntimeError(OUT_OF_STEP)
            if differing := [name for name in first if first[name] != theirs[name]]:
                raise ModelError(
                    f"ranks 0 and {rank} differ in the {differing[0]}; give all the same, and seed what is random"
                )

    def counts(self, sent: Array) -> Array:
        """Tell each rank how much it will be sent, and learn how much each will send."""
        return self.exchange(sent.astype(np.int64), *np.ones((2, self.size), np.int64))

    def exchange(self, items: Array, sent: Array, received: Array, out: Array | None = None) -> Array:
        """Send each rank its count of the items, in turn."""
        items, out = np.ascontiguousarray(items), np.empty(received.sum(), items.dtype) if out is None else out
        self._meet(Purpose.ARRAYS, then=lambda: self.comm.Alltoallv([items, sent], [out, received]))
        return out

    def move(self, mine: Array, starts: Array, new_starts: Array) -> Array:
        """Deal an array's last axis out anew. Rank r has the states from `starts[r]` to `starts[r + 1]`."""
        sent = np.diff(new_starts.clip(*starts[self.rank : self.rank + 2]))
        received = np.diff(starts.clip(*new_starts[self.rank : self.rank + 2]))
        rows = int(np.prod(mine.shape[:-1]))
        moved = self.exchange(mine.T.ravel(), sent * rows, received * rows)
        return np.ascontiguousarray(moved.reshape(received.sum(), *mine.shape[:-1]).T)

    def gather(self, mine: Array, starts: Array) -> Array:
        """Give every rank the whole of an array's last axis."""
        items, whole = np.ascontiguousarray(mine.T), np.empty((starts[-1], *mine.shape[:-1]), mine.dtype)
        counts = np.diff(starts) * int(np.prod(mine.shape[:-1]))
        self._meet(Purpose.ARRAYS, then=lambda: self.comm.Allgatherv(items, [whole, counts]))
        return np.ascontiguousarray(whole.T)

    def _meet(
        self,
        purpose: Purpose,
        numbers: tuple[float, ...] = (),
        then: Callable[[], Any] | None = None,
        error: BaseException | None = None,
    ) -> Array:
        mine, table = np.zeros(1 + MOST_NUMBERS), np.zeros((self.size, 1 + MOST_NUMBERS))
        mine[: 1 + len(numbers)] = purpose, *numbers
        try:
            self.comm.Allgather(mine, table)
        finally:  # Ctrl-C lands here, when the others have already gone on
            purposes = set(table[:, 0].tolist())
            if purposes == {purpose} and error is None:
                if then:
                    then()
            elif purposes != {0}:
                self._part(error)
        return table[:, 1 : 1 + len(numbers)]

    def _part(self, error: BaseException | None) -> None:
        self._parted = True
        errors = self.comm.allgather(None if error is None else _plain(error))
        if error is None:
            for rank, (kind, text) in ((rank, one) for rank, one in enumerate(errors) if one):
                raise kind(f"on rank {rank}: {text}")
            raise RuntimeError(OUT_OF_STEP)


def _plain(error: BaseException) -> tuple[type[BaseException], str]:
    """The nearest class of error that every rank knows, and that takes just a message."""
    kinds = ModelError, DeviceError, KeyboardInterrupt, MemoryError, FileNotFoundError, OSError, ValueError, TypeError
    kind = next((kind for kind in kinds if isinstance(error, kind)), RuntimeError)
    return kind, str(error) if type(error) is kind else repr(error)


class Halo:
    """Fetches the values of the `ghosts`: the sorted states of other ranks that this one needs."""

    def __init__(self, ranks: Ranks, starts: Array, ghosts: Array) -> None:
        self.ranks, self.ghosts, self.block = ranks, ghosts, block_at(starts, ranks.rank)
        self._received = np.diff(np.searchsorted(ghosts, starts))
        self._sent = ranks.counts(self._received)
        self._wanted = ranks.exchange(ghosts, self._received, self._sent) - self.block.start

    def fetch(self, values: Array, out: Array | None = None) -> Array:
        return self.ranks.exchange(values[self._wanted], self._sent, self._received, out)


def even_starts(n_states: int, size: int) -> Array:
    return np.arange(size + 1) * n_states // size


def block_at(starts: Array, rank: int) -> range:
    return range(*starts[rank : rank + 2].tolist())


def block_of(n_states: int, comm: Any) -> range:
    """Return this rank's even share of the states, for which it can give `MDP.from_pairs(..., comm=comm)` its rows."""
    ranks = Ranks(comm)
    return block_at(even_starts(n_states, ranks.size), ranks.rank)
