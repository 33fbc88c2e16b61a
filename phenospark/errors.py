"""The two failures that end in one message and no traceback. Neither message may hold a patient id or note text."""


class InputError(Exception):
    """The user's input or settings are wrong: exit status 2."""


class RunError(Exception):
    """The input was readable, but the run must not or could not be published: exit status 1."""
