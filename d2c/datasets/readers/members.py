"""The lists that say which photos train and which test."""

from collections.abc import Sequence
from pathlib import Path

from d2c.datasets.readers.locate import Locator
from d2c.datasets.readers.tables import list_lines
from d2c.datasets.records import NOT_LISTED, Source, TableOptions
from d2c.errors import UserError


def keep_listed(source: Source, paths: Sequence[Path], options: TableOptions) -> list[set[str]]:
    """The files of each list. The source keeps only these, and lists the others as skipped."""
    if not paths:
        return []
    known = {record.file for record in source.records}
    locator = Locator(source.root, known)
    lists = [{locator.locate(file) for _, file, _ in list_lines(path)} for path in paths]
    for path, files in zip(paths, lists, strict=True):
        if len(files & known) <= len(files) / 2:
            example = f", such as {min(files - known)}" if files else ""
            raise UserError(f"{path}: the source lacks {len(files - known)} of its {len(files)} images{example}")
    listed = set().union(*lists)
    source.skipped += [(file, "listed, but not in the source") for file in sorted(listed - known)]
    source.skipped += [(record.file, NOT_LISTED) for record in source.records if record.file not in listed]
    source.records = [record for record in source.records if record.file in listed]
    return lists
