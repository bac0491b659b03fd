"""`xlaops check` for a launch command: the faults of its step, and of the calls before it."""

import threading
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax

from xlaops._check import check
from xlaops._check.rules import hosts_pass_different_data, unmatched_launch
from xlaops._check.rules.unmatched_launch import Launch
from xlaops._diagnostics.findings import Findings, one_for_each_line
from xlaops._diagnostics.locations import Location
from xlaops._fake_devices.calls import Call
from xlaops._jaxpr import walk
from xlaops._program.errors import ScriptError
from xlaops._program.scripts import launching
from xlaops._program.scripts.exchange import Request
from xlaops._program.scripts.recording import Recording
from xlaops._program.topologies import Topology

#: A message, and the line that it is about.
Note = tuple[str, Location | None]


@dataclass(frozen=True)
class Checked:
    findings: Findings
    #: What the script got less of than on real devices.
    notes: Sequence[Note] = ()
    #: The name of a script's step.
    step: str | None = None
    #: What needs every host. It is empty unless the script asked which process it is.
    launches: Sequence[Launch] = ()
    #: The index of another process that may do otherwise, or 0.
    other_process: int = 0
    shared_values: dict[str, Any] | None = None


def check_script(
    command: Sequence[str], topology: Topology, *, call: str | None, shows_traceback: bool
) -> Checked:
    request = Request(topology, f"{__name__}:checked", call, shows_traceback)
    first: Checked = launching.run(command, request)
    if not (index := first.other_process):
        return first
    request = replace(
        request,
        topology=replace(topology, process=index),
        analysis=f"{__name__}:launches_of",
        shared_values=first.shared_values or {},
    )
    try:
        other = launching.run(command, request, quiet=True, subject=f"again as process {index}")
    except ScriptError as error:
        raise ScriptError(f"as process {index}, {error}", error.source, first) from None
    found = [*unmatched_launch.find(first.launches, other, index)]
    found += hosts_pass_different_data.find(first.launches, other, index)
    return replace(first, findings=first.findings.plus(*found))


def checked(recording: Recording) -> Checked:
    """Runs in the script's process, at its step or where it failed."""
    parts = findings_before_step(recording)
    if recording.traced_step:
        parts.append(check.findings_of_step(recording.traced_step))
    result = Checked(
        merged(parts), recording.notes, recording.step.name if recording.step else None
    )
    if not recording.was_asked_for_process_index or not recording.step:
        return result
    return replace(
        result,
        launches=launches_of(recording),
        other_process=jax.process_count() - 1,
        shared_values=recording.shared_values,
    )


def findings_before_step(recording: Recording) -> list[Findings]:
    """Checks the earlier calls that a rule could apply to, and one that failed in tracing."""
    parts = [
        check.findings_of_step(called.traced())
        for called in recording.calls.values()
        if called.has_shard_map or called.closed_over
    ]
    if recording.error:
        frames = list(traceback.walk_tb(recording.error.__traceback__))
        parts.append(check.findings_of_failure(frames))
    return parts


def merged(parts: Sequence[Findings]) -> Findings:
    return Findings(
        one_for_each_line(finding for part in parts for finding in (*part, *part.accepted)),
        sum(part.collectives for part in parts),
        (line for part in parts for line in part.not_followed),
        is_automatic=all(part.is_automatic for part in parts),
    )


def launches_of(recording: Recording) -> list[Launch]:
    """Only the step's own thread counts, since a loader's runs ahead by a varying amount."""
    if not recording.step or not recording.traced_step:
        return []
    launches = []
    for what, stack, thread, checksum in recording.launches:
        if thread != threading.get_ident():
            continue
        if isinstance(what, str):
            launches.append(Launch(what, recording.line_of(stack), checksum))
        elif what is recording.step.call or _needs_other_hosts(what):
            described = unmatched_launch.described(what.name, what.operands)
            launches.append(Launch(described, recording.line_of(stack)))
    return launches + unmatched_launch.launches_in(recording.traced_step)


def _needs_other_hosts(call: Call) -> bool:
    if any(map(unmatched_launch.is_collective, walk.equations(call.jaxpr))):
        return True
    split = {x.spec for x in call.in_shardings if x and not x.is_fully_replicated}
    if not split:
        return False
    results = {x.spec for x in call.result_shardings if x}
    return len(split | results) > 1 or unmatched_launch.may_communicate(call.jaxpr)
