"""Read a model from columns with a row for each outcome, as people write them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import Array
from fastdp.model.cells import CellError, Coded, distinct, is_blank, read_flags, read_labels, read_numbers
from fastdp.model.given import Form, Given
from fastdp.model.inputs import MAX_ENTRIES, Outcomes, check_size
from fastdp.model.labels import Labels, Names, keep_numbers

HEADERS = {
    "state": ("state", "idstatefrom", "fromstate", "statefrom", "currentstate"),
    "action": ("action", "idaction"),
    "next_state": ("nextstate", "idstateto", "tostate", "stateto"),
    "probability": ("probability", "prob"),
    "reward": ("reward",),
    "cost": ("cost",),
    "done": ("done", "terminal", "terminated"),
}
LABELS = "state", "action", "next_state"
HEAD = 100  # rows among which the header must be


class Sheet(NamedTuple):
    columns: dict[str, Any]  # by role: arrays, or `Coded`
    where: Callable[[int], str]  # names a row as its source does
    from_text: bool = False  # whether a label that looks like a number is one
    dots: bool = True  # whether a dot is a decimal point where nothing else tells


def _key(header: Any) -> str:
    text = unicodedata.normalize("NFKC", str(header)).casefold()
    return re.sub(r"[\W_]", "", text)


def _role_key(header: Any) -> str:
    """A cost or a reward may have its unit after it."""
    return _key(re.sub(r"(?i)^\s*(cost|reward)\s*[(\[].*[)\]]\s*$", r"\1", str(header)))


def match_headers(headers: Sequence[Any], columns: Mapping[str, str] | None) -> dict[str, int]:
    """Return each role's place."""
    roles, columns = {_key(role): role for role in HEADERS}, dict(columns or {})
    if not all(_key(role) in roles for role in columns):
        if not all(_key(role) in roles for role in columns.values()):
            raise ModelError(f"columns= maps {', '.join(HEADERS)} to your headers, and got {list(columns)}")
        columns = {role: header for header, role in columns.items()}
    given = {roles[_key(role)]: (_key(header),) for role, header in columns.items()}
    spelt = {roles[_key(role)]: str(header).strip() for role, header in columns.items()}
    places: dict[str, int]
    keys, taken, places = list(map(_key, headers)), {names[0] for names in given.values()}, {}
    if not {"reward", "cost"} & {*keys, *given}:
        keys = list(map(_role_key, headers))
    for role, names in (HEADERS | given).items():
        overruled = role in ("reward", "cost") and given.keys() & {"reward", "cost"}
        found = [
            place
            for place, key in enumerate(keys)
            if key in names and (role in given or not (key in taken or overruled))
        ]
        found = [place for place in found if str(headers[place]).strip() == spelt.get(role)] or found
        if len(found) > 1:
            raise ModelError(
                f"the headers {[headers[place] for place in found]} could each be the {role}; rename all but one"
            )
        places |= dict(zip([role], found, strict=False))
    if {"reward", "cost"} <= places.keys():
        raise ModelError('there is both a reward and a cost; merge them, or choose one, as in columns={"cost": "cost"}')
    wanted = [*LABELS, "probability", "cost" if "cost" in places or "cost" in given else "reward", *given]
    if missing := [role for role in dict.fromkeys(wanted) if role not in places]:
        raise ModelError(
            f"no column is found for {', '.join(missing)} among the headers "
            f"{[one for one in headers if one is not None]!r:.300}; "
            f'rename them, or pass columns={{"{missing[0]}": "your header"}}'
            + ' for a gain, or columns={"cost": "your header"}'
            * (missing[0] == "reward")
        )
    return places


def find_header(rows: Sequence[Sequence[Any]], columns: Mapping[str, str] | None) -> tuple[int, dict[str, int]]:
    """Pass over titles and notes, to the row that is most like a header."""
    known = {
        *(name for names in HEADERS.values() for name in names),
        *(_key(one) for pair in (columns or {}).items() for one in pair),
    }
    scores = [(len(known.intersection(map(_key, row))), min(sum(cell is not None for cell in row), 4)) for row in rows]
    header = scores.index(max(scores)) if rows else 0
    return header, match_headers(rows[header] if rows else [], columns)


def read_frame(frame: Any, columns: Mapping[str, str] | None) -> Sheet:
    frame = frame.collect() if hasattr(frame, "collect") else frame
    frame = (
        frame.reset_index()
        if any(set(getattr(getattr(frame, "index", None), "names", ())) - {None, *getattr(frame, "columns", ())})
        else frame
    )
    headers = list(frame) if isinstance(frame, Mapping) else list(getattr(frame, "columns", ()))
    if not headers:
        raise ModelError(
            f"a {type(frame).__name__} has no columns; give a pandas or polars DataFrame, or a dict of columns"
        )
    found = {}
    for role, place in match_headers(headers, columns).items():
        cells = frame[headers[place]]
        found[role] = as_column(np.fromiter(cells, object) if isinstance(cells, list | tuple) else np.asarray(cells))
    if len(set(map(len, found.values()))) > 1:
        raise ModelError("the columns differ in length; give each a cell for every row")
    return Sheet(found, lambda row: f"row {row:,} (counted from 0)")


def as_column(cells: Array) -> Array:
    """Give times one unit, and make tuples of the lists that polars and Parquet turn them into."""
    if cells.dtype.kind in "Mm":
        return cells.astype(f"{cells.dtype.kind}8[us]")
    if cells.ndim > 1 or (len(cells) and isinstance(cells[0], np.ndarray)):
        return np.fromiter((cell if cell is None else tuple(cell.tolist()) for cell in cells), object)
    return cells


def read_sheet(sheet: Sheet) -> tuple[Given, Labels, Labels, Callable[[int, int | None], str]]:
    """Also return the labels of the states and the actions, and a function that gives a pair's first row."""
    columns: dict[str, Any] = {
        role: cells if cells.dtype.kind in "iubf" else Coded.of(cells) for role, cells in sheet.columns.items()
    }
    paid = "cost" if "cost" in columns else "reward"
    rows = np.flatnonzero(is_blank(columns["state"]))
    for cells in columns.values():
        rows = rows[is_blank(cells[rows])]
    kept = np.delete(np.arange(len(columns["state"])), rows) if len(rows) else range(len(columns["state"]))
    columns = {role: cells[kept] for role, cells in columns.items()} if len(rows) else dict(columns)
    check_size(len(kept), MAX_ENTRIES, "transitions")
    if not len(kept):
        raise ModelError("the table has no rows below its header; give one for each outcome")
    try:
        chances, rewards = read_numbers({role: columns[role] for role in ("probability", paid)}, sheet.dots)
        done = read_flags(columns["done"], "done") if "done" in columns else np.zeros(len(kept), bool)
        if done.any() and (nowhere := done & is_blank(columns["next_state"])).any():
            columns["next_state"] = Coded.of(columns["next_state"]).where(nowhere, Coded.of(columns["state"]))
        (states, successors), state_names = read_labels(
            {role: columns[role] for role in ("state", "next_state")}, sheet.from_text
        )
        (actions,), action_names = read_labels({"action": columns["action"]}, sheet.from_text)
        for role, bad in (
            ("probability", ~((chances >= 0) & (chances < np.inf))),
            (paid, np.isnan(rewards) & (chances != 0)),
        ):
            if bad.any():
                row, mend = int(bad.argmax()), "a number" if role == paid else "a number from 0 to 1"
                raise CellError(
                    row,
                    f"the {role} is "
                    f"{'empty' if is_blank(columns[role][row : row + 1])[0] else columns[role][row]}; give {mend}",
                )
    except CellError as error:
        raise ModelError(f"{sheet.where(int(kept[error.args[0]]))}: {error.args[1]}") from None

    n_states = len(state_names)
    counted = keep_numbers(state_names[:1] + state_names[-1:]) and state_names == list(range(n_states))
    action_labels: Labels = Names(action_names)
    if keep_numbers(action_names):
        actions, action_labels = np.array(action_names, np.int32)[actions], range(action_names[-1] + 1)
    keys = states.astype(np.int64) << 31 | actions
    order = slice(None) if (keys[1:] >= keys[:-1]).all() else _stable_order(keys)
    keys = keys[order]
    starts = np.append(0, np.flatnonzero(keys[1:] != keys[:-1]) + 1)
    successors = (successors + n_states * done if done.any() else successors)[order].astype(np.uint32)
    outcomes = Outcomes(
        np.append(starts, len(keys)).astype(np.uint32), successors, chances[order], rewards[order], bool(done.any())
    )
    form = Form("table", n_states, (n_states, len(action_labels)), None)

    def where(state: int, action: int | None) -> str:
        return f"{sheet.where(int(kept[((states == state) & (action is None or actions == action)).argmax()]))}, "

    given = Given(form, keys[starts] >> 31, keys[starts] & (2**31 - 1), None, outcomes, None)
    return given, range(n_states) if counted else Names(state_names), action_labels, where


def _stable_order(keys: Array) -> Array:
    codes = distinct([(keys >> 31) * (int((keys & (2**31 - 1)).max()) + 1) + (keys & (2**31 - 1))])[0][0]
    return np.sort(codes.astype(np.uint64) << np.uint64(32) | np.arange(len(keys), dtype=np.uint64)).astype(np.uint32)
