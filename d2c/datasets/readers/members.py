"""The lists that say which photos train and which test."""

from collections.abc import Sequence
from pathlib import Path

from d2c.datasets.readers.columns import find_columns
from d2c.datasets.readers.list_files import read_list
from d2c.datasets.readers.locate import Locator
from d2c.datasets.readers.sheets import WORKBOOK_SUFFIXES, describe_columns, read_sheets
from d2c.datasets.records import NOT_LISTED, Source, TableOptions
from d2c.errors import UserError


def _listed_paths(path: Path, options: TableOptions, notes: list[str]) -> list[str]:
    """From a list file, or from a table with a path column."""

    def path_column(header: list[str]) -> int | None:
        return find_columns(header, options).get("path", find_columns(header, TableOptions()).get("path"))

    sheets = read_sheets(path, lambda header: path_column(header) is not None)
    tables = [sheet for sheet in sheets if sheet.header]
    if not tables and path.suffix.lower() in WORKBOOK_SUFFIXES:
        columns = describe_columns(sheets[0]) if sheets else "none"
        raise UserError(f"{path} has no path column; name it with --path-column. Its columns: {columns}")
    paths = []
    for table in tables or [read_list(path)]:
        column = path_column(table.header) or 0
        paths += [cell for _, cells in table.rows for cell in cells[column : column + 1] if cell]
        if len(table.header) > 1:
            notes.append(f"{path.name}: only its paths are used; the labels are the source's")
    return paths


def keep_listed(source: Source, paths: Sequence[Path], options: TableOptions) -> list[set[str]]:
    """The files of each list. The source keeps only these, and lists the others as skipped."""
    if not paths:
        return []
    known = {record.file for record in source.records}
    locator, lists = Locator(source.root, known), []
    for path in paths:
        files = set(locator.locate([(file, "") for file in _listed_paths(path, options, source.notes)], str(path)))
        if not files:
            raise UserError(f"{path} lists no image")
        if len(files & known) <= len(files) / 2:
            raise UserError(
                f"{path}: the source lacks {len(files - known)} of its {len(files)} images, such as "
                f"{min(files - known)}. A list has a path at the start of each line, or a header with a path column "
                "(--path-column names it)."
            )
        lists.append(files)
    listed = set().union(*lists)
    source.skipped += [(file, "listed, but not in the source") for file in sorted(listed - known)]
    source.skipped += [(record.file, NOT_LISTED) for record in source.records if record.file not in listed]
    source.records = [record for record in source.records if record.file in listed]
    return lists
