"""A program's memory: the total, the verdict, and what fills it."""

import re

from xlaops._inspect.estimate import chips, prefetch
from xlaops._inspect.lines import Lines
from xlaops._inspect.partitioner.summary import Argument, Summary
from xlaops._inspect.report.report import Buffer, Memory, Moment

MAX_MOMENTS = 512


def needed(summary: Summary, limit: int) -> Memory:
    """The margins are lopsided, since real runs have needed far more, and hardly less."""
    fitted, ahead = chips.FITTED_MEMORY, prefetch.of(summary, limit)
    temporaries = sum(array.bytes for array in summary.temporaries)
    # What a loop stacks for its backward pass has a known size. The rest depends on the compiler.
    uncertain = sum(array.bytes for array in summary.temporaries if array.steps == 1)
    above = fitted.above_total * summary.peak_bytes + fitted.above_temporaries * uncertain
    return Memory(
        arguments=sum(argument.bytes for argument in summary.arguments),
        results=sum(result.bytes for result in summary.results),
        temporaries=temporaries + ahead.bytes,
        code=0,
        total=summary.peak_bytes + ahead.bytes,
        limit=limit,
        margin=round(above) + ahead.without_room,
        margin_below=round(fitted.below_temporaries * uncertain) + ahead.bytes,
        prefetched=ahead.bytes,
    )


def fits(memory: Memory) -> bool | None:
    assert memory.limit
    if memory.total - memory.margin_below > memory.limit:
        return False
    return None if memory.excess else True


def _has_name(argument: Argument) -> bool:
    # XLA makes up such a name for what has none from JAX.
    return not re.fullmatch(r"(Arg_\d+\.\d+)?", argument.name)


def name_of(position: int, argument: Argument) -> str:
    if not _has_name(argument):
        return f"closed-over array {position}"
    # JAX escapes the quotes of a key.
    return argument.name.replace("\\'", "'")


def buffers(summary: Summary, lines: Lines, limit: int) -> tuple[Buffer, ...]:
    """Each has a line or a pytree path. Only a program with no line of the user's lacks both."""
    found = []
    for k, argument in enumerate(summary.arguments):
        name = name_of(k, argument)
        if not _has_name(argument):
            name = lines.of_buffer(argument.place[0]) or name
        found.append(Buffer(argument.bytes, argument.shape, name, "argument"))
    for k, result in summary.fresh_results.items():
        name = lines.of_result(k) or f"result[{k}]"
        found.append(Buffer(result.bytes, result.shape, name, "result"))
    for array in summary.temporaries:
        found.append(Buffer(array.bytes, array.shape, lines.of_buffer(array.place[0]), "temporary"))
    for gather in prefetch.of(summary, limit).gathers:
        source = lines.of_buffer(gather.place[0])
        found.append(Buffer(gather.bytes, gather.shape, source, "prefetched"))
    return tuple(
        sorted((buffer for buffer in found if buffer.bytes), key=lambda buffer: -buffer.bytes)
    )


def timeline(summary: Summary, lines: Lines, memory: Memory) -> tuple[Moment, ...]:
    resident = memory.total - memory.temporaries + memory.prefetched
    moments = summary.moments or [(0, (0, "forward"))]
    stretch = -(-len(moments) // MAX_MOMENTS)
    highest = (max(moments[k : k + stretch]) for k in range(0, len(moments), stretch))
    return tuple(Moment(resident + n, lines.source(frame), phase) for n, (frame, phase) in highest)
