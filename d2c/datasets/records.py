"""What every reader yields."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from python_layers.common import GENDERS

OLDEST = 122  # the greatest age that a person is known to have reached
MALE, FEMALE = GENDERS
GENDER_WORDS = {
    **dict.fromkeys(("male", "m", "man", "boy"), MALE),
    **dict.fromkeys(("female", "f", "woman", "w", "girl"), FEMALE),
}
BLANKS = ("", "na", "n/a", "nan", "none", "null", "-", "?", "unknown", "#n/a")
NO_LABEL, NOT_LISTED = "no label", "in none of the given lists"
REPEATED = "a link to a folder that is read under another name, or lies above the source"
LEFT_OUT = (NO_LABEL, NOT_LISTED, REPEATED)  # reasons to skip a file that are no sign of a fault


@dataclass(slots=True)
class Record:
    file: str  # from the source's image folder, with forward slashes
    age: int
    gender: str = ""
    subject: str = ""
    race: str = ""
    part: str = ""  # train, validation, test or a fold, where the source says so


@dataclass
class Source:
    kind: str
    root: Path
    records: list[Record] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)  # file, reason
    notes: list[str] = field(default_factory=list)  # how the labels were read, for the summary
    cleaning: dict[str, int] = field(default_factory=dict)  # rows that each published rule removed
    aligned: bool = False  # the images are faces already cut out
    template: tuple[tuple[float, float], ...] | None = None
    keep_faceless: bool = False
    protocol: str = "holdout"
    name: str = ""  # for reports, where the kind would say more than is there


@dataclass(frozen=True)
class TableOptions:
    """What the user says of the labels, where they do not speak for themselves."""

    columns: dict[str, str] = field(default_factory=dict)  # by role; "none" leaves a role without a column
    images: Path | None = None
    male: str | None = None
    female: str | None = None
    sheet: str | None = None
    trust: str | None = None  # "labels" or "names": which is right where they disagree or the labels look odd


def whole_years(age: float) -> int:
    """Fractional ages go to the nearest year, halves upward."""
    if not 0 <= age <= OLDEST:
        raise ValueError(f"age {age:g} is outside 0-{OLDEST}")
    return math.floor(age + 0.5)
