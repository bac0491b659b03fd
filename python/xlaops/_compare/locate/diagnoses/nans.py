"""A result is NaN only on the mesh."""

from xlaops._compare.locate import interpreter
from xlaops._compare.locate.messages import Diagnosis, Phrase, Setting, name_of
from xlaops._compare.locate.nodes import CONTRACTIONS, SUMS, Node
from xlaops._jaxpr.primitives import INDEXED_MOVES, KERNELS, REDUCTIONS, UNINITIALIZED, Family

#: A NaN that one of these returns, and was not given, is memory that it did not write.
_LEAVE_UNWRITTEN = UNINITIALIZED | KERNELS | Family(interpreter.CLOSED_STEP)
_SPREADING = CONTRACTIONS | REDUCTIONS | SUMS


def diagnose(result: Node, otherwise: Diagnosis, setting: Setting) -> Diagnosis | None:
    """Traces the NaN to its origin. `otherwise` says where the numbers start to differ."""
    if not result.nan_tags or not result.counterpart or result.counterpart.has_nan:
        return None
    origin, *path = _path(result)
    if origin.primitive not in _LEAVE_UNWRITTEN:
        # Arithmetic or an index out of bounds made it, from values that were wrong already.
        problem: Phrase = [*otherwise.problem, ". NaN first appears in ", origin]
        return Diagnosis(otherwise.culprit, problem, otherwise.fix, otherwise.lines_of_fix)
    problem = [
        f"the {name_of(origin)} has rows that nothing writes on the mesh, and they reach the result"
        f" as NaN, which they do not {setting.other}. On a TPU they hold arbitrary memory"
    ]
    if filler := next((node for node in path if node.primitive in INDEXED_MOVES), None):
        problem += [". It is only partly filled by ", filler]
    if reader := next((x for x in path if x.primitive in _SPREADING and x.is_float), None):
        problem += [". The rows are mixed with the others in ", reader]
    fix = (
        "start from zeros, or mask the unwritten rows with jnp.where before anything uses them."
        " Multiplying them by 0, as a backward pass does, leaves NaN"
    )
    return Diagnosis(origin, problem, fix)


def _path(result: Node) -> list[Node]:
    """Returns the values through which a NaN reaches the result, from its origin on."""
    path, tags = [result], result.nan_tags
    while carriers := [operand for operand in path[-1].operands if operand.nan_tags]:
        # Some ops replace a NaN's tag by 0, and then any operand may be where it came from.
        operand = max(carriers, key=lambda x: (bool(x.nan_tags & tags), x.time))
        tags = operand.nan_tags & tags or operand.nan_tags
        path.append(operand)
    return path[::-1]
