"""The one exception that a user can cause and fix."""


class InputError(ValueError):
    """Bad input. The message is one sentence that names the cause and the fix."""
