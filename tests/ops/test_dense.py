"""The values of the ops that need no replicas."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

import references
import xlaops
from fuzzing.breakage import tensors_of, with_tensors
from fuzzing.valid_calls import COLLECTIVES, OPS, draw
from helpers import assert_same_bits, in_own_shard_map, refused
from samples import typical_call
from xlaops import raw_ops

SEEDS = range(25)
STATELESS = [op for op in OPS if op not in (*COLLECTIVES, "XlaSend", "XlaRecv", "XlaReplicaId")]


def integer_call(op, seed, **changes):
    """A random valid call on distinct int32 values, so that no tie or rounding leaves a choice."""
    call, random = draw(op, seed)[0], np.random.default_rng(seed)

    def array(spec):
        return (
            (random.permutation(int(np.prod(spec.shape))) - 1).reshape(spec.shape).astype("int32")
        )

    return {**with_tensors(call, map(array, tensors_of(call))), **changes}


@pytest.mark.parametrize("seed", SEEDS)
def test_pad(seed):
    call = integer_call("XlaPad", seed)
    assert_same_bits(raw_ops.XlaPad(**call), references.pad(*call.values()))


@pytest.mark.parametrize("seed", SEEDS)
def test_reduce_window(seed):
    init, reducer, fold = [
        (0, jnp.add, np.sum),
        (3, lax.max, np.max),
        (-9, lambda a, b: jnp.where(a > b, a, b), np.max),
    ][seed % 3]
    call = integer_call("XlaReduceWindow", seed, init_value=np.int32(init), computation=reducer)
    x, _, sizes, strides, base_dilations, dilations, padding, _ = call.values()
    under = references.windows(x, init, sizes, strides, padding, base_dilations, dilations)
    np.testing.assert_array_equal(raw_ops.XlaReduceWindow(**call), fold(under, -1, initial=init))


@pytest.mark.parametrize("seed", range(60))
def test_select_and_scatter_never_selects_padding(seed):
    call = integer_call(
        "XlaSelectAndScatter", seed, init_value=0, select=jnp.less_equal, scatter=jnp.add
    )
    x, sizes, strides, padding, source, *_ = call.values()
    under = references.windows(np.arange(x.size).reshape(x.shape), -1, sizes, strides, padding)
    expected = np.zeros(x.size, "int32")
    for at in np.ndindex(source.shape):
        if len(places := under[at][under[at] >= 0]):
            expected[places[x.ravel()[places].argmin()]] += source[at]
    assert_same_bits(raw_ops.XlaSelectAndScatter(**call), expected.reshape(x.shape))


@pytest.mark.parametrize("seed", range(40))
def test_gather_clamps(seed):
    call = integer_call("XlaGather", seed)
    operand, indices, sizes, numbers, _ = call.values()
    indices %= 6
    indices -= 1
    result = np.asarray(raw_ops.XlaGather(**call))
    slices = np.moveaxis(result, numbers["offset_dims"], range(-len(numbers["offset_dims"]), 0))
    for position, start in references.window_starts(indices, numbers, operand.ndim):
        start = np.clip(start, 0, np.subtract(operand.shape, sizes)).astype(int)
        expected = operand[tuple(map(slice, start, start + np.array(sizes, int)))]
        np.testing.assert_array_equal(
            slices[position].ravel(), expected.ravel() if expected.size else 0
        )


@pytest.mark.parametrize("seed", range(60))
def test_scatter_drops_a_window_that_does_not_fit(seed):
    combiner = [jnp.add, lambda current, update: current - 2 * update][seed % 2]
    call = integer_call("XlaScatter", seed, update_computation=combiner)
    operand, indices, updates, _, numbers, _ = call.values()
    indices %= 4
    indices -= 1
    window_dims, inserted, _, batching, *_ = numbers.values()
    windows = np.moveaxis(updates, window_dims, range(-len(window_dims), 0))
    expected = np.array(operand)
    for position, start in references.window_starts(indices, numbers, operand.ndim):
        window = np.expand_dims(windows[position], inserted + batching)
        end = start + np.array(window.shape, int)
        if (start >= 0).all() and (end <= operand.shape).all():
            where = tuple(map(slice, start, end))
            expected[where] = combiner(expected[where], window)
    assert_same_bits(raw_ops.XlaScatter(**call), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv(seed):
    call = integer_call("XlaConv", seed)
    lhs, rhs, strides, padding, lhs_dilation, rhs_dilation, groups, (at, kernel_at, out_at), _ = (
        call.values()
    )
    lhs, rhs = lhs.transpose(at), rhs.transpose(kernel_at)
    window = [1, 1, *rhs.shape[2:]], [1, 1, *strides], [[0, 0], [0, 0], *padding]
    under = references.windows(lhs, 0, *window, [1, 1, *lhs_dilation], [1, 1, *rhs_dilation])
    kernel = rhs.reshape(*rhs.shape[:2], under.shape[-1])
    pairs = zip(np.split(under, groups, 1), np.split(kernel, groups), strict=True)
    expected = np.concatenate([np.einsum("bi...w,oiw->bo...", *pair) for pair in pairs], 1)
    np.testing.assert_array_equal(raw_ops.XlaConv(**call).transpose(out_at), expected)


@pytest.mark.parametrize(
    ("equation", "a", "b"),
    [
        ("iij,k->ki", (3, 3, 2), (4,)),
        ("a...b,...b->...a", (2, 1, 3, 4), (5, 1, 4)),
        (" i , i -> ", (3,), (3,)),
    ],
)
def test_einsum(equation, a, b):
    a, b = (np.arange(np.prod(shape), dtype="f4").reshape(shape) for shape in (a, b))
    np.testing.assert_array_equal(xlaops.einsum(a, b, equation), np.einsum(equation, a, b))


def test_a_label_repeated_in_the_result_makes_a_diagonal():
    assert xlaops.einsum(np.ones(2, "f4"), [2.0, 3.0], "i,i->ii").tolist() == [[2, 0], [0, 3]]


def test_negative_window_padding_crops_first():
    result = xlaops.reduce_window(
        [[0, 1], [2, 3], [4, 5]], 0, jnp.add, [1, 1], padding=[[0, -1], [0, 0]]
    )
    assert result.tolist() == [[0, 1], [2, 3]]


def test_a_complex_convolution():
    result = xlaops.conv(
        [[[1 + 1j, 2, 1j]]], [[[1j, 1]]], [1], [[0, 0]], [1], [1], ("NCW", "OIW", "NCW")
    )
    assert result.tolist() == [[[1 + 1j, 3j]]] and result.dtype == "complex64"


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_starts_are_clamped_even_when_the_operand_is_sharded(axis_type):
    halves = NamedSharding(jax.make_mesh((2,), ("x",), (axis_type,)), PartitionSpec("x"))
    update = jax.jit(lambda x, at: xlaops.dynamic_update_slice(x, [9], at))
    assert update(jax.device_put(jnp.arange(1, 5), halves), jnp.array([6])).tolist() == [1, 2, 3, 9]
    cut = jax.jit(lambda x, at: xlaops.dynamic_slice(x, [at], [4]))
    assert cut(jax.device_put(jnp.arange(6), halves), 5).tolist() == [2, 3, 4, 5]
    assert cut(jnp.arange(6), -1).tolist() == [0, 1, 2, 3]


def test_the_svd_of_a_vector_is_refused_by_infer():
    with refused("matrix_rank"):
        xlaops.infer("XlaSvd", a=np.ones(3), max_iter=1, epsilon=0.1)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float8_e5m2"])
def test_floats_sort_in_their_total_order(dtype):
    ordered = np.array([-np.nan, -np.inf, -1, -0.0, 0.0, 1, np.inf, np.nan]).astype(dtype)
    order = np.array([7, 4, 3, 0, 6, 1, 5, 2])
    keys, values = xlaops.key_value_sort(ordered[order], order)
    assert values.tolist() == list(range(8))
    for result in (keys, xlaops.sort(ordered[order])):
        result = np.asarray(result).astype("float32")
        np.testing.assert_array_equal(result, ordered.astype("float32"))
        assert np.signbit(result).tolist() == [True] * 4 + [False] * 4


def test_a_comparator_that_is_no_strict_order_cannot_crash_the_sort():
    (result,) = xlaops.variadic_sort(
        [np.arange(100_000) % 2], 0, lambda a, b: a >= b, is_stable=False
    )
    assert result.sum() == 50_000


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("MIN_COMBINED", [-3, -0.984375, 1.03125, 508]),
        ("MIN_FIRST", [-4, -2, 0, 506]),
        ("SCALED", [0, 1.9921875, 3.984375, 508]),
    ],
)
def test_dequantize(mode, expected):
    result = xlaops.dequantize(np.array([0x000102FF], "uint32"), -3.0, 507.0, mode)
    np.testing.assert_allclose(result.astype("float32"), expected, rtol=2**-7)


def test_products_are_summed_in_the_preferred_dtype():
    contract = (([0], [0]), ([], []))
    wide = xlaops.dot_general(
        np.uint8([200]), np.int8([-100]), contract, preferred_element_type="int32"
    )
    narrow = xlaops.dot_general(
        np.float32([1001, -1000]), np.float32([1, 1]), contract, None, "bfloat16"
    )
    assert (wide, narrow, narrow.dtype) == (-20000, 1, jnp.bfloat16)


def test_a_dot_algorithm_is_passed_on_or_refused():
    x, contract = jnp.ones(2), (([0], [0]), ([], []))
    lowered = jax.jit(lambda x: xlaops.dot_general(x, x, contract, b"\x10\x07")).lower(x)
    assert "num_primitive_operations = 3" in lowered.as_text()
    with refused("algorithm_supported", "TF32"):
        xlaops.dot_general(x, x, contract, lax.DotAlgorithmPreset.TF32_TF32_F32)


@pytest.mark.parametrize("shape", [(2, 4, 3), (3, 5), (0, 3)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_svd_rebuilds_its_input(shape, dtype):
    a = np.random.default_rng(0).normal(size=shape).astype(dtype)
    s, u, v = (np.asarray(x, "float32") for x in xlaops.svd(a))
    rebuilt = u[..., : s.shape[-1]] * s[..., None, :] @ v[..., : s.shape[-1]].mT
    np.testing.assert_allclose(rebuilt, a.astype("float32"), atol=0.05)
    np.testing.assert_allclose(v @ v.mT - np.eye(shape[-1]), 0, atol=0.05)


def test_eig_reads_one_triangle():
    a = np.array([[2, np.nan], [1j, 2 + 5j]], "complex64")
    for w, _ in (xlaops.self_adjoint_eig(a), xlaops.self_adjoint_eig(a.T, lower=False)):
        np.testing.assert_allclose(w, [1, 3], atol=1e-5)


def test_a_matrix_that_is_not_finite_gives_nan_and_spares_its_batch():
    a = np.stack([np.full((3, 3), np.inf), np.eye(3)])
    for decompose in (xlaops.svd, xlaops.self_adjoint_eig):
        np.testing.assert_array_equal(decompose(a)[0], [[np.nan] * 3, [1] * 3])


def test_a_numeric_or_empty_loop_condition():
    assert xlaops.while_loop([0], lambda i: 5.0 - i, lambda i: i + 1) == (5,)
    assert xlaops.while_loop([0], lambda i: jnp.ones(0), lambda i: i + 1) == (0,)


def test_reducing_floats_of_several_precisions_together():
    inputs = [np.array([1, 3], dtype) for dtype in ("bfloat16", "float32", "float8_e5m2")]
    results = xlaops.variadic_reduce(
        inputs, [0] * 3, [0], lambda *xs: tuple(map(jnp.add, xs[:3], xs[3:]))
    )
    assert [(x.dtype, float(x)) for x in results] == [(x.dtype, 4) for x in inputs]


@pytest.mark.parametrize(
    ("message", "first_block_on"),
    [
        (
            dict(tile_assignment_dimensions=[2, 4], iota_reshape_dims=[8], iota_transpose_perm=[0]),
            [0, 1],
        ),
        (
            dict(
                tile_assignment_dimensions=[2, 4],
                iota_reshape_dims=[4, 2],
                iota_transpose_perm=[1, 0],
            ),
            [0, 2],
        ),
        (dict(tile_assignment_dimensions=[1, 2], tile_assignment_devices=[1, 0]), [1, 0]),
    ],
)
def test_a_tiled_sharding(message, first_block_on):
    x = np.arange(32).reshape(4, 8)
    result = xlaops.sharding(x, {"type": "OTHER", **message})
    owners = {
        tuple(part.start or 0 for part in s.index): s.device.id for s in result.addressable_shards
    }
    assert [owners[index] for index in sorted(owners)[:2]] == first_block_on
    np.testing.assert_array_equal(result, x)


def test_jaxs_own_shardings():
    mesh = Mesh(np.array(jax.devices()), "x")
    rows = NamedSharding(mesh, PartitionSpec("x"))
    for wanted in (
        rows,
        rows.spec,
        {"type": 3, "tile_assignment_dimensions": [8, 1], "tile_assignment_devices": range(8)},
    ):
        with jax.set_mesh(mesh):
            result = jax.jit(lambda x, wanted=wanted: xlaops.sharding(x, wanted, [1]))(
                jnp.ones((8, 2))
            )
        assert result.sharding.is_equivalent_to(rows, 2)
    with refused("sharding_fits"):
        xlaops.sharding(jnp.ones(3), rows)
    with refused("partition_spec_fits"):
        xlaops.sharding(1.0, rows)


def sample_arrays(call, *batch):
    random = np.random.default_rng(0)
    return [
        (3 * random.random((*batch, *s.shape)) - (s.dtype == bool) * 2).clip(0).astype(s.dtype)
        for s in tensors_of(call)
    ]


@pytest.mark.parametrize(
    ("op", "changes"),
    [
        *((op, {}) for op in STATELESS),
        ("XlaReduce", {"reducer": lambda a, b: jnp.where(a > b, a, b)}),
        ("XlaReduceWindow", {"computation": lambda a, b: jnp.where(a > b, a, b)}),
        ("XlaScatter", {"update_computation": jnp.subtract}),
    ],
)
def test_vmap_agrees_with_a_loop(op, changes):
    call = {**typical_call(op), **changes}
    arrays = sample_arrays(call, 3)

    def run(*tensors):
        return jax.tree.leaves(getattr(raw_ops, op)(**with_tensors(call, tensors)))

    for axes in {(0,) * len(arrays), (0, *[None] * (len(arrays) - 1))}:
        pairs = list(zip(arrays, axes, strict=True))
        batched = jax.jit(jax.vmap(run, axes))(*(x[0] if axis is None else x for x, axis in pairs))
        for k in range(3):
            expected = run(*(x[0 if axis is None else k] for x, axis in pairs))
            for got, wanted in zip(batched, expected, strict=True):
                np.testing.assert_allclose(
                    np.float32(got[k]), np.float32(wanted), rtol=1e-4, atol=1e-5
                )


@pytest.mark.parametrize("op", STATELESS)
def test_in_a_users_shard_map_with_only_one_input_varying(op):
    call = typical_call(op)
    first, *others = (x if i == 0 else x[0] for i, x in enumerate(sample_arrays(call, 2)))

    def run(x):
        return jax.tree.leaves(getattr(raw_ops, op)(**with_tensors(call, [x, *others])))

    if op == "XlaWhile":
        # As in lax.while_loop, a state that starts the same everywhere must stay so.
        first, others = first[:, None, None] + np.zeros((2, 3), "f4"), []
        call["input"], call["cond"], call["body"] = (
            call["input"][1:],
            lambda x: x[0, 0] < 3,
            lambda x: x + 1,
        )
    for got, wanted in zip(in_own_shard_map(run, 2)(first), run(first[1]), strict=True):
        np.testing.assert_allclose(np.float32(got[1]), np.float32(wanted), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("op", [op for op in STATELESS if op not in ("XlaIf", "XlaWhile")])
def test_an_input_whose_type_says_that_it_is_sharded(op):
    call = typical_call(op)
    first, *others = sample_arrays(call)
    mesh = jax.make_mesh((len(first),), ("x",), (AxisType.Explicit,))
    sharded = jax.device_put(first, NamedSharding(mesh, PartitionSpec("x")))

    def run(x):
        return jax.tree.leaves(getattr(raw_ops, op)(**with_tensors(call, [x, *others])))

    for got, wanted in zip(run(sharded), run(first), strict=True):
        np.testing.assert_allclose(np.float32(got), np.float32(wanted), rtol=1e-4, atol=1e-5)


def opcodes(function, *arrays):
    text = jax.jit(function).lower(*arrays).compile().as_text()
    return sorted(re.findall(r"= \S+ ([a-z-]+)\(", text))


@pytest.mark.parametrize(
    ("op", "by_hand"),
    [
        ("XlaDot", lambda a, b: lax.dot_general(a, b, (([2], [1]), ([0], [0])))),
        (
            "XlaGather",
            lambda x, i: lax.gather(
                x, i, lax.GatherDimensionNumbers((1,), (0,), (0,)), (1, 4), mode="clip"
            ),
        ),
        (
            "XlaScatter",
            lambda x, i, u: lax.scatter_add(x, i, u, lax.ScatterDimensionNumbers((1,), (0,), (0,))),
        ),
    ],
)
def test_an_op_adds_nothing_to_the_program(op, by_hand):
    call = typical_call(op)
    arrays = sample_arrays(call)
    assert opcodes(lambda *xs: getattr(raw_ops, op)(**with_tensors(call, xs)), *arrays) == opcodes(
        by_hand, *arrays
    )


@pytest.mark.parametrize(
    ("op", "name"), [("XlaSelectAndScatter", "select_and_scatter"), ("XlaVariadicSort", "sort")]
)
def test_an_op_lowers_to_xlas_own_and_not_to_a_loop(op, name):
    call = typical_call(op)
    text = (
        jax.jit(lambda *xs: getattr(raw_ops, op)(**with_tensors(call, xs)))
        .lower(*sample_arrays(call))
        .as_text()
    )
    assert f"stablehlo.{name}" in text and "while" not in text
