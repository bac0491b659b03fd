"""How long a fused op or a Pallas kernel keeps a device's cores busy."""

from typing import NamedTuple

from xlaops._inspect.estimate import chips
from xlaops._inspect.estimate.mosaic import Counts
from xlaops._inspect.partitioner.summary import Kernel, Product, Step
from xlaops._program.topologies import Chip


class Price(NamedTuple):
    flops: int
    seconds: float


def of_fusion(step: Step, chip: Chip) -> Price:
    product, multiplying = step.product, 0.0
    # The vector unit keeps up with the memory, so only the matrix unit's work is timed.
    if product and not product.is_on_vector_unit:
        # Either operand may be the one that the matrix unit holds.
        swapped = product._replace(rows=product.columns, columns=product.rows)
        multiplying = min(_multiplying(product, chip), _multiplying(swapped, chip))
    return Price(product.flops if product else 0, _with_memory(multiplying, step.bytes, chip))


def of_kernel(step: Step, kernel: Kernel, counts: Counts, chip: Chip) -> Price:
    speeds, fitted, work = chips.SPEEDS[chip.name], chips.FITTED_TIMES, counts.work
    multiplying = sum(_multiplying(product, chip) * runs for product, runs in work.products.items())
    busy = _overlapped(
        multiplying, work.elementwise / speeds.vector_elements, fitted.kernel_unhidden
    )
    # What follows a reduction waits for it, so it hides behind nothing.
    busy += fitted.kernel_reduction * work.reduced / speeds.vector_elements
    busy += counts.grid_points * chips.GRID_POINT_SECONDS / chip.cores_per_device
    if not counts.is_parallel:
        busy *= chip.cores_per_device
    flops = work.flops
    if counts.has_open_loop and kernel.stated_flops and kernel.stated_flops > flops:
        flops = kernel.stated_flops
        busy = busy * flops / work.flops if work.flops else flops / speeds.flops
    # A kernel that makes its own copies moves each array once, unless it states that it moves less.
    unblocked = min(kernel.stated_bytes or step.bytes, step.bytes)
    return Price(
        flops, _with_memory(busy, unblocked if counts.bytes is None else counts.bytes, chip)
    )


def _multiplying(product: Product, chip: Chip) -> float:
    """The matrix unit holds a square of the right operand, and the left's rows stream past it."""
    speeds = chips.SPEEDS[chip.name]
    held = _padded(product.depth, speeds.matrix_width) * _padded(
        product.columns, speeds.matrix_width
    )
    flops = 2 * product.batch * _padded(product.rows, 8) * held * product.passes
    share: float = getattr(chips.FITTED_TIMES, f"{chip.name}_matrix_share")
    is_doubled = all(dtype.startswith(speeds.doubled) for dtype in product.dtypes)
    return flops / (speeds.flops * share * (2 if is_doubled else 1))


def _padded(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _with_memory(busy: float, moved: int, chip: Chip) -> float:
    moving = moved / (chips.SPEEDS[chip.name].memory_bytes * chips.MEMORY_SHARE)
    return _overlapped(busy, moving, chips.UNHIDDEN_WITHIN_OP)


def _overlapped(a: float, b: float, unhidden: float) -> float:
    return max(a, b) + unhidden * min(a, b)
