"""Recognises a source from its contents and reads its labels."""

import re
from dataclasses import replace
from pathlib import Path

from d2c.datasets.readers.imdb_wiki import read_imdb_wiki
from d2c.datasets.readers.locate import Locator
from d2c.datasets.readers.names import LAYOUTS, read_names, recognise
from d2c.datasets.readers.tables import COLUMNS, PARTS, read_caffe_list, read_table
from d2c.datasets.records import Record, Source, TableOptions
from d2c.errors import UserError, look_up
from d2c.faces.folders import find_images

KINDS = (*LAYOUTS, "imdb-wiki", "table", "list")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")


def _part_named(path: Path) -> str:
    return next((PARTS[word] for word in re.split(r"[\W_]+", path.stem.lower()) if word in PARTS), "")


def _read_tables(paths: list[Path], locator: Locator, options: TableOptions) -> Source | None:
    """One table, or one for each of train, validation and test."""
    parts = {path: _part_named(path) if len(paths) > 1 else "" for path in paths}
    tables = {path: table for path in paths if (table := read_table(path, locator, options, parts[path]))}
    named = [parts[path] for path in tables]
    if len(tables) > 1 and ("" in named or len(set(named)) < len(named)):
        raise UserError(f"several label tables fit ({', '.join(map(str, tables))}); name one as the source")
    if not tables:
        return None
    first, *others = tables.values()
    for other in others:
        first.records += other.records
        first.skipped += other.skipped
    return first


def _account_for(source: Source, files: list[str], path: Path) -> Source:
    """Each file is labelled once or listed as skipped."""
    records: dict[str, Record] = {}
    for record in source.records:
        first = records.setdefault(record.file, record)
        if first != record:
            raise UserError(f"{path} lists {record.file} twice, with different labels or splits")
    mentioned = records.keys() | {file for file, _ in source.skipped}
    unlabelled = [(file, "no label") for file in files if file not in mentioned]
    given = any(record.part for record in records.values())
    return replace(
        source,
        records=list(records.values()),
        skipped=source.skipped + unlabelled,
        protocol="given" if given else source.protocol,
    )


def read_source(path: Path, kind: str | None = None, options: TableOptions | None = None) -> Source:
    options = options or TableOptions()
    if kind is not None:
        look_up(dict.fromkeys(KINDS), kind, "dataset kind")
    folder = path if path.is_dir() else path.parent
    root = options.images or folder
    for needed in (path, root):
        if not needed.exists():
            raise UserError(f"{needed} does not exist")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise UserError(f"{path}: save this spreadsheet as .xlsx or .csv")
    nearby = [path] if path.is_file() else sorted(p for p in path.iterdir() if not p.name.startswith((".", "~$")))

    mats = [p for p in nearby if p.name.lower() in ("imdb.mat", "wiki.mat")]
    mats += [p for name in ("imdb", "wiki") for p in path.glob(f"{name}*/{name}.mat")] if path.is_dir() else []
    if mats and kind in (None, "imdb-wiki"):
        return read_imdb_wiki(root, mats)

    files = find_images(root)
    tables = nearby if path.is_file() else [p for p in nearby if p.suffix.lower() in _TABLE_SUFFIXES]
    wants_table = tables and kind in (None, "table", "morph2")
    if wants_table and (source := _read_tables(tables, Locator(root, files), options)):
        return _account_for(source, files, path)
    if path.is_file() and (kind == "list" or (kind is None and path.suffix.lower() not in _TABLE_SUFFIXES)):
        return _account_for(read_caffe_list(path, Locator(root, files)), files, path)
    # Folders with numbers for names are weak evidence: beside a table they are as likely to be subjects.
    layout = kind or recognise(files)
    if path.is_dir() and layout in LAYOUTS and (kind or layout != "folders" or not tables):
        return read_names(layout, root, files)
    if tables:
        raise UserError(
            f"{tables[0]} has no header row with a path column ({', '.join(COLUMNS['path'][:5])}, ...) and an "
            "age column. Name them with --path-column and --age-column, or the layout with --dataset."
        )
    found = f"{len(files)} images but no labels" if files else "no images"
    raise UserError(f"{path} has {found}. Give a table of path and age, or see docs/datasets.md for the layouts.")
