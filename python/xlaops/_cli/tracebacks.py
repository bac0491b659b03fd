"""A failure of the user's code in a few lines: its cause, and the user's own frames."""

import linecache
import traceback

from xlaops._cli.errors import ProgramError

MAX_LINES, MAX_WIDTH, INNER_FRAMES = 8, 400, 3


def user_frames(error: BaseException) -> list[tuple[str, int]]:
    """Outermost first."""
    from xlaops._jax.sources import is_users

    frames = traceback.walk_tb(error.__traceback__)
    places = [(frame.f_code.co_filename, line) for frame, line in frames]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 1))
    return [place for place in places if is_users(place[0])]


def explained(error: BaseException, heading: str, in_full: bool | None) -> ProgramError:
    """`in_full` is None if the subcommand has no flag that asks for all the frames."""
    if in_full:
        traceback.print_exception(error)
    frames = user_frames(error)
    lines = [f"{heading}: {_cause(error)}"]
    # The innermost frames may all be a library's, so the outermost is kept too.
    for path, line in dict.fromkeys([*frames[::-1][:INNER_FRAMES], *frames[:1]]):
        lines.append(f"  at {path}:{line}: {linecache.getline(path, line).strip()[:120]}")
    lines.extend(note for note in getattr(error, "__notes__", ()) if note.startswith("xlaops: "))
    if in_full is False and not isinstance(error, SystemExit):
        lines.append("--traceback shows all the frames")
    return ProgramError("\n".join(lines), "{}:{}".format(*frames[-1]) if frames else None)


def _cause(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return (
            f"it called sys.exit({repr(error.code)[:MAX_WIDTH]}). What only a script should do "
            'belongs under `if __name__ == "__main__":`'
        )
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    lines = [line for line in text.splitlines() if line.strip()]
    kept = [line[:MAX_WIDTH] + "..." * (len(line) > MAX_WIDTH) for line in lines[:MAX_LINES]]
    name = type(error).__name__
    if not kept:
        return name
    return "\n  ".join([f"{kept[0]} ({name})", *kept[1:], *["..."] * (len(lines) > MAX_LINES)])
