"""Reads the value that a parameter has when the caller leaves it out."""

import math
import re
from collections.abc import Collection
from contextlib import suppress

from opgen.load.document import Node
from opgen.model import Default, Implied, Literal
from opgen.types import BOOL, DTYPE, DTYPES, INT, INTS, STRING, TENSOR, Message, Simple, Type

IMPLIED: dict[Implied, tuple[Type, ...]] = {
    Implied.ABSENT: (TENSOR, INT, Simple.FLOAT, DTYPE),
    Implied.EMPTY: (INTS,),
    Implied.GROUP_SIZE: (INT,),
    Implied.INFERRED: (DTYPES,),
    Implied.ONE_GROUP: (Simple.INT_ARRAY,),
}


def load_default(node: Node, type_: Type, dtypes: Collection[str]) -> Default:
    for implied, types in IMPLIED.items():
        applies = type_ in types or (implied is Implied.EMPTY and isinstance(type_, Message))
        if applies and node.value and node.text() == implied.value:
            return implied
    return load_literal(node, type_, dtypes)


def load_literal(node: Node, type_: Type, dtypes: Collection[str]) -> Literal:
    if type_ == INTS and node.value == []:
        return ()
    text = "" if type_ is STRING and node.value == "" else node.text()
    if type_ is STRING or (type_ is DTYPE and text in dtypes):
        return text
    if type_ is INT and re.fullmatch("-?[0-9]{1,18}", text):
        return int(text)
    if type_ is BOOL and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if type_ is Simple.FLOAT:
        with suppress(ValueError):
            if math.isfinite(number := float(text)):
                return number
    raise node.error(f"{text!r} is not a default for a parameter of type {type_}")
