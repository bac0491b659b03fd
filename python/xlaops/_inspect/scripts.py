"""`xlaops inspect` for a launch command. Importing this module loads no JAX."""

from collections.abc import Sequence

from xlaops._inspect.report.report import Report
from xlaops._program.scripts import launching
from xlaops._program.scripts.exchange import Request
from xlaops._program.topologies import Topology


def inspect_script(
    command: Sequence[str],
    topology: Topology,
    *,
    call: str | None = None,
    quiet: bool = False,
    shows_traceback: bool = False,
) -> Report:
    """Runs the command up to its step and reports on that, or raises a `ScriptError`.

    Each call has its own child process, so threads may call this at once.
    """
    request = Request(topology, "xlaops._inspect.whole_job:report", call, shows_traceback)
    report: Report = launching.run(command, request, quiet=quiet)
    return report
