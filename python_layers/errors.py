"""Kept free of numpy, so that the command line and the launcher start quickly."""

ERROR_MARK = "d2c layer error: "
# The binary loses an exception's message, so a layer prints it and exits. A user's script gets the exception.
exit_on_error = True


class UserError(Exception):
    """A fault that the user can mend; the message names the file and the cause."""
