"""Turn a table's cells into numbers, flags and labels. Each distinct cell is looked at once."""

from __future__ import annotations

import difflib
import re
import unicodedata
import warnings
from collections import defaultdict
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import Array

FLAGS = dict.fromkeys(("true", "yes", "y", "t", "1", "1.0"), True) | dict.fromkeys(
    ("false", "no", "n", "f", "0", "0.0", ""), False
)
SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!"}
MOST_COMPARED = 50_000  # pairs of names, in looking for a misspelt one
WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.0)?")
# A number with a decimal point, and one with a decimal comma. Each may group its thousands with the other mark.
STYLES = {
    point: re.compile(rf"[+-]?([1-9]\d{{0,2}}([{group} ']\d{{3}})+|\d*)([{point}]\d*)?(e[+-]?\d{{1,3}})?")
    for point, group in (".,", ",.")
}


class CellError(Exception):
    """(row, cause)."""


class Coded:
    """A column of any objects, as places in a list of them."""

    dtype = np.dtype(object)

    def __init__(self, codes: Array, values: list[Any]) -> None:
        self.codes, self.values = codes, values

    @classmethod
    def of(cls, cells: Any) -> Coded:
        if isinstance(cells, Coded):
            return cells
        numbers: defaultdict[Any, int] = defaultdict()
        numbers.default_factory = numbers.__len__
        try:
            return cls(np.fromiter(map(numbers.__getitem__, cells.tolist()), np.int64, len(cells)), list(numbers))
        except TypeError as error:
            raise ModelError(
                f"a column holds cells that are not hashable ({error}); use tuples, numbers or text"
            ) from None

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Any:
        return self.values[self.codes[rows]] if isinstance(rows, int) else Coded(self.codes[rows], self.values)

    def where(self, mask: Array, other: Coded) -> Coded:
        """Take the other's cells where marked."""
        return Coded(
            np.where(mask, other.codes.astype(np.int64) + len(self.values), self.codes), self.values + other.values
        )


def distinct(columns: list[Any]) -> tuple[list[Array], list[Any]]:
    """Return each column as places in a list of the cells that occur. Integers are sorted, and occur once."""
    if not all(column.dtype.kind in "iuf" for column in columns):
        coded, codes, values = list(map(Coded.of, columns)), [], list[Any]()
        for column in coded:
            shared = bool(values) and column.values is coded[0].values
            codes.append(column.codes.astype(np.int64) + (0 if shared else len(values)))
            values += [] if shared else column.values
        places, used = distinct(codes)
        return places, list(map(values.__getitem__, used))
    if all(column.dtype.kind == "i" and column.min() >= 0 and column.max() < 8 * len(column) for column in columns):
        present = np.zeros(max(int(column.max()) for column in columns) + 1, bool)
        for column in columns:
            present[column] = True
        numbers = present.cumsum(dtype=np.int32) - 1
        return columns if present.all() else [numbers[column] for column in columns], np.flatnonzero(present).tolist()
    if len({column.dtype for column in columns}) > 1:  # or large integers could round
        return distinct(list(map(Coded.of, columns)))
    found, inverse = np.unique(np.concatenate(columns), return_inverse=True)
    return np.split(inverse, len(columns)), found.tolist()


def _blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and cell != cell) or type(cell).__name__ in ("NAType", "NaTType")


def is_blank(cells: Any) -> Array:
    if isinstance(cells, Coded):
        return np.fromiter(map(_blank, cells.values), bool)[cells.codes] if len(cells) else np.zeros(0, bool)
    return np.isnan(cells) if cells.dtype.kind == "f" else np.zeros(len(cells), bool)


def _first(places: Array, place: int) -> int:
    return int((places == place).argmax())


def read_flags(cells: Array, role: str) -> Array:
    (places,), values = distinct([cells])
    flags = [FLAGS.get("" if _blank(value) else str(value).strip().casefold()) for value in values]
    if None in flags:
        raise CellError(
            _first(places, flags.index(None)), f"{role} is {values[flags.index(None)]!r}; give true or false"
        )
    return np.array(flags)[places]


def _readings(text: str) -> dict[str, float]:
    """What a cell means under each decimal mark that fits it."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-").replace("\u2019", "'").strip()
    if re.fullmatch(r"[+-]?inf(inity)?", text):
        return dict.fromkeys(STYLES, float(text))
    if re.fullmatch(r"[+-]?\d{1,99} */ *[1-9]\d{0,99}", text):
        return dict.fromkeys(STYLES, float(Fraction(text.replace(" ", ""))))
    shift, text = -2 * text.endswith("%"), text.removesuffix("%").strip()
    fitting = [point for point, style in STYLES.items() if style.fullmatch(text) and re.match(r"[+-]?[.,]?\d", text)]
    return {
        point: float(Decimal(re.sub(rf"[^\de+{point}-]", "", text).replace(",", ".")).scaleb(shift))
        for point in fitting
    }


def read_numbers(columns: dict[str, Array], dots: bool) -> list[Array]:
    """Read columns that share one decimal mark. An empty cell is NaN."""
    parsed, marks = {}, set(STYLES)
    for role, cells in columns.items():
        if cells.dtype.kind in "iubf":
            continue
        (places,), values = distinct([cells])
        readings = [
            dict.fromkeys(STYLES, np.nan if _blank(value) else float(value))
            if _blank(value) or isinstance(value, Real | Decimal)
            else _readings(str(value))
            for value in values
        ]
        for place, reading in enumerate(readings):
            if not marks & reading.keys():
                cause = (
                    "its decimal mark is not that of the other cells; use one throughout"
                    if reading
                    else "give a plain number"
                )
                raise CellError(_first(places, place), f"the {role} is {values[place]!r}; {cause}")
            marks &= reading.keys()
        parsed[role] = places, values, readings
    for role, (places, values, readings) in parsed.items() if len(marks) > 1 else ():
        for place, (value, reading) in enumerate(zip(values, readings, strict=True)):
            if (
                isinstance(value, str)
                and len(set(reading.values())) > 1
                and not _blank(value)
                and not (dots and "." in value)
            ):
                raise CellError(
                    _first(places, place),
                    f"the {role} {value!r} could be {reading['.']:g} or {reading[',']:g}; write it without grouping "
                    "thousands, or with another number of decimals",
                )
    mark = "." if "." in marks else ","
    return [
        np.array([one[mark] for one in parsed[role][2]])[parsed[role][0]]
        if role in parsed
        else cells.astype(np.float64, copy=False)
        for role, cells in columns.items()
    ]


def _label(cell: Any, from_text: bool) -> Any:
    if isinstance(cell, str) and from_text:
        cell = unicodedata.normalize("NFC", cell.strip())
        return int(cell.partition(".")[0]) if WHOLE.fullmatch(cell) else cell
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def read_labels(columns: dict[str, Array], from_text: bool) -> tuple[list[Array], list[Any]]:
    """Return the columns as places in a sorted list of their labels."""
    places, values = distinct(list(columns.values()))
    if (
        all(cells.dtype.kind in "iu" for cells in columns.values())
        and len({cells.dtype for cells in columns.values()}) == 1
    ):
        return places, values
    if (blank := np.array(list(map(_blank, values)))).any():
        for role, column in zip(columns, places, strict=True):
            if blank[column].any():
                raise CellError(
                    int(blank[column].argmax()), f"the {role} is empty; fill in every cell, repeated ones too"
                )
    labels = [_label(value, from_text) for value in values]
    try:
        names = sorted(set(labels))
    except TypeError:
        names = sorted(set(labels), key=lambda label: (0, label) if isinstance(label, Real) else (1, repr(label)))
    numbers = np.fromiter(map(dict(zip(names, range(len(names)), strict=True)).__getitem__, labels), np.int64)
    places = [numbers[column] for column in places]
    for place, label in enumerate(names) if from_text else ():
        if label in SPREADSHEET_ERRORS:
            raise CellError(
                _first(np.where(np.any([one == place for one in places], axis=0), place, -1), place),
                f"a label is {label}; mend its formula",
            )
    if len(places) == 2:
        _refuse_misspelt(names, places[0], places[1], from_text)
    return places, names


def _refuse_misspelt(names: list[Any], states: Array, successors: Array, from_text: bool) -> None:
    """A next state without rows is terminal. If it differs from another state only by case or type, that is a slip."""

    def key(name: Any) -> Any:
        with suppress(ValueError, TypeError, OverflowError):
            return name if isinstance(name, int) else float(name) if float(name).is_integer() else f"{float(name):.7g}"
        return str(name).casefold() if from_text else str(name)

    ending = np.flatnonzero(np.bincount(states, minlength=len(names)) == 0).tolist()
    spellings = (
        {key(names[state]): names[state] for state in np.flatnonzero(np.bincount(states)).tolist()} if ending else {}
    )
    for state in ending:
        if (other := spellings.get(key(names[state]))) is not None:
            raise CellError(
                _first(successors, state),
                f"the next state {names[state]!r} has no rows, but {other!r} has; spell them alike, or rename one",
            )
    words = [name for name in spellings.values() if isinstance(name, str)]
    for name in (names[state] for state in ending if len(ending) * len(words) < MOST_COMPARED):
        # States that differ in a number are meant to.
        for other in difflib.get_close_matches(name, words, 1, 0.88) if isinstance(name, str) else ():
            if re.findall(r"\d+", name) == re.findall(r"\d+", other):
                warnings.warn(
                    f"the next state {name!r} has no rows, and so is terminal; is it {other!r}?", stacklevel=7
                )
