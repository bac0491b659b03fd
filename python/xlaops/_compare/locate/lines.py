"""Where in the user's program a value is made."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from xlaops._diagnostics.sources import is_users
from xlaops._jaxpr import jaxprs

Phase = Literal["forward", "backward", "recomputed"]


@dataclass(frozen=True, eq=False)
class Line:
    """A call in the source, reached in one way. Both programs share the object."""

    #: `path:line` of the call and then of its callers.
    stack: tuple[str, ...] = ()
    phase: Phase = "forward"
    #: The code and the instruction of the call.
    call: Hashable = None

    @property
    def source(self) -> str | None:
        return self.stack[0] if self.stack else None


class Step(NamedTuple):
    """One run of a loop's body."""

    loop: Line
    #: The row of the scanned arrays, so a backward pass has the numbers of its forward pass.
    number: int
    #: None for a while loop.
    length: int | None


class Lines:
    def __init__(self) -> None:
        self.top = Line()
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
            key = own, outer.stack, _phase(equation, outer.phase)
            if key not in self._lines:
                stack = [f"{c.co_filename}:{traceback.code_addr2line(c, at)}" for c, at in own]
                whole = tuple(dict.fromkeys((*stack, *outer.stack)))
                self._lines[key] = Line(whole, key[2], own[0] if own else outer.call)
            self._of_equations[outer, equation] = self._lines[key]
        return self._of_equations[outer, equation]

    def within(self, source: str | None, outer: Line) -> Line:
        """A line that no equation has, as if `outer` called it."""
        stack = tuple(dict.fromkeys(filter(None, (source, *outer.stack))))
        return self._lines.setdefault((source, outer), Line(stack, outer.phase))


def _phase(equation: Any, outer: Phase) -> Phase:
    if jaxprs.is_backward(equation, outer == "backward"):
        return "backward"
    is_again = "rematted_computation" in str(equation.source_info.name_stack)
    return "recomputed" if is_again or outer != "forward" else "forward"
