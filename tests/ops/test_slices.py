import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import references
import xlaops
from cases import INDEX, NUMERIC, SEEDS, Case, t
from helpers import assert_same_bits
from xlaops import TensorSpec, raw_ops


def clamped(starts, shape, sizes):
    starts = [
        min(max(int(at), 0), n - size) for at, n, size in zip(starts, shape, sizes, strict=True)
    ]
    return tuple(slice(at, at + size) for at, size in zip(starts, sizes, strict=True))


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
    hidden = ((dict(input=t("f32[*]")), "f32[2,3]"),)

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
