"""Read a table's cells through DuckDB or openpyxl; and write one."""

from __future__ import annotations

import csv
import glob
import gzip
import zipfile
from collections.abc import Mapping
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from fastdp.archive import replacing
from fastdp.errors import ModelError, extra
from fastdp.model.sheet import HEAD, LABELS, Sheet, find_header, match_headers

XLSX_ROWS = 2**20
SMALL_FILE = 2**24  # bytes, up to which one thread reads; only then may a quoted cell hold a line break


def read(path: Path, columns: Mapping[str, str] | None, sheet: str | None, encoding: str) -> Sheet:
    if path.suffix.lower() == ".xlsx":
        return _read_workbook(path, columns, sheet)
    duckdb = extra("duckdb", "files")
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.execute("set enable_progress_bar = false")
            name = "'" + glob.escape(str(path.resolve())).replace("'", "''") + "'"
            return (
                _read_parquet(database, name, columns)
                if path.suffix.lower() == ".parquet"
                else _read_text(database, path, name, columns, encoding)
            )
    except duckdb.Error as error:
        cause = " ".join(str(error).split("Possible ")[0].split())[:400]
        raise ModelError(
            f'{path} cannot be read: {cause} If it is not UTF-8, save it so, or pass encoding="utf-16" or "latin-1"'
        ) from None


def _read_parquet(database: Any, name: str, columns: Mapping[str, str] | None) -> Sheet:
    table = database.sql(f"from read_parquet({name})")
    places = match_headers(table.columns, columns)
    found = table.select(", ".join(f'#{place + 1} as "{role}"' for role, place in places.items())).fetchnumpy()
    return Sheet({role: _plain(cells) for role, cells in found.items()}, lambda row: f"row {row + 1:,}")


def _plain(cells: Any) -> Any:
    return np.where(cells.mask, None, cells.data.astype(object)) if np.ma.is_masked(cells) else np.asarray(cells)


def _read_text(database: Any, path: Path, name: str, columns: Mapping[str, str] | None, encoding: str) -> Sheet:
    if encoding not in ("utf-8", "utf-16", "latin-1"):
        raise ValueError(f'encoding is {encoding!r}; give "utf-8", "utf-16" or "latin-1"')
    options = f"""{name}, header = false, all_varchar = true, null_padding = true, quote = '"', escape = '"', comment = '',
        skip = 0, encoding = '{encoding}', parallel = {path.stat().st_size > SMALL_FILE}"""
    delimiter, table, head = _split(database, options, columns)
    header, places = find_header(head, columns)
    cells = dict(zip(places, (table.columns[place] for place in places.values()), strict=True))
    named = max(place for place, cell in enumerate(head[header]) if cell and cell.strip()) + 1
    stray = " or ".join(f"trim({column}) != ''" for column in table.columns[named:]) or "false"

    def fetch(expressions: dict[str, str]) -> dict[str, Any]:
        found = table.select(", ".join(f'{text} as "{role}"' for role, text in expressions.items())).fetchnumpy()
        return {role: column[header + 1 :] for role, column in found.items()}

    def where(row: int) -> str:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding=encoding, newline="") as file:
            reader = csv.reader(file, delimiter=delimiter)
            next(islice(filter(None, reader), header + 1 + row, None), None)  # DuckDB passes over empty lines
            return f"row {reader.line_num:,}"

    # Plain numbers are converted here, for speed alone. Any column with other cells comes as text.
    exact = "case when try_cast({0} as bigint)::varchar = {0} then {0}::bigint end"
    quick = {
        role: (exact if role in LABELS else "try_cast({0} as double)").format(column)
        for role, column in cells.items()
        if role != "done"
    }
    found = fetch(quick | {"stray": f"coalesce({stray}, false)", "blank": f"concat({', '.join(table.columns)}) = ''"})
    if (beyond := found.pop("stray")).any():
        raise ModelError(
            f"{where(int(beyond.argmax()))}: there are more cells than headers; quote any cell that holds {delimiter!r}"
        )
    kept = ~found.pop("blank")
    slow = {role for role in cells if role not in found or (np.ma.getmaskarray(found[role]) & kept).any()}
    if slow - {*LABELS, "done"} or (delimiter != "," and not (found["probability"] % 1).any()):
        slow |= cells.keys() - LABELS  # whether a dot groups thousands depends on all the numbers
    if slow & {"state", "next_state"}:
        slow |= {"state", "next_state"}
    found = {role: np.ma.getdata(column) for role, column in found.items()}
    found |= {
        role: _plain(column) for role, column in (fetch({role: cells[role] for role in slow}) if slow else {}).items()
    }
    rows = np.flatnonzero(kept)
    found = found if kept.all() else {role: column[rows] for role, column in found.items()}
    return Sheet(found, lambda row: where(int(rows[row])), from_text=True, dots=delimiter == ",")


def _split(database: Any, options: str, columns: Mapping[str, str] | None) -> tuple[str, Any, list[Any]]:
    """The separator is the one that yields the headers. A title or a ragged row would mislead DuckDB's own guess."""
    tried, failure = [], None
    for delimiter in ",;\t|":
        try:
            table = database.sql(f"from read_csv({options}, delim = '{delimiter}')")
            tried.append((delimiter, table, table.limit(HEAD).fetchall()))
            find_header(tried[-1][2], columns)
            return tried[-1]
        except ModelError:
            continue
        except extra("duckdb", "files").Error as error:
            failure = failure or error
    widest = max(tried, key=lambda one: len(one[1].columns), default=None)
    if widest is None or (failure and len(widest[1].columns) == 1):
        raise failure or AssertionError
    return widest


def _read_workbook(path: Path, columns: Mapping[str, str] | None, sheet: str | None) -> Sheet:
    try:
        book = extra("openpyxl", "files").load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError) as error:
        raise ModelError(f"{path} is cut off, damaged or not a workbook ({error}); save it again as .xlsx") from None
    try:
        if sheet is not None and sheet not in book.sheetnames:
            raise ModelError(f"there is no sheet {sheet!r}; choose among {book.sheetnames}")
        fitting, errors = [], []
        for page in book.worksheets if sheet is None else [book[sheet]]:
            page.reset_dimensions()  # some programs write them wrongly
            try:
                fitting.append((page, *find_header(list(islice(page.values, HEAD)), columns)))
            except ModelError as error:
                errors.append(error)
        if len(fitting) != 1:
            raise (
                errors[0]
                if not fitting
                else ModelError(
                    f"the sheets {[one[0].title for one in fitting]} all hold transitions; choose one with sheet="
                )
            )
        page, header, places = fitting[0]
        rows = list(islice(page.values, header + 1, None))
    finally:
        book.close()
    by_column = list(zip_longest(*rows, [None] * (max(places.values()) + 1)))
    found = {role: np.fromiter(by_column[place][:-1], object) for role, place in places.items()}
    return Sheet(found, lambda row: f"row {header + row + 2:,}", from_text=True)


def write(columns: dict[str, Any], path: Path) -> None:
    """Labels stay text, whatever they begin with."""
    rows = (
        [cell if cell is None or isinstance(cell, int | float) else str(cell) for cell in row]
        for row in zip(*columns.values(), strict=True)
    )
    with replacing(path) as draft:
        if path.suffix.lower() != ".xlsx":
            with draft.open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
                writer.writerow(columns)
                writer.writerows(
                    [
                        f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell
                        for cell in row
                    ]
                    for row in rows
                )
            return
        if len(columns["state"]) >= XLSX_ROWS:
            raise ModelError(f"a sheet holds {XLSX_ROWS:,} rows; save as .csv")
        openpyxl = extra("openpyxl", "files")
        book = openpyxl.Workbook(write_only=True)
        page = book.create_sheet("policy")

        def cell_of(value: Any) -> Any:
            cell = openpyxl.cell.WriteOnlyCell(page, str(value) if value in (np.inf, -np.inf) else value)
            cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type
            return cell

        page.append(list(columns))
        for row in rows:
            page.append(list(map(cell_of, row)))
        book.save(draft)
