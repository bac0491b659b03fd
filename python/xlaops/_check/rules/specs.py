"""Each `lax` collective is held to the spec of the op that it becomes, and a breach is an error
with [that rule's id](ops.md).

| `lax` | op |
| --- | --- |
| `psum`, `pmean`, `pmax`, `pmin` | XlaAllReduce |
| `all_gather` | AllGather |
| `psum_scatter` | XlaReduceScatter |
| `all_to_all`, `pswapaxes` | AllToAll |
| `ppermute`, `pshuffle` | CollectivePermute |
| `ragged_all_to_all` | RaggedAllToAll |

```pycon
>>> rules(lambda x: lax.all_gather(x, "i", axis_index_groups=[[0, 1], [1, 2]]))
[('error', 'groups_partition_replicas')]
>>> rules(lambda x: lax.ppermute(x, "i", [(0, 1), (2, 1)]))
[('error', 'targets_distinct')]
>>> rules(lambda x: lax.ppermute(x, "i", [(0, 1), (1, 2), (3, 0)]))
[]
```

Groups of unequal sizes in a `psum`, a `pmax` or a `pmin` are a warning, since a CPU runs them and
only a TPU refuses. The four vectors of a `lax.ragged_all_to_all` must also have one dtype.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from xlaops._check.collectives import Collective, Kind, read
from xlaops._check.facts.groupings import is_partition
from xlaops._check.facts.origin import Origin
from xlaops._check.steps import Step
from xlaops._diagnostics.findings import Finding, Severity
from xlaops._jaxpr.jaxprs import UNREADABLE
from xlaops._native import MAX_RANK, MAX_REPLICAS, InvalidArgumentError, TensorSpec, infer
from xlaops._program import failures

RAGGED_INPUTS = ("operand", "output", "input_offsets", "send_sizes", "output_offsets", "recv_sizes")
#: The primitive of each `lax` function. Their arguments and its parameters have the same names.
FUNCTIONS = {
    **{name: name for name in ("psum", "pmax", "pmin", "ppermute", "all_gather", "all_to_all")},
    "psum_scatter": "reduce_scatter",
    "ragged_all_to_all": "ragged_all_to_all",
}
EQUAL_GROUPS = "give axis_index_groups rows of one length that hold each id of the axis once"
DISTINCT_PAIRS = "name each member in perm at most once as a source and once as a target"
#: By rule, in the words of `lax`.
FIXES = {
    "type": EQUAL_GROUPS,
    "group_size": EQUAL_GROUPS,
    "groups_have_members": EQUAL_GROUPS,
    "groups_not_empty": EQUAL_GROUPS,
    "groups_partition_replicas": EQUAL_GROUPS,
    "groups_cover_replicas": EQUAL_GROUPS,
    "sources_distinct": DISTINCT_PAIRS,
    "targets_distinct": DISTINCT_PAIRS,
    "replicas_exist": "take each id in perm modulo the size of the axis",
    "ordered_dtype": "reduce the real and the imaginary parts apart",
    "dtype": "make output with the dtype of operand",
    "split_divisible": "pad the split dimension to a multiple of the group's size",
    "scatter_divisible": "pad the scattered dimension to a multiple of the group's size",
    "index_vectors_rank": "flatten the offsets and the sizes",
    "has_rows": "give operand and output a leading dimension of rows",
    "same_rows": "make output with the shape (capacity, *operand.shape[1:])",
    "index_vectors_equal": "give each of the four vectors one entry for each slice",
    "slices_per_member": "give every member as many slices, with size 0 where there is no data",
}


def check(steps: Sequence[Step]) -> Iterator[Finding | Origin]:
    for step in {id(step.equation): step for step in steps if step.collective}.values():
        # Our own ops have been through their specs.
        if step.collective is None or step.name.startswith("xlaops_"):
            continue
        operands = [atom.aval for atom in step.equation.invars]
        if found := breach(step.collective, step.equation.params, operands):
            yield replace(found, source=step.line)
        if step.collective.members.size > MAX_REPLICAS:
            yield step.origin()


def breach(
    collective: Collective, parameters: Mapping[str, Any], operands: Sequence[Any]
) -> Finding | None:
    """Returns the first rule that the collective breaks. `operands` have shapes and dtypes."""
    found = None
    if collective.members.size <= MAX_REPLICAS:
        op, arguments = _as_op(collective, parameters, operands)
        found = _breach(collective, op, tuple(arguments.items())) if op else None
    if found is None and collective.kind is Kind.RAGGED:
        return _mixed_dtypes(collective, operands[2:])
    return found


def _mixed_dtypes(collective: Collective, vectors: Sequence[Any]) -> Finding | None:
    """Our op converts its vectors, so its spec has no such rule. `lax` hands them to XLA."""
    if len({vector.dtype for vector in vectors}) == 1:
        return None
    pairs = zip(RAGGED_INPUTS[2:], vectors, strict=True)
    listed = ", ".join(f"{name} is {vector.dtype}" for name, vector in pairs)
    message = (
        f"{collective.name} over {collective.members} breaks a rule of XLA: its four vectors must "
        f"have one dtype, but {listed}"
    )
    return Finding("index_vectors_equal", "error", message, None, "convert them all to int32")


@functools.lru_cache(256)
def _breach(
    collective: Collective, op: str, arguments: tuple[tuple[str, Any], ...]
) -> Finding | None:
    given = dict(arguments)
    if collective.permutation:
        given["source_target_pairs"] = collective.permutation.pairs
    try:
        infer(op, num_replicas=collective.members.size, **given)
    except InvalidArgumentError as error:
        rule, fact = error.constraint, str(error).split("\n")[0].removeprefix(f"{op}: ")
        # Our limits are not XLA's.
        if rule == "limit":
            return None
        severity: Severity = "error"
        if op == "XlaAllReduce" and rule == "type" and is_partition(collective.members):
            severity, fact = "warning", f"{fact}, which a CPU runs and a TPU refuses"
        fix = FIXES.get(rule, f"`xlaops ops {op}` lists the rules")
        call = f"{collective.name} over {collective.members}"
        return Finding(rule, severity, f"{call} breaks a rule of {op}: {fact}", None, fix)
    return None


def explained(frames: failures.Frames) -> Finding | None:
    """Finds the rule behind JAX's refusal to trace a collective, which its error often omits."""
    if not (call := failures.failed_collective(frames, FUNCTIONS)):
        return None
    try:
        given = call.arguments
        collective = read(FUNCTIONS[call.function], given, call.sizes)
        if collective is None:
            return None
        if collective.kind is Kind.RAGGED:
            calls = [[given[name] for name in RAGGED_INPUTS]]
        else:
            calls = [[leaf] for leaf in jax.tree.leaves(given["x"])]
        for operands in calls:
            if found := breach(collective, given, list(map(jax.typeof, operands))):
                problem = f"{found.problem}. JAX stops here, so the rest was not checked"
                return Finding(found.rule, "error", problem, call.source, found.fix)
    except UNREADABLE:
        # The arguments are not those of a collective at all, which JAX's own error says.
        return None
    return None


def _as_op(
    collective: Collective, parameters: Mapping[str, Any], operands: Sequence[Any]
) -> tuple[str | None, dict[str, Any]]:
    groups = collective.members.groups
    shared: dict[str, Any] = {} if groups is None else {"group_assignment": groups}
    if collective.kind is Kind.RAGGED:
        tensors = dict(zip(RAGGED_INPUTS, map(_with_dtype, operands), strict=True))
        return "RaggedAllToAll", shared | tensors
    # `lax` takes dtypes that our ops do not, such as bool and keys.
    is_complex = jnp.issubdtype(operands[0].dtype, jnp.complexfloating)
    shape = _shape(operands[0])
    shared["input"] = TensorSpec(shape, "complex64" if is_complex else "float32")
    match collective.kind:
        case Kind.SUM | Kind.MAX:
            reduce_op = {"pmax": "Max", "pmin": "Min"}.get(collective.name, "Add")
            return "XlaAllReduce", shared | {"reduce_op": reduce_op}
        case Kind.GATHER:
            # JAX has checked the dimension, which may be a new one.
            return "AllGather", shared | {
                "input": TensorSpec(None, "float32"),
                "concat_dimension": 0,
            }
        case Kind.SUM_SCATTER | Kind.MAX_SCATTER:
            cut = _from_start(collective.split_dimension, operands[0])
            return "XlaReduceScatter", shared | {"scatter_dimension": cut, "reduce_op": "Add"}
        case Kind.ALL_TO_ALL:
            cut = _from_start(collective.split_dimension, operands[0])
            joined = _from_start(parameters["concat_axis"], operands[0])
            return "AllToAll", shared | {"split_dimension": cut, "concat_dimension": joined}
        case Kind.PERMUTE:
            return "CollectivePermute", shared
    return None, {}


def _from_start(dimension: int, operand: Any) -> int:
    rank = len(operand.shape)
    return dimension + rank if -rank <= dimension < 0 else dimension


def _shape(operand: Any) -> list[int | None] | None:
    sizes = [size if isinstance(size, int) else None for size in operand.shape]
    return sizes if len(sizes) <= MAX_RANK else None


def _with_dtype(operand: Any) -> TensorSpec:
    try:
        return TensorSpec(_shape(operand), operand.dtype)
    except (InvalidArgumentError, TypeError):
        is_integer = jnp.issubdtype(operand.dtype, jnp.integer)
        return TensorSpec(_shape(operand), "int32" if is_integer else "float32")
