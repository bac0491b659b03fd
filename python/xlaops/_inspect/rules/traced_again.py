"""A jitted function is traced again and again for equal arguments.

JAX finds an earlier trace by the function's identity and the hash of its static arguments. So it
misses for a static argument that is hashed by its address, and for a lambda, a `partial` or a
closure that is made anew for each call. Each miss is traced and lowered again, and outside a `jit`
compiled again too. Define the function once, and give static arguments `__eq__` and `__hash__`, as
`@dataclass(frozen=True)` does.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from jax.extend.core import ClosedJaxpr, primitives

from xlaops._diagnostics import locations, source_text
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Stack
from xlaops._inspect.rules._evidence import Evidence
from xlaops._jaxpr import jaxprs, stacks

RULE = "traced_again"

#: Differentiation and batching make a few copies of a function that was traced only once.
MIN_TRACES = 8
MIN_EQUATIONS = 100


def find(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.step:
        return
    alike: defaultdict[tuple[Any, ...], dict[int, tuple[ClosedJaxpr, Stack]]] = defaultdict(dict)
    for equation, caller in stacks.with_callers(evidence.step.jaxpr):
        if equation.primitive is primitives.jit_p:
            traced = equation.params["jaxpr"]
            jaxpr, constants = jaxprs.opened(traced)
            types = tuple(variable.aval for variable in (*jaxpr.invars, *jaxpr.outvars))
            key = stacks.definition_of(jaxpr), equation.params["name"], len(jaxpr.eqns), types
            call = traced, stacks.stack_of(equation, caller)
            alike[*key, *map(id, constants)].setdefault(id(jaxpr), call)

    reported = set()
    for (definition, name, equations, *_), calls in alike.items():
        is_many = len(calls) >= MIN_TRACES and equations * len(calls) >= MIN_EQUATIONS
        if not is_many or (definition and not locations.is_users(definition.path)):
            continue
        # Printing a jaxpr is as slow as tracing it, so only the first few are compared.
        sample = list(calls.values())[:MIN_TRACES]
        source = evidence.step.locator.locate(sample[0][1])
        if source not in reported and len({str(traced) for traced, _ in sample}) == 1:
            reported.add(source)
            defined = f" ({source_text.label(definition)})" if definition else ""
            problem = (
                f"{name}{defined} is traced {len(calls)} times for arguments of the same types, "
                "and gives the same jaxpr"
            )
            fix = (
                "define and jit it once, and give its static arguments __eq__ and __hash__, to "
                f"save {len(calls) - 1} traces of {equations} equations"
            )
            yield Finding(RULE, "warning", problem, source, fix)
