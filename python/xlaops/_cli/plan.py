"""`xlaops plan`."""

import ast
import dataclasses
import functools
import re
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xlaops._cli import flags, inspect, inspect_files, reporting, running
from xlaops._cli.output import print_json
from xlaops._diagnostics import units
from xlaops._inspect.plan import launches, settings
from xlaops._inspect.plan.settings import Setting
from xlaops._inspect.report import totals
from xlaops._native import InvalidArgumentError
from xlaops._program.errors import ProgramError, ScriptError, UsageError, unreadable
from xlaops._program.scripts import launching
from xlaops._program.topologies import Topology

if TYPE_CHECKING:
    from xlaops._inspect.plan.planning import Plan

SUMMARY = "Rank a program's meshes, and its own settings such as the batch, on a TPU slice."
#: What only `xlaops inspect --json` prints, since it is long.
DETAILS = ("collectives", "buffers", "costs", "timeline", "layers", "schedule")
_NAME = r"\s*([\w-]{1,100})\s*"


def declare(parser: ArgumentParser) -> None:
    flags.add_program(parser)
    parser.add_argument(
        "--axes",
        help="such as fsdp,tp; in data,fsdp,tp=4 the last keeps its size. A script gets each size "
        "in place of its {name}",
    )
    parser.add_argument(
        "--try",
        dest="tries",
        action="append",
        default=[],
        metavar="NAME=A,B,...",
        help="also try these values, as a keyword of FUNCTION or in place of a script's {NAME}",
    )
    parser.add_argument("--all", action="store_true", help="skip no setting")
    flags.add_topology(parser, required=True)
    flags.add_reporting(parser)
    parser.add_argument("--html", type=Path, metavar="FILE", help="plot utilization against memory")
    parser.add_argument("--jobs", type=int, metavar="N", help="default: a process for each core")


def run(options: Namespace) -> int:
    command, topology = flags.command(options), flags.topology(options)
    assert topology
    if options.jobs is not None and options.jobs < 1:
        raise UsageError(f"--jobs must be at least 1, got {options.jobs}")
    html = options.html and inspect_files.target(options.html)
    try:
        candidates = _settings(options, topology, command)
    except InvalidArgumentError as error:
        raise UsageError(str(error)) from None

    from xlaops._inspect.plan import planning

    try:
        found = _planned(options, topology, command, candidates)
    except planning.Interrupted as interrupt:
        _report(interrupt.so_far, options, topology, command, html)
        raise
    _report(found, options, topology, command, html)
    return reporting.status(found.usable[0][1].findings, options) if found.usable else 1


def _planned(
    options: Namespace, topology: Topology, command: list[str] | None, candidates: list[Setting]
) -> "Plan":
    from xlaops._inspect.plan import planning

    search = functools.partial(planning.plan, jobs=options.jobs, skips=not options.all)
    if command:
        attempts = launches.ScriptAttempts(command, topology, options.call, options.traceback)
        try:
            return search(attempts, candidates)
        except ScriptError as error:
            # The note lists how the other settings failed.
            text = "\n  ".join([str(error), *getattr(error, "__notes__", ())])
            raise ProgramError(text, error.source, None) from None
    with running.users_code(options, verb="planned"):
        # Each worker runs the file itself, so nothing in it need be picklable.
        load = functools.partial(_load, options.function, topology)
        build = load()
        from xlaops._inspect.plan.attempts import BuildAttempts

        return search(BuildAttempts(build, topology, options.explicit, load), candidates)


def _load(function: str, topology: Topology) -> Any:
    return running.load(function, devices=topology)[0]


def _report(
    found: "Plan",
    options: Namespace,
    topology: Topology,
    command: list[str] | None,
    html: Path | None,
) -> None:
    from xlaops._cli import plan_screen
    from xlaops._inspect.plan import page

    where = totals.slice_name(str(topology), topology.slices)
    best, report = found.usable[0] if found.usable else (None, None)
    winner = _how_to_run(best, options, command) if best else None
    try:
        if html:
            title = launching.title(command) if command else options.function
            inspect_files.write(html, page.render(found, title, where, winner))
    finally:
        if options.json:
            ranked = [inspect.as_json(report, leave_out=DETAILS) for report in found.ranking]
            rejected = list(map(dataclasses.asdict, found.rejected))
            print_json(
                {
                    "ranked": ranked,
                    "rejected": rejected,
                    "command": winner,
                    "untried": found.untried,
                }
            )
        else:
            plan_screen.show(found, where, winner)
            reporting.print_findings(report.findings if report else (), options)


def _how_to_run(best: Setting, options: Namespace, command: list[str] | None) -> str:
    """Returns a script's own command line, or else what inspects the `build` with this setting."""
    if command:
        return shlex.join(launches.filled_in(command, best))
    if best.options:
        keywords = ", ".join(f"{name}={value!r}" for name, value in best.options.items())
        return f"{options.function.rpartition(':')[2]}(mesh, {keywords})  # {units.mesh(best.mesh)}"
    words = ["xlaops", "inspect", options.function, "--topology", options.topology]
    words += ["--mesh", units.mesh(best.mesh)]
    if options.slices > 1:
        words += ["--slices", str(options.slices)]
    if options.explicit:
        words.append("--explicit")
    return shlex.join([*words, "--", *options.file_arguments] if options.file_arguments else words)


def _settings(options: Namespace, topology: Topology, command: list[str] | None) -> list[Setting]:
    tries = _tries(options.tries)
    if not options.axes and not (command and tries):
        raise UsageError("give --axes, as in --axes fsdp,tp")
    axes = _axes(options.axes) if options.axes else {}
    meshes = settings.meshes(topology, axes, op="--axes") if axes else [{}]
    if not command:
        values = {name: list(map(_literal, texts)) for name, texts in tries.items()}
        return settings.combined(meshes, values, op="--try")
    # A placeholder has one value, so to try some sizes of an axis is to leave out the other meshes.
    for name in axes.keys() & tries.keys():
        sizes = tries.pop(name)
        if not (meshes := [mesh for mesh in meshes if str(mesh[name]) in sizes]):
            raise UsageError(f"no mesh of {topology} has {name}={','.join(sizes)[:100]}")
    named = launches.placeholders(command)
    varying = [name for name in axes if len({mesh[name] for mesh in meshes}) > 1]
    # A script may work out one axis from the others, as with a size of -1.
    missing = [name for name in varying if name not in named][1:]
    if missing := [*missing, *(name for name in tries if name not in named)]:
        raise UsageError(
            f"the command has no {{{missing[0]}}}, so its values would make no difference"
        )
    return settings.combined(meshes, tries, op="--try")


def _axes(text: str) -> dict[str, int | None]:
    axes: dict[str, int | None] = {}
    for word in text.split(","):
        if not (parts := re.fullmatch(rf"{_NAME}(?:=\s*([1-9][0-9]{{0,8}})\s*)?", word)):
            raise unreadable(word, "an axis, as in tp or tp=4")
        if parts[1] in axes:
            raise UsageError(f"the axis {parts[1]} is given twice")
        axes[parts[1]] = int(parts[2]) if parts[2] else None
    return axes


def _tries(words: list[str]) -> dict[str, list[str]]:
    tries: dict[str, list[str]] = {}
    for word in words:
        parts = re.fullmatch(rf"{_NAME}=(.*)", word)
        if not parts or not all(values := [value.strip() for value in parts[2].split(",")]):
            raise unreadable(word, "a name and its values, as in batch=2,4,8")
        if parts[1] in tries:
            raise UsageError(f"--try has {parts[1]} twice; give all its values at once")
        tries[parts[1]] = list(dict.fromkeys(values))
    return tries


def _literal(text: str) -> Any:
    """Reads a number, `None` or a truth value as Python would. Anything else stays text."""
    try:
        value = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
    return value if isinstance(value, int | float | str | None) else text
