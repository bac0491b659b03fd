"""The results and temporaries that are alive at the peak of memory, by the line that makes them."""

from collections.abc import Sequence
from dataclasses import dataclass

from xlaops._diagnostics import units
from xlaops._diagnostics.locations import Location
from xlaops._inspect.estimate import memory
from xlaops._inspect.partitioner.summary import Array
from xlaops._inspect.report import totals
from xlaops._inspect.rules._evidence import Evidence, Replicas, along


@dataclass(frozen=True)
class Held:
    """The arrays of one line, the largest first."""

    source: Location | None
    context: str
    arrays: Sequence[Array]
    is_result: bool
    #: Those of the largest array.
    replicas: Replicas
    #: What sharding every array over its replicas would free.
    spare_bytes: int
    #: The names of the arguments that these results are new versions of.
    replaces: Sequence[str]

    @property
    def largest(self) -> Array:
        return self.arrays[0]

    @property
    def bytes(self) -> int:
        return sum(array.bytes for array in self.arrays)

    @property
    def described(self) -> str:
        more = (
            f" and {units.counted(len(self.arrays) - 1, 'more array')}"
            if len(self.arrays) > 1
            else ""
        )
        return f"{'the result ' if self.is_result else ''}{self.largest.shape}{more}{self.context}"


def by_line(evidence: Evidence) -> list[Held]:
    """Returns the largest first."""
    summary, lines = evidence.summary, evidence.lines
    updated = {a.updated_by: memory.name_of(k, a) for k, a in enumerate(summary.arguments)}
    # A temporary has no position among the results.
    arrays = [*summary.fresh_results.items(), *((-1, array) for array in summary.temporaries)]
    arrays.sort(key=lambda pair: -pair[1].bytes)

    def key(pair: tuple[int, Array]) -> tuple[Location | None, bool]:
        position, array = pair
        is_result = position >= 0
        return lines.of_result(position) if is_result else lines.of_buffer(
            array.place[0]
        ), is_result

    def spare(array: Array) -> int:
        return array.bytes - array.bytes // evidence.replicas(array.replicas).copies

    found = [
        Held(
            source,
            context=evidence.called_from(own[0][1].place[0]),
            arrays=[array for _, array in own],
            is_result=is_result,
            replicas=evidence.replicas(own[0][1].replicas),
            spare_bytes=sum(spare(array) for _, array in own),
            replaces=[updated[position] for position, _ in own if position in updated],
        )
        for (source, is_result), own in totals.grouped(arrays, key).items()
    ]
    return sorted(found, key=lambda held: -held.bytes)


def how_to_shard(evidence: Evidence, held: Held) -> str:
    means = "lax.with_sharding_constraint"
    if held.is_result:
        means = "jax.jit(..., out_shardings=...)"
    elif evidence.lines.is_in_shard_map(held.largest.place[0]):
        means = "the shard_map's in_specs, and lax.psum_scatter in place of any lax.psum"
    axes = along(held.replicas.axes)
    return f"shard it along {axes} with {means}, to free {units.size(held.spare_bytes)}"
