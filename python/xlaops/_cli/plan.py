"""`xlaops plan`."""

import dataclasses
import re
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from xlaops._cli import flags, inspect, reporting, running
from xlaops._cli.output import print_json
from xlaops._diagnostics import source_text, units
from xlaops._inspect.plan import sizings
from xlaops._inspect.report import totals
from xlaops._native import InvalidArgumentError
from xlaops._program.errors import UsageError, unreadable
from xlaops._program.topologies import Topology

if TYPE_CHECKING:
    from xlaops._inspect.plan.planning import Ranking
    from xlaops._inspect.report.report import Report

SUMMARY = "Try every way to size a mesh's axes on a TPU slice, and rank the meshes."
#: What only `xlaops inspect --json` prints, since it is long.
DETAILS = ("collectives", "buffers", "costs", "timeline", "layers", "schedule")


def declare(parser: ArgumentParser) -> None:
    flags.add_build(parser)
    parser.add_argument(
        "--axes", required=True, help="such as fsdp,tp; in data,fsdp,tp=4 the last keeps its size"
    )
    flags.add_topology(parser, required=True)
    flags.add_reporting(parser)
    parser.add_argument("--jobs", type=int, metavar="N", help="default: a process for each core")


def run(options: Namespace) -> int:
    topology = flags.topology(options)
    assert topology
    if options.jobs is not None and options.jobs < 1:
        raise UsageError(f"--jobs must be at least 1, got {options.jobs}")
    try:
        candidates = sizings.every(topology, _axes(options.axes), op="--axes")
    except InvalidArgumentError as error:
        raise UsageError(str(error)) from None
    with running.users_code(options, verb="planned"):
        build = _load(options.function, topology)
        from xlaops._inspect.plan import planning

        ranking = planning.plan(
            build,
            topology,
            candidates,
            explicit=options.explicit,
            jobs=options.jobs,
            for_workers=_LoadedAgain(options.function, topology),
        )
    failing = [each.mesh for each in ranking.rejected]
    usable = [report for report in ranking if report.mesh not in failing]
    if options.json:
        ranked = [inspect.as_json(report, leave_out=DETAILS) for report in ranking]
        print_json({"ranked": ranked, "rejected": list(map(dataclasses.asdict, ranking.rejected))})
    else:
        _show(ranking, usable, topology)
        for best in usable[:1]:
            reporting.print_findings(best.findings, options)
    return reporting.status(usable[0].findings, options) if usable else 1


def _load(function: str, topology: Topology) -> Any:
    return running.load(function, devices=topology)[0]


@dataclasses.dataclass
class _LoadedAgain:
    """Unpickles as the function, by running its file. So nothing in the file need be picklable."""

    function: str
    topology: Topology

    def __reduce__(self) -> tuple[Any, ...]:
        return _load, (self.function, self.topology)


def _axes(text: str) -> dict[str, int | None]:
    axes: dict[str, int | None] = {}
    for word in text.split(","):
        if not (parts := re.fullmatch(r"\s*([\w-]{1,100})\s*(?:=\s*([1-9][0-9]{0,8})\s*)?", word)):
            raise unreadable(word, "an axis, as in tp or tp=4")
        if parts[1] in axes:
            raise UsageError(f"the axis {parts[1]} is given twice")
        axes[parts[1]] = int(parts[2]) if parts[2] else None
    return axes


def _show(ranking: "Ranking", usable: list["Report"], topology: Topology) -> None:
    from xlaops._cli.screen import FIT_COLOURS, Screen

    screen, tried = Screen(), len(usable) + len(ranking.rejected)
    where = totals.slice_name(str(topology), topology.slices)
    # Real trainers name a dozen axes, of which most stay at 1.
    meshes = [each.mesh for each in usable] + [each.mesh for each in ranking.rejected]

    def varying(mesh: dict[str, int]) -> dict[str, int]:
        return {k: n for k, n in mesh.items() if any(each.get(k) != n for each in meshes)} or mesh

    if usable:
        best = usable[0]
        colour = f"bold {FIT_COLOURS[best.fits]}"
        screen.line("Best on ", where, ": ", (units.mesh(best.mesh), colour), f", of {tried} tried")
        screen.line()
        is_timed = best.seconds is not None
        costs = (">time", ">compute", ">traffic") if is_timed else (">compute", ">traffic")
        rows = ([units.mesh(varying(each.mesh)), *_figures(each)] for each in usable)
        screen.table(("mesh", *costs, ">memory", ">warnings"), rows)
        screen.line()
        screen.line((_footnote(usable), "dim"))
    else:
        screen.line((f"No mesh will do on {where}", "bold red"), f", of {tried} tried")
    if ranking.rejected:
        screen.line()
        screen.line(("Rejected", "bold"))
    for each in ranking.rejected:
        screen.detail(str(dataclasses.replace(each, mesh=varying(each.mesh))))


def _figures(report: "Report") -> list[str]:
    if report.seconds is None:
        costs = [units.flops(report.flops), units.size(totals.Traffic(report.collectives).bytes)]
    else:
        parts = report.seconds, report.compute_seconds, report.traffic_seconds
        costs = [units.duration(each or 0.0) for each in parts]
    memory = "? " * (report.fits is None) + units.size(report.memory.total)
    return [*costs, memory, str(len(report.findings))]


def _footnote(usable: list["Report"]) -> str:
    best = usable[0]
    limit = units.size(best.memory.limit or 0)
    notes = [f"Estimates for one call on one device of {limit}, with no traffic hidden by compute."]
    if any(report.fits is None for report in usable):
        notes.append("? is too near that limit to tell.")
    if best.seconds is None:
        notes.append("This chip has no published speeds, so the order is by compute, then traffic.")
    if places := sorted({source_text.label(each.source) for each in best.unseen if each.source}):
        notes.append(f"`xlaops inspect` says what they leave out at {', '.join(places[:3])}.")
    return " ".join(notes)
