"""Inspects a launch command with one setting after another, each put in place of its `{name}`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xlaops._diagnostics import bugs
from xlaops._inspect.plan.outcomes import Outcome, Rejection, one_line
from xlaops._inspect.plan.settings import Setting
from xlaops._inspect.scripts import inspect_script
from xlaops._program.errors import ScriptError
from xlaops._program.topologies import Topology

_PLACEHOLDER = re.compile(r"\{([\w-]+)\}")


def placeholders(command: Sequence[str]) -> set[str]:
    return {name for word in command for name in _PLACEHOLDER.findall(word)}


def filled_in(command: Sequence[str], setting: Setting) -> list[str]:
    """Braces round any other name stay as they are, since they may be the script's own."""
    values = {**setting.options, **setting.mesh}
    return [_PLACEHOLDER.sub(lambda m: str(values.get(m[1], m[0])), word) for word in command]


@dataclass
class ScriptAttempts:
    command: Sequence[str]
    topology: Topology
    call: str | None
    shows_traceback: bool
    first_error: BaseException | None = None
    may_differ_in_worker = False

    def outcome(self, setting: Setting) -> Outcome:
        command = filled_in(self.command, setting)
        try:
            return inspect_script(
                command,
                self.topology,
                call=self.call,
                quiet=not self.shows_traceback,
                shows_traceback=self.shows_traceback,
            )
        except ScriptError as error:
            if bugs.is_in_xlaops(error):
                raise
            self.first_error = self.first_error or error
            # The first line has the error, and the others its frames.
            cause = str(error).split("\n")[0].partition(" did not get to its step")[2][2:]
            return Rejection(
                setting.mesh, one_line(cause or str(error)), error.source, setting.options
            )

    def for_worker(self) -> Callable[[], "ScriptAttempts"]:
        fresh = ScriptAttempts(self.command, self.topology, self.call, False)
        return lambda: fresh

    def close(self) -> None:
        """Each launch has ended by itself."""
