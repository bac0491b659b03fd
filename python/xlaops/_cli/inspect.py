"""`xlaops inspect`."""

import argparse
import dataclasses
import math
from argparse import ArgumentParser, Namespace
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xlaops._cli import flags, inspect_files, reporting, running
from xlaops._cli.output import print_json
from xlaops._diagnostics.findings import Finding
from xlaops._inspect.scripts import inspect_script
from xlaops._program.errors import UsageError
from xlaops._program.scripts import launching
from xlaops._program.topologies import Topology

if TYPE_CHECKING:
    from xlaops._inspect.report.report import Report
    from xlaops._inspect.report.saved import Saved

SUMMARY = "Estimate a program's memory, traffic and time on a TPU slice, with no TPU."
TOLERANCE_PERCENT = 5.0


def declare(parser: ArgumentParser) -> None:
    flags.add_program(parser)
    flags.add_mesh(parser)
    flags.add_topology(parser, required=True)
    flags.add_reporting(parser)
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page")
    parser.add_argument("--save", type=Path, metavar="FILE", help="keep the report, for --against")
    parser.add_argument(
        "--against",
        type=Path,
        metavar="FILE",
        help="exit 1 if it takes more time, traffic or memory than was saved",
    )
    parser.add_argument(
        "--tolerance",
        type=_percent,
        metavar="PERCENT",
        help=f"how much each of them may grow (default: {TOLERANCE_PERCENT:g})",
    )


def run(options: Namespace) -> int:
    command = flags.command(options)
    sizes = None if command else flags.mesh(options)
    topology = flags.topology(options, sizes)
    assert topology
    if options.tolerance is not None and not options.against:
        raise UsageError("--tolerance needs --against")
    # The user's code may take minutes, and may change the working folder.
    html, save = (path and inspect_files.target(path) for path in (options.html, options.save))
    before = options.against and inspect_files.baseline(options.against, topology, sizes)
    against = before and options.against.resolve()
    if html and html in (save, against):
        raise UsageError(f"--html would write over the saved report {str(options.html)!r}")
    if sizes:
        report, title = _inspected(options, topology, sizes), options.function
    else:
        assert command
        title = launching.title(command)
        report = inspect_script(
            command, topology, call=options.call, shows_traceback=options.traceback
        )

    from xlaops._cli import inspect_screen
    from xlaops._inspect.report import gate, page, saved
    from xlaops._inspect.report.report import with_findings

    tolerance = TOLERANCE_PERCENT if options.tolerance is None else options.tolerance
    worse = gate.regressions(report, before, tolerance / 100) if before else []
    report = with_findings(report, *worse)
    worse = [finding for finding in worse if finding in report.findings]
    outcome = _gate_outcome(report, before, len(worse), options.against) if before else None
    # The files come first, since a reader such as `head` may end the printing.
    try:
        # Otherwise a second run would pass what the first had failed.
        if save and not (worse and save == against):
            # A program may make a mesh of its own, but the next run is held to the same flags.
            kept = saved.of(dataclasses.replace(report, mesh=sizes or report.mesh), _jax_version())
            inspect_files.write(save, saved.dumps(kept))
        if html:
            inspect_files.write(html, page.render(report, title, outcome))
    finally:
        if options.json:
            print_json(as_json(report))
        else:
            inspect_screen.show(report, options, outcome)
    return int(report.fits is False or reporting.status(report.findings, options))


def as_json(report: "Report", *, leave_out: tuple[str, ...] = ()) -> dict[str, Any]:
    """Leaves out the module's text, and the collectives' groups, which list every device."""

    def plain(value: Any) -> Any:
        if isinstance(value, Finding):
            return reporting.as_json([value])[0]
        if isinstance(value, tuple):
            return list(map(plain, value))
        if not dataclasses.is_dataclass(value):
            return value
        names = (field.name for field in dataclasses.fields(value))
        kept = (name for name in names if name not in ("hlo", "groups", *leave_out))
        return {name: plain(getattr(value, name)) for name in kept}

    return dict(plain(report))


def _inspected(options: Namespace, topology: Topology, sizes: dict[str, int]) -> "Report":
    with running.users_code(options, verb="inspected"):
        (build,) = running.load(options.function, devices=topology)
        from xlaops._inspect import inspection
        from xlaops._program import building, meshes

        mesh = meshes.tpu_mesh(topology, sizes, explicit=options.explicit, op="inspect")
        return building.use(
            build, mesh, lambda fn, *args: inspection.inspect(fn, args, mesh), op="inspect"
        )


def _gate_outcome(report: "Report", before: "Saved", regressions: int, path: Path) -> str:
    from xlaops._inspect.report import gate

    verdict = "Worse" if regressions else "No worse"
    outcome = f"{verdict} than {path}: {gate.changes(report, before)}"
    if regressions and before.jax != _jax_version():
        outcome += f" It was saved under jax {before.jax}, and this is {_jax_version()}."
    return (
        f"{outcome} To accept this, run with --save and no --against." if regressions else outcome
    )


def _jax_version() -> str:
    """Importing JAX would cost a second here, when a script has run in a process of its own."""
    return metadata.version("jax")


def _percent(text: str) -> float:
    try:
        percent = float(text.removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise argparse.ArgumentTypeError(f"give a percentage such as 5, not {text[:60]!r}")
    return percent
