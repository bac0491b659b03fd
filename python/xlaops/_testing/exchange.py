"""`lax.ragged_all_to_all` on CPU devices, with its shapes and offsets checked."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import source_info_util
from jax.interpreters import mlir
from jax.sharding import PartitionSpec

from xlaops._check import collectives
from xlaops._check.collectives import Axes, Members
from xlaops._check.rules import specs
from xlaops._diagnostics import locations
from xlaops._diagnostics.locations import Location
from xlaops._jax.callbacks import ask_host
from xlaops._jax.lowering import may_be_skipped
from xlaops._native import InvalidArgumentError, check_offsets, refusal
from xlaops._ops.collectives.collective import collective
from xlaops._ops.collectives.patterns import AllToAll
from xlaops._ops.collectives.ragged import Overlap, ragged
from xlaops._ops.collectives.ragged_kernels import Slices
from xlaops._ops.types import Rows
from xlaops._testing.tally import OP, TALLY

#: Each transposition puts an exchange in one more scope of this name.
REVERSED = "xlaops_reversed"
# Part of the key of every jit, so two lines do not share one compiled exchange.
_EAGER_ORIGIN: Any = jax.make_user_context(None)
ragged_p: Any = lax.ragged_all_to_all_p


#: Each gets the rule, the problem and the line of every exchange that is refused as it runs.
_LISTENERS: dict[object, list[tuple[str, str, Location]]] = {}


@contextmanager
def refusals_heard() -> Iterator[list[tuple[str, str, Location]]]:
    """Within the block a bad exchange is listed and sends nothing, where it would raise.

    JAX keeps the error of a program that failed, and raises it again as Python exits.
    """
    _LISTENERS[key := object()] = []
    try:
        yield _LISTENERS[key]
    finally:
        del _LISTENERS[key]


def _origin(traceback: Any, name_stack: Any) -> tuple[Location, bool]:
    """The user's line, and whether the exchange runs backwards."""
    source = locations.locate(locations.stack_of_traceback(traceback))
    return source, str(name_stack).count(REVERSED) % 2 == 1


def bind_with_origin(bind: Any, *operands: Any, **parameters: Any) -> Any:
    """Outside `jit`, JAX compiles the exchange during this call, and as a program of its own."""
    here = source_info_util.current()
    with _EAGER_ORIGIN(_EAGER_ORIGIN.value or _origin(here.traceback, here.name_stack)):
        return bind(*operands, **parameters)


@dataclass(frozen=True)
class Exchange:
    """What is known of an exchange as it is lowered."""

    members: Members
    #: The other manual axes, whose devices must all raise too, or some would wait for the rest.
    #: None where some may not come at all: a look beyond the group would itself wait for ever.
    others: Axes | None
    source: Location
    is_reversed: bool

    @classmethod
    def at(cls, context: Any, parameters: dict[str, Any]) -> "Exchange":
        TALLY.is_in_use = True
        axes = context.module_context.axis_context
        members = _read(context, parameters).members
        others = tuple(
            (name, size)
            for name, size in axes.mesh.shape.items()
            if size > 1 and name in axes.manual_axes and (name, size) not in members.axes
        )
        return cls(
            members,
            None if others and may_be_skipped() else others,
            *(_EAGER_ORIGIN.value or _origin(context.traceback, context.name_stack)),
        )

    @property
    def where(self) -> str:
        return self.source.described or "an unknown line"

    @property
    def groups(self) -> Rows:
        return self.members.groups or (tuple(range(self.members.size)),)

    def is_valid(self, slices: Slices, rows: tuple[int, int], *, is_counted: bool = True) -> Array:
        """True, or an error at run time. `rows` are those of the operand and of the output."""
        if self.is_reversed:
            # The forward exchange may have been dropped as unused, so it is checked again here.
            pattern, names = AllToAll(self.groups, (0, 0)), _names(self.members.axes)
            slices, rows = slices.reversed(lambda x: collective(x, pattern, names)), rows[::-1]
        judge = functools.partial(_judge, self, rows, is_counted)
        return _ask_on_every_device(judge, slices, self.members, self.others)

    def run(self, operand: Array, output: Array, *vectors: Array) -> Array:
        slices = Slices(*vectors)
        slices = awaiting(self.is_valid(slices, (len(operand), len(output))), slices)
        # Rows that were read twice have two gradients, which must add up.
        overlap = Overlap.WRITES if self.is_reversed else Overlap.READS
        return ragged(operand, output, slices, self.groups, _names(self.members.axes), overlap)


def awaiting(is_valid: Array, slices: Slices) -> Slices:
    """The same slices, which cannot be used before the answer has come."""
    return Slices(*(jnp.where(is_valid, vector, 0) for vector in slices))


def _read(context: Any, parameters: dict[str, Any]) -> Any:
    sizes = context.module_context.axis_context.mesh.shape
    return collectives.read("ragged_all_to_all", parameters, sizes)


def lower(context: Any, *operands: Any, **parameters: Any) -> Any:
    exchange = Exchange.at(context, parameters)
    if found := specs.breach(_read(context, parameters), parameters, context.avals_in):
        raise refusal(OP, found.rule, f"{exchange.where}: {found.message} [{found.rule}]")
    return mlir.lower_fun(exchange.run, multiple_results=False)(context, *operands)


def _names(axes: Axes) -> tuple[Any, ...]:
    return tuple(name for name, _ in axes)


def _ask_on_every_device(
    judge: Any, slices: Slices, members: Members, others: Axes | None
) -> Array:
    names = _names(members.axes)

    def ask(me: Array, *vectors: Array) -> Array:
        axes, groups = _names(others or ()) + names, members.groups if others is None else None
        me += lax.axis_index(_names(others)) * members.size if others else 0
        everyones = (lax.all_gather(x, axes, axis_index_groups=groups) for x in (me, *vectors))
        return ask_host(judge, me, *everyones)

    mesh = jax.sharding.get_abstract_mesh()
    if rest := set(mesh.axis_names) - set(mesh.manual_axes):
        # A callback needs every axis to be manual.
        whole = PartitionSpec()
        ask = jax.shard_map(ask, in_specs=whole, out_specs=whole, axis_names=rest, check_vma=False)
    return ask(lax.axis_index(names), *slices)


def _judge(
    exchange: Exchange, rows: tuple[int, int], is_counted: bool, me: Any, ids: Any, *vectors: Any
) -> bool:
    """Raises unless the offsets are valid. Device `ids[k]` has row `k` of each vector."""
    members, others = exchange.members, exchange.others or ()
    sizes = [size for _, size in others]
    # Devices that we have not heard from send nothing.
    table = np.zeros((4, np.prod(sizes, dtype=int) * members.size, vectors[0].shape[1]), np.int64)
    for column, vector in zip(table, vectors, strict=True):
        column[ids] = vector
    for place, part in enumerate(np.split(table, table.shape[1] // members.size, axis=1)):
        try:
            check_offsets(list(part), exchange.groups, *rows)
        except InvalidArgumentError as error:
            position = zip(_names(others), np.unravel_index(place, sizes), strict=True)
            where = "".join(f", at {name!r} = {index}" for name, index in position)
            fact = str(error).split("\n")[0].removeprefix(f"{error.op}: ")
            problem = f"along {members}{where}: {fact}"
            message = f"{exchange.where}: {problem} [{error.constraint}]"
            if listeners := list(_LISTENERS.values()):
                for heard in listeners:
                    heard.append((error.constraint, f"{OP} {problem}", exchange.source))
                return False
            if me == ids[0]:
                TALLY.count(f"{OP}: {message}")
            raise refusal(OP, error.constraint, message) from None
    if is_counted and me == ids[0]:
        TALLY.count()
    return True
