"""Reports put together by hand, for what is made of a report: the gate, the screen and the page."""

from xlaops._diagnostics.locations import Location
from xlaops._inspect.report.report import Buffer, Collective, Cost, Memory, Moment, Report, Unseen

MIB = 1 << 20
CODE = "w = gather(w)\ny = total(x @ w)\nz = total(y * y)\n"


def location(source):
    """Reads `path:line`. A pytree path stays as it is."""
    path, _, line = (source or "").rpartition(":")
    return Location(path, int(line)) if line.isdecimal() else source


def collective(source, kind="all-gather", axes=("fsdp",), mib=64, count=1, **fields):
    fields = {"shape": f"bf16[{mib},524288]", "seconds": mib * 1e-5, **fields}
    return Collective(
        kind, (), bytes=mib * MIB, axes=axes, count=count, source=location(source), **fields
    )


def buffer(source, mib, kind="temporary"):
    return Buffer(mib * MIB, f"f32[{mib},262144]", location(source), kind)


def report(collectives=(), buffers=(), limit=16384 * MIB, **fields):
    """Its sums agree with its parts, and each collective's line computes for a millisecond."""
    total = sum(each.bytes for each in buffers)
    arguments = sum(each.bytes for each in buffers if each.kind == "argument")
    runs = [(c, 1 if c.count is None else c.count) for c in collectives]
    costs = [
        Cost(c.source, c.phase, 10**9, c.bytes * n, c.seconds and 1e-3, c.seconds and c.seconds * n)
        for c, n in runs
    ]
    compute, traffic = 1e-3 * len(costs), sum(each.traffic_seconds or 0 for each in costs)
    last = collectives[-1].source if collectives else None
    defaults = dict(
        topology="v5e:2x4",
        num_replicas=8,
        collectives=tuple(collectives),
        memory=Memory(arguments, 0, total - arguments, 0, total, limit, total // 10),
        hlo="",
        mesh={"fsdp": 4, "tp": 2},
        fits=total <= limit,
        buffers=tuple(buffers),
        flops=10**9 * len(costs),
        seconds=compute + traffic,
        compute_seconds=compute,
        traffic_seconds=traffic,
        costs=tuple(costs),
        timeline=(Moment(arguments, None, "forward"), Moment(total, last, "backward")),
        unseen=(Unseen("the compiler's own choices"),),
    )
    return Report(**defaults | fields)


def lines_of(folder, code=CODE, name="model.py"):
    """Writes a file, and gives the `path:line` of each line that is not empty."""
    folder.mkdir(exist_ok=True)
    (path := folder / name).write_text(code, encoding="utf-8")
    return [Location(str(path), k) for k, line in enumerate(code.split("\n"), 1) if line]
