"""Labels are held against the file names, and against what ages are like, before any is believed."""

import re
from collections.abc import Iterable
from pathlib import Path

from d2c.datasets.readers.names import TELLING_NAMES, recognise
from d2c.datasets.records import OLDEST, Record, Source
from d2c.errors import UserError

_CORRECTED_SHARE = 0.1  # of labels, that may differ from the names as corrections do
_LEAST_SUBJECTS = 5  # fewer, and the word in the names is more likely "IMG" or "photo"
_MOST_CLASSES = 15
_EXAMPLES = 3


def _examples(lines: Iterable[str]) -> str:
    rows = list(lines)
    return "".join(f"\n  {row}" for row in rows[:: max(1, len(rows) // _EXAMPLES)][:_EXAMPLES]) + "\n"


def _hold_against_names(
    source: Source, path: Path, kind: str, pairs: list[tuple[Record, Record]], trust: str | None
) -> None:
    """`pairs` are a record and what its name says."""
    for field in ("age", "gender"):
        told = [(record, name) for record, name in pairs if "" not in (getattr(record, field), getattr(name, field))]
        differing = [(record, name) for record, name in told if getattr(record, field) != getattr(name, field)]
        if not differing:
            continue
        # A birthday can explain one year, but not in every photo.
        serious = [pair for pair in differing if field == "gender" or abs(pair[0].age - pair[1].age) > 1]
        is_systematic = len(serious) > _CORRECTED_SHARE * len(told) or len(differing) > 0.9 * len(told)
        finding = f"{len(differing):,} of {len(told):,} {field}s differ from those in the file names"
        if is_systematic and trust is None:
            rows = (f"{r.file}: labelled {getattr(r, field)}, named {getattr(n, field)}" for r, n in differing)
            hint = " IMDB-WIKI's own labels are in its .mat file." if kind == "imdb-wiki" else ""
            raise UserError(
                f"{path}: {finding}, which have the form of {kind}'s:{_examples(rows)}"
                f"Say which are right, with --trust names or --trust labels.{hint}"
            )
        if trust == "names":
            for record, name in differing:
                setattr(record, field, getattr(name, field))
        source.notes.append(f"{finding}; the {trust or 'labels'} were taken")
    source.skipped += [
        (r.file, f"age {r.age} is outside 0-{OLDEST}") for r in source.records if not 0 <= r.age <= OLDEST
    ]
    source.records = [record for record in source.records if 0 <= record.age <= OLDEST]


def _fill_from_names(source: Source, kind: str, pairs: list[tuple[Record, Record]]) -> None:
    """What the table lacks and the names have. Without its subjects, a set would leak."""
    filled = []
    for field in ("subject", "gender", "race"):
        values = {getattr(name, field) for _, name in pairs} - {""}
        is_told = len(values) >= (_LEAST_SUBJECTS if field == "subject" and kind == "cacd" else 1)
        if is_told and not any(getattr(record, field) for record in source.records):
            filled.append(field)
            for record, name in pairs:
                setattr(record, field, getattr(name, field))
    if filled:
        source.notes.append(f"{' and '.join(filled)} from the file names, which have the form of {kind}'s")


def _shift(records: list[Record]) -> int | None:
    """How much more than its age every path says, where the ages start at 0 as class numbers do."""
    ages = {record.age for record in records}
    if min(ages) > 0 or not 5 <= len(ages) < len(records):
        return None
    shifts = set(range(1, OLDEST))
    for record in records:
        shifts &= {int(number) - record.age for number in re.findall(r"\d{1,9}", record.file)}
    return min(shifts, default=None)


def _why_no_ages(records: list[Record], may_be_ids: bool) -> str | None:
    ages = sorted({record.age for record in records})
    if len(ages) > 1 and ages[0] <= 1 and ages[-1] <= _MOST_CLASSES:
        return "codes or numbers of classes or people"
    is_a_count = len(ages) > 1 and ages[0] <= 1 and len(ages) >= 0.95 * (ages[-1] - ages[0] + 1)
    if is_a_count and (may_be_ids or len(ages) == len(records)):
        return "a count of people, folders or rows"
    if len(ages) > 1 and ages[0] >= 100:
        return "ids"
    if shift := _shift(records):
        return f"class numbers, as every path has a number that is {shift} more"
    return None


def check_labels(source: Source, path: Path, trust: str | None, may_be_ids: bool = False, advice: str = "") -> None:
    """For labels that are not read from the file names. `may_be_ids` where nothing calls the numbers ages."""
    if kind := recognise([record.file for record in source.records], TELLING_NAMES):
        pairs = [(record, name) for record in source.records if (name := TELLING_NAMES[kind].read(record.file))]
        _hold_against_names(source, path, kind, pairs, trust)
        _fill_from_names(source, kind, pairs)
    elif trust == "names":
        raise UserError(f"{path}: --trust names needs file names in one of the layouts of docs/datasets.md")
    elif trust is None and source.records and (why := _why_no_ages(source.records, may_be_ids)):
        ages = [record.age for record in source.records]
        rows = (f"{record.file}: {record.age}" for record in source.records)
        raise UserError(
            f"{path}: the ages would be {min(ages)} to {max(ages)}, which look like {why}:{_examples(rows)}"
            f"{advice} If they are ages in years, add --trust labels."
        )
