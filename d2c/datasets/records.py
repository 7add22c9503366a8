"""What every reader yields."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from d2c.errors import look_up
from python_layers.common import GENDERS

OLDEST = 122  # the greatest age that a person is known to have reached
MALE, FEMALE = GENDERS
_GENDER_WORDS = {
    **dict.fromkeys(("male", "m", "man"), MALE),
    **dict.fromkeys(("female", "f", "woman", "w"), FEMALE),
}
BLANKS = ("", "na", "n/a", "nan", "none", "null", "-", "?", "unknown")
NO_LABEL, NOT_LISTED = "no label", "in none of the given lists"
LEFT_OUT = (NO_LABEL, NOT_LISTED)  # reasons to skip a file that are no sign of a fault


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


@dataclass(frozen=True)
class TableOptions:
    """The user's names for a table's columns, where ours do not fit."""

    columns: dict[str, str] = field(default_factory=dict)
    images: Path | None = None
    male: str | None = None


def whole_years(age: float) -> int:
    """Fractional ages go to the nearest year, halves upward."""
    if not 0 <= age <= OLDEST:
        raise ValueError(f"age {age:g} is outside 0-{OLDEST}")
    return math.floor(age + 0.5)


def gender_word(text: str) -> str:
    return "" if text.lower() in BLANKS else look_up(_GENDER_WORDS, text.lower(), "gender")
