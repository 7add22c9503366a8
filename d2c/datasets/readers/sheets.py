"""The cells of a text table, or of each sheet of a workbook, from the header row on."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from d2c.errors import UserError
from d2c.files import MAX_TEXT_BYTES, read_user_text

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
Rows = list[tuple[int, list[str]]]  # each with its number in the file
IsHeader = Callable[[list[str]], bool]
_HEADER_WITHIN = 30


@dataclass(frozen=True)
class Sheet:
    path: Path
    name: str  # empty for a text file
    header: list[str]  # empty if no row is a header
    rows: Rows  # those below the header; without one, the first few

    @property
    def place(self) -> str:
        return f"{self.path}, sheet {self.name}" if self.name else str(self.path)


def _stripped(rows: Iterator[tuple[int, list[str]]]) -> Rows:
    stripped = ((number, [cell.strip() for cell in cells]) for number, cells in rows)
    return [(number, cells) for number, cells in stripped if any(cells)]


def _from_header(path: Path, name: str, cells: Iterator[list[str]], is_header: IsHeader) -> Sheet:
    numbered, above = enumerate(cells, 1), []
    for number, row in islice(numbered, _HEADER_WITHIN):
        header = [cell.strip() for cell in row]
        if is_header(header):
            return Sheet(path, name, header, [row for row in _stripped(numbered) if row[1] != header])
        above.append((number, row))
    return Sheet(path, name, [], _stripped(iter(above)))


def _as_text(cell: object) -> str:
    """A workbook holds every number as a float."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def _workbook_cells(path: Path) -> dict[str, list[list[str]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_TEXT_BYTES // 10**6} MB for a table")
    sheets, tells_merges = {}, path.suffix.lower() != ".ods"
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=tells_merges)
            cells = sheets[name] = [list(map(_as_text, row)) for row in sheet.to_python(skip_empty_area=False)]
            # A cell merged down over several rows, such as a subject's name, holds for each of them.
            for (top, left), (bottom, _) in (tells_merges and sheet.merged_cell_ranges) or ():
                for row in cells[top + 1 : bottom + 1]:
                    row[left : left + 1] = cells[top][left : left + 1]
    except CalamineError as error:
        raise UserError(f"{path} is not a whole workbook, or it has a password ({error})") from error
    return sheets


def _text_sheet(path: Path, is_header: IsHeader) -> Sheet:
    text, attempts = read_user_text(path), []
    for delimiter in ",;\t| ":
        cells = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            attempts.append(_from_header(path, "", cells, is_header))
        except csv.Error as error:
            raise UserError(f"{path}, line {cells.line_num}: {error}. Is a quote left open?") from error
        if attempts[-1].header:
            return attempts[-1]
    return max(attempts[:-1], key=lambda sheet: sum(len(cells) for _, cells in sheet.rows))


def read_sheets(path: Path, is_header: IsHeader) -> list[Sheet]:
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        return [_text_sheet(path, is_header)]
    return [_from_header(path, name, iter(cells), is_header) for name, cells in _workbook_cells(path).items() if cells]


def describe_columns(sheet: Sheet) -> str:
    """For an error about a sheet without a known header: its first row of full width."""
    widest = max((list(filter(None, cells)) for _, cells in sheet.rows), key=len, default=[])
    return re.sub(r"\s+", " ", ", ".join(cell[:40] for cell in widest[:20])) or "none"
