"""TPU slices as they are rented, such as `v5p:4x4x8`. Reading one loads no JAX."""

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
EXAMPLES = "v4:2x2x2, v5e:2x4, v5p:2x2x2, v6e:2x4 and tpu7x:2x2x1"


@dataclass(frozen=True)
class Chip:
    name: str
    #: What JAX calls it.
    device_kind: str
    #: How many sides a slice has.
    rank: int
    devices: int
    cores_per_device: int
    #: A device's memory less what the runtime keeps, as the TPU compiler states it when a program
    #: does not fit.
    gib: float

    @property
    def bytes_limit(self) -> int:
        return int(self.gib * (1 << 30))


CHIPS = {
    chip.name: chip
    for chip in (
        Chip("v4", "TPU v4", rank=3, devices=1, cores_per_device=2, gib=30.75),
        Chip("v5e", "TPU v5 lite", rank=2, devices=1, cores_per_device=1, gib=15.75),
        Chip("v5p", "TPU v5", rank=3, devices=1, cores_per_device=2, gib=95.74),
        Chip("v6e", "TPU v6 lite", rank=2, devices=1, cores_per_device=1, gib=31.25),
        Chip("tpu7x", "TPU7x", rank=3, devices=2, cores_per_device=1, gib=94.75),
    )
}


@dataclass(frozen=True)
class Topology:
    """One or more equal slices."""

    chip: Chip
    #: The chips along each side of one slice.
    sides: tuple[int, ...]
    slices: int = 1

    def __str__(self) -> str:
        """The name of one slice."""
        return f"{self.chip.name}:{'x'.join(map(str, self.sides))}"

    @property
    def device_count(self) -> int:
        """In all the slices."""
        return self.slices * math.prod(self.sides) * self.chip.devices

    @property
    def devices(self) -> tuple[FakeDevice, ...]:
        """In the order of their ids. They are the same objects each time, so meshes are equal."""
        return _devices(self)


@functools.cache
def _devices(topology: Topology) -> tuple[FakeDevice, ...]:
    chip, sides = topology.chip, (*topology.sides, 1)[:3]
    places = itertools.product(*map(range, (topology.slices, *sides[::-1], chip.devices)))
    return tuple(
        FakeDevice(k, "tpu", chip.device_kind, chip.cores_per_device, (x, y, z), core, s, topology)
        for k, (s, z, y, x, core) in enumerate(places)
    )


def topology_of(device: Any) -> Topology | None:
    """None unless the device stands in for a TPU's."""
    found: Topology | None = device.topology if isinstance(device, FakeDevice) else None
    return found


def parse(text: str, slices: int = 1, *, op: str) -> Topology:
    """Refuses, in the name of `op`, what is no topology."""

    def unknown(cause: str) -> Exception:
        message = f"unknown topology {str(text)[:60]!r}: {cause}. Examples are {EXAMPLES}"
        return refusal(op, "topology", message)

    form = r"([a-z0-9]{1,16}):([1-9][0-9]{0,4}(?:x[1-9][0-9]{0,4}){1,2})"
    if not (parts := isinstance(text, str) and re.fullmatch(form, text.strip().lower())):
        raise unknown("write a generation, a colon and the chips along each side")
    if not (chip := CHIPS.get(parts[1])):
        raise unknown(f"the generation must be one of {', '.join(CHIPS)}")
    sides = tuple(map(int, parts[2].split("x")))
    if len(sides) < chip.rank or math.prod(sides[chip.rank :]) > 1:
        raise unknown(f"a slice of {chip.name} has {chip.rank} sides")
    if math.prod(sides) > MAX_CHIPS:
        raise unknown(f"it is past the limit of {MAX_CHIPS} chips")
    if not is_count(slices):
        raise refusal(op, "slices", f"slices must be a positive integer, got {repr(slices)[:60]}")
    topology = Topology(chip, sides[: chip.rank], int(slices))
    if topology.device_count > MAX_REPLICAS:
        message = f"{slices} slices of {topology} are past the limit of {MAX_REPLICAS} devices"
        raise refusal(op, "slices", message)
    return topology


def require_fit(topology: Topology, sizes: dict[str, int], *, op: str) -> None:
    """Refuses axes that do not cover the slices exactly."""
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
