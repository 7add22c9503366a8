"""IMDB-WIKI's .mat files, cleaned as in Ito et al., section III-A."""

from pathlib import Path

import numpy as np

from d2c.datasets.records import FEMALE, MALE, Record, Source
from d2c.errors import UserError
from d2c.files import relative_name
from python_layers.common import Array

_FIELDS = ("dob", "photo_taken", "full_path", "gender", "name", "face_score", "second_face_score")
_MATLAB_DAY_OF_1970 = 719_529


def _columns(path: Path) -> dict[str, Array]:
    from scipy.io import loadmat

    try:
        table = loadmat(path, squeeze_me=True)[path.stem.lower()]
        return {name: np.atleast_1d(table[name].item()) for name in _FIELDS}
    except Exception as error:  # damage can surface anywhere in SciPy or zlib
        raise UserError(f"{path} is not a whole IMDB-WIKI label file ({error})") from error


def _ages(birth_days: Array, years_taken: Array) -> Array:
    """Photos count as taken on 1 July."""
    days = (birth_days.astype(np.int64) - _MATLAB_DAY_OF_1970).astype("datetime64[D]")
    years, months = np.divmod(days.astype("datetime64[M]").astype(np.int64), 12)
    ages: Array = years_taken.astype(np.int64) - (years + 1970) - (months >= 6)
    return ages


def read_imdb_wiki(root: Path, mats: list[Path]) -> Source:
    sites = sorted({mat.stem.lower() for mat in mats})
    both = sites == ["imdb", "wiki"]
    protocol = "imdb-wiki" if both else "holdout"
    source = Source("imdb-wiki", root, keep_faceless=True, protocol=protocol, name="-".join(sites))
    for mat in mats:
        site, column = mat.stem.lower(), _columns(mat)
        ages = _ages(column["dob"], column["photo_taken"])
        kept = np.ones(len(ages), bool)
        for rule, passes in {
            "age outside 0-100": (ages >= 0) & (ages <= 100),
            "no gender": ~np.isnan(column["gender"]),
            "face score below 1": column["face_score"] >= 1,
            "a second face": np.isnan(column["second_face_score"]),
        }.items():
            source.cleaning[f"{site}: {rule}"] = int((kept & ~passes).sum())
            kept &= passes
        folder = relative_name(mat.parent, root)
        for row in np.flatnonzero(kept):
            name = column["name"][row]
            source.records.append(
                Record(
                    f"{folder}/{column['full_path'][row]}".removeprefix("./"),
                    int(ages[row]),
                    MALE if column["gender"][row] else FEMALE,
                    name.casefold() if isinstance(name, str) else "",
                    part=("train" if site == "imdb" else "test") if both else "",
                )
            )
    return source
