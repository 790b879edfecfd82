"""Files, told apart by their suffix."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastdp.errors import ModelError
from fastdp.formats import native, tables, umb
from fastdp.model.labels import Model
from fastdp.model.mdp import MDP
from fastdp.model.ranks import Ranks

TABLES = ".csv", ".tsv", ".txt", ".gz", ".parquet", ".xlsx"
UNREAD = ".xls", ".ods", ".json"


def load(
    path: Any,
    discount: float | None = None,
    *,
    minimize: bool | None = None,
    normalize: bool = False,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
    reward: str | None = None,
    comm: Any = None,
) -> Any:
    """Read a table of transitions (CSV, TSV, Parquet, xlsx), a UMB file, or a model or solution that fastdp saved.

    Args:
        path: The file.
        discount: 1 by default, or the one that a saved model has.
        minimize: Whether the numbers are costs. By default they are if a table's column is named so.
        normalize: Rescale rows whatever they sum to.
        columns: A table's own headers, as in `{"state": "from", "reward": "profit"}`.
        sheet: Which of a workbook's, if several hold transitions.
        encoding: Of a text file: "utf-8", "utf-16" or "latin-1".
        reward: Which of a UMB file's rewards, if it has several.
        comm: An MPI communicator. Each rank then reads only its own block of a model that fastdp saved.
    """
    if comm is not None:
        with Ranks(comm) as ranks:
            if _suffix(path) in (*TABLES, *UNREAD, ".umb"):
                raise ModelError("comm= reads only fastdp's own files; load this one without it, and save it as .npz")
            return _as_asked(native.read_part(path, ranks), path, discount, minimize)
    path, suffix = Path(path), _suffix(path)
    if suffix in TABLES:
        return MDP._from_sheet(
            tables.read(path, columns, sheet, encoding), 1.0 if discount is None else discount, minimize, normalize
        )
    if suffix == ".umb":
        return umb.read(path, reward, 1.0 if discount is None else discount, bool(minimize), normalize)
    if suffix in UNREAD:
        raise ModelError(f"fastdp does not read {suffix} files; save the table as .xlsx, .csv or .parquet")
    return _as_asked(native.read(path), path, discount, minimize)


def _suffix(path: Any) -> str:
    with Path(path).open("rb"):
        return Path(path).suffix.lower()


def _as_asked(item: Any, path: Any, discount: float | None, minimize: bool | None) -> Any:
    if not isinstance(item, Model) and (discount is not None or minimize is not None):
        raise ModelError(f"{path} holds a solution, which discount= and minimize= cannot change; solve its .mdp again")
    if minimize is not None and minimize != item.minimize:
        raise ModelError(f"{path} was saved with minimize={item.minimize}, which cannot be changed; leave it out")
    return item if discount is None else item.replace(discount=discount)


def save(item: Any, path: Any) -> None:
    suffix = Path(path).suffix.lower()
    if suffix == ".umb" and isinstance(item, MDP):
        umb.write(item, path)
    elif suffix in (".csv", ".tsv", ".xlsx") and not isinstance(item, MDP):
        tables.write(item.columns(), Path(path))
    elif suffix in (*TABLES, *UNREAD, ".umb"):
        raise ModelError(
            f"this cannot be saved as {suffix}; use .npz, or "
            f"{'.umb' if isinstance(item, MDP) else '.csv, .tsv or .xlsx'}"
        )
    else:
        native.write(item, path)
