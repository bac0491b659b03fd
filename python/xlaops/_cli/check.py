"""`xlaops check`."""

import math
from argparse import ArgumentParser, Namespace

import xlaops
from xlaops._cli import flags, reporting, running

SUMMARY = "Trace a JAX program and report its faults."


def declare(parser: ArgumentParser) -> None:
    flags.add_build(parser)
    flags.add_mesh(parser)
    flags.add_topology(parser, required=False)
    flags.add_reporting(parser)


def run(options: Namespace) -> int:
    sizes = flags.mesh(options)
    topology = flags.topology(options, sizes)
    with running.users_code(options):
        (build,) = running.load(options.function, devices=topology or math.prod(sizes.values()))
        from xlaops._preflight import building, meshes

        if topology:
            mesh = meshes.tpu_mesh(topology, sizes, explicit=options.explicit, op="check")
        else:
            mesh = meshes.cpu_mesh(sizes, explicit=options.explicit)
        findings = building.use(build, mesh, xlaops.check, op="check")
    return reporting.report(findings, options, reporting.tally(findings))
