"""What the Rust reader finds in a partitioned module. Its `summary.rs` explains each field."""

from typing import NamedTuple

from xlaops._inspect.estimate.chips import Speeds
from xlaops._inspect.report.report import Phase
from xlaops._native import summarize_module

#: The id of a stack frame, which is 0 for none, and a pass.
Place = tuple[int, Phase]


class Frame(NamedTuple):
    file: str
    line: int
    caller: int


class Transfer(NamedTuple):
    """A collective."""

    kind: str
    groups: int
    shape: str
    bytes: int
    moved_bytes: int
    runs: int | None
    place: Place
    is_cut_again: bool
    is_widened: bool
    runs_needed: int | None


class Work(NamedTuple):
    place: Place
    flops: int
    seconds: float


class Array(NamedTuple):
    shape: str
    bytes: int
    place: Place
    gathered_layers: int


class Argument(NamedTuple):
    name: str
    shape: str
    bytes: int
    elements: int
    updated_by: int | None
    donated_to: int | None
    is_multiplied: bool


class Gap(NamedTuple):
    kind: str
    name: str
    place: Place


class Summary(NamedTuple):
    frames: list[Frame]
    groups: list[tuple[tuple[int, ...], ...]]
    transfers: list[Transfer]
    work: list[Work]
    arguments: list[Argument]
    results: list[Array]
    temporaries: list[Array]
    moments: list[tuple[int, Place]]
    gaps: list[Gap]

    @property
    def fresh_results(self) -> dict[int, Array]:
        """By position, those that take no donated argument's place."""
        donated = {each.donated_to for each in self.arguments}
        return {k: each for k, each in enumerate(self.results) if k not in donated}


def summarize(module: bytes, devices: int, speeds: Speeds | None) -> Summary:
    """Without `speeds`, work's seconds mean nothing. A `ValueError` says what is unreadable."""
    flops, memory_bytes, _ = speeds or Speeds(1, 1, 1)
    found = summarize_module(module, devices, flops, memory_bytes)
    return Summary(
        frames=[Frame(**fields) for fields in found["frames"]],
        groups=[tuple(map(tuple, rows)) for rows in found["groups"]],
        transfers=[Transfer(**fields) for fields in found["transfers"]],
        work=[Work(**fields) for fields in found["work"]],
        arguments=[Argument(**fields) for fields in found["arguments"]],
        results=[Array(**fields) for fields in found["results"]],
        temporaries=[Array(**fields) for fields in found["temporaries"]],
        moments=found["moments"],
        gaps=[Gap(**fields) for fields in found["gaps"]],
    )
