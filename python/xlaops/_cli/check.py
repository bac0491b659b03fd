"""`xlaops check`."""

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from xlaops._cli import flags, reporting, running
from xlaops._cli.output import print_json
from xlaops._diagnostics.units import counted
from xlaops._program.errors import ProgramError
from xlaops._program.topologies import Topology

if TYPE_CHECKING:
    from xlaops._diagnostics.findings import Findings

SUMMARY = "Trace a JAX program and report its faults."
AUTOMATIC = (
    "nothing to check: this program leaves its collectives to the compiler, "
    "and `xlaops inspect` lists those"
)
NOT_FOLLOWED = "this value could not be followed, so what depends on it was not checked"


def declare(parser: ArgumentParser) -> None:
    flags.add_build(parser)
    flags.add_mesh(parser)
    flags.add_topology(parser, required=False)
    flags.add_reporting(parser)


def run(options: Namespace) -> int:
    sizes = flags.mesh(options)
    topology = flags.topology(options, sizes)
    found: list[Findings] = []
    try:
        with running.users_code(options):
            (build,) = running.load(options.function, devices=topology or math.prod(sizes.values()))
            _check(build, sizes, topology, options.explicit, found.append)
    except ProgramError as error:
        if not found:
            raise
        _print(found[-1], options, ending="; the rest was not traced")
        return reporting.failed(error, options, **_as_json(found[-1]))
    _print(found[-1], options)
    if options.json:
        print_json(_as_json(found[-1]))
    return reporting.status(found[-1], options)


def _check(
    build: Callable[..., Any],
    sizes: dict[str, int],
    topology: Topology | None,
    explicit: bool,
    keep: Callable[["Findings"], None],
) -> None:
    """What was found is kept even if tracing fails."""
    from xlaops._check.check import attempt
    from xlaops._program import building, meshes

    def act(fn: Callable[..., Any], *args: Any) -> None:
        findings, failure = attempt(fn, args)
        keep(findings)
        if failure:
            raise failure

    if topology:
        mesh = meshes.tpu_mesh(topology, sizes, explicit=explicit, op="check")
    else:
        mesh = meshes.cpu_mesh(sizes, explicit=explicit)
    building.use(build, mesh, act, op="check")


def _as_json(findings: "Findings") -> dict[str, Any]:
    return {
        "findings": reporting.as_json(findings),
        "accepted": reporting.as_json(findings.accepted),
        "collectives": findings.collectives,
        "not_followed": findings.not_followed,
        "is_automatic": findings.is_automatic,
    }


def _print(findings: "Findings", options: Namespace, ending: str = "") -> None:
    if options.json:
        return
    reporting.print_findings(findings, options)
    for source in findings.not_followed:
        print(f"{source}: note: {NOT_FOLLOWED}")
        if options.format == "github":
            print(reporting.annotation("notice", "not followed", NOT_FOLLOWED, source))
    checked = f"{counted(findings.collectives, 'collective')} checked"
    unknown = f"{counted(len(findings.not_followed), 'value')} not followed"
    none = "no findings so far" if ending else "no findings"
    if not (ending or findings.collectives) and findings.is_automatic:
        none = AUTOMATIC
    tally = reporting.tally(findings, findings.accepted, none)
    print(f"{tally}; {checked}, {unknown}{ending}")
