"""`xlaops check`."""

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from xlaops._cli import flags, reporting, running
from xlaops._cli.output import print_json
from xlaops._diagnostics.findings import Findings
from xlaops._diagnostics.units import counted
from xlaops._fake_devices import watching
from xlaops._program.errors import ProgramError
from xlaops._program.topologies import Topology

if TYPE_CHECKING:
    from xlaops._check.scripts import Checked

SUMMARY = "Trace a JAX program and report its faults."
AUTOMATIC = (
    "nothing to check: this program leaves its collectives to the compiler, "
    "and `xlaops inspect` lists those"
)
NOT_FOLLOWED = "this value could not be followed, so what depends on it was not checked"


def declare(parser: ArgumentParser) -> None:
    flags.add_program(parser)
    flags.add_mesh(parser)
    flags.add_topology(parser, required=False)
    flags.add_reporting(parser)


def run(options: Namespace) -> int:
    if command := flags.command(options):
        topology = flags.topology(options)
        assert topology
        from xlaops._check.scripts import check_script

        checked = check_script(
            command, topology, call=options.call, shows_traceback=options.traceback
        )
    else:
        found: list[Checked] = []
        try:
            _check_build(options, found.append)
        except ProgramError as error:
            return report_failure(error, found[-1] if found else None, options)
        checked = found[-1]
    _print(checked, options)
    if options.json:
        print_json(_as_json(checked))
    return reporting.status(checked.findings, options)


def report_failure(error: ProgramError, so_far: "Checked | None", options: Namespace) -> int:
    """Prints what was found up to a failure, and then its cause. Returns the exit status."""
    if so_far is None:
        return reporting.failed(error, options)
    if so_far.findings or so_far.notes or options.command == "check":
        _print(so_far, options, ending="; the rest was not traced")
    return reporting.failed(error, options, **_as_json(so_far))


def _check_build(options: Namespace, keep: Callable[["Checked"], None]) -> None:
    """Hands over what has been found so far at each stage, since the next one may fail."""
    sizes = flags.mesh(options)
    topology = flags.topology(options, sizes)
    with running.users_code(options), watching.by(watcher := watching.Watcher()):
        (build,) = running.load(options.function, devices=topology or math.prod(sizes.values()))
        from xlaops._check.check import attempt
        from xlaops._check.scripts import Checked
        from xlaops._program import building, meshes

        def act(fn: Callable[..., Any], *args: Any) -> Findings:
            findings, failure = attempt(fn, args)
            keep(Checked(findings))
            if failure:
                raise failure
            return findings

        if topology:
            mesh = meshes.tpu_mesh(topology, sizes, explicit=options.explicit, op="check")
        else:
            mesh = meshes.cpu_mesh(sizes, explicit=options.explicit)
        findings = building.use(build, mesh, act, op="check")
        last = topology.devices[-1].process_index if topology else 0
        if topology and last and watcher.was_asked_for_process_index:
            from xlaops._check.rules import unmatched_launch

            first = _launches(options, topology, sizes)
            other = _launches(options, replace(topology, process=last), sizes)
            keep(Checked(findings.plus(*unmatched_launch.find(first, other, last))))


def _launches(options: Namespace, topology: Topology, sizes: dict[str, int]) -> Any:
    """Traces the step as the topology's process, and lists what it launches."""
    import jax

    from xlaops._check.rules import unmatched_launch
    from xlaops._program import building, loading, meshes, tracing

    def act(fn: Callable[..., Any], *args: Any) -> Any:
        return unmatched_launch.launches_in(tracing.trace(fn, args, op="check"))

    if topology.process:
        # The file may have read its index as it was loaded, and JAX keeps what it has traced.
        loading.forget(options.function)
        jax.clear_caches()
    (build,) = running.load(options.function, devices=topology)
    mesh = meshes.tpu_mesh(topology, sizes, explicit=options.explicit, op="check")
    return building.use(build, mesh, act, op="check")


def _as_json(checked: "Checked") -> dict[str, Any]:
    findings = checked.findings
    found = {
        "findings": reporting.as_json(findings),
        "accepted": reporting.as_json(findings.accepted),
        "collectives": findings.collectives,
        "not_followed": findings.not_followed,
        "is_automatic": findings.is_automatic,
    }
    unseen = [{"message": message, "source": source} for message, source in checked.notes]
    return found | {"unseen": unseen} if unseen else found


def _print(checked: "Checked", options: Namespace, ending: str = "") -> None:
    if options.json:
        return
    findings = checked.findings
    reporting.print_findings(findings, options)
    notes = [("not followed", NOT_FOLLOWED, source) for source in findings.not_followed]
    notes += [
        ("not seen", f"not seen: {message}", source or "") for message, source in checked.notes
    ]
    for title, message, source in notes:
        print(f"{source or '<unknown>'}: note: {message}")
        if options.format == "github":
            print(reporting.annotation("notice", title, message, source))
    collectives = f"{counted(findings.collectives, 'collective')} checked"
    unknown = f"{counted(len(findings.not_followed), 'value')} not followed"
    none = "no findings so far" if ending else "no findings"
    if not (ending or findings.collectives) and findings.is_automatic:
        none = AUTOMATIC
    if checked.step and not ending:
        print(f"the step is {checked.step}")
    print(f"{reporting.tally(findings, findings.accepted, none)}; {collectives}, {unknown}{ending}")
