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


def _has_name(argument: Argument) -> bool:
    # XLA makes up such a name for what has none from JAX.
    return not re.fullmatch(r"(Arg_\d+\.\d+)?", argument.name)


def name_of(position: int, argument: Argument) -> str:
    if not _has_name(argument):
        return f"closed-over array {position}"
    # JAX escapes the quotes of a key.
    return argument.name.replace("\\'", "'")


def buffers(summary: Summary, lines: Lines) -> tuple[Buffer, ...]:
    """Each has a line or a pytree path. Only a program with no line of the user's lacks both."""
    found = []
    for k, argument in enumerate(summary.arguments):
        name = name_of(k, argument)
        if not _has_name(argument):
            name = lines.of_buffer(argument.place[0]) or name
        found.append(Buffer(argument.bytes, argument.shape, name, "argument"))
    for k, result in summary.fresh_results.items():
        source = lines.of_result(k) or f"result[{k}]"
        found.append(Buffer(result.bytes, result.shape, source, "result"))
    for array in summary.temporaries:
        found.append(Buffer(array.bytes, array.shape, lines.of_buffer(array.place[0]), "temporary"))
    return tuple(sorted((each for each in found if each.bytes), key=lambda each: -each.bytes))


def timeline(summary: Summary, lines: Lines, memory: Memory) -> tuple[Moment, ...]:
    resident = memory.total - memory.temporaries
    moments = summary.moments or [(0, (0, "forward"))]
    stretch = -(-len(moments) // MAX_MOMENTS)
    highest = (max(moments[k : k + stretch]) for k in range(0, len(moments), stretch))
    return tuple(Moment(resident + n, lines.source(frame), phase) for n, (frame, phase) in highest)
