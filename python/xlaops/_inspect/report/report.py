"""What is known of a program on a slice of TPUs. Every size is that of one device."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from xlaops._diagnostics.findings import Finding, Findings
from xlaops._diagnostics.locations import Location

Phase = Literal["forward", "backward", "recomputed"]


@dataclass(frozen=True)
class Collective:
    """One collective of a program. `tpu.compile` fills only the first four fields."""

    #: XLA's name for it, such as `all-to-all`.
    kind: str
    #: Rows of positions in the mesh. For a `collective-permute`, pairs of a source and a target.
    groups: tuple[tuple[int, ...], ...]
    #: The type of its result on one device, as XLA writes it.
    shape: str
    #: The size of that result.
    bytes: int
    #: The axes along which a group's devices differ, in the mesh's order.
    axes: tuple[str, ...] = ()
    #: How often it runs in one call. None in a loop of unknown length.
    count: int | None = None
    #: `path:line` in the user's code.
    source: Location | None = None
    #: The `path:line` of each caller of that line, innermost first.
    stack: tuple[Location, ...] = ()
    phase: Phase = "forward"
    #: An estimate for one run.
    seconds: float | None = None
    #: The part of `seconds` that is spent on the network between slices.
    seconds_between_slices: float = 0.0
    #: Where `count` is None, how often it runs if each loop of unknown length takes one step.
    count_per_step: int = 1

    @property
    def runs(self) -> int:
        """How often it runs in the report's figures."""
        return self.count_per_step if self.count is None else self.count


@dataclass(frozen=True)
class Memory:
    """The bytes that a program needs on each device. From `tpu.inspect` they are an estimate."""

    arguments: int
    results: int
    temporaries: int
    #: 0 from `tpu.inspect`, which makes no code.
    code: int
    #: Less than the sum of the others where a result reuses an argument.
    total: int
    #: What a device offers to a program.
    limit: int | None = None
    #: How far above `total` the need of a real run may lie.
    margin: int = 0
    #: The arrays that a script keeps alive beside its step. They are part of `total`.
    kept: int = 0
    #: How far below `total` the TPU compiler may get if it must, mostly by not prefetching.
    margin_below: int = 0
    #: The gathered weights that are held ahead of their use. They are part of `temporaries`.
    prefetched: int = 0

    @property
    def excess(self) -> int:
        """The bytes to shed for the program to fit with its `margin`."""
        return max(self.total + self.margin - self.limit, 0) if self.limit else 0


@dataclass(frozen=True)
class Buffer:
    """An array in a device's memory."""

    #: With the padding to whole tiles.
    bytes: int
    shape: str
    #: `path:line` in the user's code, or for an argument its pytree path, as in `state['w']`.
    source: str | None
    kind: Literal["argument", "result", "temporary", "prefetched", "kept"] = "temporary"


@dataclass(frozen=True)
class Moment:
    """The memory in use while one op runs."""

    bytes: int
    source: Location | None
    phase: Phase


@dataclass(frozen=True)
class Cost:
    """What one line costs in one pass of one call. A loop of unknown length counts once."""

    source: Location | None
    phase: Phase
    flops: int
    #: The sum of `bytes` times `count` of its collectives.
    traffic_bytes: int
    compute_seconds: float
    #: Of its collectives and its copies to and from the host.
    traffic_seconds: float
    #: The part of `traffic_seconds` that runs beside compute.
    hidden_seconds: float = 0.0


@dataclass(frozen=True)
class Layer:
    """What a part of the model costs in all passes of one call, with the parts inside it."""

    #: That of a `jax.named_scope`, a class or a function. For a line it is `file:line`.
    name: str
    #: The line itself, or the one that calls the class or the function. None for a scope.
    source: Location | None
    flops: int
    compute_seconds: float
    traffic_seconds: float
    #: The part of `traffic_seconds` that runs beside compute.
    hidden_seconds: float
    #: Of the arrays that it makes and that are alive at the peak.
    bytes_at_peak: int
    #: The slowest first. A line has none.
    children: tuple["Layer", ...] = field(default=(), repr=False)

    @property
    def seconds(self) -> float:
        """Its part of the report's `seconds`."""
        return self.compute_seconds + self.traffic_seconds - self.hidden_seconds


@dataclass(frozen=True)
class Kernel:
    """A Pallas kernel as one line calls it in one pass. The figures are for one run."""

    name: str
    source: Location | None
    phase: Phase
    #: How often it runs in one call of the program.
    count: int
    #: Of the products that run, which leaves out the blocks that a mask skips.
    flops: int
    seconds: float
    #: The least VMEM that it needs: its blocks, with their second buffers, and its scratch.
    vmem_bytes: int
    #: Its own `vmem_limit_bytes`, or None if it leaves the limit to the compiler's flag.
    vmem_limit: int | None
    #: All the VMEM of a core.
    vmem_capacity: int


@dataclass(frozen=True)
class Span:
    """An op on the estimated time line. One in a loop is stretched over all of the loop's trips."""

    #: In seconds from the start of the call.
    start: float
    seconds: float
    hidden_seconds: float
    lane: Literal["compute", "links", "between slices", "host"]
    #: Such as `dot f32[8,8]`, `all-gather f32[8,8]` or a kernel's name.
    name: str
    count: int
    source: Location | None
    phase: Phase
    #: The names of the layers round it, from the outermost to its line.
    layer: tuple[str, ...] = ()


@dataclass(frozen=True)
class Unseen:
    """Something that a report's figures leave out."""

    message: str
    #: `path:line`, or None for what holds of the whole program.
    source: str | None = None


@dataclass(frozen=True)
class Step:
    """The call of a script that a report is about."""

    #: The name of the jitted function.
    name: str
    #: `path:line` of the call.
    source: Location | None
    #: Whether all the calls before it fit. If one does not, a finding names it.
    fits_before: bool


@dataclass(frozen=True)
class Report:
    """What becomes of a program on a slice. `tpu.compile` fills the fields up to `findings`."""

    topology: str
    num_replicas: int
    collectives: tuple[Collective, ...]
    memory: Memory
    hlo: str = field(repr=False)
    #: What `xlaops.check` finds, and from `tpu.inspect` the waste too. Errors come first.
    findings: tuple[Finding, ...] = ()
    #: The size of each axis.
    mesh: dict[str, int] = field(default_factory=dict, hash=False)
    slices: int = 1
    #: None if `memory.limit` lies within the margins of `memory.total`.
    fits: bool | None = None
    #: What is alive at the peak, largest first.
    buffers: tuple[Buffer, ...] = field(default=(), repr=False)
    #: Of matrix products, convolutions and Pallas kernels, with loops counted.
    flops: int = 0
    #: An estimate for one call: `compute_seconds + traffic_seconds - hidden_seconds`.
    seconds: float | None = None
    compute_seconds: float | None = None
    traffic_seconds: float | None = None
    #: By line and pass, dearest first.
    costs: tuple[Cost, ...] = field(default=(), repr=False)
    #: Memory in the order of the program, with a loop's body once. A long program is thinned to
    #: 512 moments, each the highest of its stretch, so the highest of all is `memory.total`.
    timeline: tuple[Moment, ...] = field(default=(), repr=False)
    unseen: tuple[Unseen, ...] = ()
    #: The findings that a comment on their line accepts.
    accepted: tuple[Finding, ...] = field(default=(), repr=False)
    #: The part of `traffic_seconds` that runs beside compute that does not depend on it.
    hidden_seconds: float | None = None
    #: Useful flops over the bfloat16 flops that the device could do in `seconds`. Recomputed
    #: flops, and those that other devices repeat, are not useful.
    utilization: float | None = None
    #: The outermost layers of the model, slowest first. One more holds the arguments.
    layers: tuple[Layer, ...] = field(default=(), repr=False)
    #: Dearest first.
    kernels: tuple[Kernel, ...] = field(default=(), repr=False)
    #: The ops in the order of their starts. A long program is thinned to its 2,048 longest.
    schedule: tuple[Span, ...] = field(default=(), repr=False)
    #: Which call was inspected, if the program is a script.
    step: Step | None = None
    #: From `tpu.plan`, the value of each option that the report is for.
    options: dict[str, Any] = field(default_factory=dict, hash=False)
    #: The flops of the products outside kernels, times their passes through the matrix unit. No
    #: estimate goes into it, so the gate can compare it across releases.
    product_flops: int = field(default=0, repr=False)


def with_findings(report: Report, *more: Finding) -> Report:
    """Adds findings to a report, or to its `accepted` where a comment accepts them."""
    findings = Findings((*report.findings, *report.accepted, *more))
    return replace(report, findings=tuple(findings), accepted=findings.accepted)
