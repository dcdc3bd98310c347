"""The one exception that a user can cause and fix."""


class InputError(ValueError):
    """Bad input. The message is one sentence that names the cause and the fix."""


class NoRows(InputError):
    """A file has no data rows. `names` are those in its header, if it has one."""

    def __init__(self, message: str, names: list[str] | None = None) -> None:
        super().__init__(message)
        self.names = names or []
