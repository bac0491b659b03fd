"""The linear collectives. Each runs on devices through `lax`, or on one array of all replicas."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core.primitives import psum_p

from xlaops._ops.types import Rows, Sizes
from xlaops._ops.workarounds.applying import with_workarounds
from xlaops._ops.workarounds.wire import by_sum, in_mesh_order, in_summable_dtype, without_two_bits


def cut(x: Array, dimension: int, count: int) -> Array:
    """Makes two dimensions of one: `count` blocks, then the place within a block."""
    shape = x.shape
    return x.reshape(*shape[:dimension], count, shape[dimension] // count, *shape[dimension + 1 :])


def _joined(x: Array, dimension: int) -> Array:
    return lax.collapse(x, dimension, dimension + 2)


def _reordered(x: Array, order: Any) -> Array:
    if np.array_equal(order, np.arange(len(x))):
        return x
    return x.at[order].get(mode="promise_in_bounds", unique_indices=True)


@dataclass(frozen=True)
class Pattern(ABC):
    groups: Rows
    dimensions: Sizes = ()

    @abstractmethod
    def on_devices(self, x: Array, axis_name: Any) -> Any: ...

    @abstractmethod
    def on_stacked(self, x: Array) -> Array:
        """`x` and the result have one replica after another along their first dimension."""

    @abstractmethod
    def transposed(self) -> "Pattern": ...

    def result_shape(self, shape: Sizes) -> Sizes:
        return shape

    def batched(self) -> Self:
        """The same, for tensors with one more leading dimension."""
        return replace(self, dimensions=tuple(d + 1 for d in self.dimensions))

    @property
    def size(self) -> int:
        return len(self.groups[0])

    def by_group(self, x: Array) -> Array:
        """Replaces the dimension of replicas with two: the group, and the position in it."""
        return cut(_reordered(x, np.ravel(self.groups)), 0, len(self.groups))

    def by_replica(self, x: Array) -> Array:
        return _reordered(_joined(x, 0), np.argsort(np.ravel(self.groups)))

    def to_each_member(self, x: Array) -> Array:
        """`x` has one tensor for each group."""
        return self.by_replica(with_workarounds(jnp.repeat)(x[:, None], self.size, axis=1))

    def totals(self, x: Array) -> Array:
        """The sum of each group."""
        return with_workarounds(lax.reduce_sum)(self.by_group(x), (1,))

    def place(self, axis_name: Any) -> tuple[Array, Array]:
        """This replica's group, and its position there."""
        places = jnp.asarray(np.argsort(np.ravel(self.groups)), np.int32)
        return jnp.divmod(places[lax.axis_index(axis_name)], self.size)

    @property
    def is_regular(self) -> bool:
        """Whether the groups are ascending and alike but for their start, as a mesh's axes are."""
        steps = np.diff(self.groups)
        return len(self.groups) == 1 or bool((steps == steps[0]).all() and (steps > 0).all())


def _scaled(shape: Sizes, dimension: int, times: int, over: int) -> Sizes:
    return tuple(size * times // over if d == dimension else size for d, size in enumerate(shape))


class AllToAll(Pattern):
    """`dimensions` are those to split and to concatenate."""

    def result_shape(self, shape: Sizes) -> Sizes:
        split, concat = self.dimensions
        return _scaled(_scaled(shape, split, 1, self.size), concat, self.size, 1)

    def on_devices(self, x: Array, axis_name: Any) -> Any:
        split, concat = self.dimensions
        options: Any = {"axis_index_groups": self.groups, "tiled": True}
        return without_two_bits(lambda x: lax.all_to_all(x, axis_name, split, concat, **options), x)

    def on_stacked(self, x: Array) -> Array:
        split, concat = (d + 2 for d in self.dimensions)
        blocks = cut(self.by_group(x), split, self.size)
        return self.by_replica(_joined(jnp.moveaxis(blocks, (split, 1), (1, concat)), concat))

    def transposed(self) -> Pattern:
        return AllToAll(self.groups, self.dimensions[::-1])


class AllGather(Pattern):
    def result_shape(self, shape: Sizes) -> Sizes:
        return _scaled(shape, self.dimensions[0], self.size, 1)

    def on_devices(self, x: Array, axis_name: Any) -> Any:
        options: Any = {"axis_index_groups": self.groups, "axis": self.dimensions[0], "tiled": True}
        return without_two_bits(lambda x: lax.all_gather(x, axis_name, **options), x)

    def on_stacked(self, x: Array) -> Array:
        d = self.dimensions[0] + 1
        return self.to_each_member(_joined(jnp.moveaxis(self.by_group(x), 1, d), d))

    def transposed(self) -> Pattern:
        return ReduceScatter(self.groups, self.dimensions)


class ReduceScatter(Pattern):
    def result_shape(self, shape: Sizes) -> Sizes:
        return _scaled(shape, self.dimensions[0], 1, self.size)

    def on_devices(self, x: Array, axis_name: Any) -> Any:
        options: Any = {"scatter_dimension": self.dimensions[0], "axis_index_groups": self.groups}

        def native(x: Array) -> Any:
            return lax.psum_scatter(x, axis_name, tiled=True, **options)

        def sum_and_cut(x: Array) -> Any:
            (d,) = self.dimensions
            blocks = cut(Sum(self.groups).on_devices(x, axis_name), d, self.size)
            return lax.dynamic_index_in_dim(blocks, self.place(axis_name)[1], d, keepdims=False)

        return in_summable_dtype(functools.partial(by_sum, native, sum_and_cut), x)

    def on_stacked(self, x: Array) -> Array:
        d = self.dimensions[0] + 1
        return self.by_replica(jnp.moveaxis(cut(self.totals(x), d, self.size), d, 1))

    def transposed(self) -> Pattern:
        return AllGather(self.groups, self.dimensions)


class Sum(Pattern):
    def on_devices(self, x: Array, axis_name: Any) -> Any:
        # lax.psum refuses groups in a shard_map that tracks which values vary.
        axes = axis_name if isinstance(axis_name, tuple) else (axis_name,)
        add = functools.partial(psum_p.bind, axes=axes, axis_index_groups=self.groups)
        return in_summable_dtype(add, x)

    def on_stacked(self, x: Array) -> Array:
        return self.to_each_member(self.totals(x))

    def transposed(self) -> Pattern:
        return self


class Permute(Pattern):
    """`groups` are pairs of a source and a target."""

    is_regular = True

    def on_devices(self, x: Array, axis_name: Any) -> Any:
        if not self.groups:
            return jnp.zeros_like(x)
        return without_two_bits(
            lambda x: lax.ppermute(x, *in_mesh_order(axis_name, self.groups)), x
        )

    def on_stacked(self, x: Array) -> Array:
        sources = np.full(len(x), len(x))
        for source, target in self.groups:
            sources[target] = source
        return x.at[sources].get(mode="fill", fill_value=0)

    def transposed(self) -> Pattern:
        return Permute(tuple(pair[::-1] for pair in self.groups))
