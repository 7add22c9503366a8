"""Label tables (MORPH II's, APPA-REAL's and anyone's) and Caffe list files."""

import re
import unicodedata
from pathlib import Path

from d2c.datasets.readers.locate import Locator
from d2c.datasets.readers.sheets import column_name, read_sheet
from d2c.datasets.records import BLANKS, FEMALE, MALE, Record, Source, TableOptions, gender_word, whole_years
from d2c.errors import UserError
from d2c.files import read_user_text

# Accepted names, the preferred one first, as `column_name` spells them.
COLUMNS = {
    "path": (
        "path",
        "filepath",
        "imagepath",
        "file",
        "filename",
        "image",
        "imagename",
        "img",
        "photo",
        "picture",
    ),
    "age": ("age", "realage", "ageyears", "ageinyears", "years"),
    "gender": ("gender", "sex"),
    "subject": ("subject", "subjectid", "person", "personid", "identity", "idnum"),
    "race": ("race", "ethnicity"),
    "split": ("split", "set", "subset", "partition", "fold"),
}
PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
MORPH_RACES = {"b": "black", "w": "white", "h": "hispanic", "a": "asian", "o": "other"}
_LIST_LINE = re.compile(r"(?P<path>.+?\.[A-Za-z]{3,4})\"?(?:[\s,;]+(?P<labels>[-\d].*))?")


def _find_columns(header: list[str], options: TableOptions) -> dict[str, int]:
    found = {}
    for role, usual in COLUMNS.items():
        names = (column_name(options.columns[role]),) if role in options.columns else usual
        if name := next((name for name in names if name in header), None):
            found[role] = header.index(name)
    return found


def _age(text: str) -> int:
    if not re.fullmatch(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", text, re.IGNORECASE):
        raise ValueError(f"age {text!r} is not a number")
    return whole_years(float(text.replace(",", ".")))


def _gender(text: str, male: str | None) -> str:
    code = re.sub(r"[.,]0+$", "", text).lower()
    if male is not None and code not in BLANKS:
        return MALE if code == male.lower() else FEMALE
    if code.isdigit():
        raise ValueError(f"gender {text!r} is a code, and sets differ on codes. Say which is male: --male CODE")
    return gender_word(text)


def _part(text: str) -> str:
    if fold := re.fullmatch(r"(?:fold)?[ _-]?(\d+)(?:[.,]0+)?", text.lower()):
        return f"fold{int(fold[1])}"
    if text.lower() not in PARTS:
        raise ValueError(f"split {text!r} is none of train, validation, test or a fold number")
    return PARTS[text.lower()]


def _optional(text: str) -> str:
    return "" if text.lower() in BLANKS else text


def read_table(path: Path, locator: Locator, options: TableOptions, part: str = "") -> Source | None:
    """None if no row of `path` names both a path column and an age column."""
    header, rows = read_sheet(path, lambda names: {"path", "age"} <= _find_columns(names, options).keys())
    if not header:
        return None
    columns = _find_columns(header, options)
    if absent := [name for role, name in options.columns.items() if role not in columns]:
        raise UserError(f"{path} has no column {absent[0]!r}")
    if twice := [header[index] for index in columns.values() if header.count(header[index]) > 1]:
        raise UserError(f"{path} has two columns named {twice[0]!r}")
    is_morph = {"idnum", "picturenum"} <= set(header)
    source = Source("morph2", locator.root, protocol="morph") if is_morph else Source("table", locator.root)
    for number, row in rows:
        cell = dict.fromkeys(COLUMNS, "") | {role: row[i] for role, i in columns.items() if i < len(row)}
        cell = {role: text if role == "path" else unicodedata.normalize("NFKC", text) for role, text in cell.items()}
        try:
            if any(row[len(header) :]):
                raise ValueError("it has more cells than the header; quote values that hold the separator")
            if not cell["path"] or cell["age"].lower() in BLANKS:
                missing = "age" if cell["path"] else "path"
                source.skipped.append((cell["path"] or f"{path.name} row {number}", f"no {missing} in the table"))
                continue
            row_part = _part(cell["split"]) if "split" in columns else part
            race = _optional(cell["race"]).lower()
            source.records.append(
                Record(
                    locator.locate(cell["path"], row_part),
                    _age(cell["age"]),
                    _gender(cell["gender"], options.male),
                    re.sub(r"^0*(\d+)(\.0+)?$", r"\1", _optional(cell["subject"])).casefold(),
                    MORPH_RACES.get(race, race) if is_morph else race,
                    row_part,
                )
            )
        except (ValueError, UserError) as error:
            raise UserError(f"{path}, row {number}: {error}") from error
    if options.male is not None and source.records and all(r.gender != MALE for r in source.records):
        raise UserError(f"{path}: no gender is {options.male!r}, the value given to --male")
    return source


def list_lines(path: Path) -> list[tuple[int, str, list[str]]]:
    """A list file's (line number, image path, labels)."""
    lines = []
    for number, line in enumerate(read_user_text(path).splitlines(), 1):
        text = line.strip().strip(",;").lstrip('"')
        if not text or text.startswith("#"):
            continue
        if not (match := _LIST_LINE.fullmatch(text)):
            raise UserError(f"{path}, line {number}: expected an image path, then any labels, not {text[:60]!r}")
        lines.append((number, match["path"], (match["labels"] or "").split()))
    return lines


def read_caffe_list(path: Path, locator: Locator) -> Source:
    source = Source("list", locator.root)
    for number, file, labels in list_lines(path):
        try:
            source.records.append(Record(locator.locate(file), _age(labels[0] if labels else "")))
        except (ValueError, UserError) as error:
            raise UserError(f"{path}, line {number}: {error}") from error
    return source
