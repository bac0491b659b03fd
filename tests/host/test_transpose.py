import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import assert_same_bits, random_bits, refused
from host.test_host import DTYPES, VIEWS
from xlaops import host


@settings(max_examples=200)
@given(st.data(), st.sampled_from(DTYPES), st.sampled_from(list(VIEWS)))
def test_any_order_of_any_layout(data, dtype, view):
    shape = data.draw(st.lists(st.integers(1, 6), min_size=1, max_size=5))
    order = data.draw(st.permutations(range(len(shape))))
    axes = [axis - len(shape) * data.draw(st.booleans()) for axis in order]
    x = VIEWS[view](random_bits(shape, dtype))
    result = host.transpose(x, axes)
    assert result.flags.c_contiguous and result.flags.owndata
    assert_same_bits(result, x.transpose(axes))
    assert_same_bits(host.transpose(x), x.T)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,) * 64])
def test_scalars_empty_arrays_and_the_highest_rank(shape):
    x = random_bits(shape, "int16")
    assert_same_bits(host.transpose(x), x.T)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64", "complex128"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((1531, 1409), None), ((32, 5, 15, 7, 112), None), ((15, 32, 28, 9, 16), (2, 0, 3, 1, 4))],
)
def test_large_arrays_into_any_alignment(shape, axes, dtype):
    x = random_bits(shape, dtype)
    expected = x.transpose(axes).copy()
    for shift in (0, 1):
        out = np.zeros(x.size + shift, dtype)[shift:].reshape(expected.shape)
        assert host.transpose(x, axes, out=out) is out
        assert_same_bits(out, expected)


def test_a_repeated_call_notices_a_list_that_changed():
    x, axes = random_bits((2, 3, 4), "int8"), [0, 1, 2]
    for _ in range(2):
        assert_same_bits(host.transpose(x, axes), x.transpose(axes))
        axes.reverse()
    assert_same_bits(host.transpose(x, np.array([1, 0, 2])), x.swapaxes(0, 1))


@pytest.mark.parametrize(
    ("axes", "constraint", "phrase"),
    [
        (
            [0],
            "one_axis_per_dimension",
            "axes [0] must have an entry for each dimension of x [2, 3]",
        ),
        ([1, -1], "axes_distinct", "axes [1, -1] must name each dimension of x [2, 3] once"),
        ([0, 2], "axes_distinct", "[0, 2]"),
        ([0, -3], "axes_distinct", "[0, -3]"),
        ([0, 1.0], "type", "axes[1]"),
        ("01", "type", "axes"),
    ],
)
def test_wrong_axes(axes, constraint, phrase):
    with refused(constraint, "HostTranspose", phrase):
        host.transpose(np.ones((2, 3)), axes)


def test_not_in_place():
    x = np.arange(4).reshape(2, 2)
    with refused("out", "overlap"):
        host.transpose(x, out=x)
