"""Keeps a user's jitted function whole when we trace a call of it.

JAX treats a nested `jit` differently from the outermost one, which the user's would be. With
`inline=True` it drops the function's lines and its donation, and it may refuse `compiler_options`.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state, primitives

from xlaops._diagnostics.locations import is_users
from xlaops._jax import patching
from xlaops._jaxpr import jaxprs, stacks


def kept_whole() -> AbstractContextManager[None]:
    """Enter this inside the trace that stands for the user's top level."""
    top_level, not_inlined = get_opaque_trace_state(), _default_inlining()

    def bind(original: Callable[..., Any], *operands: Any, **parameters: Any) -> Any:
        if is_users(stacks.definition_of(jaxprs.opened(parameters["jaxpr"])[0]).path):
            parameters["inline"] = not_inlined
        if parameters["compiler_options_kvs"] and get_opaque_trace_state() == top_level:
            parameters["compiler_options_kvs"] = ()
        return original(*operands, **parameters)

    return patching.replaced({(primitives.jit_p, "bind"): bind}, all_threads=False)


@functools.cache
def _default_inlining() -> object:
    """The parameter is a bool in some versions of JAX, and an enum in others."""
    (equation,) = jax.make_jaxpr(jax.jit(lambda x: x + 1))(0).eqns
    return equation.params["inline"]
