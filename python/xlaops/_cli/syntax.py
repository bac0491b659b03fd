"""How tensors, values and functions are written on the command line."""

import ast
import importlib
import json
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xlaops._native import TensorSpec, refusal
from xlaops._ops.generated.dtypes import XLA_NAMES
from xlaops._program import loading
from xlaops._program.errors import UsageError, unreadable

KEYWORDS_HELP = "such as input=bf16[?,64], split_dimension=1 or group_assignment=[[0,1]]"
MAX_CHARS = 100_000
DTYPES = {short: name for name, short in XLA_NAMES.items()}
DTYPES |= {name.replace("int", "i"): name for name in XLA_NAMES if name.startswith("int")}
DTYPES |= {"half": "float16", "single": "float32", "double": "float64"}
DTYPES |= {name: name for name in XLA_NAMES}
# No leading zero, so that 1,024 is not read as two sizes.
SIZE = r"(?:\?|0|[1-9][0-9]{0,29})"
TENSOR = re.compile(rf"([A-Za-z][A-Za-z0-9_]*)\[(\*|{SIZE}(?:,{SIZE})*|)\]")
OPERATORS = {
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


def _compact(text: str) -> str:
    """Spaces may stand beside punctuation, but `1 2` is not 12."""
    return re.sub(r" ?([\[\](),]) ?", r"\1", " ".join(text.split()))


def dtype(text: str) -> str:
    name = text.strip().lower()
    # NumPy would take more, in its own sense: its f8 counts bytes, and its float is f64.
    if name not in DTYPES:
        known = ", ".join(XLA_NAMES.values())
        raise refusal("TensorSpec", "dtype", f"dtype must be one of {known}, got {text[:60]!r}")
    return DTYPES[name]


def tensor(text: str) -> TensorSpec:
    if len(text) > MAX_CHARS or not (parts := TENSOR.fullmatch(_compact(text))):
        raise unreadable(text, "a tensor such as bf16[?,64], f32[] or s32[*]")
    sizes = filter(None, parts[2].split(","))
    shape = None if parts[2] == "*" else [None if size == "?" else int(size) for size in sizes]
    return TensorSpec(shape, dtype(parts[1]))


def format_tensor(spec: TensorSpec) -> str:
    shape = ("*",) if spec.shape is None else spec.shape
    sizes = ",".join("?" if size is None else str(size) for size in shape)
    name = spec.dtype.name
    # XLA's names for the narrow floats are hard to read.
    return f"{name if '_' in name else XLA_NAMES[name]}[{sizes}]"


def _items(text: str) -> list[str]:
    """`a,b`, with or without brackets round it. Each item starts with a letter."""
    compact = _compact(text)
    inner = compact[1:-1] if compact[:1] + compact[-1:] in ("[]", "()") else compact
    return re.split(",(?=[A-Za-z])", inner) if inner else []


def literal(text: str) -> Any:
    if len(text) <= MAX_CHARS:
        for parse in (json.loads, ast.literal_eval):
            try:
                with warnings.catch_warnings(action="error"):
                    return parse(text.strip())
            except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, OverflowError):
                continue
    raise unreadable(text, "a number, a list or a dict")


def function(text: str) -> Callable[..., Any]:
    """An operator such as `add`, or `FILE:FUNCTION`, which runs that file."""
    if text in OPERATORS:
        return getattr(importlib.import_module("jax.numpy"), OPERATORS[text])  # type: ignore[no-any-return]
    return loading.function(text, f"FILE:FUNCTION, or one of {', '.join(OPERATORS)}")


def _value(text: str, type_: str) -> Any:
    readers: dict[str, Callable[[str], Any]] = {
        "list[tensor]": lambda text: list(map(tensor, _items(text))),
        "list[dtype]": lambda text: list(map(dtype, _items(text))),
        "dtype": dtype,
        "string": str,
        "function": function,
    }
    if type_.startswith("tensor["):
        return tensor(text)
    if type_ == "PrecisionConfig" and text.isidentifier():
        return text
    return readers.get(type_, literal)(text)


def keywords(words: Sequence[str], types: Mapping[str, str]) -> dict[str, Any]:
    """Reads `NAME=VALUE` words, each as the type that the op gives that name."""
    values: dict[str, Any] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not equals or (name := name.strip()) not in types:
            raise unreadable(word, f"NAME=VALUE, with a name among {', '.join(types) or 'none'}")
        if name in values:
            raise UsageError(f"{name} is given twice")
        values[name] = _value(text, types[name])
    return values
