"""What the Rust reader finds in a partitioned module. Its structs explain each field."""

from typing import Any, Literal, NamedTuple

from xlaops._inspect.report.report import Phase
from xlaops._native import summarize_module

#: An op's origin, which counts from 1 into `Summary.origins` and is 0 for none, and its pass.
Place = tuple[int, Phase]


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    caller: int


class Hoisted(NamedTuple):
    repeats: int | None
    bytes: int


class Transfer(NamedTuple):
    """A collective."""

    kind: str
    groups: int
    shape: str
    bytes: int
    moved_bytes: int
    runs: int | None
    known_runs: int
    place: Place
    is_cut_again: bool
    is_widened: bool
    runs_needed: int | None
    cause: Place | None
    is_weight: bool
    feeds_product: bool
    kept_share: float | None
    hoisted: Hoisted | None
    factor_bytes: int | None


class KernelArray(NamedTuple):
    sizes: list[int]
    values: list[int] | None


class Kernel(NamedTuple):
    body: str
    arrays: list[KernelArray]
    stated_flops: int | None
    stated_bytes: int | None
    vmem_limit: int | None
    communicates: bool


class Product(NamedTuple):
    flops: int
    batch: int
    rows: int
    depth: int
    columns: int
    dtypes: tuple[str, str]
    passes: int
    is_on_vector_unit: bool = False


class Step(NamedTuple):
    kind: Literal[
        "compute", "kernel", "collective", "to-host", "to-device", "loop", "branch", "wait"
    ]
    place: Place
    name: str
    after: list[int]
    bytes: int
    product: Product | None
    replicas: int | None
    call: int
    regions: list[int]
    reads_carry: bool
    feeds_carry: bool


class Region(NamedTuple):
    trips: int | None
    steps: list[Step]


class Array(NamedTuple):
    shape: str
    bytes: int
    place: Place
    gathered_layers: int
    unpadded_bytes: int
    steps: int
    replicas: int | None


class Argument(NamedTuple):
    name: str
    shape: str
    bytes: int
    elements: int
    updated_by: int | None
    donated_to: int | None
    is_multiplied: bool
    place: Place
    replicas: int | None


class Gap(NamedTuple):
    kind: str
    name: str
    place: Place


class Summary(NamedTuple):
    frames: list[Frame]
    origins: list[tuple[int, str]]
    groups: list[tuple[tuple[int, ...], ...]]
    transfers: list[Transfer]
    kernels: list[Kernel]
    regions: list[Region]
    arguments: list[Argument]
    results: list[Array]
    temporaries: list[Array]
    moments: list[tuple[int, Place]]
    gaps: list[Gap]

    @property
    def peak_bytes(self) -> int:
        arrays = (*self.fresh_results.values(), *self.temporaries)
        return sum(argument.bytes for argument in self.arguments) + sum(
            array.bytes for array in arrays
        )

    @property
    def fresh_results(self) -> dict[int, Array]:
        """By position, those that take no donated argument's place."""
        donated = {argument.donated_to for argument in self.arguments}
        return {k: result for k, result in enumerate(self.results) if k not in donated}

    def copies(self, step: Step) -> float:
        """Returns how many devices compute the same in this step, on average."""
        if step.replicas is None:
            return 1.0
        rows = self.groups[step.replicas]
        return sum(map(len, rows)) / len(rows)


def summarize(module: bytes, devices: int) -> Summary:
    """Reads a serialized `HloModuleProto`. A `ValueError` says what is unreadable."""
    found = summarize_module(module, devices)
    return Summary(
        frames=[Frame(**fields) for fields in found["frames"]],
        origins=found["origins"],
        groups=[tuple(map(tuple, rows)) for rows in found["groups"]],
        transfers=[_transfer(**fields) for fields in found["transfers"]],
        kernels=[_kernel(**fields) for fields in found["kernels"]],
        regions=[_region(**fields) for fields in found["regions"]],
        arguments=[Argument(**fields) for fields in found["arguments"]],
        results=[Array(**fields) for fields in found["results"]],
        temporaries=[Array(**fields) for fields in found["temporaries"]],
        moments=found["moments"],
        gaps=[Gap(**fields) for fields in found["gaps"]],
    )


def _transfer(hoisted: dict[str, Any] | None, **fields: Any) -> Transfer:
    return Transfer(hoisted=Hoisted(**hoisted) if hoisted else None, **fields)


def _kernel(arrays: list[dict[str, Any]], **fields: Any) -> Kernel:
    return Kernel(arrays=[KernelArray(**array) for array in arrays], **fields)


def _region(steps: list[dict[str, Any]], **fields: Any) -> Region:
    return Region(steps=[_step(**step) for step in steps], **fields)


def _step(product: dict[str, Any] | None, **fields: Any) -> Step:
    return Step(product=Product(**product) if product else None, **fields)
