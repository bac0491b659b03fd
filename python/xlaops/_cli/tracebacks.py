"""A failure of the user's code in a few lines: its cause, and the user's own frames."""

import linecache
import traceback

from xlaops._program.errors import ProgramError

MAX_LINES, MAX_WIDTH, MAX_CAUSES = 8, 400, 50
#: JAX chains these to an error. They repeat its message, and the first has the line to blame.
_JAXS_COPIES = ("JaxStackTraceBeforeTransformation", "UnfilteredStackTrace")

Frame = tuple[str, int]


def user_frames(error: BaseException) -> list[Frame]:
    """Outermost first."""
    from xlaops._diagnostics.sources import is_users

    frames = traceback.walk_tb(error.__traceback__)
    places = [(frame.f_code.co_filename, line) for frame, line in frames]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 1))
    return [place for place in places if is_users(place[0])]


def explained(error: BaseException, heading: str, *, hint: str = "") -> ProgramError:
    chain = [error]
    while chain[-1].__cause__ and len(chain) < MAX_CAUSES:
        chain.append(chain[-1].__cause__)
    root = [each for each in chain if type(each).__name__ not in _JAXS_COPIES][-1]
    # A library that wraps an error tends to bury it.
    lines = _message(error) if root is error else [_message(error)[0], *_message(root, "from: ")]
    frames = [frame for each in chain for frame in user_frames(each)]
    # The innermost frames may all be a library's.
    own = [frame for frame in frames if "-packages" not in frame[0]][-1:]
    for path, line in dict.fromkeys([*frames[::-1][:3], *own, *frames[:1]]):
        lines.append(f"at {path}:{line}: {linecache.getline(path, line).strip()[:120]}")
    notes = getattr(error, "__notes__", ())
    lines += dict.fromkeys(note for note in notes if note.startswith("xlaops: "))
    if hint and not isinstance(error, SystemExit):
        lines.append(hint)
    source = next((f"{path}:{line}" for path, line in own or frames[-1:]), None)
    return ProgramError(f"{heading}: " + "\n  ".join(lines), source, error)


def _message(error: BaseException, prefix: str = "") -> list[str]:
    if isinstance(error, SystemExit):
        return [
            f"it exited with {repr(error.code)[:MAX_WIDTH]}. What only a script should do "
            'belongs under `if __name__ == "__main__":`'
        ]
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    lines = list(dict.fromkeys(filter(str.strip, text.splitlines())))
    kept = [line[:MAX_WIDTH] + "..." * (len(line) > MAX_WIDTH) for line in lines[:MAX_LINES]]
    first = f"{kept[0]} ({type(error).__name__})" if kept else type(error).__name__
    return [prefix + first, *kept[1:], *["..."] * (len(lines) > MAX_LINES)]
