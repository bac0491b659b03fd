"""Rich's console and tables, as `inspect` and `plan` use them. All text stays text."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from xlaops._diagnostics.source_text import printable

FIT_COLOURS = {True: "green", None: "yellow", False: "red"}
#: A file or a pipe has no edge to wrap at.
UNLIMITED = 10_000
#: In less, rich would drop columns and digits. A narrower terminal wraps the rows itself.
NARROWEST = 72


class Screen:
    def __init__(self) -> None:
        self._console = Console(force_jupyter=False)
        is_terminal = self._console.is_terminal
        self._console.width = max(self._console.width, NARROWEST) if is_terminal else UNLIMITED

    def line(self, *parts: str | tuple[str, str]) -> None:
        """Each part is text, or text and its style."""
        styled = ((part, "") if isinstance(part, str) else part for part in parts)
        self._console.print(Text.assemble(*((printable(text), style) for text, style in styled)))

    def detail(self, text: str, style: str = "") -> None:
        """Indented, also where it wraps."""
        self._console.print(Padding.indent(Text(printable(text), style), 2))

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """A heading that begins with `>` is that of a column of figures."""
        table = Table(box=None, pad_edge=False, header_style="dim")
        for heading in headings:
            is_figures = heading.startswith(">")
            table.add_column(
                Text(printable(heading.removeprefix(">"))),
                justify="right" if is_figures else "left",
                overflow="fold",
                no_wrap=is_figures,
            )
        for row in rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        self._console.print(Padding.indent(table, 2))

    def gauge(self, share: float, colour: str, width: int = 24) -> list[tuple[str, str]]:
        full, empty = "#." if self._console.options.ascii_only else "█░"
        filled = min(round(share * width), width)
        return [(full * filled, colour), (empty * (width - filled), "dim")]
