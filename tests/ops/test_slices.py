import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import references
import xlaops
from cases import INDEX, NUMERIC, SEEDS, Case, t
from helpers import assert_same_bits, refused
from xlaops import TensorSpec, raw_ops


def clamped(starts, shape, sizes):
    starts = [
        min(max(int(at), 0), n - size) for at, n, size in zip(starts, shape, sizes, strict=True)
    ]
    return tuple(slice(at, at + size) for at, size in zip(starts, sizes, strict=True))


def grid_windows(shape, counts):
    steps = [size // count for size, count in zip(shape, counts, strict=True)]
    for place in np.ndindex(*counts):
        yield tuple(slice(i * step, (i + 1) * step) for i, step in zip(place, steps, strict=True))


class XlaPad(Case):
    example = dict(
        input=t("f32[2,3]"),
        padding_value=t("f32[]"),
        padding_low=[1, -1],
        padding_high=[0, 2],
        padding_interior=[0, 1],
    )
    hidden = (
        (dict(input=t("f32[?,3]")), "f32[?,6]"),
        (dict(input=t("f32[*]")), "f32[?,?]"),
    )

    def draw(self):
        x = self.tensor()
        interior = self.ints(len(x.shape), 0, 2)
        _, padding, _ = self.windows(x.shape, [n + 1 for n in interior])
        return dict(
            input=x,
            padding_value=TensorSpec([], x.dtype),
            padding_low=[low for low, _ in padding],
            padding_high=[high for _, high in padding],
            padding_interior=interior,
        )

    def reference(self, **call):
        return references.pad(*call.values())


class XlaDynamicSlice(Case):
    example = dict(input=t("f32[4,5]"), start_indices=t("s32[2]"), size_indices=[2, 3])
    hidden = (
        (dict(input=t("f32[*]")), "f32[2,3]"),
        (dict(size_indices=[2, None]), "f32[2,?]"),
        (dict(input=t("f32[*]"), size_indices=t("s32[2]")), "f32[?,?]"),
        (dict(size_indices=t("s32[?]")), "f32[?,?]"),
        (dict(input=t("f32[*]"), size_indices=t("s32[?]")), "f32[*]"),
    )

    def draw(self):
        x = self.tensor()
        starts = TensorSpec([len(x.shape)], self.choice(INDEX))
        return dict(
            input=x, start_indices=starts, size_indices=[self.randint(0, n) for n in x.shape]
        )

    def reference(self, input, start_indices, size_indices):
        return input[clamped(start_indices, input.shape, size_indices)]


class XlaDynamicUpdateSlice(XlaDynamicSlice):
    example = dict(input=t("f32[4,5]"), update=t("f32[2,3]"), indices=t("s32[2]"))
    hidden = ((dict(input=t("f32[?,5]"), update=t("f32[2,?]")), "f32[?,5]"),)

    def draw(self):
        x, starts, sizes = super().draw().values()
        return dict(input=x, update=TensorSpec(sizes, x.dtype), indices=starts)

    def reference(self, input, update, indices):
        result = input.copy()
        result[clamped(indices, input.shape, update.shape)] = update
        return result


class XlaSplitND(Case):
    example = dict(input=t("f32[4,5]"), N=4, num_splits=[2, 2], paddings=[0, 1])
    hidden = (
        (dict(input=t("f32[?,5]"), N=2, num_splits=[1, 2]), "f32[?,3] f32[?,3]"),
        (dict(input=t("f32[*]"), N=None, num_splits=[1, 1]), "f32[?,?]"),
    )
    rare = {"pieces_fit_a_list": dict(N=None, num_splits=[4, 2**40])}

    def grid(self):
        """One piece, how many lie along each dimension, the paddings, and the unpadded shape."""
        piece = self.tensor()
        counts = [self.choice([1, 1, 2, 3]) for _ in piece.shape]
        sizes = [size * count for size, count in zip(piece.shape, counts, strict=True)]
        if self.flag():
            return piece, counts, [], sizes
        paddings = [self.randint(0, size) for size in sizes]
        return piece, counts, paddings, np.subtract(sizes, paddings).tolist()

    def draw(self):
        piece, counts, paddings, shape = self.grid()
        x = TensorSpec(shape, piece.dtype)
        return dict(input=x, N=math.prod(counts), num_splits=counts, paddings=paddings)

    def reference(self, input, N, num_splits, paddings):
        padded = np.zeros(np.add(input.shape, paddings or 0).astype(int), input.dtype)
        padded[tuple(map(slice, input.shape))] = input
        return tuple(padded[window] for window in grid_windows(padded.shape, num_splits))


class XlaConcatND(XlaSplitND):
    example = dict(inputs=[t("f32[2,3]")] * 2, num_concats=[1, 2], paddings=[0, 1])
    hidden = ((dict(inputs=[t("f32[?,3]"), t("f32[2,?]")]), "f32[2,5]"),)
    rare = {}

    def draw(self):
        piece, counts, paddings, _ = self.grid()
        return dict(inputs=[piece] * math.prod(counts), num_concats=counts, paddings=paddings)

    def reference(self, inputs, num_concats, paddings):
        joined = np.zeros(np.multiply(inputs[0].shape, num_concats).astype(int), inputs[0].dtype)
        for piece, window in zip(inputs, grid_windows(joined.shape, num_concats), strict=True):
            joined[window] = piece
        return joined[tuple(map(slice, np.subtract(joined.shape, paddings or 0)))]


class XlaBroadcastHelper(Case):
    example = dict(lhs=t("f32[2,3,4]"), rhs=t("f32[3]"), broadcast_dims=[1])
    hidden = ((dict(lhs=t("f32[2,?,4]")), "f32[2,?,4] f32[1,3,1]"),)

    def draw(self):
        high = self.tensor(NUMERIC)
        dims = sorted(self.some(range(len(high.shape))))
        lhs, rhs = self.shuffled([high, TensorSpec([self.size() for _ in dims], high.dtype)])
        return dict(lhs=lhs, rhs=rhs, broadcast_dims=dims)

    def reference(self, lhs, rhs, broadcast_dims):
        rank = max(lhs.ndim, rhs.ndim)
        added = [d for d in range(rank) if d not in broadcast_dims]
        is_kept = not broadcast_dims
        return tuple(
            x if is_kept or x.ndim == rank else np.expand_dims(x, added) for x in (lhs, rhs)
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_pad(seed):
    call = XlaPad.integer_call(seed)
    assert_same_bits(raw_ops.XlaPad(**call), references.pad(*call.values()))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_starts_are_clamped_even_when_the_operand_is_sharded(axis_type):
    halves = NamedSharding(jax.make_mesh((2,), ("x",), (axis_type,)), PartitionSpec("x"))
    update = jax.jit(lambda x, at: xlaops.dynamic_update_slice(x, [9], at))
    assert update(jax.device_put(jnp.arange(1, 5), halves), jnp.array([6])).tolist() == [1, 2, 3, 9]
    cut = jax.jit(lambda x, at: xlaops.dynamic_slice(x, [at], [4]))
    assert cut(jax.device_put(jnp.arange(6), halves), 5).tolist() == [2, 3, 4, 5]
    assert cut(jnp.arange(6), -1).tolist() == [0, 1, 2, 3]


def test_a_split_that_does_not_divide_names_the_padding_that_would():
    x = np.arange(35).reshape(5, 7)
    with refused("splits_divide", "dimension 1", "paddings[1] = 2"):
        xlaops.split_nd(x, [1, 3], [0, 1])
    pieces = xlaops.split_nd(x, [1, 3], [0, 2])
    assert xlaops.concat_nd(pieces, [1, 3], [0, 2]).tolist() == x.tolist()


def test_pieces_that_are_too_large_only_together_are_refused():
    with pytest.raises(MemoryError, match="XlaSplitND"):
        xlaops.split_nd(np.ones(1, "complex64"), [4096], [2**62 - 1])
