"""Arrays that stay on a device while the step runs, though the compiled step never sees them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from xlaops._fake_devices import shardings
from xlaops._inspect.estimate import memory
from xlaops._inspect.partitioner.lowered import UnusedArgument
from xlaops._inspect.report.report import Buffer, Report, Unseen


def with_arrays(report: Report, kept: Sequence[Buffer]) -> Report:
    """Adds them to the report's memory, and judges again whether it fits."""
    if not kept:
        return report
    count, before = sum(buffer.bytes for buffer in kept), report.memory
    needed = replace(before, kept=before.kept + count, total=before.total + count)
    buffers = sorted((*report.buffers, *kept), key=lambda x: (-x.bytes, x.source or ""))
    return replace(
        report,
        memory=needed,
        fits=memory.fits(needed),
        buffers=tuple(buffers),
        timeline=tuple(replace(moment, bytes=moment.bytes + count) for moment in report.timeline),
    )


def with_unused_arguments(report: Report, unused: Sequence[UnusedArgument]) -> Report:
    """JAX leaves them out of the program, but the caller holds them, even if they are donated."""
    report = with_arrays(report, list(_on_device(unused)))
    unplaced = [argument for argument in unused if not argument.sharding]
    # Such an argument may be a NumPy array, or be sharded in a way that a `Lowered` has forgotten.
    if (
        sum(shardings.byte_count(argument.aval) for argument in unplaced)
        > report.memory.total / 100
    ):
        largest = max(unplaced, key=lambda argument: shardings.byte_count(argument.aval))
        message = (
            f"the memory of unused arguments whose sharding is unknown, such as {largest.name}"
        )
        report = replace(report, unseen=(Unseen(message), *report.unseen))
    return report


def _on_device(unused: Sequence[UnusedArgument]) -> Iterator[Buffer]:
    for name, aval, sharding in unused:
        if sharding and shardings.byte_count(aval) and not shardings.is_in_host_memory(sharding):
            shape = f"{aval.dtype}[{','.join(map(str, sharding.shard_shape(aval.shape)))}]"
            yield Buffer(shardings.shard_bytes(aval, sharding), shape, f"{name} (unused)", "kept")
