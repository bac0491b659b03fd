"""A program's memory: the total, the verdict, and what fills it."""

import re

from xlaops._inspect.lines import Lines
from xlaops._inspect.partitioner.summary import Argument, Summary
from xlaops._inspect.report.report import Buffer, Memory, Moment

#: The error of the estimate, as a share of the total. docs/tpu.md has the runs that it rests on.
ERROR = 0.1
MAX_MOMENTS = 512


def needed(summary: Summary, limit: int) -> Memory:
    arguments = sum(each.bytes for each in summary.arguments)
    results = sum(each.bytes for each in summary.results)
    temporaries = sum(each.bytes for each in summary.temporaries)
    total = arguments + sum(each.bytes for each in summary.fresh_results.values()) + temporaries
    return Memory(arguments, results, temporaries, 0, total, limit, round(ERROR * total))


def fits(memory: Memory) -> bool | None:
    assert memory.limit
    # Arguments and results are no estimate.
    if memory.total - min(memory.margin, memory.temporaries) > memory.limit:
        return False
    return True if memory.total + memory.margin <= memory.limit else None


def name_of(position: int, argument: Argument) -> str:
    # XLA makes up such a name for what has none from JAX.
    if not argument.name or re.fullmatch(r"Arg_\d+\.\d+", argument.name):
        return f"closed-over array {position}"
    # JAX escapes the quotes of a key.
    return argument.name.replace("\\'", "'")


def buffers(summary: Summary, lines: Lines) -> tuple[Buffer, ...]:
    found = [
        Buffer(each.bytes, each.shape, name_of(k, each), "argument")
        for k, each in enumerate(summary.arguments)
    ]
    for each in summary.fresh_results.values():
        found.append(Buffer(each.bytes, each.shape, lines.source(each.place[0]), "result"))
    for each in summary.temporaries:
        found.append(Buffer(each.bytes, each.shape, lines.source(each.place[0]), "temporary"))
    return tuple(sorted((each for each in found if each.bytes), key=lambda each: -each.bytes))


def timeline(summary: Summary, lines: Lines, memory: Memory) -> tuple[Moment, ...]:
    resident = memory.total - memory.temporaries
    moments = summary.moments or [(0, (0, "forward"))]
    stretch = -(-len(moments) // MAX_MOMENTS)
    highest = (max(moments[k : k + stretch]) for k in range(0, len(moments), stretch))
    return tuple(Moment(resident + n, lines.source(frame), phase) for n, (frame, phase) in highest)
