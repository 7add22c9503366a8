"""Types and stored-file rules shared by the layers and the library."""

import json
import os
from typing import TYPE_CHECKING, Any, Dict

import numpy as np

from python_layers.errors import UserError

if TYPE_CHECKING:
    Array = np.ndarray[Any, np.dtype[Any]]
else:
    Array = np.ndarray

# Of what the layers read and write: datasets, lists and models. An earlier one lacks only optional fields.
FORMAT = 2
GENDERS = ("male", "female")  # stored as the index
UNKNOWN_GENDER = -1


def parse_stored(text: str, where: object) -> Dict[str, Any]:
    """Parse one of our JSON descriptions, refusing formats that this release does not know."""
    try:
        stored: Dict[str, Any] = json.loads(text)
        version = int(stored.pop("format"))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{where} is damaged or was not written by d2c ({error})") from error
    if version > FORMAT:
        raise UserError(f"{where} has format {version}; this release reads up to {FORMAT}. Upgrade d2c.")
    return stored


def read_stored(*parts: "str | os.PathLike[str]") -> Dict[str, Any]:
    path = os.path.join(*parts)
    with open(path, encoding="utf-8", errors="replace") as file:
        return parse_stored(file.read(), path)
