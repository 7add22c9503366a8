"""Sets whose labels are in their paths. A new one is one more entry in LAYOUTS."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from d2c.datasets.records import FEMALE, MALE, Record, Source, gender_word, whole_years

_UTK_RACES = dict(zip("01234", ("white", "black", "asian", "indian", "other"), strict=True))


@dataclass(frozen=True)
class Layout:
    pattern: str  # on the end of the path less its suffix; groups are age, gender, subject and race
    gender: Callable[[str], str] = gender_word
    aligned: bool = False
    template: tuple[tuple[float, float], ...] | None = None
    protocol: str = "holdout"

    def match(self, file: str) -> re.Match[str] | None:
        return re.search(rf"(?:^|/){self.pattern}\.\w+$", file, re.IGNORECASE)


# In order of recognition: the looser patterns come last.
LAYOUTS = {
    "utkface": Layout(
        r"(?P<age>\d{1,3})_(?P<gender>[01])_(?:(?P<race>\d)?_)?\d{14,}[^/]*chip",
        {"0": MALE, "1": FEMALE}.__getitem__,
        aligned=True,
        template=((0.30, 0.305), (0.685, 0.3075), (0.4925, 0.5925)),  # medians of dlib's 5 points
    ),
    "utkface-wild": Layout(
        r"(?P<age>\d{1,3})_(?P<gender>[01])_(?:(?P<race>\d)?_)?\d{14,} ?",
        {"0": MALE, "1": FEMALE}.__getitem__,
    ),
    "morph2": Layout(r"0*(?P<subject>\d{1,6})_\d{1,3}(?P<gender>[MF])(?P<age>\d{2})", protocol="morph"),
    "fgnet": Layout(r"(?P<subject>\d{3})A(?P<age>\d{2})[a-z]?"),
    "afad": Layout(
        r"(?P<age>\d{1,3})/(?P<gender>11[12])/(?P<subject>\d+)-\d+",
        {"111": MALE, "112": FEMALE}.__getitem__,
        aligned=True,
    ),
    "agedb": Layout(r"\d+_(?P<subject>[^/]+)_(?P<age>\d{1,3})_(?P<gender>[mf])"),
    "cacd": Layout(r"(?P<age>\d{1,2})_(?P<subject>[^/\d][^/]*)_\d{4}"),
    "folders": Layout(r"(?P<age>\d{1,3})/[^/]+"),
}


def recognise(files: list[str]) -> str | None:
    sample = files[:: len(files) // 200 + 1]
    fitting = (k for k, layout in LAYOUTS.items() if sum(bool(layout.match(f)) for f in sample) > len(sample) / 2)
    return next(fitting, None)


def read_names(kind: str, root: Path, files: list[str]) -> Source:
    layout = LAYOUTS[kind]
    source = Source(kind, root, aligned=layout.aligned, template=layout.template, protocol=layout.protocol)
    for file in files:
        if not (match := layout.match(file)):
            source.skipped.append((file, f"name does not follow the {kind} layout"))
            continue
        fields = match.groupdict("")
        try:
            age = whole_years(int(fields["age"]))
        except ValueError as error:
            source.skipped.append((file, str(error)))
            continue
        gender = layout.gender(fields["gender"]) if "gender" in fields else ""
        race = _UTK_RACES.get(fields.get("race", ""), "")
        source.records.append(Record(file, age, gender, fields.get("subject", ""), race))
    return source
