"""Read a table's cells through DuckDB, which works out its dialect, or through openpyxl; and write one."""

from __future__ import annotations

import csv
import glob
import gzip
import re
import zipfile
from collections.abc import Mapping
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from fastdp.archive import replacing
from fastdp.errors import ModelError, extra
from fastdp.model.cells import Coded
from fastdp.model.sheet import HEAD, LABELS, Sheet, as_column, find_header, match_headers

STATES = {"state", "next_state"}
ANSWER_HEADER = re.compile(rb"state\W+(stage\W+)?(value|gain)\W+action\W*$")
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
            f"{path} cannot be read: {cause} Save it again as UTF-8 with one kind of line ending, or pass "
            'encoding="utf-16" or "latin-1"'
        ) from None


def _read_parquet(database: Any, name: str, columns: Mapping[str, str] | None) -> Sheet:
    table = database.sql(f"from read_parquet({name})")
    places = match_headers(table.columns, columns)
    found = table.select(", ".join(f'#{place + 1} as "{role}"' for role, place in places.items())).fetchnumpy()
    return Sheet({role: _plain(cells) for role, cells in found.items()}, lambda row: f"row {row + 1:,}")


def _plain(cells: Any) -> Any:
    return (
        np.where(cells.mask, None, cells.data.astype(object))
        if np.ma.is_masked(cells)
        else as_column(np.asarray(cells))
    )


def _read_text(database: Any, path: Path, name: str, columns: Mapping[str, str] | None, encoding: str) -> Sheet:
    if encoding not in ("utf-8", "utf-16", "latin-1"):
        raise ValueError(f'encoding is {encoding!r}; give "utf-8", "utf-16" or "latin-1"')
    options = f"""{name}, header = false, all_varchar = true, null_padding = true, quote = '"', escape = '"',
        comment = '', encoding = '{encoding}', parallel = {path.stat().st_size > SMALL_FILE}"""
    ((delimiter, skipped),) = database.sql(f"select Delimiter, SkipRows from sniff_csv({options})").fetchall()
    table = database.sql(f"from read_csv({options})")
    head, names = table.limit(2 * HEAD).fetchall(), table.columns
    header, places = find_header(head[:HEAD], columns)
    cells = {role: names[place] for role, place in places.items()}
    named = max(place for place, cell in enumerate(head[header]) if cell and cell.strip()) + 1

    def where(row: int) -> str:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding=encoding, newline="") as file:
            reader = csv.reader(file, delimiter=delimiter)
            filled = filter(None, islice(reader, skipped, None))  # DuckDB passes over empty lines
            next(islice(filled, header + 1 + row, None), None)
            return f"row {reader.line_num:,}"

    # Plain numbers are converted here, for speed alone. A column with any other cell comes as text.
    worded = {role for role in LABELS if any(not (row[places[role]] or "0").isdecimal() for row in head[header + 1 :])}
    text = {"done"} & cells.keys() | worded | (STATES if worded & STATES else set())
    exact = "case when try_cast({0} as integer)::varchar = {0} then try_cast({0} as integer) end"
    wanted = {
        role: column if role in text else (exact if role in LABELS else "try_cast({0} as double)").format(column)
        for role, column in cells.items()
    }
    wanted["stray"] = " or ".join(f"coalesce(trim({column}), '') != ''" for column in names[named:]) or "false"
    wanted["filled"] = f"coalesce({', '.join(names)}) is not null"
    found = _fetch(database, options, wanted, text, header + 1)
    if (beyond := found.pop("stray")).any():
        raise ModelError(
            f"{where(int(beyond.argmax()))}: there are more cells than headers; quote any cell that holds {delimiter!r}"
        )
    filled, paid = found.pop("filled"), cells.keys() - {*LABELS, "done"}
    again = {role for role in cells.keys() - text if np.ma.is_masked(found[role]) and (found[role].mask & filled).any()}
    if again & paid or (delimiter != "," and not (found["probability"] % 1).any()):
        again |= paid  # whether a dot groups thousands depends on all the numbers
    again |= STATES if again & STATES else set()
    found = {role: column if role in text else np.ma.getdata(column) for role, column in found.items()}
    found |= _fetch(database, options, {role: cells[role] for role in again}, again, header + 1) if again else {}
    if not filled.all():
        found = {role: column[filled] for role, column in found.items()}
    return Sheet(found, lambda row: where(int(np.flatnonzero(filled)[row])), from_text=True, dots=delimiter == ",")


def _fetch(database: Any, options: str, wanted: dict[str, str], text: set[str], skip: int) -> dict[str, Any]:
    """Columns of `text` come as codes, which spares making a Python string of each cell."""
    select = ", ".join(f'{expression} as "{role}"' for role, expression in wanted.items())
    query, words = f"select {select} from read_csv({options})", []
    if text:
        database.execute(f"create or replace temp table cells as {query} offset {skip}")
        every = " union all ".join(f"""select coalesce("{role}", '') from cells""" for role in text)
        database.execute(
            f"drop type if exists word; create type word as enum (select distinct * from ({every} union all select ''))"
        )
        ((words,),) = database.sql("select enum_range(null::word)::varchar[]").fetchall()
        coded = (
            f"""enum_code(coalesce("{role}", '')::word) as "{role}" """ if role in text else f'"{role}"'
            for role in wanted
        )
        query, skip = f"select {', '.join(coded)} from cells", 0
    found = database.sql(query).fetchnumpy()
    return {
        role: Coded(np.asarray(column[skip:]), words) if role in text else column[skip:]
        for role, column in found.items()
    }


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
            if path.is_file():
                with path.open("rb") as old:
                    if (first := old.readline(200)) and not ANSWER_HEADER.search(first):
                        raise ModelError(f"{path} holds something other than an answer; choose another name")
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
        if zipfile.is_zipfile(path):
            with path.open("rb") as old:
                if openpyxl.load_workbook(old, read_only=True).sheetnames != ["policy"]:
                    raise ModelError(f"{path} has other sheets, which saving would destroy; choose another name")
        book = openpyxl.Workbook(write_only=True)
        page = book.create_sheet("policy")

        def cell_of(value: Any) -> Any:
            inexact = value in (np.inf, -np.inf) or (isinstance(value, int) and abs(value) >= 10**15)
            try:
                cell = openpyxl.cell.WriteOnlyCell(page, str(value) if inexact else value)
            except openpyxl.utils.exceptions.IllegalCharacterError:
                raise ModelError(f"a workbook cannot hold the label {value!r}; save as .csv") from None
            cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type
            return cell

        page.append(list(columns))
        for row in rows:
            page.append(list(map(cell_of, row)))
        book.save(draft)
