"""Counts what a Pallas kernel does, from its grid, blocks, masks and body.

The body is the Mosaic module that JAX stores in the custom call. Its scalar arithmetic is evaluated
for all points of the grid at once, as NumPy arrays with an axis for each grid dimension and loop.
That tells how often each branch runs and each block is fetched. NaN stands for a scalar that the
data decides.
"""

import base64
import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax.experimental.mosaic.dialects import tpu
from jax.extend.mlir import ir
from jax.interpreters import mlir
from numpy.typing import NDArray

from xlaops._inspect.partitioner.summary import Kernel, Product

Scalars = NDArray[np.float64]
#: An `ir.Value`, which is generic in only some versions of jaxlib.
Value = Any

_UNKNOWN = np.array(np.nan)
#: An axis with more points is sampled evenly, and arrays of more elements are not evaluated.
_MAX_AXIS = 1 << 14
_MAX_POINTS = 1 << 22
#: In the order of MLIR's `CmpIPredicate`: equality, then the signed and the unsigned orders.
_COMPARISONS = (np.equal, np.not_equal, *(np.less, np.less_equal, np.greater, np.greater_equal) * 2)


def _on_integers(operation: np.ufunc) -> Callable[..., Any]:
    return lambda *operands: operation(*(operand.astype(np.int64) for operand in operands))


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("index_cast", "extsi", "extui", "trunci", "assume_multiple"), np.positive),
    **dict.fromkeys(("divsi", "divui"), lambda a, b: np.trunc(a / b)),
    **dict.fromkeys(("remsi", "remui"), np.fmod),
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "minsi": np.minimum,
    "maxsi": np.maximum,
    "floordivsi": np.floor_divide,
    "andi": _on_integers(np.bitwise_and),
    "ori": _on_integers(np.bitwise_or),
    "xori": _on_integers(np.bitwise_xor),
    "shli": _on_integers(np.left_shift),
    "shrsi": _on_integers(np.right_shift),
    "select": np.where,
}


@dataclass
class Work:
    """What a kernel's body does in one call."""

    #: How often each product runs.
    products: Counter[Product] = field(default_factory=Counter)
    #: The elements that pass through elementwise ops, and through reductions.
    elementwise: float = 0
    reduced: float = 0

    @property
    def flops(self) -> int:
        return round(sum(product.flops * runs for product, runs in self.products.items()))

    def add(self, other: "Work") -> None:
        self.products.update(other.products)
        self.elementwise += other.elementwise
        self.reduced += other.reduced


@dataclass
class Counts:
    """All that is counted of one call of a kernel."""

    name: str
    work: Work
    grid_points: int
    #: What its blocks move to and from VMEM. None if it makes its own copies.
    bytes: int | None
    #: Its blocks and scratch arrays. The compiler needs more for the values within the body.
    vmem_bytes: int
    #: Its grid may be split between the cores of a device.
    is_parallel: bool
    #: The data decides which blocks run, so all that could run are counted.
    depends_on_data: bool
    #: The data decides the length of a loop, which counts as one trip.
    has_open_loop: bool


def count(kernel: Kernel) -> Counts:
    with mlir.make_ir_context() as context, np.errstate(all="ignore"):
        # Mosaic prefixes the names of the ops that it stores, so they belong to no dialect.
        context.allow_unregistered_dialects = True
        tpu.register_dialect(context)
        # The ops are freed with their module, so it needs a name until they are counted.
        module = ir.Module.parse(base64.b64decode(kernel.body))
        return _Counter(kernel, module).counts()


class _Counter:
    def __init__(self, kernel: Kernel, module: ir.Module) -> None:
        self._ops: defaultdict[ir.Block, list[ir.Operation]] = defaultdict(list)
        self._makers: dict[Value, ir.Operation] = {}
        module.operation.walk(self._index)
        functions = {_attribute(op, "sym_name").value: op for op in self._ops[module.body]}
        self._kernel, self._functions = kernel, functions
        self._name, self._main = next(iter(functions.items()))
        self._scalars: dict[Value, Scalars] = {}
        self._tables: dict[Value, Scalars] = {}
        self._depends_on_data = self._has_open_loop = False
        self._allocated = 0

        # The bounds of a dynamic grid are the first operands.
        bounds, arrays = list(_attribute(self._main, "iteration_bounds", [])), iter(kernel.arrays)
        self._grid = [n if n >= 0 else int(self._table(*next(arrays)).item()) for n in bounds]
        self._arrays = list(arrays)
        self._indices = [_axis(size, len(bounds) - k) for k, size in enumerate(self._grid)]

    def _index(self, op: ir.Operation) -> ir.WalkResult:
        """Any other way to an op tries to import a module for its dialect, which is slow."""
        if op.name != "builtin.module":
            self._ops[op.block].append(op)
            self._makers.update(dict.fromkeys(op.results, op))
        return ir.WalkResult.ADVANCE

    def counts(self) -> Counts:
        body = self._bind(self._main)
        work = self._work(body, np.array(float(math.prod(self._grid))), len(self._grid))
        moved, held = self._blocks(list(body.arguments)[len(self._grid) :])
        return Counts(
            name=self._name,
            work=work,
            grid_points=math.prod(self._grid),
            bytes=moved,
            vmem_bytes=held + self._allocated,
            is_parallel="parallel" in str(_attribute(self._main, "dimension_semantics", "")),
            depends_on_data=self._depends_on_data,
            has_open_loop=self._has_open_loop,
        )

    def _table(self, sizes: list[int], values: list[int] | None) -> Scalars:
        """Returns an operand's elements. One number that the data decides is taken for a count.

        A kernel such as a grouped product looks each of its steps up in a table, and writes at
        least one row in each. So it has no more steps than either of those allows.
        """
        if values is not None:
            return np.array(values, float).reshape(sizes)
        tables = [a.sizes[0] for a in self._kernel.arrays if len(a.sizes) == 1 and a.sizes[0] > 1]
        if math.prod(sizes) > 1:
            return np.broadcast_to(_UNKNOWN, sizes)
        self._depends_on_data = True
        result = self._kernel.arrays[-1].sizes
        rows = result[0] if len(result) == 2 else math.inf
        return np.full(sizes, float(min(max(tables, default=1), rows)))

    def _bind(self, function: ir.Operation) -> ir.Block:
        """Gives a function the grid's indices and the kernel's tables, and returns its body."""
        body: ir.Block = function.regions[0].blocks[0]
        parameters = list(body.arguments)
        self._scalars.update(zip(parameters, self._indices, strict=False))
        is_lookup = any(len(array.sizes) == 1 and array.sizes[0] > 1 for array in self._arrays)
        for ref, array in zip(parameters[len(self._grid) :], self._arrays, strict=False):
            is_whole = _space(ref) == "smem" and ref.type.shape == array.sizes
            if is_whole and (array.values or (is_lookup and not self._grid)):
                self._tables[ref] = self._table(*array)
        return body

    def _scalar(self, value: Value) -> Scalars:
        """Evaluates a scalar, after the scalars that it is computed from."""
        waiting = [value]
        while waiting:
            last = waiting[-1]
            if last in self._scalars:
                waiting.pop()
            elif (maker := self._makers.get(last)) is None:
                self._scalars[last] = _UNKNOWN
            elif missing := [operand for operand in maker.operands if operand not in self._scalars]:
                waiting += missing
            else:
                self._scalars[last] = self._evaluate(maker)
        return self._scalars[value]

    def _evaluate(self, op: ir.Operation) -> Scalars:
        name, operands = _name(op), [self._scalars[operand] for operand in op.operands]
        if name == "constant":
            value = getattr(op.attributes["value"], "value", np.nan)
            return np.array(float(value))
        if math.prod(np.broadcast_shapes(*(operand.shape for operand in operands))) > _MAX_POINTS:
            return _UNKNOWN
        if name == "load" and (table := self._tables.get(op.operands[0])) is not None:
            operands = operands[1:]
            indices = zip(operands, table.shape, strict=True)
            result = table[tuple(np.nan_to_num(at).astype(int) % size for at, size in indices)]
        elif name == "cmpi":
            result = _COMPARISONS[_attribute(op, "predicate").value](*operands)
        else:
            result = _ARITHMETIC[name](*operands) if name in _ARITHMETIC else np.nan
        return np.where(np.isnan(sum(operands)), np.nan, result)

    def _work(self, block: ir.Block, runs: Scalars, axes: int) -> Work:
        """The mean of `runs` is how often the block runs. `axes` counts the grid's and loops'."""
        undecided: list[Work] = []
        work, total = Work(), float(runs.mean()) if runs.size else 0.0
        for op in self._ops[block] if total else ():
            name, inner = _name(op), [body for region in op.regions for body in region.blocks]
            if name == "if":
                holds = self._scalar(op.operands[0])
                shares = zip(inner, (holds != 0, holds != 1), strict=False)
                branches = [self._work(body, runs * share, axes) for body, share in shares]
                for branch in branches:
                    (undecided.append if np.isnan(holds).any() else work.add)(branch)
            elif name == "for":
                work.add(self._loop(op, inner[0], runs, axes))
            elif inner:
                self._has_open_loop |= name == "while"
                for body in inner:
                    work.add(self._work(body, runs, axes))
            elif name == "matmul":
                work.products[_product(op)] += total  # type: ignore[assignment]
            elif name == "alloca":
                self._allocated += _vmem_bytes(op.result)
            elif name in ("multi_reduction", "reduce_index"):
                work.reduced += total * _elements(op.operands[0])
            elif name != "constant" and re.search(r"\b(arith|math)\.", op.name):
                work.elementwise += total * _elements(op.results[0])
        # Branches that the data decides are mostly alternatives, so the dearest one counts.
        work.add(dearest := max(undecided, key=lambda w: (w.flops, w.elementwise), default=Work()))
        self._depends_on_data |= bool(dearest.products)
        return work

    def _loop(self, op: ir.Operation, body: ir.Block, runs: Scalars, axes: int) -> Work:
        start, stop, step = map(self._scalar, list(op.operands)[:3])
        trips = np.ceil((stop - start) / step)
        self._has_open_loop |= bool(np.isnan(trips).any())
        trips = np.maximum(np.nan_to_num(trips, nan=1), 0)
        longest = int(trips.max())
        index = _axis(longest, axes + 1)
        if index.size * np.broadcast(runs, trips, start).size > _MAX_POINTS:
            return self._work(body, runs * trips, axes)
        self._scalars[body.arguments[0]] = start + step * index
        is_running = index < trips if trips.size > 1 else 1
        return self._work(body, runs * longest * is_running, axes + 1)

    def _blocks(self, refs: list[Value]) -> tuple[int | None, int]:
        """Returns the bytes that the pipeline moves, and those that it and the scratch hold."""
        tables = getattr(_attribute(self._main, "scalar_prefetch", None), "value", 0)
        windows = dict(enumerate(_attribute(self._main, "window_params", []), tables))
        moved, held, copies_itself = 0, 0, False
        for k, ref in enumerate(refs):
            window, size = windows.get(k, {}), _vmem_bytes(ref)
            fetches = self._fetches(window) if "transform_indices" in window else 1
            is_operand = k < len(self._arrays)
            moved += size * fetches if is_operand else 0
            copies_itself |= is_operand and _space(ref) in ("any", "hbm")
            # The next block arrives while the body works on this one.
            held += size * (1 if fetches == 1 or "synchronous" in str(window) else 2)
        return None if copies_itself else moved, held

    def _fetches(self, window: Any) -> int:
        """A block is fetched whenever its index differs from that of the grid's last point."""
        function = self._functions[window["transform_indices"].value]
        returned = self._ops[self._bind(function)][-1]
        indices = [self._scalar(operand) for operand in returned.operands]
        shape = np.broadcast_shapes((1,) * len(self._grid), *(index.shape for index in indices))
        varying = [k for k, size in enumerate(shape) if size > 1]
        if not varying:
            return 1
        outer, inner = self._grid[: varying[0]], self._grid[varying[0] : varying[-1] + 1]
        if math.prod(inner) > _MAX_POINTS:
            return math.prod(outer + inner)
        spanned = range(varying[0], varying[-1] + 1)
        walked = [self._indices[k].size if k in spanned else 1 for k in range(len(shape))]
        flat = [np.broadcast_to(index, walked).ravel() for index in indices]
        changes = functools.reduce(np.logical_or, (index != np.roll(index, 1) for index in flat))
        return max(round(changes.mean() * math.prod(outer + inner)), 1)


def _axis(size: int, rank: int) -> Scalars:
    """Returns the indices along an axis, which is the first of `rank`."""
    indices = np.linspace(0, size, min(size, _MAX_AXIS), endpoint=False).round()
    return indices.reshape(-1, *[1] * (rank - 1))


def _name(op: ir.Operation) -> str:
    return str(op.name.rpartition(".")[2])


def _attribute(op: ir.Operation, name: str, default: Any = None) -> Any:
    return op.attributes[name] if name in op.attributes else default  # noqa: SIM401


def _elements(value: Value) -> int:
    """Scalars have a unit of their own, and count as nothing."""
    return math.prod(value.type.shape) if isinstance(value.type, ir.VectorType) else 0


def _space(ref: Value) -> str:
    found = re.search(r"memory_space<(\w+)", str(ref.type))
    return found[1] if found else ""


def _dtype(value: Value) -> str:
    """Returns XLA's name for the element type."""
    return re.sub("^i", "s", str(value.type.element_type)).lower()


def _vmem_bytes(ref: Value) -> int:
    if _space(ref) != "vmem":
        return 0
    return int(math.prod(ref.type.shape) * ref.type.element_type.width // 8)


def _product(op: ir.Operation) -> Product:
    left, right = op.operands[0], op.operands[1]
    sizes: list[int] = ir.ShapedType(op.result.type).shape
    *batch, rows, columns = [1, *sizes]
    depth = _elements(left) // (math.prod(batch) * rows)
    return Product(
        flops=2 * _elements(op.result) * depth,
        batch=math.prod(batch),
        rows=rows,
        depth=depth,
        columns=columns,
        dtypes=(_dtype(left), _dtype(right)),
        passes=6 if "fp32" in str(_attribute(op, "precision", "")) else 1,
    )
