"""Failures that come with a message for the user and an exit status."""


class NerfError(Exception):
    """Something went wrong that is nobody's mistake, such as divergence or a full disk."""

    exit_status = 1


class UserError(NerfError, ValueError):
    """Bad input. The message names the file or option, the cause and the remedy."""

    exit_status = 2
