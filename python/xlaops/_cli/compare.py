"""The command `xlaops compare`."""

import math
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import xlaops
from xlaops._cli import flags, reporting, running
from xlaops._cli.output import print_json
from xlaops._compare import DEFAULT_TOPOLOGY
from xlaops._diagnostics import units
from xlaops._program.errors import UsageError

if TYPE_CHECKING:
    from xlaops._diagnostics.findings import Findings

SUMMARY = "Run a program on CPU devices and on one, and find the line where they part."


def declare(parser: ArgumentParser) -> None:
    flags.add_build(parser)
    flags.add_mesh(parser, help="such as fsdp=2,tp=4; give it again for each further mesh")
    parser.add_argument(
        "--reference", metavar="FILE:FUNCTION", help="run this on the one device instead"
    )
    parser.add_argument(
        "--topology",
        default=DEFAULT_TOPOLOGY,
        help="the program sees this slice's kind of chip, in any number (default: %(default)s)",
    )
    parser.add_argument(
        "--rtol", type=float, help="how far an element may be off (default: only by rounding)"
    )
    parser.add_argument("--seed", type=int, default=0, help="for the arguments that are drawn")
    flags.add_reporting(parser)
    parser.set_defaults(slices=1)


def run(options: Namespace) -> int:
    meshes = flags.meshes(options)
    devices = max(math.prod(sizes.values()) for sizes in meshes)
    if devices > running.MAX_CPU_DEVICES:
        raise UsageError(
            f"a mesh of {devices} devices is too large to run here; the most is"
            f" {running.MAX_CPU_DEVICES}. A size of 2 or 4 for each axis shows the same faults"
        )
    if options.seed < 0 or not 0 <= (options.rtol or 0) < math.inf:
        raise UsageError("--seed and --rtol must be finite, and not negative")
    topology = flags.topology(options)
    with running.users_code(options, verb="loaded"):
        names = filter(None, (options.function, options.reference))
        build, *others = running.load(*names, devices=devices, disguise=topology)
    reports = []
    for sizes in meshes:
        with running.users_code(options, verb="compared"):
            findings = xlaops.compare(
                build,
                sizes,
                reference=others[0] if others else None,
                explicit=options.explicit,
                rtol=options.rtol,
                seed=options.seed,
                topology=options.topology,
            )
        reports.append((sizes, findings))
        if not options.json:
            reporting.print_findings(findings, options)
            print(f"{units.mesh(sizes)}: {_summary(findings)}", flush=True)
    if options.json:
        found = [{**row, "mesh": on} for on, some in reports for row in reporting.as_json(some)]
        print_json({"findings": found, "meshes": meshes})
    return max(reporting.status(findings, options) for _, findings in reports)


def _summary(findings: "Findings") -> str:
    return (
        reporting.tally(findings, findings.accepted)
        if findings or findings.accepted
        else "all results agree"
    )
