"""Large arrays that the function closes over become constants of the program.

They are written into the module, which makes it slow to compile and to cache, and a constant
cannot be donated or changed without compiling again. Pass them as arguments. The finding is at the
first line that uses the largest, from 64 MiB in all.
"""

from collections.abc import Iterator
from typing import Any

from jax.extend.core import ClosedJaxpr, Literal, Var, primitives

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Stack
from xlaops._inspect.rules._evidence import Evidence
from xlaops._jaxpr import jaxprs, stacks, walk

RULE = "captured_constants"

MIN_BYTES = 64 << 20


def find(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.step:
        return
    captured = _first_uses(evidence.step.jaxpr).values()
    if (total := sum(_bytes(aval) for aval, _ in captured)) >= MIN_BYTES:
        aval, stack = max(captured, key=lambda use: _bytes(use[0]))
        problem = (
            f"the function closes over {units.size(total)} of arrays, which become constants of "
            f"the compiled program. The largest is {aval.dtype}{list(aval.shape)}, of "
            f"{units.size(_bytes(aval))}, which this line uses"
        )
        fix = f"pass them as arguments, to take {units.size(total)} out of what XLA compiles"
        source = evidence.step.locator.locate(stack) or evidence.step.definition
        yield Finding(RULE, "warning", problem, source, fix)


def _bytes(aval: Any) -> int:
    return int(aval.size * aval.dtype.itemsize)


def _first_uses(program: ClosedJaxpr) -> dict[int, tuple[Any, Stack]]:
    """Returns the type of each captured array and the stack of its first use, by its identity."""
    arrays: dict[Var, Any] = dict(zip(program.jaxpr.constvars, program.consts, strict=True))
    uses: dict[int, tuple[Any, Stack]] = {}
    for equation, caller in stacks.with_callers(program):
        for jaxpr, constants in map(jaxprs.opened, jaxprs.bodies(equation.params)):
            arrays.update(zip(jaxpr.constvars, constants, strict=False))
        for position, operand in enumerate(equation.invars):
            array = operand.val if isinstance(operand, Literal) else arrays.get(operand)
            if not getattr(array, "shape", ()) or jaxprs.is_reference(operand.aval):
                continue
            # Passing it on to a jitted function, as the tracer of the step does, is not a use.
            if equation.primitive is primitives.jit_p:
                arrays[walk.bodies(equation)[0].invars[position]] = array
            elif id(array) not in uses:
                uses[id(array)] = operand.aval, stacks.stack_of(equation, caller)
    return uses
