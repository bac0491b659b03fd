"""A failure of the user's code in a few lines: its cause, and the user's own frames."""

from xlaops._diagnostics import locations
from xlaops._diagnostics.locations import Location
from xlaops._program.errors import ProgramError

MAX_LINES, MAX_WIDTH, MAX_CAUSES = 8, 400, 50
#: JAX chains these to an error. They repeat its message, and the first has the line to blame.
_JAXS_COPIES = ("JaxStackTraceBeforeTransformation", "UnfilteredStackTrace")


def explained(error: BaseException, heading: str, *, hint: str = "") -> ProgramError:
    text, source = described(error, hint=hint)
    return ProgramError(f"{heading}: {text}", source, error)


def described(error: BaseException, *, hint: str = "") -> tuple[str, Location | None]:
    """Returns the lines to print, and the user's line to blame."""
    chain = [error]
    while chain[-1].__cause__ and len(chain) < MAX_CAUSES:
        chain.append(chain[-1].__cause__)
    root = [link for link in chain if type(link).__name__ not in _JAXS_COPIES][-1]
    # A library that wraps an error tends to bury it.
    lines = _message(error) if root is error else [_message(error)[0], *_message(root, "from: ")]
    stack = tuple(frame for link in reversed(chain) for frame in locations.stack_of_error(link))
    source = locations.locate(stack)
    # The innermost frames may all be a library's.
    for frame in filter(None, dict.fromkeys([*stack[:3], source, *stack[-1:]])):
        lines.append(f"at {frame}: {frame.code[:120]}")
    notes = getattr(error, "__notes__", ())
    lines += dict.fromkeys(note for note in notes if note.startswith("xlaops: "))
    if hint and not isinstance(error, SystemExit):
        lines.append(hint)
    return "\n  ".join(lines), source or None


def _message(error: BaseException, prefix: str = "") -> list[str]:
    if isinstance(error, SystemExit):
        return [
            f"it exited with {repr(error.code)[:MAX_WIDTH]}. What only a script should do "
            'belongs under `if __name__ == "__main__":`'
        ]
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    lines = list(dict.fromkeys(filter(str.strip, text.splitlines())))
    kept = [f"{line[:MAX_WIDTH]}..." if len(line) > MAX_WIDTH else line for line in lines]
    first = f"{kept[0]} ({type(error).__name__})" if kept else type(error).__name__
    if len(kept) > MAX_LINES:
        kept[MAX_LINES:] = ["..."]
    return [prefix + first, *kept[1:]]
