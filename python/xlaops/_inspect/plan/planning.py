"""Inspects a program on many meshes, and ranks them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from xlaops._diagnostics import progress, units
from xlaops._diagnostics.locations import Location
from xlaops._inspect.plan import workers as plan_workers
from xlaops._inspect.plan.attempts import OP, Attempts, Rejection, Sizes
from xlaops._inspect.report import totals
from xlaops._inspect.report.report import Report
from xlaops._native import num_threads, refusal
from xlaops._program import meshes
from xlaops._program.building import Build
from xlaops._program.topologies import Topology, is_count


class Ranking(tuple[Report, ...]):
    """The report of each mesh that builds: those that fit first, and the fastest first."""

    #: Why each mesh fails that does not build, does not fit, or has an error among its findings.
    rejected: tuple[Rejection, ...] = ()


def plan(
    build: Build,
    topology: Topology,
    candidates: Sequence[Sizes],
    *,
    explicit: bool,
    jobs: int | None,
    for_workers: object = None,
) -> Ranking:
    """`for_workers` unpickles as `build`, if that is a better way to it than pickling `build`."""
    if jobs is not None and not is_count(jobs):
        raise refusal(OP, "jobs", f"jobs must be a positive integer, got {repr(jobs)[:60]}")
    workers = min(jobs or num_threads(), len(candidates)) - 1
    with (
        progress.shown("meshes", len(candidates)) as bar,
        Attempts(build, topology, explicit) as attempts,
    ):
        outcomes = plan_workers.shared(attempts, candidates, workers, bar, for_workers or build)
    ranking = Ranking(sorted((each for each in outcomes if isinstance(each, Report)), key=_rank))
    unbuilt = [each for each in outcomes if isinstance(each, Rejection)]
    ranking.rejected = (*filter(None, map(_rejection, ranking)), *unbuilt)
    if not ranking and attempts.first_error:
        attempts.first_error.add_note(_nothing_builds(unbuilt))
        raise attempts.first_error
    return ranking


def axes_of(axes: Any) -> dict[str, int | None]:
    """A caller's list of names, or a dict in which None stands for any size."""
    if not isinstance(axes, Mapping):
        is_list = isinstance(axes, Iterable) and not isinstance(axes, str | set | frozenset)
        names = list(axes) if is_list else []
        is_named = names and all(isinstance(name, str) for name in names)
        if not is_named or len(set(names)) < len(names):
            message = "axes must be a list of different names, such as ['fsdp', 'tp']"
            raise refusal(OP, "axes", f"{message}; got {repr(axes)[:100]}")
        axes = dict.fromkeys(names)
    sizes = meshes.sizes_of({k: 1 if size is None else size for k, size in axes.items()}, op=OP)
    return {name: None if axes[name] is None else size for name, size in sizes.items()}


def _rank(report: Report) -> tuple[float, ...]:
    has_error = any(each.severity == "error" for each in report.findings)
    # Where the chip has no published figures, less work and then less traffic is the best guess.
    cost = report.seconds or 0.0, report.flops, totals.Traffic(report.collectives).bytes
    return (True, None, False).index(report.fits), has_error, *cost


def _rejection(report: Report) -> Rejection | None:
    if error := next((each for each in report.findings if each.severity == "error"), None):
        return Rejection(report.mesh, f"{error.message} [{error.rule}]", error.source)
    if report.fits is not False:
        return None
    reason, source = f"needs an estimated {totals.memory_need(report)}", None
    for buffer, copies in totals.alike_buffers(report)[:1]:
        source = buffer.source if isinstance(buffer.source, Location) else None
        name = buffer.shape if source or not buffer.source else buffer.source
        reason += f", with {units.size(buffer.bytes * copies)} in {name}"
    return Rejection(report.mesh, reason, source)


def _nothing_builds(unbuilt: Sequence[Rejection], shown: int = 5) -> str:
    first, *others = unbuilt
    differing = {each.reason: each for each in others if each.reason != first.reason}
    heading = f"xlaops: no mesh builds, of {len(unbuilt)} tried. That was {units.mesh(first.mesh)}"
    return "\n  ".join([heading, *map(str, list(differing.values())[:shown])])
