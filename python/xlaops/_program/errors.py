"""How a subcommand fails. `main` prints each, and exits with its status."""

from typing import Any

from xlaops._native import InvalidArgumentError


class UsageError(Exception):
    """The command line cannot be read. The status is 2."""


class ProgramError(Exception):
    """The user's code raised an exception, or exited. The status is 1."""

    def __init__(self, message: str, source: str | None, cause: BaseException | None) -> None:
        super().__init__(message)
        #: `path:line` in the user's code.
        self.source = source
        #: Those of a refusal, if an op of ours was called wrongly.
        self.op: str | None = None
        self.constraint: str | None = None
        if isinstance(cause, InvalidArgumentError):
            self.op, self.constraint = cause.op, cause.constraint


class ScriptError(ProgramError):
    """A launch command failed or ended before its step."""

    def __init__(self, message: str, source: str | None, so_far: Any = None) -> None:
        super().__init__(message, source, None)
        #: The `Checked` for the calls up to there, or None if it made none.
        self.so_far = so_far


def unreadable(text: str, wanted: str) -> UsageError:
    quoted = f"{text[:60]!r}..." if len(text) > 60 else repr(text)
    return UsageError(f"cannot read {quoted} as {wanted}")
