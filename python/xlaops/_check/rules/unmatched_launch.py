"""Only some processes of a slice launch a collective, so they wait for the others for ever.

Every process must launch the same computations across hosts, in the same order. A branch on
`jax.process_index()` may log or write a file, but it may not run a jitted function that
communicates, put an array on the global mesh, or wait at a barrier.

If a program asks for its process index on a slice of several hosts, `xlaops check` runs it again as
the last process, and compares what the two launch. Move the call out of the branch, and keep only
the use of its result inside.
"""

import difflib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn
from jax.extend.core.primitives import jit_p

from xlaops._check import collectives
from xlaops._diagnostics import locations
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location, Stack
from xlaops._jaxpr import primitives, stacks, walk
from xlaops._program.tracing import TracedStep

RULE = "unmatched_launch"
_LOCAL = (
    primitives.ELEMENTWISE
    | primitives.IDENTITIES
    | primitives.Family(
        jit_p, "broadcast_in_dim", "transpose", "shard_map", "debug_callback", "debug_print"
    )
)


class Launch(NamedTuple):
    #: Equal for launches that can meet each other.
    what: str
    line: Location
    #: Of a value that JAX requires to be the same on every process.
    checksum: int = 0


def is_collective(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    return name in collectives.PRIMITIVES or name == "xlaops_collective"


def may_communicate(program: ClosedJaxpr | Jaxpr) -> bool:
    """Whether it does more than treat each element by itself."""
    return any(equation.primitive not in _LOCAL for equation in walk.equations(program))


def described(name: str, operands: Sequence[object]) -> str:
    shapes = (str(tuple(getattr(operand, "shape", ()))) for operand in operands)
    return f"{name} of {', '.join(shapes)}" if operands else name


def launches_in(step: TracedStep) -> list[Launch]:
    """Lists a step's collectives, and the user's jitted functions that it calls directly."""

    def launches(jaxpr: Jaxpr, caller: Stack, is_top: bool) -> Iterator[Launch]:
        for equation in jaxpr.eqns:
            bodies, name = walk.bodies(equation), equation.primitive.name
            is_call = is_top and equation.primitive is jit_p and may_communicate(bodies[0])
            if is_call and locations.is_users(stacks.definition_of(bodies[0]).path):
                name = equation.params["name"]
            elif not is_collective(equation):
                name = ""
            stack = stacks.stack_of(equation, caller) if name or bodies else ()
            if name:
                operands = [operand.aval for operand in equation.invars]
                yield Launch(described(name, operands), step.locator.locate(stack))
            for body in bodies:
                yield from launches(body, stack, False)

    return list(launches(step.jaxpr.jaxpr, (), True))


def find(first: Sequence[Launch], other: Sequence[Launch], other_index: int) -> Iterator[Finding]:
    """Reports where the launches of process 0 and of another one first part."""
    if [launch.what for launch in first] == [launch.what for launch in other]:
        return
    changes = difflib.SequenceMatcher(None, first, other, autojunk=False).get_opcodes()
    for _, start, stop, other_start, other_stop in changes:
        in_first, in_other = first[start:stop], other[other_start:other_stop]
        if [launch.what for launch in in_first] == [launch.what for launch in in_other]:
            continue
        launch = (in_first or in_other)[0]
        does, does_not = (0, other_index) if in_first else (other_index, 0)
        instead = f", but {in_other[0].what[:100]}" if in_first and in_other else ""
        problem = (
            f"process {does} launches {launch.what[:100]} here, and process {does_not} does "
            f"not{instead}. It needs every host, so the slice would hang"
        )
        fix = "run it on every process, and branch on jax.process_index() only to use the result"
        yield Finding(RULE, "error", problem, launch.line, fix)
        return
