"""Schedules a program's steps on a device's cores and links, to find the traffic that is hidden.

The cores run one step at a time, and take the first in the program's order whose operands are
ready. A transfer starts when its operands and its links are. So it hides behind compute that does
not depend on it, and no other. As in XLA, none runs across the start or the end of a loop.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from xlaops._inspect.partitioner.summary import Region, Step

#: What a step occupies: the cores, the host's link, the links along a side of the slice, and so on.
Lanes = frozenset[str]
CORES: Lanes = frozenset({"cores"})


class Task(NamedTuple):
    """What one run of a step takes."""

    lanes: Lanes
    seconds: float
    flops: int = 0
    #: The share of a transfer that compute can hide. The rest keeps the cores busy.
    hidable: float = 0.0
    #: In a loop it may run during the trip before its own, or the one after.
    is_pipelined: bool = False


class Slot(NamedTuple):
    """A step in the schedule. One in a loop appears once, stretched over all the loop's trips."""

    step: Step
    task: Task
    runs: int
    start: float
    #: The part of all its runs that is hidden.
    hidden: float

    @property
    def seconds(self) -> float:
        return self.runs * self.task.seconds

    @property
    def is_transfer(self) -> bool:
        return self.task.lanes != CORES


def of(regions: Sequence[Region], tasks: Sequence[Sequence[Task]], index: int = 0) -> list[Slot]:
    """`tasks` has one for each step. A loop of unknown length counts as one trip."""
    region = regions[index]
    inner = {
        k: _within(step, [of(regions, tasks, nested) for nested in step.regions])
        for k, step in enumerate(region.steps)
        if step.regions
    }
    own = list(tasks[index])
    every_lane = CORES.union(*(task.lanes for task in own))
    for k, slots in inner.items():
        own[k] = Task(every_lane, length(slots))
    trips = 1 if region.trips is None else region.trips
    starts, beside = _simulate(own, [step.after for step in region.steps])
    if trips > 1 and (shifted := _pipelined(region.steps, own)):
        starts, steady = _simulate(own, shifted)
        beside = [(a + (trips - 1) * b) / trips for a, b in zip(beside, steady, strict=True)]

    hidden = [seconds * task.hidable for seconds, task in zip(beside, own, strict=True)]
    # The simulation leaves out what transfers cost the cores, so its clock runs a little slow.
    ends = (start + task.seconds for start, task in zip(starts, own, strict=True))
    stretch = (sum(task.seconds for task in own) - sum(hidden)) / (max(ends, default=0) or 1)

    slots = []
    for k, (step, task) in enumerate(zip(region.steps, own, strict=True)):
        for slot in inner.get(k, [Slot(step, task, 1, 0.0, hidden[k])]):
            start = trips * (stretch * starts[k] + slot.start)
            slots.append(Slot(slot.step, slot.task, trips * slot.runs, start, trips * slot.hidden))
    return slots


def length(slots: Sequence[Slot]) -> float:
    return sum(slot.seconds - slot.hidden for slot in slots)


def _within(step: Step, regions: list[list[Slot]]) -> list[Slot]:
    """Of a branch's regions the slowest counts. A loop's condition runs after its body."""
    if step.kind == "branch":
        return max(regions, key=length)
    body, condition = regions
    return body + [slot._replace(start=slot.start + length(body)) for slot in condition]


def _pipelined(steps: Sequence[Step], tasks: Sequence[Task]) -> list[list[int]] | None:
    """Returns what each step waits for once transfers are moved to a neighbouring trip, if any is.

    One that needs nothing of the last trip moves there. One of which the next trip needs nothing,
    and which no product of its own trip waits for, moves to the next.
    """
    if not any(task.is_pipelined for task in tasks):
        return None
    needs_last = [
        step.reads_carry or bool(task.flops) for step, task in zip(steps, tasks, strict=True)
    ]
    is_needed = [
        step.feeds_carry or bool(task.flops) for step, task in zip(steps, tasks, strict=True)
    ]
    for k, step in enumerate(steps):
        needs_last[k] |= any(needs_last[before] for before in step.after)
    for k in reversed(range(len(steps))):
        for before in steps[k].after:
            is_needed[before] |= is_needed[k]
    early = {k for k, task in enumerate(tasks) if task.is_pipelined and not needs_last[k]}
    late = {k for k, task in enumerate(tasks) if task.is_pipelined and not is_needed[k]}
    return [
        [] if k in late else [b for b in s.after if b not in early] for k, s in enumerate(steps)
    ]


def _simulate(
    tasks: Sequence[Task], waits: Sequence[Sequence[int]]
) -> tuple[list[float], list[float]]:
    """Returns when each task starts, and how long each transfer runs beside compute."""
    followers: list[list[int]] = [[] for _ in tasks]
    for k, before in enumerate(waits):
        for other in before:
            followers[other].append(k)
    missing = list(map(len, waits))
    ready: defaultdict[Lanes, list[int]] = defaultdict(list)
    for k in (k for k, count in enumerate(missing) if not count):
        ready[tasks[k].lanes].append(k)

    starts, beside = [0.0] * len(tasks), [0.0] * len(tasks)
    running: list[tuple[float, int]] = []
    taken: Lanes = frozenset()
    now = computed = 0.0
    while True:
        for k, lanes in sorted((queue[0], lanes) for lanes, queue in ready.items() if queue):
            if taken.isdisjoint(lanes):
                heapq.heappop(ready[lanes])
                heapq.heappush(running, (now + tasks[k].seconds, k))
                starts[k], beside[k], taken = now, computed, taken | lanes
        if not running:
            return starts, beside
        end, k = heapq.heappop(running)
        computed += end - now if taken >= CORES else 0.0
        now, taken = end, taken - tasks[k].lanes
        beside[k] = 0.0 if tasks[k].lanes >= CORES else computed - beside[k]
        for follower in followers[k]:
            missing[follower] -= 1
            if not missing[follower]:
                heapq.heappush(ready[tasks[follower].lanes], follower)
