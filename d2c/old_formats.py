"""All that is known of the formats of earlier releases. No other module may depend on a format's version.

An upgrade takes a description and the path of its file, and returns the description in the next version.
It may read the files beside that one, and it changes none of them.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

Description = dict[str, Any]

# By kind and by the version that each one reads.
UPGRADES: dict[tuple[str, int], Callable[[Description, Path], Description]] = {}
