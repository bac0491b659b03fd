"""Identifies the place in the user's program at which a value is computed."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from jax.extend.core import JaxprEqn

from xlaops._compare.run import lost_lines
from xlaops._diagnostics.locations import Location, Locator, Stack, is_users
from xlaops._jaxpr import jaxprs, stacks

Phase = Literal["forward", "backward", "recomputed"]


@dataclass(frozen=True, eq=False)
class Line:
    """A call in the source, reached through one chain of callers. Both programs share it."""

    #: The user's line and then its callers.
    stack: Stack = ()
    phase: Phase = "forward"
    #: Whether it is part of a backward rule that the user wrote.
    is_in_backward_rule: bool = False
    #: The code object and the bytecode offset of the call.
    call: Hashable = None
    #: The whole stack, with the frames of libraries.
    frames: Stack = ()

    @property
    def source(self) -> Location | None:
        return self.stack[0] if self.stack else None


class Step(NamedTuple):
    """One iteration of a loop."""

    loop: Line
    #: The row of the scanned arrays, so a backward pass has the numbers of its forward pass.
    number: int
    #: None for a while loop.
    length: int | None


class Lines:
    """Hands out one `Line` object for each place, so that lines compare by identity."""

    def __init__(self, locator: Locator) -> None:
        self._locator, self.top = locator, Line()
        self._lines: dict[Hashable, Line] = {}
        self._of_equations: dict[tuple[Line, JaxprEqn], Line] = {}

    def of(self, equation: JaxprEqn, outer: Line) -> Line:
        """Returns the line of an equation whose jaxpr is called from `outer`."""
        if (outer, equation) not in self._of_equations:
            traceback: Any = equation.source_info.traceback
            frames = zip(*traceback.raw_frames(), strict=True) if traceback else ()
            # The bytecode offset tells two calls on one line apart.
            own = tuple((code, at) for code, at in frames if is_users(code.co_filename))
            if own[:1] == (outer.call,):
                # A library's jitted function keeps the callers that it had when first traced.
                own = ()
            phase = _phase(equation, outer.phase)
            is_in_rule = outer.is_in_backward_rule or bool(
                own and phase == "backward" and lost_lines.is_in_rule(equation)
            )
            key = own, outer.frames, phase, is_in_rule
            if key not in self._lines:
                whole = stacks.stack_of(equation, outer.frames) if own else outer.frames
                call = own[0] if own else outer.call
                self._lines[key] = self._line(whole, phase, is_in_rule, call)
            self._of_equations[outer, equation] = self._lines[key]
        return self._of_equations[outer, equation]

    def called_by(self, outer: Line, source: Location | None) -> Line:
        """Returns a line that no equation has, as if `outer` called it."""
        frames = (source, *outer.frames) if source else outer.frames
        line = self._line(frames, outer.phase, outer.is_in_backward_rule, None)
        return self._lines.setdefault((source, outer), line)

    def _line(self, frames: Stack, phase: Phase, is_in_rule: bool, call: Hashable) -> Line:
        source = self._locator.locate(frames)
        stack = (source, *source.callers) if source else ()
        return Line(stack, phase, is_in_rule, call, tuple(dict.fromkeys(frames)))


def _phase(equation: JaxprEqn, outer: Phase) -> Phase:
    if jaxprs.is_backward(equation, outer == "backward"):
        return "backward"
    is_rematerialized = "rematted_computation" in str(equation.source_info.name_stack)
    return "recomputed" if is_rematerialized or outer != "forward" else "forward"
