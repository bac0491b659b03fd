"""The types of the spec language."""

from dataclasses import dataclass
from enum import Enum


class Simple(Enum):
    INT = "int"
    BOOL = "bool"
    FLOAT = "float"
    STRING = "string"
    DTYPE = "dtype"
    TENSOR = "tensor"
    INT_ARRAY = "int_array"
    FUNCTION = "function"
    FAMILY = "family of dtypes"
    HINT = "hint"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class ListOf:
    item: "Type"

    def __str__(self) -> str:
        return f"list[{self.item}]"


@dataclass(frozen=True)
class TupleOf:
    items: "tuple[Type, ...]"

    def __str__(self) -> str:
        return f"tuple[{', '.join(map(str, self.items))}]"


@dataclass(frozen=True)
class Field:
    name: str
    #: None for a field that is not on the wire.
    tag: int | None
    repeated: bool
    enum: str | None


@dataclass(frozen=True)
class Message:
    name: str
    fields: tuple[Field, ...]

    def __str__(self) -> str:
        return self.name


Type = Simple | ListOf | TupleOf | Message

INT, BOOL, STRING = Simple.INT, Simple.BOOL, Simple.STRING
DTYPE, TENSOR = Simple.DTYPE, Simple.TENSOR
INTS, DTYPES, TENSORS = ListOf(INT), ListOf(DTYPE), ListOf(TENSOR)

FAMILIES = ("any", "numeric", "integer", "floating", "complex")
DTYPE_NAMES = (
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)),
    *(f"float8_{form}" for form in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz")),
    *("float8_e5m2", "float8_e5m2fnuz", "bfloat16", "float16", "float32", "float64"),
    *("complex64", "complex128"),
)


def is_value(type_: Type) -> bool:
    """Whether things of this type can be compared, listed and chosen between."""
    if isinstance(type_, ListOf):
        return is_value(type_.item)
    return type_ in (INT, BOOL, STRING, DTYPE, TENSOR)
