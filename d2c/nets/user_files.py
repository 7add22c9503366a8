"""Heads and trunks that users define in their own Python files."""

import runpy
import traceback
from pathlib import Path

from d2c.errors import UserError


def is_user_file(name: str) -> bool:
    return name.endswith(".py")


def describe_failure(error: Exception, path: str) -> str:
    """An exception in one line, with the line of the user's file at which it arose."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    where = f" (line {lines[-1]})" if lines else ""
    return f"{type(error).__name__}: {error}{where}"


def load_definition(path: str, name: str) -> object:
    """What the file assigns to `name`, or None."""
    if not Path(path).is_file():
        raise UserError(f"{path} does not exist")
    try:
        return runpy.run_path(path).get(name)
    except Exception as error:
        raise UserError(f"{path} failed to load: {describe_failure(error, path)}") from error
