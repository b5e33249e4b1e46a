"""The errors that end a command with a message instead of a traceback."""


class TabfraudError(Exception):
    """A failure that the message explains in full."""

    exit_status = 1


class InputError(TabfraudError, ValueError):
    """The configuration or the data is at fault. The message names the cause and the fix."""

    exit_status = 2
