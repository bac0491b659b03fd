"""One call in one setting, against NumPy."""

import random
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import xlaops
from cases import CASES, is_inexact
from every_op import OPS
from fuzzing.breakage import tensors_of
from helpers import HAS_LIBTPU
from sweep import samples
from sweep.settings import (
    FUNCTIONS,
    MOST_REPLICAS,
    ONLY_FOR,
    OPTIONS,
    PLACEMENTS,
    SETTINGS,
    SHARDINGS,
    in_setting,
    with_option,
)
from xlaops._ops.generated.dtypes import XLA_NAMES
from xlaops._ops.generated.ops import OPS as TRAITS

#: What a channel or a sharding does is its setting. Their families' tests cover them.
SWEPT = [op for op in OPS if not TRAITS[op].effectful and tensors_of(CASES[op].example)]
CHECKS = ("value", "value", "dtype", "nan", "gradient", "gradient", "then summed", "for TPU")
SCALES = ("filled", "filled", *samples.SCALES)
EVERY_DTYPE = list(XLA_NAMES)
STEP = 1e-9


class Trial(NamedTuple):
    op: str
    setting: str
    check: str
    scale: str
    option: str | None
    seed: int

    def sample(self):
        case = CASES[self.op]

        def suits(call):
            tensors = tensors_of(call)
            if not tensors or call.get("num_replicas", 0) > MOST_REPLICAS.get(self.setting, 99):
                return False
            if self.setting in SHARDINGS and any(map(_has_two_bits, tensors)):
                # The collectives that XLA inserts corrupt memory, as docs/limits.md says.
                return False
            if self.setting in ONLY_FOR:
                is_sum = self.setting == "kernel" or call.get("reducer", jnp.add) is jnp.add
                return is_sum and all(x.dtype == np.float32 and all(x.shape) for x in tensors)
            if self.check == "nan":
                has_room = is_inexact(tensors[0].dtype) and all(tensors[0].shape)
                return has_room and tensors[0].dtype.itemsize > 1 and case.takes_nan(call)
            if self.check == "gradient":
                floats = {x.dtype.name for x in tensors if is_inexact(x.dtype)}
                floats |= {str(call.get("preferred_element_type", "float32"))} if floats else set()
                return floats and floats <= {"float32", "float64"} and case.has_gradient(call)
            return True

        fills = {"nan": samples.with_nan_and_infinities, "gradient": samples.distinct_numbers}
        dtypes = {
            "dtype": EVERY_DTYPE,
            "for TPU": EVERY_DTYPE,
            "gradient": ["float32", "float32", "float64"],
            "then summed": ["float32"],
            "nan": [None, "float32"],
            "value": [None, "float32"] if self.scale.startswith(("past", "rank 7")) else [None],
        }
        dtype = random.Random(repr(self)).choice(dtypes[self.check])
        fill = fills.get(self.check, samples.whole_numbers)
        return samples.draw_sample(self.op, repr(self), self.scale, fill, dtype, suits)

    def run(self, compiles_for_tpu=False):
        """Raises if the op is wrong, and says whether there was such a call."""
        if (sample := self.sample()) is None:
            return False
        if self.setting == "kernel" and not all(all(each.shape) for each in sample.results):
            return False
        try:
            with with_option(self.option):
                self._check(sample, compiles_for_tpu)
        except NotImplementedError as error:
            # The transform refuses this use of a primitive of JAX's own.
            if self.setting not in ONLY_FOR or "xlaops" in str(error):
                raise
            return False
        return True

    def _check(self, sample, compiles_for_tpu):
        if self.check == "for TPU":
            _check_for_tpu(sample, compiles_for_tpu and HAS_LIBTPU)
            return
        with in_setting(sample, self.setting, self.check == "gradient") as fn:
            if self.check == "gradient":
                _check_gradient(sample, fn)
            elif self.check == "then summed":
                _check_summed(sample, fn)
            else:
                _check_values(sample, fn(*sample.arrays))


def trial(number):
    """Every op meets every setting that takes it in each stretch of their product."""
    seed, rest = divmod(number, len(SWEPT) * len(SETTINGS))
    turn, index = divmod(rest, len(SWEPT))
    source, setting = random.Random(number), SETTINGS[(turn + index) % len(SETTINGS)]
    op, check = SWEPT[index], source.choice(CHECKS)
    if setting in ONLY_FOR:
        op, check = ONLY_FOR[setting][index % len(ONLY_FOR[setting])], "value"
    if (setting, check) == ("checkify", "gradient"):
        # JAX cannot differentiate a checked function that has a custom derivative.
        check = "value"
    option = source.choice([None, source.choice(list(OPTIONS))])
    if _is_beyond_jax(op, setting, check, option):
        option = None
    return Trial(op, setting, check, source.choice(SCALES), option, seed * len(SWEPT) + index)


def _is_beyond_jax(op, setting, check, option):
    """Whether plain JAX fails so under this option. `test_options.py` shows that it does."""
    has_replicas = TRAITS[op].collective or TRAITS[op].per_replica
    if option == "jax_scan3":
        return setting == "scan" and (check == "gradient" or has_replicas)
    is_mapped = has_replicas or FUNCTIONS.get(setting) in PLACEMENTS
    leaks = setting == "sparsify" or (check == "gradient" and is_mapped)
    return option == "jax_check_tracer_leaks" and leaks


def _has_two_bits(spec):
    return jax.dtypes.itemsize_bits(spec.dtype) == 2


def _expected(sample, arrays):
    if sample.case.reference is None:
        return tuple(map(np.asarray, sample.run(*arrays)))
    return sample.reference(arrays)


def _bounds(sample):
    """For each element of each result, how large a partial sum or product can get."""

    def bound(x, kinds):
        x = samples.widened(x)
        return np.maximum(np.nan_to_num(abs(x), posinf=1), 1) if x.dtype.kind in kinds else x

    each = [sample.reference([bound(x, "fc") for x in sample.arrays])]
    if "preferred_element_type" in sample.call:
        each.append(sample.reference([bound(x, "fci") for x in sample.arrays]))
    return [np.max(np.abs(bounds), axis=0) for bounds in zip(*each, strict=True)]


def _check_values(sample, results):
    leading = (sample.replicas,) if sample.replicas else ()
    wanted = [(leading + spec.shape, spec.dtype) for spec in sample.results]
    assert [(x.shape, x.dtype) for x in results] == wanted
    case, expected = sample.case, _expected(sample, sample.arrays)
    if case.roundings:
        got, expected = (
            case.compared(sample.call, list(map(samples.widened, xs))) for xs in (results, expected)
        )
        for x, y in zip(got, expected, strict=True):
            scale = float(jnp.finfo(results[0].dtype).eps) * np.abs(y).max(initial=1)
            np.testing.assert_allclose(x, y, rtol=0, atol=case.roundings * scale)
        return
    has_floats = any(is_inexact(x.dtype) for x in results)
    for x, y, bound in zip(
        results, expected, _bounds(sample) if has_floats else expected, strict=True
    ):
        with np.errstate(all="ignore"):
            got, rounded = samples.widened(x), samples.widened(y.astype(x.dtype))
        if not is_inexact(x.dtype):
            np.testing.assert_array_equal(got, rounded)
            continue
        floats = [jnp.finfo(each.dtype) for each in (x, *sample.arrays) if is_inexact(each.dtype)]
        is_exact = bound <= min(min(2 ** (each.nmant + 1), float(each.max)) for each in floats)
        # float8_e8m0fnu has no zero. For a sum of nothing NumPy gives NaN, and XLA the least value.
        is_exact &= (y != 0) | (rounded == 0)
        is_whole = np.array_equal(y, y.round(), equal_nan=True)
        tolerance = 0 if is_whole else 2 * float(floats[0].eps)
        np.testing.assert_allclose(got[is_exact], rounded[is_exact], tolerance, tolerance)


def _check_summed(sample, fn):
    """XLA fuses a reduction with what comes before it."""
    if sample.case.roundings or sample.results[0].dtype != np.float32:
        return _check_values(sample, fn(*sample.arrays))
    expected = np.nan_to_num(_expected(sample, sample.arrays)[0]).clip(-9, 9) ** 2
    dimensions = sample.case.some(range(expected.ndim))

    def summed(*xs):
        return xlaops.reduce(fn(*xs)[0].clip(-9, 9) ** 2, 0.0, dimensions, jnp.add)

    got = jax.jit(summed)(*sample.arrays)
    return np.testing.assert_allclose(got, expected.sum(tuple(dimensions)), rtol=1e-4, atol=1e-4)


def _check_gradient(sample, fn):
    """Along a random direction, against NumPy's difference quotient."""
    source = np.random.default_rng(sample.case.getrandbits(64))
    arrays = sample.arrays
    varied = [i for i, x in enumerate(arrays) if is_inexact(x.dtype) and i not in sample.constants]
    direction = {i: source.normal(size=arrays[i].shape) for i in varied}

    def floats(results):
        return [x for x in sample.case.compared(sample.call, results) if is_inexact(x.dtype)]

    def moved(step):
        return [samples.widened(x) + step * direction[i] if i in direction else x
                for i, x in enumerate(arrays)]  # fmt: skip

    def outputs(values):
        return floats(fn(*(values.get(i, x) for i, x in enumerate(arrays))))

    above, below = (floats(sample.reference(moved(step))) for step in (STEP, -STEP))
    weights = [source.normal(size=x.shape) for x in above]
    terms = [w * (a - b).real / (2 * STEP) for w, a, b in zip(weights, above, below, strict=True)]

    results, pull_back = jax.vjp(outputs, {i: jnp.asarray(arrays[i]) for i in varied})
    for x, y in zip(results, above, strict=True):
        np.testing.assert_allclose(x, y, rtol=2e-3, atol=2e-3 * np.abs(y).max(initial=1))
    cotangents = [
        jax.device_put(w.astype(x.dtype), getattr(x, "sharding", None))
        for w, x in zip(weights, results, strict=True)
    ]
    (gradients,) = pull_back(cotangents)
    got = sum((np.asarray(gradients[i]) * direction[i]).sum() for i in varied)
    spread = sum((term**2).sum() for term in terms) ** 0.5
    np.testing.assert_allclose(got, sum(map(np.sum, terms)), rtol=0, atol=2e-3 * spread + 1e-4)


def _check_for_tpu(sample, compiles):
    count = sample.replicas or 1
    mesh = jax.sharding.AbstractMesh((count,), ("replica",), (jax.sharding.AxisType.Auto,))
    rows = jax.sharding.PartitionSpec("replica")
    specs = tensors_of(sample.call)

    def one(*blocks):
        return tuple(x[None] for x in sample.run(*(x[0] for x in blocks)))

    program = jax.shard_map(one, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)
    structs = [jax.ShapeDtypeStruct((count, *spec.shape), spec.dtype) for spec in specs]
    assert jax.jit(program).trace(*structs).lower(lowering_platforms=("tpu",)).as_text()
    if compiles and count in (4, 8):
        assert xlaops.tpu.compile(sample.run, *specs, topology=f"v5e:2x{count // 2}").hlo
