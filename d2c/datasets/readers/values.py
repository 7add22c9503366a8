"""From the text of a table's cells to ages, genders, subjects and parts."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from d2c.datasets.records import BLANKS, FEMALE, GENDER_WORDS, MALE, TableOptions, whole_years

PART_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_USUAL_CODE_PAIRS = ({"0", "1"}, {"1", "2"}, {"1", "-1"}, {"111", "112"}, {"true", "false"})
_LOOKALIKES = str.maketrans("\u2018\u2019\u2010\u2011\u2013", "''---", "\0\u200b\u200e\u200f\ufeff")


def comparable(text: str) -> str:
    """Without the differences that typing, pasting and file systems bring: case, accents' coding, curly quotes."""
    return unicodedata.normalize("NFKC", text).casefold().translate(_LOOKALIKES)


def optional(text: str) -> str:
    return "" if text.lower() in BLANKS else text


def parse_age(text: str) -> int:
    if not re.fullmatch(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", text, re.IGNORECASE):
        raise ValueError(f"age {text!r} is not a number")
    return whole_years(float(text.replace(",", ".")))


def parse_subject(text: str) -> str:
    """007, 7 and 7.0 are one subject, since spreadsheets turn each into the others."""
    return " ".join(re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", comparable(optional(text))).split())


def parse_part(text: str) -> str:
    if fold := re.fullmatch(r"(?:fold)?[ _-]?(\d+)(?:[.,]0+)?", text.lower()):
        return f"fold{int(fold[1])}"
    if text.lower() not in PART_WORDS:
        raise ValueError(f"split {text!r} is none of train, validation, test or a fold number")
    return PART_WORDS[text.lower()]


def part_named(name: str) -> str:
    """The part that a file's or a sheet's name speaks of, if any."""
    return next((PART_WORDS[word] for word in re.split(r"[\W_]+", name.lower()) if word in PART_WORDS), "")


def gender_code(text: str) -> str:
    return re.sub(r"[.,]0+$", "", optional(text)).lower()


def gender_meanings(texts: Iterable[str], options: TableOptions) -> dict[str, str]:
    """What each `gender_code` of a column means. Sets disagree on codes, so none is taken on a guess."""
    counts = Counter(filter(None, map(gender_code, texts)))
    listed = ", ".join(f"{code} ({count:,})" for code, count in counts.most_common(8))
    flags = ((options.male, MALE), (options.female, FEMALE))
    given = {gender_code(code): gender for code, gender in flags if code is not None}
    if options.male is not None and options.female is not None and len(given) == 1:
        raise ValueError("--male and --female name the same value")
    if given and not given.keys() & counts.keys():
        raise ValueError(f"no gender is {' or '.join(given)}, as --male or --female says; the values are {listed}")
    meanings = {code: given.get(code) or GENDER_WORDS.get(code, "") for code in counts}
    if len(given) == 2:
        return meanings
    if len(given) == 1:
        ((code, gender),) = given.items()
        if set(counts) in _USUAL_CODE_PAIRS:
            return {other: gender if other == code else {MALE: FEMALE, FEMALE: MALE}[gender] for other in counts}
        if code.isalpha() and code not in GENDER_WORDS:  # another language, in which M may be the women
            meanings |= {other: "" for other in counts if other != code and meanings[other] == gender}
    if not all(meanings.values()):
        raise ValueError(
            f"the genders are {listed}, and sets differ on such codes. Say which is which with --male CODE and "
            "--female CODE; any other value is then left unknown"
        )
    return meanings
