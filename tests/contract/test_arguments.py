"""The forms that arguments may take, and the errors for those that they may not."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from jax import lax

import xlaops
from cases import t
from every_op import typical_call
from helpers import refused, run_python
from xlaops import TensorSpec
from xlaops._ops import run as _run

A, B = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)
MATMUL = (([1], [0]), ([], []))


def protobuf(name, **fields):
    """A message of repeated integers, with tags from 1 up."""
    file = descriptor_pb2.FileDescriptorProto(name="numbers.proto", package="xla")
    declared = file.message_type.add(name=name)
    for tag, field in enumerate(fields, 1):
        declared.field.add(name=field, number=tag, type=3, label=3)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"xla.{name}"))(**fields)


FIELDS = {"lhs_contracting_dimensions": [1], "rhs_contracting_dimensions": [0]}


@pytest.mark.parametrize(
    "numbers",
    [
        MATMUL,
        ((np.array([1]), range(1)), ((), jnp.zeros(0, int))),
        FIELDS,
        b"\n\x01\x01\x12\x01\x00",
        bytearray(b"\x08\x01\x10\x00"),
        protobuf("DotDimensionNumbers", **FIELDS),
    ],
    ids=lambda numbers: type(numbers).__name__,
)
def test_every_form_of_a_message(numbers):
    np.testing.assert_array_equal(xlaops.dot_general(A, B, numbers), A @ B)


@pytest.mark.parametrize(
    ("numbers", "constraint", "phrase"),
    [
        (b"\n\x05\x01", "message", "not a serialized DotDimensionNumbers"),
        ({"lhs_contracting": [1]}, "message", "'lhs_contracting'"),
        (protobuf("GatherDimensionNumbers", offset_dims=[1]), "type", "DotDimensionNumbers"),
        (([1], [0]), "type", "dimension_numbers"),
        ((([-1], [0]), ([], [])), "lhs_dimensions", "for -1 write 1"),
    ],
)
def test_messages_that_are_refused(numbers, constraint, phrase):
    with refused(constraint, phrase):
        xlaops.dot_general(A, B, numbers)


def test_scatters_tuple_is_no_gathers():
    with refused("type", "GatherDimensionNumbers"):
        xlaops.gather(A, [[0]], lax.ScatterDimensionNumbers((1,), (0,), (0,)), [1, 3])


@pytest.mark.parametrize(
    ("precision", "expected"),
    [
        ("highest", "[HIGHEST, HIGHEST]"),
        (lax.Precision.HIGH, "[HIGH, HIGH]"),
        ((lax.Precision.DEFAULT, "float32"), "[DEFAULT, HIGHEST]"),
        ({"operand_precision": ["HIGH"]}, "[HIGH, DEFAULT]"),
        (b"\n\x02\x02\x01", "[HIGHEST, HIGH]"),
    ],
)
def test_every_form_of_a_precision(precision, expected):
    assert (
        expected in jax.jit(lambda: xlaops.dot_general(A, B, MATMUL, precision)).lower().as_text()
    )


@pytest.mark.parametrize("precision", ["best", b"\n\x01\x07", {"algorithm": 99}, ("high",), 2])
def test_precisions_that_are_refused(precision):
    with pytest.raises(xlaops.InvalidArgumentError, match="precision_config"):
        xlaops.dot_general(A, B, MATMUL, precision)


def test_pythons_numbers_take_the_dtype_of_the_arrays_beside_them():
    for dtype in ("uint8", "bfloat16", "complex64"):
        result = xlaops.pad(np.ones(1, dtype), 2, [1], [0])
        assert (result.dtype, result.tolist(), result.weak_type) == (dtype, [2, 1], False)
    assert xlaops.pad([1], 0.5, [1], [0]).tolist() == [0.5, 1]
    assert jax.jit(lambda v: xlaops.pad(np.ones(1, "f2"), v, [1], [0]))(2.0).dtype == "float16"
    with refused("dtype", "int8 and float32"):
        xlaops.pad(np.ones(1, "int8"), 0.5, [1], [0])


@pytest.mark.parametrize(
    ("x", "value", "phrase"),
    [
        (np.array([2**40 + 5]), 0, "jax_enable_x64"),
        ([2**40 + 5], 0, "jax_enable_x64"),
        (np.array([2**63], "uint64"), 0, "jax_enable_x64"),
        ([-1, 2**63], 0, "does not fit in int32"),
        (np.zeros(1, "uint8"), 300, "padding_value holds 300, which does not fit in uint8"),
        (np.zeros(1, "uint8"), jnp.asarray(-1), "holds -1"),
        (np.zeros(1, "float32"), 10**400, "too large"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_integer_that_would_change_is_refused(x, value, phrase):
    with refused("integer_range", phrase):
        xlaops.pad(x, value, [1], [0])


def test_64_bits_follow_jaxs_setting_except_in_infer():
    x = np.array([2.0**40 + 5, 1])
    assert xlaops.sort(x).dtype == "float32"
    with jax.enable_x64(True):
        assert xlaops.sort(x.astype("int64")).tolist() == [1, 2**40 + 5]
    assert xlaops.sort(x).dtype == "float32"
    assert xlaops.infer("XlaSort", input=x) == (t("f64[2]"),)
    call = {**typical_call("XlaReduce"), "input": t("s64[2,3]"), "init_value": 0}
    assert xlaops.infer("XlaReduce", **call) == (t("s64[2]"),)


@pytest.mark.parametrize(
    "tensor",
    [
        None,
        "1",
        [[1], [2, 3]],
        [1, "2"],
        [1, True],
        np.array(["a"]),
        np.ma.masked_all(2),
        jax.random.key(0),
        t("f32[2]"),
        {1},
    ],
    ids=lambda tensor: type(tensor).__name__,
)
def test_what_is_no_tensor(tensor):
    with pytest.raises(xlaops.InvalidArgumentError, match="XlaSort: input"):
        xlaops.sort(tensor)


def test_arrays_of_another_byte_order():
    assert xlaops.sort(np.array([256, 1], ">i4")).tolist() == [1, 256]


def test_a_value_needed_at_compile_time_cannot_be_traced():
    with refused("type", "padding_low", "not known at compile time"):
        jax.jit(lambda low: xlaops.pad([1], 0, low, [0]))(np.array([1]))


def test_shapes_that_are_symbols():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), "float32")
    exported = jax.export.export(
        jax.jit(lambda x: xlaops.pad(xlaops.dot_general(x, B, MATMUL), 0, [1, 0], [0, 0]))
    )(spec)
    np.testing.assert_array_equal(exported.call(A)[1:], A @ B)


def test_a_cached_program_is_never_stale():
    lows = [1]
    assert xlaops.pad([7], 0, lows, [0]).tolist() == [0, 7]
    lows[0] = 2
    assert xlaops.pad([7], 1, lows, [0]).tolist() == [1, 1, 7]
    product = jax.jit(lambda: xlaops.dot_general(A, B, MATMUL))
    assert "HIGHEST" not in product.lower().as_text()
    with jax.default_matmul_precision("highest"):
        assert "HIGHEST" in product.lower().as_text()


def test_the_cache_of_programs_is_bounded():
    for low in range(_run.MAX_PROGRAMS + 5):
        _run._program(_run.prepare("XlaPad", ([1], 0, [low], [0], [0]), True, None, None)[0])
    assert _run._program.cache_info().currsize == _run.MAX_PROGRAMS


def test_tensor_spec():
    spec = TensorSpec([None, np.int8(64)], jnp.bfloat16)
    assert (spec.shape, spec.dtype, repr(spec)) == (
        (None, 64),
        jnp.bfloat16,
        "TensorSpec((None, 64), bfloat16)",
    )
    assert pickle.loads(pickle.dumps(spec)) == spec != TensorSpec(None, "bfloat16")
    assert len({spec, t("bf16[?,64]")}) == 1


@pytest.mark.parametrize(
    ("shape", "dtype", "phrase"),
    [
        ([-1], "int8", "write None"),
        (3, "int8", "shape"),
        ([1.0], "int8", "1.0"),
        ([], "U3", "U3"),
        ([], None, "None"),
        ([2**70], "i1", "64 bits"),
    ],
)
def test_bad_tensor_specs(shape, dtype, phrase):
    with pytest.raises(xlaops.InvalidArgumentError, match=phrase):
        TensorSpec(shape, dtype)


def test_an_error_names_its_op_rule_and_call_and_pickles():
    with refused(
        "contracting_sizes", "has size 3", "in XlaDot(lhs=float32[2, 3], rhs=float32[2, 3]"
    ) as caught:
        xlaops.dot_general(A, A, MATMUL)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, ValueError) and type(copy) is xlaops.InvalidArgumentError
    assert (copy.op, copy.constraint, str(copy)) == (
        "XlaDot",
        "contracting_sizes",
        str(caught.value),
    )


def test_calls_of_infer_that_name_things_wrongly():
    with refused("unknown_op", "'Dispatch'"):
        xlaops.infer("Dispatch")
    with refused("arguments", '"x"', '"input"'):
        xlaops.infer("XlaSort", x=A)
    with refused("arguments", "input is missing"):
        xlaops.infer("XlaSort")


def test_import_infer_and_host_load_no_jax():
    loaded = run_python("""
        import sys, xlaops
        x = xlaops.TensorSpec((None, 64), "bfloat16")
        dimensions = dict(concat_dimension=0, split_dimension=1)
        print(xlaops.infer("AllToAll", input=x, group_assignment=[[0, 1]], **dimensions))
        xlaops.host.all_to_all([[1, 2], [3, 4]], split_dimension=0, concat_dimension=0)
        print(sorted({"jax", "jaxlib", "ml_dtypes"} & set(sys.modules)))
    """)
    assert loaded == "(TensorSpec((None, 32), bfloat16),)\n[]"
