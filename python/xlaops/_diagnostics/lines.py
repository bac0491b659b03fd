"""The line to blame for an equation."""

from typing import Any, NamedTuple

from xlaops._diagnostics import sources


class Line(NamedTuple):
    """Each part is `path:line`, or empty if there is none."""

    #: The innermost outside installed packages. The user can change it, or comment on it.
    own: str = ""
    #: The innermost of all, if that is in an installed package such as a library of layers.
    installed: str = ""

    @property
    def source(self) -> str:
        return self.own or self.installed

    def __bool__(self) -> bool:
        return bool(self.source)

    def __str__(self) -> str:
        return f"{self.own} (in {self.installed})" if self.own and self.installed else self.source


NONE = Line()


def of(equation: Any, caller: Line) -> Line:
    """An equation's frames end at the function that JAX traced. `caller` is where that is run."""
    installed = ""
    for line in sources.user_lines(equation.source_info.traceback):
        if not sources.is_installed(line):
            return Line(line, installed)
        installed = installed or line
    return Line(caller.own, installed) if installed else caller
