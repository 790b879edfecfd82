"""The native file: a NumPy `.npz` of named arrays, with a JSON header. It knows nothing of what they mean."""

import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fastdp.errors import ModelError

VERSION = 1
HEADER = "fastdp"


@contextmanager
def replacing(path: Any) -> Iterator[Path]:
    """Give a path to write, which takes the place of `path` only once it is whole."""
    path = _in_a_folder(path)
    draft = path.with_name(f"{_draft_stem(path)}{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def clear_drafts(path: Any) -> None:
    """Delete what a process that was killed while `replacing` the path left."""
    path = _in_a_folder(path)
    for draft in path.parent.glob(f"{_draft_stem(path)}*"):
        draft.unlink(missing_ok=True)


def _in_a_folder(path: Any) -> Path:
    real = Path(os.path.realpath(path))
    if not real.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {real.parent}; make it first")
    return real


def _draft_stem(path: Path) -> str:
    return f".fastdp-{zlib.crc32(os.fsencode(path.name)):08x}-"


def write(path: Any, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    text = json.dumps({"version": VERSION, **header}).encode()
    contents: dict[str, Any] = arrays | {HEADER: np.frombuffer(text, np.uint8)}
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **contents)


class Member:
    """An array in an open file. A vector can be sliced without reading the rest."""

    def __init__(self, file: zipfile.ZipFile, name: str) -> None:
        self._file, self._name, self.checksum = file, name, file.getinfo(name).CRC

    def read(self) -> np.ndarray:
        return np.lib.format.read_array(self._file.open(self._name), allow_pickle=False)

    def verify(self) -> None:
        """zipfile checks a member once it has been read to its end."""
        with self._file.open(self._name) as stream:
            while stream.read(2**22):
                pass

    @contextmanager
    def _items(self) -> Iterator[tuple[int, Callable[[int, int], np.ndarray]]]:
        """Give the length, and a function that reads a count of items from a place."""
        with self._file.open(self._name) as stream:
            np.lib.format.read_magic(stream)
            (length,), _, dtype = np.lib.format.read_array_header_1_0(stream)
            start = stream.tell()

            def read(first: int, count: int) -> np.ndarray:
                stream.seek(start + first * dtype.itemsize)
                return np.frombuffer(stream.read(count * dtype.itemsize), dtype)

            yield length, read

    def __len__(self) -> int:
        with self._items() as (length, _):
            return length

    def __getitem__(self, some: slice) -> np.ndarray:
        with self._items() as (length, read):
            wanted = range(length)[some]
            return read(wanted.start, len(wanted))

    def take(self, places: np.ndarray) -> np.ndarray:
        distinct, inverse = np.unique(places, return_inverse=True)
        with self._items() as (_, read):
            return np.concatenate([read(place, 1) for place in distinct.tolist()])[inverse]


@contextmanager
def opened(path: Any) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Give the header, and a `Member` for each array."""
    try:
        with zipfile.ZipFile(path) as file:
            members = {name.removesuffix(".npy"): Member(file, name) for name in file.namelist()}
            if HEADER not in members:
                raise ModelError(f"{path} was not saved by fastdp; pass its arrays to MDP.from_pairs or from_arrays")
            header = json.loads(members.pop(HEADER).read().tobytes())
            if (version := int(header["version"])) > VERSION:
                raise ModelError(
                    f"{path} has format version {version}, and this fastdp reads up to {VERSION}; upgrade fastdp"
                )
            yield header, members
    except ModelError:
        raise
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError, TypeError) as error:
        raise ModelError(f"{path} is cut off, damaged or not a fastdp file ({error}); copy or save it again") from None


def read(path: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with opened(path) as (header, members):
        return header, {name: member.read() for name, member in members.items()}
