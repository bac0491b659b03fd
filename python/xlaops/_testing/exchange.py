"""`lax.ragged_all_to_all` on CPU devices, with its shapes and offsets checked."""

import functools
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import source_info_util
from jax.interpreters import mlir
from jax.sharding import PartitionSpec

from xlaops._analysis import collectives, specs
from xlaops._analysis.collectives import Axes, Members
from xlaops._collectives.collective import collective
from xlaops._collectives.patterns import AllToAll
from xlaops._collectives.ragged import Overlap, ragged
from xlaops._collectives.ragged_kernels import Slices
from xlaops._jax.callbacks import ask_host
from xlaops._jax.lowering import may_be_skipped
from xlaops._jax.sources import user_line
from xlaops._native import InvalidArgumentError, check_offsets, refusal
from xlaops._types import Rows

OP = "lax.ragged_all_to_all"
#: Each transposition puts an exchange in one more scope of this name.
REVERSED = "xlaops_reversed"
# Part of the key of every jit, so two lines do not share one compiled exchange.
_EAGER_ORIGIN: Any = jax.make_user_context(None)
ragged_p: Any = lax.ragged_all_to_all_p


class Tally:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.checked = self.refused = 0

    def count(self, *, is_refused: bool) -> None:
        with self._lock:
            self.checked += 1
            self.refused += is_refused


TALLY = Tally()


def install() -> None:
    # A cached lowering would give every exchange the line of the first.
    mlir.register_lowering(ragged_p, _lower, platform="cpu", cacheable=False)
    ragged_p.bind = functools.partial(_bind_with_origin, ragged_p.bind)


def _origin(traceback: Any, name_stack: Any) -> tuple[str, bool]:
    """The user's line, and whether the exchange runs backwards."""
    return user_line([traceback]) or "an unknown line", str(name_stack).count(REVERSED) % 2 == 1


def _bind_with_origin(bind: Any, *operands: Any, **parameters: Any) -> Any:
    """Outside `jit`, JAX compiles the exchange during this call, and as a program of its own."""
    here = source_info_util.current()
    with _EAGER_ORIGIN(_EAGER_ORIGIN.value or _origin(here.traceback, here.name_stack)):
        return bind(*operands, **parameters)


def _lower(context: Any, *operands: Any, **parameters: Any) -> Any:
    sizes = context.module_context.axis_context.mesh.shape
    exchange = collectives.read("ragged_all_to_all", parameters, sizes)
    assert exchange
    source, is_reversed = _EAGER_ORIGIN.value or _origin(context.traceback, context.name_stack)
    if found := specs.breach(exchange, parameters, context.avals_in):
        raise refusal(OP, found.rule, f"{source}: {found.message} [{found.rule}]")
    manual = context.module_context.axis_context.manual_axes
    others = tuple(
        (name, size)
        for name, size in sizes.items()
        if size > 1 and name in manual and (name, size) not in exchange.members.axes
    )
    run = functools.partial(
        _exchange,
        exchange.members,
        # All devices must raise, or some would wait for the rest. But where some may not come
        # at all, a look beyond the group would itself wait for ever.
        None if may_be_skipped() else others,
        source,
        is_reversed,
    )
    return mlir.lower_fun(run, multiple_results=False)(context, *operands)


def _exchange(
    members: Members, others: Axes | None, source: str, is_reversed: bool, *operands: Array
) -> Array:
    operand, output, *vectors = operands
    slices, names = Slices(*vectors), _names(members.axes)
    groups = members.groups or (tuple(range(members.size)),)
    written, rows = slices, (len(operand), len(output))
    if is_reversed:
        # The forward exchange may have been dropped as unused, so it is checked again here.
        written = slices.reversed(lambda x: collective(x, AllToAll(groups, (0, 0)), names))
        rows = rows[::-1]
    judge = functools.partial(_judge, members, groups, others or (), rows, source)
    is_valid = _ask_on_every_device(judge, written, members, others)
    # This makes the exchange wait for the answer.
    slices = Slices(*(jnp.where(is_valid, vector, 0) for vector in slices))
    # Rows that were read twice have two gradients, which must add up.
    overlap = Overlap.WRITES if is_reversed else Overlap.READS
    return ragged(operand, output, slices, groups, names, overlap)


def _names(axes: Axes) -> tuple[Any, ...]:
    return tuple(name for name, _ in axes)


def _ask_on_every_device(judge: Any, slices: Slices, members: Members, others: Axes | None) -> Any:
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
    members: Members,
    groups: Rows,
    others: Axes,
    rows: tuple[int, int],
    source: str,
    me: Any,
    ids: Any,
    *vectors: Any,
) -> bool:
    """Raises unless the offsets are valid. Device `ids[k]` has row `k` of each vector."""
    sizes = [size for _, size in others]
    # Devices that we have not heard from send nothing.
    table = np.zeros((4, np.prod(sizes, dtype=int) * members.size, vectors[0].shape[1]), np.int64)
    for column, vector in zip(table, vectors, strict=True):
        column[ids] = vector
    for place, part in enumerate(np.split(table, table.shape[1] // members.size, axis=1)):
        try:
            check_offsets(list(part), groups, *rows)
        except InvalidArgumentError as error:
            if me == ids[0]:
                TALLY.count(is_refused=True)
            position = zip(_names(others), np.unravel_index(place, sizes), strict=True)
            where = "".join(f", at {name!r} = {index}" for name, index in position)
            fact = str(error).split("\n")[0].removeprefix(f"{error.op}: ")
            message = f"{source}: along {members}{where}: {fact} [{error.constraint}]"
            raise refusal(OP, error.constraint, message) from None
    if me == ids[0]:
        TALLY.count(is_refused=False)
    return True
