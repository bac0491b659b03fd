"""Draws a plan as one HTML file: each setting's utilization against its memory."""

import math

from xlaops._inspect.plan.planning import Plan
from xlaops._inspect.report import page

GIB = 1 << 30
#: A setting that needs more than so many chips' memory is drawn at the right edge.
FARTHEST = 2.5


def render(plan: Plan, title: str, where: str, command: str | None) -> str:
    """`command` is the one that runs the best setting."""
    reports = [report for _, report in plan.ranked]
    limit = max((report.memory.limit or 0 for report in reports), default=GIB)
    most = max((report.memory.total for report in reports), default=0)
    return (
        page.environment()
        .get_template("plan.html")
        .render(
            plan=plan,
            title=title,
            where=where,
            name=plan.name,
            command=command,
            limit=limit,
            meshes=list({str(setting.mesh): setting.mesh for setting, _ in plan.ranked}.values()),
            gibs=_ticks(1.05 * min(max(most, limit), FARTHEST * limit) / GIB),
            percents=_ticks(
                105 * max((report.utilization or 0.0 for report in reports), default=0.0)
            ),
            GIB=GIB,
        )
    )


def _ticks(most: float) -> list[float]:
    """Returns round numbers from 0 to `most` or just past it."""
    power = 10.0 ** math.floor(math.log10((most := most or 100) / 6))
    step = next(k * power for k in (1, 2, 5, 10) if most / (k * power) <= 8)
    return [k * step for k in range(math.ceil(most / step) + 1)]
