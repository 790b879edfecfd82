"""The native file: a NumPy `.npz` of named arrays, with a JSON header. It knows nothing of what they mean."""

import json
import os
import uuid
import zipfile
from collections.abc import Iterator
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
    path = Path(os.path.realpath(path))
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent}; make it first")
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write(path: Any, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    text = json.dumps({"version": VERSION, **header}).encode()
    contents: dict[str, Any] = arrays | {HEADER: np.frombuffer(text, np.uint8)}
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **contents)


def read(path: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with zipfile.ZipFile(path) as file:
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(file.open(name), allow_pickle=False)
                for name in file.namelist()
            }
        header = json.loads(arrays.pop(HEADER).tobytes())
        version = int(header["version"])
    except KeyError:
        raise ModelError(f"{path} was not saved by fastdp; pass its arrays to MDP.from_pairs or from_arrays") from None
    except (zipfile.BadZipFile, EOFError, ValueError, TypeError) as error:
        raise ModelError(f"{path} is cut off, damaged or not a fastdp file ({error}); copy or save it again") from None
    if version > VERSION:
        raise ModelError(f"{path} has format version {version}, and this fastdp reads up to {VERSION}; upgrade fastdp")
    return header, arrays
