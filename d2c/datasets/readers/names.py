"""Sets whose labels are in their paths. A new one is one more entry in LAYOUTS."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from d2c.datasets.records import FEMALE, GENDER_WORDS, MALE, Record, Source, whole_years

_UTK_RACES = dict(zip("01234", ("white", "black", "asian", "indian", "other"), strict=True))


@dataclass(frozen=True)
class Layout:
    pattern: str  # on the end of the path less its suffix; groups are age, gender, subject and race
    genders: Mapping[str, str] = field(default_factory=lambda: GENDER_WORDS)
    aligned: bool = False
    template: tuple[tuple[float, float], ...] | None = None
    protocol: str = "holdout"

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile(rf"(?:^|/){self.pattern}(?:\.\w+)?$", re.IGNORECASE)

    def fits(self, file: str) -> bool:
        return bool(self._regex.search(file))

    def read(self, file: str) -> Record | None:
        """None if the name is of another form. Its age may be impossible."""
        if not (match := self._regex.search(file)):
            return None
        fields = match.groupdict("")
        # As in IMDB-WIKI's own labels, a photo counts as taken on 1 July.
        age = int(fields.get("age") or int(fields["taken"]) - int(fields["born"]) - (int(fields["month"]) >= 7))
        gender, race = (
            self.genders.get(fields.get("gender", "").lower(), ""),
            _UTK_RACES.get(fields.get("race", ""), ""),
        )
        return Record(file, age, gender, fields.get("subject", ""), race)


# In order of recognition: the looser patterns come last.
LAYOUTS = {
    "utkface": Layout(
        r"(?P<age>\d{1,3})_(?P<gender>[01])_(?:(?P<race>\d)?_)?\d{14,}[^/]*chip",
        {"0": MALE, "1": FEMALE},
        aligned=True,
        template=((0.30, 0.305), (0.685, 0.3075), (0.4925, 0.5925)),  # medians of dlib's 5 points
    ),
    "utkface-wild": Layout(r"(?P<age>\d{1,3})_(?P<gender>[01])_(?:(?P<race>\d)?_)?\d{14,} ?", {"0": MALE, "1": FEMALE}),
    "morph2": Layout(r"0*(?P<subject>\d{1,6})_\d{1,3}(?P<gender>[MF])(?P<age>\d{2})", protocol="morph"),
    "fgnet": Layout(r"(?P<subject>\d{3})A(?P<age>\d{2})[a-z]?"),
    "afad": Layout(
        r"(?P<age>\d{1,3})/(?P<gender>11[12])/(?P<subject>\d+)-\d+", {"111": MALE, "112": FEMALE}, aligned=True
    ),
    "agedb": Layout(r"\d+_(?P<subject>[^/]+)_(?P<age>\d{1,3})_(?P<gender>[mf])"),
    "cacd": Layout(r"(?P<age>\d{1,2})_(?P<subject>[^/]*[^\W\d_][^/]*)_\d{4}"),
    "folders": Layout(r"(?P<age>\d{1,3})/[^/]+"),
}
# Names that can check another source's labels. IMDB-WIKI's are no source themselves, as cleaning needs its .mat.
TELLING_NAMES = {
    "imdb-wiki": Layout(r"(?P<subject>nm\d+|\d+)_(?:rm\d+_)?(?P<born>\d{1,4})-(?P<month>\d\d?)-\d\d?_(?P<taken>\d{4})"),
    **{kind: layout for kind, layout in LAYOUTS.items() if kind != "folders"},
}


def recognise(files: Sequence[str], layouts: Mapping[str, Layout] = LAYOUTS) -> str | None:
    """The first layout that most of the files follow."""
    sample = files[:: len(files) // 200 + 1]
    return next((kind for kind, layout in layouts.items() if sum(map(layout.fits, sample)) > len(sample) / 2), None)


def read_names(kind: str, root: Path, files: Iterable[str]) -> Source:
    layout = LAYOUTS[kind]
    source = Source(kind, root, aligned=layout.aligned, template=layout.template, protocol=layout.protocol)
    for file in files:
        if not (record := layout.read(file)):
            source.skipped.append((file, f"name does not follow the {kind} layout"))
            continue
        try:
            whole_years(record.age)
        except ValueError as error:
            source.skipped.append((file, str(error)))
        else:
            source.records.append(record)
    return source
