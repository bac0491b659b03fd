"""A program's collectives, and its time by line."""

from collections import defaultdict
from collections.abc import Sequence

from xlaops._diagnostics.locations import Location
from xlaops._inspect.estimate.network import Network, Route
from xlaops._inspect.lines import Lines
from xlaops._inspect.partitioner.summary import Summary, Transfer, Work
from xlaops._inspect.report.report import Collective, Cost, Phase


def collectives(summary: Summary, lines: Lines, network: Network) -> list[Collective]:
    """One for each of `summary.transfers`."""
    routes = [Route(network, rows) for rows in summary.groups]

    def described(transfer: Transfer) -> Collective:
        route, (frame, phase) = routes[transfer.groups], transfer.place
        time = route.time(transfer.kind, transfer.moved_bytes)
        return Collective(
            kind=transfer.kind,
            groups=route.rows,
            shape=transfer.shape,
            bytes=transfer.bytes,
            axes=route.axes,
            count=transfer.runs,
            source=lines.source(frame),
            stack=lines.callers(frame),
            phase=phase,
            seconds=sum(time) if time else None,
            seconds_between_slices=time.between_slices if time else 0.0,
        )

    return list(map(described, summary.transfers))


def runs(collective: Collective) -> int:
    """A loop of unknown length counts once."""
    return 1 if collective.count is None else collective.count


def by_line(
    summary: Summary, lines: Lines, traffic: Sequence[Collective], *, is_timed: bool
) -> tuple[Cost, ...]:
    found: defaultdict[tuple[Location | None, Phase], tuple[list[Work], list[Collective]]]
    found = defaultdict(lambda: ([], []))
    for work in summary.work:
        found[lines.source(work.place[0]), work.place[1]][0].append(work)
    for each in traffic:
        found[each.source, each.phase][1].append(each)
    costs = [
        Cost(
            source,
            phase,
            flops=sum(each.flops for each in work),
            traffic_bytes=sum(each.bytes * runs(each) for each in sent),
            compute_seconds=sum((each.seconds for each in work), 0.0) if is_timed else None,
            traffic_seconds=seconds(sent) if is_timed else None,
        )
        for (source, phase), (work, sent) in found.items()
    ]
    return tuple(sorted(costs, key=_dearness, reverse=True))


def seconds(traffic: Sequence[Collective]) -> float:
    return sum(((each.seconds or 0.0) * runs(each) for each in traffic), 0.0)


def _dearness(cost: Cost) -> tuple[float, int, int]:
    return (cost.compute_seconds or 0) + (cost.traffic_seconds or 0), cost.traffic_bytes, cost.flops
