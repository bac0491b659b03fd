"""TPU slices, named by their sides (`v5p:4x4x8`) or as they are rented (`v5p-256`).

Reading a name loads no JAX.
"""

import functools
import itertools
import math
import numbers
import re
from dataclasses import dataclass
from typing import Any

from xlaops._fake_devices.devices import FakeDevice
from xlaops._native import MAX_REPLICAS, refusal

#: More than any pod has.
MAX_CHIPS = 16384
#: NumPy's iterators take no more.
MAX_AXES = 32
EXAMPLES = "v4:2x2x2, v5e:2x4, v5p-128, v6e-256 and tpu7x:2x2x1"
#: The slices of a v5e or a v6e, whose pod is 16x16.
_FLAT_SLICES = (1, 1), (2, 2), (2, 4), (4, 4), (4, 8), (8, 8), (8, 16), (16, 16)
#: The other generations are built of cubes of 4x4x4 chips. These slices are parts of one cube.
_PARTS_OF_A_CUBE = (2, 2, 1), (2, 2, 2), (2, 2, 4), (2, 4, 4)
_CUBE_SIDE = 4


@dataclass(frozen=True)
class Chip:
    name: str
    #: What JAX calls it.
    device_kind: str
    #: How many sides a slice has.
    rank: int
    #: How many JAX devices one chip is.
    devices: int
    cores_per_device: int
    #: A device's memory less what the runtime keeps, as the TPU compiler states it when a program
    #: does not fit.
    gib: float
    #: How many chips a whole pod has.
    pod: int

    @property
    def bytes_limit(self) -> int:
        return int(self.gib * (1 << 30))


CHIPS = {
    chip.name: chip
    for chip in (
        Chip("v4", "TPU v4", rank=3, devices=1, cores_per_device=2, gib=30.75, pod=4096),
        Chip("v5e", "TPU v5 lite", rank=2, devices=1, cores_per_device=1, gib=15.75, pod=256),
        Chip("v5p", "TPU v5", rank=3, devices=1, cores_per_device=2, gib=95.74, pod=8960),
        Chip("v6e", "TPU v6 lite", rank=2, devices=1, cores_per_device=1, gib=31.25, pod=256),
        Chip("tpu7x", "TPU7x", rank=3, devices=2, cores_per_device=1, gib=94.75, pod=9216),
    )
}
#: The names that Google Cloud uses for a v5e.
_ALIASES = {"v5litepod": "v5e", "v5lite": "v5e"}


@dataclass(frozen=True)
class Topology:
    """One or more equal slices."""

    chip: Chip
    #: The chips along each side of one slice.
    sides: tuple[int, ...]
    slices: int = 1
    #: The index of the process that a program believes itself to be.
    process: int = 0

    def __str__(self) -> str:
        """The name of one slice."""
        return f"{self.chip.name}:{'x'.join(map(str, self.sides))}"

    @property
    def exists(self) -> bool:
        """Tells whether a slice of these sides can be rented."""
        shapes = _shapes(self.chip, math.prod(self.sides))
        return sorted(self.sides) in map(sorted, shapes)

    @property
    def device_count(self) -> int:
        """The number of devices in all the slices."""
        return self.slices * math.prod(self.sides) * self.chip.devices

    @property
    def devices(self) -> tuple[FakeDevice, ...]:
        """The devices by id. They are the same objects each time, so meshes are equal."""
        return _devices(self)


@functools.cache
def _devices(topology: Topology) -> tuple[FakeDevice, ...]:
    chip, sides = topology.chip, (*topology.sides, 1)[:3]
    places = itertools.product(*map(range, (topology.slices, *sides[::-1], chip.devices)))
    # A host has 2x2 chips. Only a v5e or a v6e of up to 8 chips is a single larger host.
    host_side = 8 if chip.rank == 2 and math.prod(sides) <= 8 else 2
    hosts: dict[tuple[int, ...], int] = {}
    devices = []
    for k, (slice_index, z, y, x, core) in enumerate(places):
        host = hosts.setdefault((slice_index, z, y // host_side, x // host_side), len(hosts))
        place = {"coords": (x, y, z), "core_on_chip": core, "slice_index": slice_index}
        kind = "tpu", chip.device_kind, chip.cores_per_device
        devices.append(FakeDevice(k, *kind, **place, topology=topology, process_index=host))  # type: ignore[arg-type]
    return tuple(devices)


def topology_of(device: Any) -> Topology | None:
    """Returns the slice that a fake TPU device belongs to, and None for any other device."""
    found: Topology | None = device.topology if isinstance(device, FakeDevice) else None
    return found


def parse(text: str, slices: int = 1, *, op: str) -> Topology:
    """Reads a slice's name, or raises an `InvalidArgumentError` in the name of `op`."""
    try:
        chip, sides = _read_name(text.strip().lower() if isinstance(text, str) else "")
    except ValueError as error:
        raise unknown(text, str(error), op=op) from None
    if not is_count(slices):
        raise refusal(op, "slices", f"slices must be a positive integer, got {repr(slices)[:60]}")
    topology = Topology(chip, sides, int(slices))
    if topology.device_count > MAX_REPLICAS:
        message = f"{slices} slices of {topology} are past the limit of {MAX_REPLICAS} devices"
        raise refusal(op, "slices", message)
    return topology


def unknown(text: object, cause: str, *, op: str) -> Exception:
    message = f"unknown topology {str(text)[:60]!r}: {cause}. Examples are {EXAMPLES}"
    return refusal(op, "topology", message)


def _read_name(name: str) -> tuple[Chip, tuple[int, ...]]:
    number = "[1-9][0-9]{0,4}"
    form = f"([a-z0-9]{{1,16}})(?::({number}(?:x{number}){{1,2}})|-({number}))"
    if not (parts := re.fullmatch(form, name)):
        raise ValueError(
            "write a generation, a colon and the chips along each side, or the name that the slice "
            "is rented by"
        )
    if not (chip := CHIPS.get(_ALIASES.get(parts[1], parts[1]))):
        raise ValueError(f"the generation must be one of {', '.join(CHIPS)}")
    if parts[3]:
        return chip, _rented_sides(chip, int(parts[3]))
    sides = tuple(map(int, parts[2].split("x")))
    if len(sides) < chip.rank or math.prod(sides[chip.rank :]) > 1:
        raise ValueError(f"a slice of {chip.name} has {chip.rank} sides")
    if math.prod(sides) > MAX_CHIPS:
        raise ValueError(f"it is past the limit of {MAX_CHIPS} chips")
    return chip, sides[: chip.rank]


def _rented_sides(chip: Chip, cores: int) -> tuple[int, ...]:
    """The number in a rented name counts cores. A v5e or a v6e has one, and the others have two."""
    cores_per_chip = chip.devices * chip.cores_per_device
    chips, odd_cores = divmod(cores, cores_per_chip)
    if not odd_cores and (shapes := _shapes(chip, chips)):
        return shapes[0]
    names = [f"{chip.name}-{math.prod(sides) * cores_per_chip}" for sides in nearest(chip, chips)]
    raise ValueError(f"no slice has that size; the nearest is {' or '.join(names)}")


def nearest(chip: Chip, chips: int) -> list[tuple[int, ...]]:
    """Returns the sides of the slices that exist, of the nearest size from below and from above."""
    below, above = range(min(chips, chip.pod), 0, -1), range(chips, chip.pod + 1)
    found = (
        next((s[0] for n in sizes if (s := _shapes(chip, n))), None) for sizes in (below, above)
    )
    return list(dict.fromkeys(filter(None, found)))


def _shapes(chip: Chip, chips: int) -> list[tuple[int, ...]]:
    """Lists the slices of so many chips. The most compact, which a rented name means, is first."""
    if chip.rank == 2:
        return [sides for sides in _FLAT_SLICES if math.prod(sides) == chips]
    cubes, rest = divmod(chips, _CUBE_SIDE**3)
    if rest or chips > chip.pod:
        # A single chip is rented only where it is several devices.
        small = (*_PARTS_OF_A_CUBE, (1, 1, 1)) if chip.devices > 1 else _PARTS_OF_A_CUBE
        return [sides for sides in small if math.prod(sides) == chips]
    shapes = [
        (_CUBE_SIDE * x, _CUBE_SIDE * y, _CUBE_SIDE * (cubes // (x * y)))
        for x in range(1, cubes + 1)
        for y in range(x, math.isqrt(cubes // x) + 1)
        if cubes % (x * y) == 0
    ]
    return sorted(shapes, key=sum)


def require_fit(topology: Topology, sizes: dict[str, int], *, op: str) -> None:
    """Raises an `InvalidArgumentError` unless the axes cover the slices exactly."""
    first, slices = next(iter(sizes.values())), topology.slices
    if (count := math.prod(sizes.values())) != topology.device_count:
        has = f"{slices} slices of {topology} have" if slices > 1 else f"{topology} has"
        spelt = ",".join(f"{name}={size}" for name, size in sizes.items())
        message = f"{has} {topology.device_count} devices, but the axes {spelt} have {count}"
        raise refusal(op, "device_count", message)
    if first % slices:
        message = (
            f"the first axis spans the slices, so its size must be a multiple of {slices}; "
            f"{next(iter(sizes))!r} has {first}"
        )
        raise refusal(op, "slices", message)


def is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) > 0
