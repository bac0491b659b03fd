"""Programs whose verdicts are known, for a version of JAX that we have not tested."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax

from xlaops._diagnostics.findings import Finding
from xlaops._jax.self_test import KnownAnswers


def programs(compare: Callable[..., tuple[Finding, ...]]) -> KnownAnswers:
    """They run on one device against a reference, which any process has the devices for."""

    def build(body: Callable[[Array], Any], mesh: jax.sharding.Mesh) -> Any:
        def layers(x: Array) -> Any:
            return lax.scan(lambda x, _: (jax.checkpoint(body)(x), None), x, length=2)[0]

        step = jax.shard_map(layers, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"))
        return step, (jax.ShapeDtypeStruct((8,), "bfloat16"),)

    def rules(body: Callable[[Array], Any]) -> list[str]:
        builds = functools.partial(build, body), functools.partial(build, lambda x: 3 * x)
        return [finding.rule for finding in compare(builds[0], {"i": 1}, reference=builds[1])]

    bodies: dict[str, tuple[Callable[[Array], Any], list[str]]] = {
        "a sum in another order": (lambda x: x + x + x, []),
        "a slip that bfloat16 rounds away": (lambda x: 3 * x + x / 4096, ["wrong_value"]),
        "the TPU's branch": (
            functools.partial(lax.platform_dependent, tpu=lambda x: x, default=lambda x: 3 * x),
            ["wrong_value"],
        ),
        "a branch that never runs": (
            lambda x: lax.cond(x.sum() > 1e6, lax.neg, lambda x: 3 * x, x),
            ["not_compared"],
        ),
    }
    return {name: (functools.partial(rules, body), want) for name, (body, want) in bodies.items()}
