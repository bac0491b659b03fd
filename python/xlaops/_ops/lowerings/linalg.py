"""The decompositions."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._ops.lowerings.registry import lowers
from xlaops._ops.lowerings.undefined import without_derivative
from xlaops._ops.workarounds.dtypes import without_non_finite

#: Values closer than this many roundings of the largest cannot be told from equal ones.
TIE_ROUNDINGS = 8


def _finished(results: Sequence[Array], is_finite: Array, dtype: Any) -> list[Array]:
    def finished(x: Array) -> Array:
        return jnp.where(jnp.expand_dims(is_finite, range(is_finite.ndim, x.ndim)), x, np.nan)

    return [finished(x).astype(dtype) for x in results]


def _tied(values: Array, count: int) -> Array:
    """Which of `count` vectors are not unique, since their sorted `values` are equal."""
    values = lax.stop_gradient(values)
    limit = TIE_ROUNDINGS * jnp.finfo(values.dtype).eps * abs(values).max(-1, keepdims=True)
    is_close = abs(jnp.diff(values)) <= limit
    edges = [(0, 0)] * (values.ndim - 1)
    is_tied = jnp.pad(is_close, [*edges, (1, 0)]) | jnp.pad(is_close, [*edges, (0, 1)])
    if not (beyond := count - values.shape[-1]):
        return is_tied
    # Singular vectors beyond the values are as if their value were zero.
    is_zero = values <= limit
    return jnp.concatenate([is_tied | is_zero, jnp.repeat(is_zero[..., -1:], beyond, axis=-1)], -1)


@lowers("XlaSelfAdjointEig", ignores=["max_iter", "epsilon"])
def self_adjoint_eig(a: Array, lower: bool) -> list[Array]:
    # Mirroring the triangle here makes the gradient that of the entries that were read.
    row, column = (lax.broadcasted_iota(np.int32, a.shape, a.ndim - k) for k in (2, 1))
    mirrored = jnp.where((row >= column) == lower, a, jnp.conj(a.mT))
    if jnp.iscomplexobj(a):
        mirrored = jnp.where(row == column, a.real.astype(a.dtype), mirrored)
    matrices, is_finite = without_non_finite(mirrored)
    v, w = _eigh(matrices)
    v, w = without_derivative(v, w, _tied(w, w.shape[-1]))
    return _finished([w, v], is_finite, a.dtype)


@jax.custom_jvp
def _eigh(a: Array) -> tuple[Array, Array]:
    return lax.linalg.eigh(a, symmetrize_input=False)


@_eigh.defjvp
def _eigh_jvp(primals: Any, tangents: Any) -> Any:
    """JAX's rule divides by every gap, so one exact tie would spoil all the vectors."""
    v, w = _eigh(*primals)
    change = _product(_product(jnp.conj(v.mT), tangents[0]), v)
    turn = change * _inverse_or_zero(w[..., None, :] - w[..., None]).astype(v.dtype)
    return (v, w), (_product(v, turn), jnp.diagonal(change, axis1=-2, axis2=-1).real)


@lowers("XlaSvd", ignores=["max_iter", "epsilon", "precision_config"])
def svd(a: Array) -> list[Array]:
    *batch, rows, columns = a.shape
    if a.size == 0:
        bases = (
            jnp.broadcast_to(jnp.eye(n, dtype=a.dtype), (*batch, n, n)) for n in (rows, columns)
        )
        return [jnp.zeros((*batch, min(rows, columns)), a.dtype), *bases]
    matrices, is_finite = without_non_finite(a)
    s, u, v = _full_svd(matrices)
    u, s = without_derivative(u, s, _tied(s, rows))
    v, s = without_derivative(v, s, _tied(s, columns))
    return _finished([s, u, v], is_finite, a.dtype)


@jax.custom_jvp
def _full_svd(a: Array) -> tuple[Array, Array, Array]:
    u, s, vt = lax.linalg.svd(a, full_matrices=True)
    return s, u, vt.mT


@_full_svd.defjvp
def _full_svd_jvp(primals: Any, tangents: Any) -> Any:
    """`lax` has no rule for a full SVD that is not square."""
    s, u, v = _full_svd(*primals)
    change = _product(_product(u.mT, tangents[0]), v)
    count = s.shape[-1]
    ds = jnp.diagonal(change[..., :count, :count], axis1=-2, axis2=-1)
    return (s, u, v), (ds, _product(u, _rotation(change, s)), _product(v, _rotation(change.mT, s)))


def _rotation(change: Array, s: Array) -> Array:
    """How the left vectors turn. Those beyond `s` are not unique, and turn as little as can be."""
    count, by_column = s.shape[-1], s[..., None, :]
    # A difference of squares could be fused into one step, and then is not zero on the diagonal.
    gaps = (by_column - by_column.mT) * (by_column + by_column.mT)
    scaled = change[..., :count, :count] * by_column
    among = (scaled + scaled.mT) * _inverse_or_zero(gaps)
    beyond = change[..., count:, :count] * _inverse_or_zero(by_column)
    # Padding keeps a batch's sharding in the type, which fresh zeros would lack.
    lower = jnp.pad(beyond, [(0, 0)] * s.ndim + [(0, beyond.shape[-2])])
    return jnp.concatenate([jnp.concatenate([among, -beyond.mT], -1), lower], -2)


def _inverse_or_zero(x: Array) -> Array:
    return jnp.where(x == 0, 0, 1 / jnp.where(x == 0, 1, x))


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")
