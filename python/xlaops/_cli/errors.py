"""How a subcommand fails. `main` prints each, and exits with its status."""


class UsageError(Exception):
    """The command line cannot be read. The status is 2."""


class ProgramError(Exception):
    """The user's code raised an exception, which is the `__cause__`, or exited. The status is 1."""

    def __init__(self, message: str, source: str | None) -> None:
        super().__init__(message)
        #: `path:line` in the user's code.
        self.source = source


def unreadable(text: str, wanted: str) -> UsageError:
    return UsageError(f"cannot read {text[:60]!r}{'...' * (len(text) > 60)} as {wanted}")
