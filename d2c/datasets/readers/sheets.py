"""The cells of a CSV or xlsx file, from its header row on."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

from d2c.errors import UserError
from d2c.files import MAX_TEXT_BYTES, read_user_text

Rows = Iterator[tuple[int, list[str]]]
_HEADER_WITHIN = 30


def column_name(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.lower())


def _workbook_rows(path: Path) -> Iterator[Rows]:
    from openpyxl import load_workbook

    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_TEXT_BYTES // 10**6} MB for a table")
    try:
        workbook = load_workbook(path, read_only=True, data_only=True)
    except (BadZipFile, KeyError) as error:
        raise UserError(f"{path} is not an xlsx workbook") from error
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # some writers record too small a size
        cells = (["" if cell is None else str(cell) for cell in row] for row in sheet.iter_rows(values_only=True))
        yield enumerate(cells, 1)


def _text_rows(path: Path) -> Iterator[Rows]:
    text = read_user_text(path)
    for delimiter in ",;\t|":
        yield enumerate(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True), 1)


def read_sheet(path: Path, is_header: Callable[[list[str]], bool]) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header's column names and the numbered rows below it. No header gives no names."""
    try:
        for rows in _workbook_rows(path) if path.suffix.lower() == ".xlsx" else _text_rows(path):
            for _, row in islice(rows, _HEADER_WITHIN):
                header = [column_name(cell) for cell in row]
                if is_header(header):
                    stripped = ((number, [cell.strip() for cell in cells]) for number, cells in rows)
                    return header, [(n, cells) for n, cells in stripped if any(cells) and cells != row]
    except csv.Error as error:
        raise UserError(f"{path}: {error}") from error
    return [], []
