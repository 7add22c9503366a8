"""Label tables: MORPH II's, APPA-REAL's and anyone's."""

import unicodedata
from collections import Counter

from d2c.datasets.readers.columns import ROLES, checked_columns, column_name, describe_use
from d2c.datasets.readers.locate import Locator
from d2c.datasets.readers.sheets import Sheet
from d2c.datasets.readers.values import gender_code, gender_meanings, optional, parse_age, parse_part, parse_subject
from d2c.datasets.records import GENDER_WORDS, Record, Source, TableOptions
from d2c.errors import UserError

_MORPH_RACES = {"b": "black", "w": "white", "h": "hispanic", "a": "asian", "o": "other"}
_EVEN_FOLDS = 1.5  # the largest fold over the smallest, at most


def _cells_by_role(sheet: Sheet, columns: dict[str, int]) -> dict[int, dict[str, str]]:
    """By row number."""
    rows, width = {}, max(index for index, name in enumerate(sheet.header) if name) + 1
    for number, cells in sheet.rows:
        if not sheet.name and any(cells[width:]):
            raise UserError(
                f"{sheet.place}, row {number}: it has more cells than the header; quote values that hold the separator"
            )
        row = rows[number] = dict.fromkeys(ROLES, "")
        for role, index in columns.items():
            if index < len(cells):
                row[role] = cells[index] if role == "path" else unicodedata.normalize("NFKC", cells[index])
        if "\n" in row["path"]:
            raise UserError(f"{sheet.place}, row {number}: its path runs over several lines. Is a quote left open?")
    return rows


def _check_parts(sheet: Sheet, column: str, records: list[Record], options: TableOptions) -> None:
    counts = Counter(record.part for record in records)
    folds = [count for part, count in counts.items() if part.startswith("fold")]
    listed = ", ".join(f"{part.removeprefix('fold')} ({count:,})" for part, count in sorted(counts.items())[:8])
    advice = "Write train, validation and test in it, or leave it out with --split-column none."
    if 0 < len(folds) < len(counts):
        raise UserError(f"{sheet.place}: column {column!r} mixes fold numbers and parts: {listed}. {advice}")
    is_uneven = 2 <= len(folds) <= 3 and max(folds) > _EVEN_FOLDS * min(folds)
    if is_uneven and "fold" not in column_name(column) and options.trust != "labels":
        raise UserError(
            f"{sheet.place}: column {column!r} has {listed}, which look like codes for parts and not like folds. "
            f"{advice} If they are folds, add --trust labels."
        )


def read_table(sheet: Sheet, locator: Locator, options: TableOptions, part: str = "") -> Source:
    """`part` is for the rows of a sheet that has no split column."""
    columns = checked_columns(sheet, options)
    is_morph = {"idnum", "picturenum"} <= set(map(column_name, sheet.header))
    source = Source("morph2", locator.root, protocol="morph") if is_morph else Source("table", locator.root)
    source.notes.append(describe_use(sheet, columns))
    rows = _cells_by_role(sheet, columns)
    try:
        genders = gender_meanings((row["gender"] for row in rows.values()), options)
    except ValueError as error:
        raise UserError(f"{sheet.place}: {error}") from error
    if codes := [f"{code} is {gender or 'unknown'}" for code, gender in genders.items() if code not in GENDER_WORDS]:
        source.notes.append(f"gender {', '.join(sorted(codes))}")

    written = []
    for number, row in rows.items():
        if not row["path"] or not optional(row["age"]):
            file = row["path"] or f"{sheet.path.name} {sheet.name} row {number}".replace("  ", " ")
            source.skipped.append((file, f"no {'age' if row['path'] else 'path'} in the table"))
            continue
        try:
            age, row_part = parse_age(row["age"]), parse_part(row["split"]) if "split" in columns else part
        except ValueError as error:
            raise UserError(f"{sheet.place}, row {number}: {error}") from error
        gender, race = genders.get(gender_code(row["gender"]), ""), optional(row["race"]).lower()
        race = _MORPH_RACES.get(race, race) if is_morph else race
        written.append((row["path"], row_part))
        source.records.append(Record(row["path"], age, gender, parse_subject(row["subject"]), race, row_part))
    if "split" in columns:
        _check_parts(sheet, sheet.header[columns["split"]], source.records, options)
    for record, file in zip(source.records, locator.locate(written, sheet.place), strict=True):
        record.file = file
    return source
