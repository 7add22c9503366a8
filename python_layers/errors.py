"""Kept free of numpy, so that the command line and the launcher start quickly."""

ERROR_MARK = "d2c layer error: "


class UserError(Exception):
    """A fault that the user can mend; the message names the file and the cause."""
