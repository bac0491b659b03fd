"""Which axes a collective runs along, and how long it takes on the links of a slice.

The costs are those that "How to Scale Your Model" derives. Devices that exchange along several
sides of a slice use the links of all, and groups that interleave along a side share its links.
"""

import itertools
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh

from xlaops._inspect.estimate import chips
from xlaops._program.topologies import Topology

Rows = tuple[tuple[int, ...], ...]

#: So many of a collective's groups are timed. All but hand-made ones lie alike.
SAMPLES = 16
BETWEEN_SLICES = "between slices"


class Time(NamedTuple):
    within_slices: float
    between_slices: float


class Network:
    def __init__(self, mesh: Mesh, topology: Topology) -> None:
        devices, self.mesh = list(mesh.devices.flat), mesh
        self.sides, self.wraps = topology.sides, chips.wraps(topology)
        self.speeds = chips.SPEEDS[topology.chip.name]
        self.devices_per_chip = topology.chip.devices
        #: By position in the mesh.
        self.coords = np.array([device.coords[: len(self.sides)] for device in devices])
        self.slices = np.array([device.slice_index for device in devices])


class _Spread(NamedTuple):
    """How one group lies on the slices. A load is the share of an array on the busiest link."""

    gather_load: float
    exchange_load: float
    hops: int
    devices_in_slice: int
    slices: int


class Route:
    """The groups of a collective on a network."""

    def __init__(self, network: Network, rows: Rows) -> None:
        self._network, self.rows = network, rows

    @cached_property
    def axes(self) -> tuple[str, ...]:
        mesh = self._network.mesh
        members = np.fromiter(itertools.chain.from_iterable(self.rows), int)
        firsts = np.repeat([row[0] for row in self.rows], list(map(len, self.rows)))
        own, first = (np.unravel_index(ids, mesh.axis_sizes) for ids in (members, firsts))
        sides = zip(mesh.axis_names, own, first, strict=True)
        return tuple(name for name, a, b in sides if (a != b).any())

    @cached_property
    def in_one_slice(self) -> "Route":
        """Keeps of each group the devices in the slice of its first."""
        slices = self._network.slices.tolist()
        rows = (tuple(k for k in row if slices[k] == slices[row[0]]) for row in self.rows)
        return Route(self._network, tuple(rows))

    @cached_property
    def lanes(self) -> frozenset[str]:
        """Names the links that it uses: those along some sides, and those between slices."""
        network = self._network
        places = np.column_stack([network.coords, network.slices])
        sampled = (places[list(row)] for row in self.rows[:: -(-len(self.rows) // SAMPLES)])
        differs = np.any([np.ptp(members, axis=0) for members in sampled], axis=0)
        names = [*(f"side {k}" for k in range(len(network.sides))), BETWEEN_SLICES]
        return frozenset(itertools.compress(names, differs)) or frozenset({"within a chip"})

    def time(self, kind: str, size: int) -> Time:
        """`size` is the larger of one device's operand and result."""
        speeds = self._network.speeds
        if kind == "collective-permute":
            load, hops, leaves_slice = self._pairs
            between = _between_slices(size, speeds) if leaves_slice else 0.0
            return Time(_within_slice(load * size, hops, speeds), between)
        return max((_time(spread, kind, size, speeds) for spread in self._spreads), key=sum)

    @cached_property
    def _spreads(self) -> set[_Spread]:
        return set(map(self._spread, self.rows[:: -(-len(self.rows) // SAMPLES)]))

    def _spread(self, row: tuple[int, ...]) -> _Spread:
        network, members = self._network, np.array(row)
        slices = network.slices[members]
        coords = network.coords[members[slices == slices[0]]]
        links, load, hops = 0.0, 0.0, 0
        for along, side, wraps in zip(coords.T, network.sides, network.wraps, strict=True):
            if (count := len(places := np.unique(along))) > 1:
                length = int(places[-1] - places[0])
                stride = length / (count - 1)
                is_ring = wraps and count * stride >= side
                links += (2 if is_ring else 1) / stride
                load = max(load, count * stride / (8 if is_ring else 4))
                hops += side // 2 if is_ring else length
        chip_count = len(np.unique(coords, axis=0))
        # The devices of a chip share its links. If they are in one group, an array arrives once,
        # and is then passed between them.
        groups_on_chip = network.devices_per_chip * chip_count / len(coords)
        gather_load = groups_on_chip * (1 - 1 / chip_count) / links if links else 0.0
        within_chip = (1 - chip_count / len(coords)) / chips.WITHIN_CHIP_LINKS
        loads = gather_load + within_chip, load * network.devices_per_chip + within_chip
        return _Spread(*loads, hops, len(coords), len(np.unique(slices)))

    @cached_property
    def _pairs(self) -> tuple[float, int, bool]:
        """The arrays on the busiest link, the longest way, and whether any leaves its slice."""
        network = self._network
        sources, targets = np.array(self.rows).T
        stays = network.slices[sources] == network.slices[targets]
        slices = network.slices[sources[stays]]
        at, goal = network.coords[sources[stays]], network.coords[targets[stays]]
        load, hops = 0, np.zeros(len(at), int)
        # Each array goes the short way along one side after another.
        for k, (side, wraps) in enumerate(zip(network.sides, network.wraps, strict=True)):
            left = goal[:, k] - at[:, k]
            left = (left + side // 2) % side - side // 2 if wraps else left
            hops += abs(left)
            links: list[Any] = []
            while (moving := left != 0).any():
                step = np.sign(left)
                chip = np.ravel_multi_index(tuple(at.T), network.sides)
                links += [((chip * (slices.max() + 1) + slices) * 2 + (step > 0))[moving]]
                at[:, k], left = (at[:, k] + step) % side, left - step
            load = max(load, int(np.bincount(np.concatenate(links)).max()) if links else 0)
        # The two devices of a chip have a link of their own.
        return (
            max(load, stays.any() / chips.WITHIN_CHIP_LINKS),
            int(hops.max(initial=0)),
            not stays.all(),
        )


def _time(group: _Spread, kind: str, size: int, speeds: chips.Speeds) -> Time:
    leaving = size * (group.slices - 1) / group.slices
    if "all-to-all" in kind:
        on_link = size / group.slices * group.exchange_load
    else:
        on_link = size * group.gather_load
        # The devices of a slice share what goes between slices.
        leaving /= group.devices_in_slice
    # An all-reduce is a reduce-scatter and an all-gather.
    rounds = 2 if kind == "all-reduce" else 1
    between = _between_slices(leaving, speeds)
    return Time(rounds * _within_slice(on_link, group.hops, speeds), rounds * between)


def _within_slice(on_link: float, hops: int, speeds: chips.Speeds) -> float:
    return on_link / (speeds.link_bytes * chips.FITTED_TIMES.link_share) + hops * chips.HOP_SECONDS


def _between_slices(leaving: float, speeds: chips.Speeds) -> float:
    return leaving / (speeds.between_slices_bytes * chips.FITTED_TIMES.between_slices_share)
