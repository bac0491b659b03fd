"""What each operator, attribute and built-in takes and gives."""

from collections.abc import Sequence

from opgen.types import (
    BOOL,
    DTYPE,
    INT,
    INTS,
    STRING,
    TENSOR,
    TENSORS,
    ListOf,
    Message,
    Simple,
    TupleOf,
    Type,
    is_value,
)

BUILT_INS = (
    *("len", "max", "min", "sum", "product", "enumerate", "zip", "reversed", "range"),
    *("interleave", "tensor", "bits", "distinct_indexes", "is_sorted", "without", "place"),
    *("first_known", "merged", "einsum_shape", "negative_hint", "split_hint"),
)
#: The names of the last arguments, for built-ins that take them by keyword.
KEYWORDS = {"place": ("at", "rest")}

_FIXED: dict[tuple[str, tuple[Type, ...]], Type] = {
    **{(name, (INT, INT)): INT for name in ("+", "-", "*", "//", "%", "max", "min")},
    **{(name, (INT, INT)): BOOL for name in ("<", "<=", ">", ">=")},
    **{(name, (BOOL, BOOL)): BOOL for name in ("and", "or")},
    ("-", (INT,)): INT,
    ("not", (BOOL,)): BOOL,
    ("in", (DTYPE, Simple.FAMILY)): BOOL,
    ("call", (Simple.FUNCTION, TENSORS)): TENSORS,
    (".shape", (TENSOR,)): INTS,
    (".rank", (TENSOR,)): INT,
    (".dtype", (TENSOR,)): DTYPE,
    (".shape", (Simple.INT_ARRAY,)): INTS,
    (".rank", (Simple.INT_ARRAY,)): INT,
    (".values", (Simple.INT_ARRAY,)): INTS,
    (".rows", (Simple.INT_ARRAY,)): ListOf(INTS),
    (".columns", (Simple.INT_ARRAY,)): ListOf(INTS),
    ("range", (INT,)): INTS,
    ("sum", (INTS,)): INT,
    ("product", (INTS,)): INT,
    ("tensor", (DTYPE, INTS)): TENSOR,
    ("bits", (DTYPE,)): INT,
    ("distinct_indexes", (INTS, INT)): BOOL,
    ("is_sorted", (INTS,)): BOOL,
    ("einsum_shape", (STRING, INTS, INTS)): INTS,
    ("negative_hint", (INTS, INT)): Simple.HINT,
    ("split_hint", (INT, INT)): Simple.HINT,
}


def result_type(function: str, operands: Sequence[Type]) -> Type | None:
    """None if `function` does not apply to such operands."""
    if fixed := _FIXED.get((function, tuple(operands))):
        return fixed
    match function, operands:
        case _, [Message(fields=fields)]:
            field = next((field for field in fields if function == f".{field.name}"), None)
            return None if field is None else INTS if field.repeated else INT
        case "len", [ListOf()]:
            return INT
    return _generic_result(function, operands) if all(map(is_value, operands)) else None


def _generic_result(function: str, operands: Sequence[Type]) -> Type | None:
    match function, operands:
        case "list", []:
            return INTS
        case "list", [first, *others] if all(other == first for other in others):
            return ListOf(first)
        case "==", [left, right] if left == right:
            return BOOL
        case "in", [wanted, ListOf(item)] if wanted == item:
            return BOOL
        case "if", [Simple.BOOL, left, right] if left == right:
            return left
        case "first_known", [left, right] if left == right:
            return left
        case "+" | "interleave", [ListOf() as left, right] if left == right:
            return left
        case "index" | "index_from_end", [ListOf(item), Simple.INT]:
            return item
        case "merged", [ListOf(item)]:
            return item
        case "slice" | "slice_from", [ListOf() as items, *bounds] if set(bounds) == {INT}:
            return items
        case ("reversed", [ListOf() as items]) | (
            "without",
            [ListOf() as items, ListOf(Simple.INT)],
        ):
            return items
        case "place", [ListOf() as items, ListOf(Simple.INT), rest] if items == rest:
            return items
        case "enumerate", [ListOf(item)]:
            return ListOf(TupleOf((INT, item)))
        case "zip", lists if 2 <= len(lists) <= 4:
            zipped = tuple(listed.item for listed in lists if isinstance(listed, ListOf))
            return ListOf(TupleOf(zipped)) if len(zipped) == len(lists) else None
    return None
