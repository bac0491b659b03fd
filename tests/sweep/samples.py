"""A valid call of an op with its data, at the sizes where XLA changes kernels."""

import itertools
import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

import xlaops
from cases import CASES, Case, is_inexact
from fuzzing.breakage import tensors_of, with_tensors
from xlaops import TensorSpec

STRETCHED = (1, 2, 3, 4, 7, 8, 16, 33, 100, 256, 1000, 5000, 40_000)
#: What `Case.size` chooses from, `Case.extra_rank`, and the least elements of the largest tensor.
SCALES = {
    "small": (Case.sizes, 0, 0),
    "filled": ((1, 2, 2, 3, 4, 4, 6, 8), 0, 1),
    "rank 0": (Case.sizes, -4, 0),
    "past 4,096": (STRETCHED, 0, 4097),
    "past 32,768": (STRETCHED, 0, 32_769),
    "rank 7": ((1, 2, 2, 3, 3, 5, 7), 4, 4097),
}
MOST_ELEMENTS = 200_000
#: Of the reference, which lays out every window and every product.
MOST_WORK = 20_000_000
ATTEMPTS = 3000


@dataclass(frozen=True)
class Sample:
    op: str
    case: Case
    #: With a `TensorSpec` for each tensor.
    call: dict
    #: A collective's have a leading axis of replicas.
    arrays: list
    results: tuple
    #: The positions of the arrays whose values the op's `Case` chose.
    constants: list

    @property
    def replicas(self):
        return self.call.get("num_replicas")

    def run(self, *tensors, axis_name=None):
        call = with_tensors(self.call, tensors)
        if call.pop("num_replicas", None):
            call["axis_name"] = axis_name
        results = getattr(xlaops.raw_ops, self.op)(**call)
        return results if isinstance(results, tuple) else (results,)

    def reference(self, arrays):
        with np.errstate(all="ignore"):
            results = self.case.reference(**with_tensors(self.call, list(map(widened, arrays))))
        return tuple(map(np.asarray, results if isinstance(results, tuple) else (results,)))


def widened(x):
    x = np.asarray(x)
    if is_inexact(x.dtype):
        return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
    return x if x.dtype in (bool, np.uint64) else x.astype(np.int64)


def draw_sample(op, seed, scale, fill, dtype=None, suits=lambda call: True):
    """None if the op has no such call. `dtype` takes the place of the first tensor's."""
    case = CASES[op](seed)
    case.sizes, case.extra_rank, least = SCALES[scale]
    for _ in range(ATTEMPTS if least > 1 else ATTEMPTS // 10):
        call = _retyped(case.draw(), dtype)
        try:
            results = xlaops.infer(op, **call)
        except xlaops.InvalidArgumentError:
            if dtype is None and scale == "small":
                raise
            continue
        if _is_of_size(call, results, least, scale) and suits(call):
            return _filled(op, case, call, results, fill)
    return None


def _retyped(call, dtype):
    tensors = tensors_of(call)
    if dtype is None or not tensors:
        return call

    def retyped(value):
        if isinstance(value, list):
            return list(map(retyped, value))
        if isinstance(value, TensorSpec):
            return TensorSpec(value.shape, retyped(value.dtype))
        return dtype if isinstance(value, np.dtype) and value == tensors[0].dtype else value

    return {name: retyped(value) for name, value in call.items()}


def _is_of_size(call, results, least, scale):
    specs = [*tensors_of(call), *results]
    counts = [math.prod(spec.shape) for spec in specs] or [0]
    spans = [math.prod(filter(None, spec.shape)) for spec in specs] or [0]
    ranks = [len(spec.shape) for spec in specs] or [0]
    under = math.prod(call["rhs"].shape if "rhs" in call else call.get("window_dimensions", ()))
    copies = call.get("num_replicas") or 1
    return (
        max(counts) >= least
        and (not least or min(counts) > 0)
        and max(spans) * copies <= max(MOST_ELEMENTS, 4 * least * copies)
        and max(spans) * under <= MOST_WORK * (1 if "padding" in call else 100)
        and (scale != "rank 7" or 7 <= max(ranks) <= 9)
    )


def _filled(op, case, call, results, fill):
    source = np.random.default_rng(case.getrandbits(64))
    leading = (call["num_replicas"],) if "num_replicas" in call else ()
    specs = [TensorSpec((*leading, *spec.shape), spec.dtype) for spec in tensors_of(call)]
    drawn = fill(specs, call, source)
    prepared = case.prepared(with_tensors(call, drawn))

    def is_array(value):
        return isinstance(value, np.ndarray)

    values = [value if isinstance(value, list) else [value] for value in prepared.values()]
    arrays = list(filter(is_array, itertools.chain(*values)))
    own = [TensorSpec(x.shape[len(leading) :], x.dtype) for x in arrays]
    attributes = {
        name: call[name] if any(map(is_array, items)) else value
        for (name, value), items in zip(prepared.items(), values, strict=True)
    }
    constants = [i for i, x in enumerate(arrays) if x is not drawn[i]]
    return Sample(op, case, with_tensors(attributes, own), arrays, results, constants)


def _multiplies(call):
    return any(value is jnp.multiply or value == "Mul" for value in call.values())


def whole_numbers(specs, call, source):
    """So small that arithmetic on them is exact in any order."""

    def numbers(spec):
        values = source.integers(-2, 6, spec.shape)
        if _multiplies(call) and values.size > 100:
            values = np.where(source.random(spec.shape) < 9 / values.size, 2, 1 - values % 2 * 2)
        if spec.dtype.kind == "c":
            values = values + 1j * source.integers(-1, 2, spec.shape) * (not _multiplies(call))
        elif is_inexact(spec.dtype) and float(jnp.finfo(spec.dtype).min) > 0:
            values = abs(values) + 1
        elif spec.dtype.name.startswith("u"):
            values = abs(values)
        return np.asarray(values > 1 if spec.dtype == bool else values).astype(spec.dtype)

    return list(map(numbers, specs))


def with_nan_and_infinities(specs, call, source):
    arrays = whole_numbers(specs, call, source)
    for value in source.permutation([np.nan, np.nan, np.inf, -np.inf])[: source.integers(1, 4)]:
        arrays[0].flat[source.integers(arrays[0].size)] = value
    return arrays


def distinct_numbers(specs, call, source):
    """With no ties, where a gradient would have a choice, and products that stay in range."""
    arrays = whole_numbers(specs, call, source)
    count = sum(x.size for x in arrays) + 1
    spread = min(1, 10 / count**0.5) if _multiplies(call) else 1
    exponents = ((source.permutation(count) + 0.25) / count - 0.5) * spread
    values = np.exp(exponents) * source.choice([-1, 1], count)
    parts = np.split(values, np.cumsum([x.size for x in arrays]))
    return [
        part.reshape(x.shape).astype(x.dtype) if is_inexact(x.dtype) else x
        for x, part in zip(arrays, parts, strict=False)
    ]
