"""Recognises a source from its contents, reads its labels, and accounts for every image in it."""

import os
import re
from pathlib import Path

from d2c.datasets.readers.checks import check_labels
from d2c.datasets.readers.columns import find_columns
from d2c.datasets.readers.imdb_wiki import read_imdb_wiki
from d2c.datasets.readers.list_files import IMAGE_NAME, list_options, read_list
from d2c.datasets.readers.locate import Locator
from d2c.datasets.readers.names import LAYOUTS, read_names, recognise
from d2c.datasets.readers.sheets import WORKBOOK_SUFFIXES, Sheet, describe_columns, read_sheets
from d2c.datasets.readers.tables import read_table
from d2c.datasets.readers.values import part_named
from d2c.datasets.records import NO_LABEL, REPEATED, Record, Source, TableOptions
from d2c.errors import UserError, look_up
from d2c.faces.folders import IMAGE_SUFFIXES, Listing, list_images

KINDS = (*LAYOUTS, "imdb-wiki", "table", "list")
_TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES)
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")
_NOT_LABELS = {
    **dict.fromkeys(_ARCHIVE_SUFFIXES, "is an archive; unpack it and name its folder"),
    **dict.fromkeys(IMAGE_SUFFIXES, "is one image; name a folder of images, or a table of their labels"),
    **dict.fromkeys((".numbers", ".parquet", ".json", ".mat"), "cannot be read; save its labels as .csv or .xlsx"),
}


def _no_header(sheet: Sheet) -> UserError:
    return UserError(
        f"{sheet.place} has no header row with a path column (path, file, image, ...) and an age column. "
        f"Its columns: {describe_columns(sheet)}. Name them with --path-column and --age-column. "
        "For a file without a header, add --dataset list."
    )


def _read_all_sheets(paths: list[Path], options: TableOptions) -> list[Sheet]:
    def is_header(cells: list[str]) -> bool:
        return {"path", "age"} <= find_columns(cells, options).keys()

    sheets = [sheet for path in paths for sheet in read_sheets(path, is_header)]
    if options.sheet is None:
        return sheets
    look_up({sheet.name: sheet for sheet in sheets if sheet.name}, options.sheet, "sheet")
    return [sheet for sheet in sheets if sheet.name == options.sheet]


def _read_tables(sheets: list[Sheet], locator: Locator, options: TableOptions) -> Source:
    """One file, with any number of sheets, or one file for each of train, validation and test."""
    tables = [sheet for sheet in sheets if sheet.header]
    file_parts = {sheet.path: part_named(sheet.path.stem) for sheet in tables}
    if len(file_parts) > 1 and len(set(file_parts.values()) - {""}) < len(file_parts):
        raise UserError(f"several label tables fit ({', '.join(map(str, file_parts))}); name one as the source")
    parts = [file_parts[sheet.path] if len(file_parts) > 1 else part_named(sheet.name) for sheet in tables]
    source, *others = (
        read_table(sheet, locator, options, part if len(tables) > 1 else "")
        for sheet, part in zip(tables, parts, strict=True)
    )
    for other in others:
        source.records += other.records
        source.skipped += other.skipped
        source.notes += other.notes
    if len({(bool(record.part), record.part.startswith("fold")) for record in source.records}) > 1:
        raise UserError(f"{tables[0].path}: its sheets do not all give a split of one kind; pick one with --sheet")
    for sheet in [sheet for sheet in sheets if not sheet.header]:
        names_images = any(re.fullmatch(IMAGE_NAME, cell.lower()) for _, cells in sheet.rows for cell in cells)
        if names_images and sheet.path in file_parts:
            raise UserError(f"{_no_header(sheet)} To read just one sheet, name it with --sheet.")
        source.notes.append(f"{sheet.place}: not used, as it has no path and age columns")
    return source


def _images_near(source: Source) -> Listing:
    """Beside a table lie all sorts of things. Only the folders that hold its photos count as its own."""
    tops = {record.file.partition("/")[0] if "/" in record.file else "" for record in source.records}
    near = list_images(source.root, recursive=False) if "" in tops else Listing()
    for top in sorted(top for top in tops - {"", ".."} if (source.root / top).is_dir()):
        listing = list_images(source.root / top)
        near.images += [f"{top}/{file}" for file in listing.images]
        near.unreadable += [(f"{top}/{name}", reason) for name, reason in listing.unreadable]
    return near


def _account_for(source: Source, listing: Listing, path: Path) -> Source:
    """Each file is labelled once or listed as skipped."""
    records: dict[str, Record] = {}
    for record in source.records:
        if records.setdefault(record.file, record) != record:
            raise UserError(f"{path} lists {record.file} twice, with different labels or splits")
    if repeats := len(source.records) - len(records):
        source.notes.append(f"{repeats:,} rows repeat an earlier row")
    source.records = list(records.values())
    mentioned = records.keys() | {file for file, _ in source.skipped}
    source.skipped += [(file, NO_LABEL) for file in listing.images if file not in mentioned]
    source.skipped += listing.unreadable + [(folder, REPEATED) for folder in listing.repeated]
    if any(record.part for record in source.records):
        source.protocol = "given"
    return source


def _read_file(path: Path, root: Path, kind: str | None, options: TableOptions) -> Source:
    if problem := _NOT_LABELS.get(path.suffix.lower()):
        raise UserError(f"{path} {problem}")
    sheets = [] if kind == "list" else _read_all_sheets([path], options)
    if any(sheet.header for sheet in sheets):
        source = _read_tables(sheets, Locator(root), options)
        check_labels(source, path, options.trust, advice="--age-column names another column.")
    elif kind == "list" or (kind is None and path.suffix.lower() not in _TABLE_SUFFIXES):
        sheet = read_list(path)
        source = read_table(sheet, Locator(root), list_options(sheet, options))
        source.kind = "list"
        may_be_ids = len(sheet.header) > 2 and "age" not in options.columns
        check_labels(source, path, options.trust, may_be_ids, "--age-column 2 takes each line's second label.")
    else:
        raise _no_header(sheets[0] if sheets else Sheet(path, "", [], []))
    return _account_for(source, list_images(root) if options.images else _images_near(source), path)


def _read_folder(path: Path, nearby: list[Path], root: Path, kind: str | None, options: TableOptions) -> Source:
    listing = list_images(root)
    tables = [file for file in nearby if file.suffix.lower() in _TABLE_SUFFIXES]
    sheets = _read_all_sheets(tables, options) if kind in (None, "table", "morph2") else []
    if any(sheet.header for sheet in sheets):
        source = _read_tables(sheets, Locator(root, set(listing.images)), options)
        check_labels(source, path, options.trust, advice="--age-column names another column.")
        return _account_for(source, listing, path)
    layout = kind or recognise(listing.images)
    # Folders with numbers for names are weak evidence: beside a table they are as likely to be subjects.
    if layout in LAYOUTS and (kind or layout != "folders" or not sheets):
        source = read_names(layout, root, listing.images)
        source.notes += [f"{file.name}: not used; the labels are from the paths" for file in tables]
        if layout == "folders":
            trust = options.trust or ("labels" if kind else None)
            check_labels(source, path, trust, may_be_ids=True, advice="Give a table of path and age.")
        return _account_for(source, listing, path)
    if sheets:
        raise _no_header(sheets[0])
    if not listing.images and (archives := [file for file in nearby if file.suffix.lower() in _ARCHIVE_SUFFIXES]):
        raise UserError(f"{archives[0]} {_NOT_LABELS['.zip']}")
    found = f"{len(listing.images)} images but no labels" if listing.images else "no images"
    raise UserError(f"{path} has {found}. Give a table of path and age, or see docs/datasets.md for the layouts.")


def _other_files(folder: Path) -> list[Path]:
    """Those that may hold labels: not the images, nor what macOS and an open workbook leave."""
    names = (name for name in os.listdir(folder) if not name.lower().endswith(IMAGE_SUFFIXES))
    return [folder / name for name in sorted(names) if not name.startswith((".", "~$"))]


def read_source(path: Path, kind: str | None = None, options: TableOptions | None = None) -> Source:
    options = options or TableOptions()
    if kind is not None:
        look_up(dict.fromkeys(KINDS), kind, "dataset kind")
    if options.trust is not None:
        look_up(dict.fromkeys(("labels", "names")), options.trust, "thing to trust")
    root = options.images or (path if path.is_dir() else path.parent)
    for needed in (path, root):
        if not needed.exists():
            raise UserError(f"{needed} does not exist")
    nearby = [path] if path.is_file() else _other_files(path)
    mats = [file for file in nearby if file.name.lower() in ("imdb.mat", "wiki.mat")]
    if path.is_dir():
        mats += [
            file
            for name in ("imdb", "wiki")
            for one in nearby
            if one.name.startswith(name)
            for file in one.glob(f"{name}.mat")
        ]
    if mats and kind in (None, "imdb-wiki"):
        return read_imdb_wiki(root, mats)
    if path.is_file():
        return _read_file(path, root, kind, options)
    return _read_folder(path, nearby, root, kind, options)
