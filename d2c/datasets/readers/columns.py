"""Which column of a table holds what."""

import re
import unicodedata

from d2c.datasets.readers.sheets import Sheet
from d2c.datasets.records import TableOptions
from d2c.errors import UserError

NO_COLUMN = "none"
_YEARS = "((in)?(years?|yrs?)|y)"
# Patterns for a header as `column_name` spells it, the preferred one first.
ROLES = {
    "path": ("(file|image|img|photo|full|relative)?path", "file(name)?", "(image|img|photo|picture)(file)?(name)?"),
    "age": (f"age{_YEARS}?", f"(real|true|actual|chronological)age{_YEARS}?", "years"),
    "gender": ("gender", "sex"),
    "subject": (
        "(subject|person|identity|participant|patient|individual|volunteer|celeb|celebrity|user)(id|no|number|name)?",
        "idnum",
        "(full)?name",
    ),
    "race": ("race", "ethnicity"),
    "split": ("split", "set", "subset", "partition", "fold"),
}


def column_name(text: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).lower())


def find_columns(header: list[str], options: TableOptions) -> dict[str, int]:
    """The position of each role's column. A column that the user gave a role has no other."""
    names = [column_name(cell) for cell in header]
    given = {role: column_name(name) for role, name in options.columns.items()}
    found = {role: names.index(name) for role, name in given.items() if name in names and name != NO_COLUMN}
    free = [index for index in range(len(names)) if index not in found.values()]
    for role in [role for role in ROLES if role not in given]:
        fitting = (index for pattern in ROLES[role] for index in free if re.fullmatch(pattern, names[index]))
        if (index := next(fitting, None)) is not None:
            found[role] = index
    return found


def checked_columns(sheet: Sheet, options: TableOptions) -> dict[str, int]:
    columns, names = find_columns(sheet.header, options), [column_name(cell) for cell in sheet.header]
    for role, name in options.columns.items():
        if role not in columns and column_name(name) != NO_COLUMN:
            raise UserError(f"{sheet.place} has no column {name!r}. Its columns: {', '.join(sheet.header)}")
    for index in columns.values():
        if names.count(names[index]) > 1:
            raise UserError(f"{sheet.place} has two columns named {sheet.header[index]!r}")
    if "subject" in columns and "subject" not in options.columns:
        # Names that are all different may be the photos' own, and then prove nothing about who is in them.
        subjects = [cell for _, cells in sheet.rows for cell in cells[columns["subject"] :][:1]]
        if names[columns["subject"]] == "name" and len(set(subjects)) == len(subjects):
            del columns["subject"]
    return columns


def describe_use(sheet: Sheet, columns: dict[str, int]) -> str:
    used = ", ".join(f"{role} from {sheet.header[columns[role]]!r}" for role in ROLES if role in columns)
    note = f"{sheet.path.name}{', sheet ' + sheet.name if sheet.name else ''}: {used}"
    if unused := [repr(name) for index, name in enumerate(sheet.header) if name and index not in columns.values()]:
        note += f"; not used: {', '.join(unused)}"
        if "subject" not in columns:
            note += " (if one says who is in the photo, name it with --subject-column)"
    return note
