"""The cases of all families."""

import importlib
import pkgutil

import ops
from cases import CASES
from xlaops._ops.generated.ops import OPS as TRAITS

for family in pkgutil.iter_modules(ops.__path__):
    importlib.import_module(f"ops.{family.name}")

OPS = sorted(CASES)
COLLECTIVES = tuple(op for op in OPS if TRAITS[op].collective)


def typical_call(op):
    return dict(CASES[op].example)


def draw(op, seed):
    """The call, and the source of randomness that it came from."""
    source = CASES[op](seed)
    return source.draw(), source
