"""Blocks before and after a collective, as text and as SVG."""

import colorsys
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

LEGEND = "2.1 is block 1 of replica 2"
CELL_WIDTH, CELL_HEIGHT, GAP, MARGIN = 52, 28, 4, 16
LABEL_WIDTH, ARROW_WIDTH, HEADER_HEIGHT, CHARACTER_WIDTH = 84, 56, 64, 7


class Block(NamedTuple):
    sender: int
    block: int

    def __str__(self) -> str:
        return f"{self.sender}.{self.block}"


@dataclass(frozen=True)
class Picture:
    title: str
    headings: tuple[str, str]
    #: One row of blocks for each replica.
    before: list[list[Block]]
    after: list[list[Block]]


def as_text(picture: Picture) -> str:
    width = max(len(str(block)) for row in picture.before for block in row)

    def cells(row: list[Block]) -> str:
        return "".join(f"[{block!s:>{width}}]" for block in row)

    label_width = len(f"replica {len(picture.before) - 1}")
    left_width = max(len(cells(picture.before[0])), len(picture.headings[0]))
    lines = [f"{'':{label_width}}  {picture.headings[0]:{left_width}}      {picture.headings[1]}"]
    for replica, (before, after) in enumerate(zip(picture.before, picture.after, strict=True)):
        label = f"replica {replica}"
        lines.append(f"{label:{label_width}}  {cells(before):{left_width}}  ->  {cells(after)}")
    return "\n".join([picture.title, "", *lines, "", LEGEND])


def _text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}"{style}>{escape(content)}</text>'


def _cells(row: list[Block], left: int, top: int, replicas: int) -> list[str]:
    shapes = []
    for index, block in enumerate(row):
        x = left + index * (CELL_WIDTH + GAP)
        colour = bytes(
            round(255 * c) for c in colorsys.hls_to_rgb(block.sender / replicas, 0.8, 0.7)
        )
        size = f'width="{CELL_WIDTH}" height="{CELL_HEIGHT}" rx="4"'
        shapes.append(f'<rect x="{x}" y="{top}" {size} fill="#{colour.hex()}"/>')
        shapes.append(_text(x + CELL_WIDTH / 2, top + 19, str(block), ' text-anchor="middle"'))
    return shapes


def as_svg(picture: Picture) -> str:
    def extent(rows: list[list[Block]], heading: str) -> int:
        return max(len(rows[0]) * (CELL_WIDTH + GAP), len(heading) * CHARACTER_WIDTH)

    replicas, left = len(picture.before), MARGIN + LABEL_WIDTH
    right = left + extent(picture.before, picture.headings[0]) + ARROW_WIDTH
    title_end = MARGIN + len(picture.title) * CHARACTER_WIDTH
    width = max(right + extent(picture.after, picture.headings[1]), title_end) + MARGIN
    bottom = HEADER_HEIGHT + replicas * (CELL_HEIGHT + GAP)
    height = bottom + 2 * MARGIN
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        f"<title>{escape(picture.title)}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        _text(MARGIN, MARGIN + 10, picture.title),
        _text(left, HEADER_HEIGHT - 8, picture.headings[0], ' font-weight="bold"'),
        _text(right, HEADER_HEIGHT - 8, picture.headings[1], ' font-weight="bold"'),
    ]
    for replica, (before, after) in enumerate(zip(picture.before, picture.after, strict=True)):
        top = HEADER_HEIGHT + replica * (CELL_HEIGHT + GAP)
        shapes.append(_text(MARGIN, top + 19, f"replica {replica}"))
        shapes += _cells(before, left, top, replicas) + _cells(after, right, top, replicas)
    middle = (HEADER_HEIGHT + bottom) // 2
    arrow = f"M{right - ARROW_WIDTH + 10} {middle}h32m-8 -7l8 7l-8 7"
    shapes.append(f'<path d="{arrow}" fill="none" stroke="#222" stroke-width="2"/>')
    shapes.append(_text(left, bottom + MARGIN, LEGEND, ' fill="#666"'))
    return "\n".join([*shapes, "</svg>\n"])
