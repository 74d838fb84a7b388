"""What the user is told: the log, and failures that come with a message and an exit status."""

import logging
import traceback

log = logging.getLogger("nerfcli")


class NerfError(Exception):
    """Something went wrong that is nobody's mistake, such as divergence or a full disk."""

    exit_status = 1


class UserError(NerfError, ValueError):
    """Bad input. The message names the file or option, the cause and the remedy."""

    exit_status = 2


def failure(error: BaseException) -> str:
    """What went wrong in a user's own code, and on which line, in place of a traceback."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    outermost = next((frame for frame in frames if "importlib" not in frame.filename), None)
    place = f", at line {outermost.lineno} of {outermost.filename}" if outermost else ""
    return f"{type(error).__name__}: {str(error).rstrip('.'):.300}{place}."
