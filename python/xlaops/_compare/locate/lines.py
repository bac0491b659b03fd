"""Where in the user's program a value is made."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from xlaops._diagnostics.locations import Location, Locator, Stack, is_users
from xlaops._jaxpr import jaxprs, stacks

Phase = Literal["forward", "backward", "recomputed"]


@dataclass(frozen=True, eq=False)
class Line:
    """A call in the source, reached in one way. Both programs share the object."""

    #: The user's line and then its callers.
    stack: Stack = ()
    phase: Phase = "forward"
    #: The code and the instruction of the call.
    call: Hashable = None
    #: The whole stack, with the frames of libraries.
    frames: Stack = ()

    @property
    def source(self) -> Location | None:
        return self.stack[0] if self.stack else None


class Step(NamedTuple):
    """One run of a loop's body."""

    loop: Line
    #: The row of the scanned arrays, so a backward pass has the numbers of its forward pass.
    number: int
    #: None for a while loop.
    length: int | None


class Lines:
    def __init__(self, locator: Locator) -> None:
        self._locator, self.top = locator, Line()
        self._lines: dict[Hashable, Line] = {}
        self._of_equations: dict[tuple[Line, Any], Line] = {}

    def of(self, equation: Any, outer: Line) -> Line:
        if (outer, equation) not in self._of_equations:
            traceback = equation.source_info.traceback
            frames = zip(*traceback.raw_frames(), strict=True) if traceback else ()
            # The instruction tells two calls on one line apart.
            own = tuple((code, at) for code, at in frames if is_users(code.co_filename))
            if own[:1] == (outer.call,):
                # A jitted function of a library keeps the callers that it had when first traced.
                own = ()
            key = own, outer.frames, _phase(equation, outer.phase)
            if key not in self._lines:
                whole = stacks.stack_of(equation, outer.frames) if own else outer.frames
                self._lines[key] = self._line(whole, key[2], own[0] if own else outer.call)
            self._of_equations[outer, equation] = self._lines[key]
        return self._of_equations[outer, equation]

    def within(self, source: Location | None, outer: Line) -> Line:
        """A line that no equation has, as if `outer` called it."""
        frames = (source, *outer.frames) if source else outer.frames
        return self._lines.setdefault((source, outer), self._line(frames, outer.phase, None))

    def _line(self, frames: Stack, phase: Phase, call: Hashable) -> Line:
        source = self._locator.locate(frames)
        stack = (source, *source.callers) if source else ()
        return Line(stack, phase, call, tuple(dict.fromkeys(frames)))


def _phase(equation: Any, outer: Phase) -> Phase:
    if jaxprs.is_backward(equation, outer == "backward"):
        return "backward"
    is_again = "rematted_computation" in str(equation.source_info.name_stack)
    return "recomputed" if is_again or outer != "forward" else "forward"
