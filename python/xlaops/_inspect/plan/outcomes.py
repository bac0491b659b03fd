"""What becomes of a setting: a report, or the reason why it will not do."""

from dataclasses import dataclass, field
from typing import Any

from xlaops._diagnostics import source_text, units
from xlaops._diagnostics.locations import Location
from xlaops._inspect.plan.settings import Setting, described
from xlaops._inspect.report import totals
from xlaops._inspect.report.report import Report

MAX_REASON = 400


@dataclass(frozen=True)
class Rejection:
    """Why a setting will not do."""

    #: The size of each axis.
    mesh: dict[str, int] = field(hash=False)
    #: One line.
    reason: str
    #: `path:line` in the user's code.
    source: str | None
    #: The value of each option.
    options: dict[str, Any] = field(default_factory=dict, hash=False)
    #: It was not inspected, since the results of other settings rule it out.
    skipped: bool = False

    @property
    def explanation(self) -> str:
        """The reason, with its line."""
        return f"{self.reason} ({source_text.label(self.source)})" if self.source else self.reason

    def __str__(self) -> str:
        return f"{described(self.mesh, self.options)}: {self.explanation}"


Outcome = Report | Rejection


def rejection_of(setting: Setting, report: Report) -> Rejection | None:
    """Returns None if a setting that built may be launched."""
    if report.fits is False and report.memory.total > (report.memory.limit or 0):
        reason, source = f"needs an estimated {totals.memory_need(report)}", None
        for buffer, copies in totals.alike_buffers(report)[:1]:
            source = buffer.source if isinstance(buffer.source, Location) else None
            name = buffer.shape if source or not buffer.source else buffer.source
            reason += f", with {units.size(buffer.bytes * copies)} in {name}"
        return Rejection(setting.mesh, reason, source, setting.options)
    if error := next((found for found in report.findings if found.severity == "error"), None):
        reason = f"{error.message} [{error.rule}]"
        return Rejection(setting.mesh, reason, error.source, setting.options)
    if report.fits is False:
        reason = f"does not fit, at an estimated {totals.memory_need(report)}"
        return Rejection(setting.mesh, reason, None, setting.options)
    return None


def one_line(text: str) -> str:
    """JAX's messages begin with what failed and end with why, so the middle is what is cut."""
    text, half = " ".join(text.split()).removesuffix(":"), MAX_REASON // 2
    return text if len(text) <= MAX_REASON else f"{text[:half]} ... {text[-half:]}"
