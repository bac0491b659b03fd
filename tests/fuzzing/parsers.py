"""What must hold for any bytes given to the spec loader, or to the command line's syntax."""

import ast
import functools
from pathlib import Path

from opgen.emit import catalog, python_functions, python_tables, reference, rust_ops
from opgen.errors import SpecError
from opgen.load import document
from opgen.load import ops as load
from opgen.model import Specs
from xlaops import InvalidArgumentError, infer
from xlaops._cli import syntax

SPECS = Path(__file__).parents[2] / "specs"
SHAPES = [b"bf16[?,64]", b"s32[*]", b"[f32[], f8e5m2[1, 2]]", b"[[0,1],[2,3]]", b"{'a': (1, -2.5)}"]
TYPES = {"inputs": "list[tensor]", "group_assignment": "int_array", "dtypes": "list[dtype]"}


@functools.cache
def surroundings():
    return load.load_vocabulary(SPECS), load.load_rules(SPECS)


def check_spec(data):
    """Whether it loads. If it does, every emitter must cope with it."""
    vocabulary, rules = surroundings()
    try:
        op = load.load_op(document.parse(data, "specs/ops/fuzzed.yaml"), vocabulary, rules)
    except SpecError as error:
        assert error.location.line >= 1 and len(str(error)) < 1000
        return False
    rust_ops.emit_op(op)
    for emit in (
        python_functions.emit_raw_ops,
        python_functions.emit_functions,
        python_tables.emit_exports,
    ):
        ast.parse(emit([op]))
    catalog.emit([op])
    reference.emit(Specs(vocabulary, (op,)))
    return True


def check_shapes(data):
    """Whether it can be read as tensors or as a literal."""
    text, was_read = data.decode(errors="surrogateescape"), False
    for name in TYPES:
        try:
            (value,) = syntax.keywords([f"{name}={text}"], TYPES).values()
            was_read |= name != "dtypes"
            if name == "inputs":
                assert [syntax.tensor(syntax.format_tensor(spec)) for spec in value] == value
            infer("AllToAllTuple", **{"inputs": [], name: value})
        except (syntax.UsageError, InvalidArgumentError) as error:
            assert len(str(error)) < 1200
    return was_read
