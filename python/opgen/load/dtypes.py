"""Reads `dtypes.yaml`."""

import re

from opgen.check import syntax
from opgen.errors import unknown
from opgen.load.document import Node
from opgen.model import DType
from opgen.types import DISJOINT_FAMILIES

DTYPE_KEYS = (("family", "bits", "xla"), ())
#: Rust holds a set of dtypes in one word.
MAX_DTYPES = 64


def load_dtypes(root: Node) -> dict[str, DType]:
    if len(root.entries()) > MAX_DTYPES:
        raise root.error(f"there are more than {MAX_DTYPES} dtypes")
    return {name: _dtype(name, node) for name, node in root.entries().items()}


def _dtype(name: str, node: Node) -> DType:
    fields = node.fields(*DTYPE_KEYS)
    family, bits, xla = (fields[key].text() for key in DTYPE_KEYS[0])
    if family not in DISJOINT_FAMILIES:
        raise unknown(node.location, "family", family, DISJOINT_FAMILIES)
    if not re.fullmatch("[1-9][0-9]{0,3}", bits):
        raise node.error(f"bits must be from 1 to 9999, got {bits!r}")
    name, xla = (syntax.name(word, node.location) for word in (name, xla))
    return DType(name, family, int(bits), xla)
