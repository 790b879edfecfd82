"""Save a long run from time to time, and take it up again."""

import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from fastdp import archive
from fastdp.errors import ModelError
from fastdp.kernels.jit import Array
from fastdp.solvers.places import Place

SHORTEST, LONGEST = 1.0, 60.0  # seconds between saves, which within these is a tenth of the run so far
SHARE = 0.05  # of the time, that saving may take at most


class Checkpoint:
    """`task` names what is being solved, in terms that JSON keeps. Only the leading process touches the file."""

    def __init__(self, path: Any, place: Place, task: dict[str, Any]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"checkpoint is {path!r}; give the path of a file")
        self._path, self._place, self._task = Path(path), place, task
        self._started = self._next = time.perf_counter()

    def read(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the facts and arrays last written; none, if there is no file yet."""
        facts, arrays = dict[str, Any](), dict[str, Array]()
        if self._place.leads:
            archive.clear_drafts(self._path)
            if self._path.is_dir():
                raise IsADirectoryError(f"{self._path} is a folder; give checkpoint= the path of a file")
            if self._path.exists() and self._path.stat().st_size:
                try:
                    header, arrays = archive.read(self._path)
                except ModelError as error:
                    raise ModelError(f"{self._path} is no checkpoint that can be read; give another path") from error
                if header.get("kind") != "checkpoint":
                    raise ModelError(f"{self._path} holds a {header.get('kind')}, not a checkpoint; give another path")
                for name, ours in self._task.items():
                    self.expect(name, header["task"].get(name) == ours)
                facts = header["facts"]
        facts, forms = self._place.everyone((facts, {name: one[..., :0].copy() for name, one in arrays.items()}))[0]
        return facts, {name: self._place.from_leader(arrays.pop(name, form)) for name, form in forms.items()}

    def expect(self, name: str, same: bool) -> None:
        if not same:
            raise ModelError(f"{self._path} is a checkpoint of another {name}; delete it, or give another path")

    def due(self) -> bool:
        return bool(self._place.largest(time.perf_counter() >= self._next))

    def write(self, facts: dict[str, Any], **arrays: Array) -> None:
        began, whole = (
            time.perf_counter(),
            {name: self._place.to_leader(np.asarray(one)) for name, one in arrays.items()},
        )
        if self._place.leads:
            archive.write(self._path, {"kind": "checkpoint", "task": self._task, "facts": facts}, whole)
        self._place.everyone(None)  # the others wait, so that all count the time that saving took
        now = time.perf_counter()
        self._next = now + max(min(max((now - self._started) / 10, SHORTEST), LONGEST), (now - began) / SHARE)
