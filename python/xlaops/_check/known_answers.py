"""Programs whose findings are known, one or two for each thing that `check` reads from JAX."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AbstractMesh, AxisType, PartitionSpec

from xlaops._check.program import findings_of
from xlaops._jax.self_test import KnownAnswers

_SHARDED, _REPLICATED = PartitionSpec("i"), PartitionSpec()
_DIVERGENT = ["divergent_collective"]


def programs() -> KnownAnswers:
    def total(x: Array) -> Any:
        return lax.psum(x, "i")

    def in_pairs(x: Array) -> Any:
        return lax.psum(x, "i", axis_index_groups=[[0, 1], [2, 3]])

    def when(test: Callable[[Array], Any], then: Any = total) -> Callable[[Array], Any]:
        return lambda x: lax.cond(test(x), then, abs, x)

    def in_layers(body: Callable[[Array], Any]) -> Callable[[Array], Any]:
        return lambda x: lax.scan(lambda x, _: (jax.checkpoint(body)(x), None), x, length=2)[0]

    def noisy(x: Array) -> Any:
        return x + jax.random.normal(jax.random.key(0), x.shape)

    def summed_twice(x: Array) -> Any:
        return lax.pmean(jax.grad(lambda w: (w * x).mean())(1.0), "i")

    def known(body: Any, rules: list[str], **options: Any) -> tuple[Callable[[], object], object]:
        return functools.partial(_rules, body, **options), rules

    local = when(lambda x: x.sum() > 0)
    return {
        "a psum under a local predicate": known(local, _DIVERGENT),
        "a psum under a replicated predicate": known(when(lambda x: total(x.sum()) > 0), []),
        "a scan of a checkpoint": known(in_layers(local), _DIVERGENT),
        "a while loop": known(lambda x: lax.while_loop(jnp.any, total, x), _DIVERGENT),
        "groups": known(when(lambda _: lax.axis_index("i") < 2, in_pairs), []),
        "a ppermute": known(lambda x: lax.ppermute(x, "i", [(0, 1), (2, 1)]), ["targets_distinct"]),
        "out_specs": known(jnp.sum, ["unreplicated_output"], out_specs=_REPLICATED),
        "a random draw": known(noisy, ["shared_random_draw"]),
        "a gradient": known(
            summed_twice, ["gradient_summed_twice"], out_specs=_REPLICATED, check_vma=True
        ),
    }


def _rules(body: Any, out_specs: PartitionSpec = _SHARDED, check_vma: bool = False) -> list[str]:
    """Returns the rules that the body breaks on four devices, or that it was not followed."""
    mesh = AbstractMesh((4,), ("i",), (AxisType.Auto,))
    mapped = jax.shard_map(
        body, mesh=mesh, in_specs=_SHARDED, out_specs=out_specs, check_vma=check_vma
    )
    with jax.sharding.use_abstract_mesh(mesh):
        findings = findings_of(jax.make_jaxpr(mapped)(jax.ShapeDtypeStruct((8,), "float32")))
    return ["not followed"] if findings.not_followed else [finding.rule for finding in findings]
