import math

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import references
from cases import INDEX, SEEDS, Case, in_numpy, t
from helpers import assert_same_bits
from xlaops import TensorSpec, raw_ops


def places(indices, numbers, shape):
    """For each index vector, where its window starts in an operand of this shape."""
    _, _, index_map, batching, partners, vector_dim = numbers.values()
    vectors = references.index_vectors(indices, vector_dim).astype(np.int64)
    starts = np.zeros((*vectors.shape[:-1], len(shape)), np.int64)
    starts[..., index_map] = vectors
    positions = np.indices(vectors.shape[:-1])
    for d, partner in zip(batching, partners, strict=True):
        starts[..., d] = positions[partner - (partner > vector_dim)]
    return starts


def flat_windows(starts, sizes, shape):
    """The flat position in the operand of each element of each window."""
    strides = np.array([math.prod(shape[d + 1 :]) for d in range(len(shape))], np.int64)
    return (starts @ strides)[..., None] + strides @ np.indices(sizes).reshape(
        len(sizes), math.prod(sizes)
    )


class XlaGather(Case):
    example = dict(
        operand=t("f32[5,4]"),
        start_indices=t("s32[3,1]"),
        slice_sizes=[1, 4],
        dimension_numbers=lax.GatherDimensionNumbers((1,), (0,), (0,)),
        indices_are_sorted=False,
    )
    hidden = (
        (dict(operand=t("f32[?,?]")), "f32[3,4]"),
        (dict(start_indices=t("s32[?,1]")), "f32[?,4]"),
    )
    rare = {"collapsed_sorted": dict(slice_sizes=[1, 1], dimension_numbers=((), (1, 0), (0,)))}

    def draw(self):
        operand = self.tensor()
        shape, roles = operand.shape, self.choices("oocb", k=len(operand.shape))
        collapsed, batching = ([d for d, r in enumerate(roles) if r == role] for role in "cb")
        sizes = [
            self.randint(0, n) if r == "o" else min(n, 1) for n, r in zip(shape, roles, strict=True)
        ]
        indexed = self.some([d for d in range(len(shape)) if d not in batching])
        wanted = [shape[d] for d in batching] + self.shape(0, 2)
        is_implicit = len(indexed) == 1 and self.flag()
        indices, at = self.laid_out(wanted + [len(indexed)] * (not is_implicit), self.choice(INDEX))
        numbers = dict(
            offset_dims=sorted(
                self.sample(range(len(wanted) + roles.count("o")), roles.count("o"))
            ),
            collapsed_slice_dims=collapsed,
            start_index_map=indexed,
            operand_batching_dims=batching,
            start_indices_batching_dims=at[: len(batching)],
            index_vector_dim=len(at) if is_implicit else at[-1],
        )
        return dict(
            operand=operand,
            start_indices=indices,
            slice_sizes=sizes,
            dimension_numbers=numbers,
            indices_are_sorted=False,
        )

    def reference(self, operand, start_indices, slice_sizes, dimension_numbers, **_):
        offset_dims, collapsed, _, batching, *_ = dimension_numbers.values()
        starts = places(start_indices, dimension_numbers, operand.shape)
        starts = starts.clip(0, np.subtract(operand.shape, slice_sizes).astype(np.int64))
        kept = [n for d, n in enumerate(slice_sizes) if d not in collapsed + batching]
        shape = (*starts.shape[:-1], *kept)
        if 0 in slice_sizes:
            slices = np.zeros(shape, operand.dtype)
        else:
            slices = operand.ravel()[flat_windows(starts, slice_sizes, operand.shape)].reshape(
                shape
            )
        return np.moveaxis(slices, range(-len(kept), 0), offset_dims)


class XlaScatter(XlaGather):
    example = dict(
        operand=t("f32[5,4]"),
        scatter_indices=t("s32[3,1]"),
        updates=t("f32[3,4]"),
        update_computation=jnp.add,
        dimension_numbers=lax.ScatterDimensionNumbers((1,), (0,), (0,)),
        indices_are_sorted=False,
    )
    hidden = ((dict(operand=t("f32[?,4]"), updates=t("f32[?,4]")), "f32[?,4]"),)
    rare = {}

    def draw(self):
        operand, indices, sizes, numbers, _ = super().draw().values()
        window_dims, inserted, _, batching, _, vector_dim = numbers.values()
        windows = iter(n for d, n in enumerate(sizes) if d not in inserted + batching)
        places = [n for d, n in enumerate(indices.shape) if d != vector_dim]
        shape = [
            next(windows) if d in window_dims else places.pop(0)
            for d in range(len(places + window_dims))
        ]
        fields = (
            *("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"),
            *("input_batching_dims", "scatter_indices_batching_dims", "index_vector_dim"),
        )
        return dict(
            operand=operand,
            scatter_indices=indices,
            updates=TensorSpec(shape, operand.dtype),
            update_computation=self.reducer(),
            dimension_numbers=dict(zip(fields, numbers.values(), strict=True)),
            indices_are_sorted=False,
        )

    def reference(
        self, operand, scatter_indices, updates, update_computation, dimension_numbers, **_
    ):
        window_dims, inserted, _, batching, *_ = dimension_numbers.values()
        windows = np.moveaxis(updates, window_dims, range(-len(window_dims), 0))
        own = iter(updates.shape[d] for d in window_dims)
        sizes = [1 if d in inserted + batching else next(own) for d in range(operand.ndim)]
        starts = places(scatter_indices, dimension_numbers, operand.shape)
        fits = ((starts >= 0) & (starts + np.array(sizes, int) <= operand.shape)).all(-1)
        flat, result = flat_windows(starts, sizes, operand.shape), operand.flatten()
        in_numpy(update_computation).at(result, flat[fits], windows.reshape(flat.shape)[fits])
        return result.reshape(operand.shape)


@pytest.mark.parametrize("seed", SEEDS)
def test_gather_clamps(seed):
    call = XlaGather.integer_call(seed)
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


@pytest.mark.parametrize("seed", SEEDS)
def test_scatter_drops_a_window_that_does_not_fit(seed):
    combiner = [jnp.add, lambda current, update: current - 2 * update][seed % 2]
    call = XlaScatter.integer_call(seed, update_computation=combiner)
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
