"""How long a fused op or a Pallas kernel keeps a device's cores busy."""

from typing import NamedTuple

from xlaops._inspect.estimate import chips
from xlaops._inspect.estimate.mosaic import Counts
from xlaops._inspect.partitioner.summary import Kernel, Product, Step
from xlaops._program.topologies import Chip


class Price(NamedTuple):
    flops: int
    seconds: float


def of_fusion(step: Step, speeds: chips.Speeds) -> Price:
    product, multiplying = step.product, 0.0
    # XLA runs a product with a side of 1 on the vector unit, which keeps up with the memory.
    if product and min(product.rows, product.depth, product.columns) > 1:
        # Either operand may be the one that the matrix unit holds.
        swapped = product._replace(rows=product.columns, columns=product.rows)
        multiplying = (
            min(_multiplying(product, speeds), _multiplying(swapped, speeds)) * chips.FITTED.matrix
        )
    return Price(product.flops if product else 0, _beside(multiplying, step.bytes, speeds))


def of_kernel(step: Step, kernel: Kernel, counts: Counts, chip: Chip) -> Price:
    speeds, fitted, work = chips.SPEEDS[chip.name], chips.FITTED, counts.work
    multiplying = (
        sum(_multiplying(each, speeds) * runs for each, runs in work.products.items())
        * fitted.kernel_matrix
    )
    elementwise = work.elementwise / speeds.vector_elements
    reducing = fitted.kernel_reduced * work.reduced / speeds.vector_elements
    busy = max(multiplying, elementwise) + fitted.kernel_elementwise * min(multiplying, elementwise)
    busy += reducing + counts.grid_points * chips.GRID_POINT_SECONDS / chip.cores_per_device
    busy *= 1 if counts.is_parallel else chip.cores_per_device
    flops = work.flops
    if counts.has_open_loop and (kernel.stated_flops or 0) > flops:
        flops = kernel.stated_flops or 0
        busy = busy * flops / work.flops if work.flops else flops / speeds.flops
    moved = counts.bytes if counts.bytes is not None else kernel.stated_bytes or step.bytes
    return Price(flops, _beside(busy, moved, speeds))


def _multiplying(product: Product, speeds: chips.Speeds) -> float:
    """The matrix unit holds a square of the right operand, and the left's rows stream past it."""
    width = speeds.matrix_width
    padded = _padded(product.rows, 8) * _padded(product.depth, width)
    padded *= 2 * product.batch * _padded(product.columns, width)
    is_doubled = all(dtype.startswith(speeds.doubled) for dtype in product.dtypes)
    achieved = speeds.flops * speeds.matrix_share * (2 if is_doubled else 1)
    return padded * product.passes / achieved


def _padded(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _beside(busy: float, moved: int, speeds: chips.Speeds) -> float:
    """Returns the time of arithmetic that runs beside its own reads and writes."""
    moving = moved / (speeds.memory_bytes * chips.MEMORY_SHARE) * chips.FITTED.memory
    return max(busy, moving) + chips.FITTED.unhidden_memory * min(busy, moving)
