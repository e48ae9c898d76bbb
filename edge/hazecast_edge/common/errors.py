"""Exceptions, grouped by how the caller responds."""


class UserError(Exception):
    """The command must stop and show the message, which names the cause and the remedy."""


class BadMessageError(Exception):
    """An incoming message is invalid: the caller counts, logs and acknowledges it, then continues."""
